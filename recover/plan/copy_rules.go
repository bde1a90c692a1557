package plan

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
)

// copyRule is how one resource is copied to another namespace. The zero value copies it as it is.
type copyRule struct {
	// never, if set, says why the resource is never copied. unlessNamed says why its objects are copied only if they are named.
	never, unlessNamed string
	// actsOutside is unlessNamed for a single object. It gives "" for one that is safe to copy.
	actsOutside func(copied) string
	// adapt changes a copy so that it takes nothing from its original.
	adapt func(copied)
}

// pausedLabel is a node label that no node has. A DaemonSet has no other way to run no pod.
const pausedLabel = "etcdrescue/paused"

var copyRules = map[registry.Resource]copyRule{
	registry.Namespaces:      {adapt: copied.markNamespace},
	registry.ConfigMaps:      {actsOutside: copied.helmRelease},
	registry.Secrets:         {actsOutside: copied.helmRelease},
	registry.ServiceAccounts: {adapt: copied.dropTokens},
	registry.Services:        {actsOutside: copied.loadBalancer, adapt: copied.makeHeadless},
	"limitranges":            {},
	"podtemplates":           {},
	"resourcequotas":         {},
	roleBindings:             {adapt: copied.moveSubjects},

	"roles.rbac.authorization.k8s.io":   {},
	"networkpolicies.networking.k8s.io": {},
	"poddisruptionbudgets.policy":       {},

	"deployments.apps":       {adapt: copied.scaleToZero},
	registry.ReplicaSets:     {adapt: copied.scaleToZero},
	"statefulsets.apps":      {adapt: copied.scaleToZero},
	"replicationcontrollers": {adapt: copied.scaleToZero},
	"daemonsets.apps":        {adapt: copied.selectNoNode},
	"cronjobs.batch":         {adapt: copied.suspend},
	registry.Jobs:            {adapt: copied.holdJob},

	registry.Pods:                          {never: "a pod would start at once"},
	"horizontalpodautoscalers.autoscaling": {never: "it would scale the copy up"},
	registry.Leases:                        {never: generated.Why(registry.Leases)},
	registry.Events:                        {never: generated.Why(registry.Events)},
	registry.Endpoints:                     {unlessNamed: "it leads to addresses outside the copy"},
	registry.EndpointSlices:                {unlessNamed: "it leads to addresses outside the copy"},
	registry.Claims:                        {unlessNamed: "its volume stays with the original", adapt: copied.unbind},
	"ingresses.networking.k8s.io":          {unlessNamed: "it would share the original's hosts", adapt: copied.moveHosts},
}

// ruleForCopy gives the rule for a resource. An unknown resource is copied only if it is named, and with a warning.
func ruleForCopy(resource registry.Resource) copyRule {
	if rule, known := copyRules[resource]; known {
		return rule
	}
	return copyRule{unlessNamed: "its controller could act outside the namespace", adapt: func(o copied) {
		o.copying.say("%s comes with its spec as it is. Its controller will act on that, perhaps outside the namespace or on what the original manages.", o.name())
	}}
}

// copied is a copy that is being made.
type copied struct {
	*unstructured.Unstructured
	copying *copying
	key     string
}

func (o copied) name() string { return o.copying.Name(o.key) }

func (o copied) remove(path ...string) { unstructured.RemoveNestedField(o.Object, path...) }

func (o copied) get(path ...string) any {
	field, _, _ := unstructured.NestedFieldNoCopy(o.Object, path...)
	return field
}

// at gives the map at a path, and makes it if there is none.
func (o copied) at(path ...string) map[string]any {
	fields := o.Object
	for _, name := range path {
		inner, isMap := fields[name].(map[string]any)
		if !isMap {
			inner = map[string]any{}
			fields[name] = inner
		}
		fields = inner
	}
	return fields
}

// itemsOf gives the maps in a list.
func itemsOf(list any) (found []map[string]any) {
	items, _ := list.([]any)
	for _, item := range items {
		if fields, isMap := item.(map[string]any); isMap {
			found = append(found, fields)
		}
	}
	return found
}

// resetMetadata gives the copy its own name, namespace and UID, and keeps only the labels and the creation time of the rest.
// Annotations and finalizers must go, because they are instructions to controllers: to publish a DNS name, to mirror a Secret into
// other namespaces, to release a disk.
func (o copied) resetMetadata(ref registry.Ref, uid types.UID) {
	counted := o.GetGeneration() > 0
	maps.DeleteFunc(o.at("metadata"), func(field string, _ any) bool { return field != "labels" && field != "creationTimestamp" })
	o.SetName(ref.Name)
	o.SetNamespace(ref.Namespace)
	o.SetUID(uid)
	if counted {
		o.SetGeneration(1)
	}
	o.remove("status")
}

// markNamespace keeps only the labels that restrict pods. Others let a namespace through network policies, and into gateways.
func (o copied) markNamespace() {
	labels := o.at("metadata", "labels")
	_, carriesName := labels[corev1.LabelMetadataName]
	maps.DeleteFunc(labels, func(label string, _ any) bool { return !strings.HasPrefix(label, "pod-security.kubernetes.io/") })
	if carriesName {
		labels[corev1.LabelMetadataName] = o.GetName()
	}
	o.SetAnnotations(map[string]string{copyOfAnnotation: o.copying.original})
	o.at("spec")["finalizers"] = []any{string(corev1.FinalizerKubernetes)}
	o.at("status")["phase"] = string(corev1.NamespaceActive)
}

func (o copied) helmRelease() string {
	if o.GetLabels()["owner"] == "helm" || o.get("type") == "helm.sh/release.v1" {
		return "with this record, helm uninstall in the copy could delete the original's objects"
	}
	return ""
}

func (o copied) dropTokens() {
	o.Object["secrets"] = withoutTokens(o.copying.From, o.copying.original, o.get("secrets"))
}

func (o copied) moveSubjects() {
	for _, subject := range itemsOf(o.get("subjects")) {
		if subject["namespace"] == o.copying.original {
			subject["namespace"] = o.GetNamespace()
		}
	}
}

func (o copied) loadBalancer() string {
	if o.get("spec", "type") == string(corev1.ServiceTypeLoadBalancer) {
		return "it stands for a load balancer"
	}
	return ""
}

// makeHeadless turns a Service into a headless one, which needs no cluster IP. Only the API server could allocate a new one.
func (o copied) makeHeadless() {
	spec := o.at("spec")
	if spec["type"] == string(corev1.ServiceTypeExternalName) {
		delete(spec, "externalIPs")
		return
	}
	if spec["clusterIP"] != corev1.ClusterIPNone {
		o.copying.say("Services come headless, with no cluster IP, node port, external IP or load balancer: their names lead straight to the copy's pods, on the pods' own ports.")
	}
	kept := []string{"selector", "ports", "sessionAffinity", "sessionAffinityConfig", "publishNotReadyAddresses", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"}
	_, listsAddresses := spec["clusterIPs"]
	maps.DeleteFunc(spec, func(field string, _ any) bool { return !slices.Contains(kept, field) })
	spec["type"] = string(corev1.ServiceTypeClusterIP)
	spec["clusterIP"] = corev1.ClusterIPNone
	if listsAddresses {
		spec["clusterIPs"] = []any{corev1.ClusterIPNone}
	}
	for _, port := range itemsOf(spec["ports"]) {
		delete(port, "nodePort")
	}
}

// moveHosts puts every host under .invalid, which no DNS resolves, and leaves no rule that catches all hosts.
func (o copied) moveHosts() {
	domain := o.GetNamespace() + ".invalid"
	move := func(host any) string {
		name, _ := host.(string)
		return strings.TrimPrefix(name+"."+domain, ".")
	}
	spec := o.at("spec")
	delete(spec, "defaultBackend")
	delete(spec, "backend") // its name before networking.k8s.io/v1
	if len(itemsOf(spec["rules"])) == 0 {
		spec["rules"] = []any{map[string]any{}}
	}
	for _, rule := range itemsOf(spec["rules"]) {
		rule["host"] = move(rule["host"])
	}
	for _, tls := range itemsOf(spec["tls"]) {
		hosts, _ := tls["hosts"].([]any)
		for i, host := range hosts {
			hosts[i] = move(host)
		}
	}
	o.copying.say("%s comes with its hosts under %s and no default backend, so that it gets none of the original's traffic.", o.name(), domain)
}

func (o copied) unbind() {
	for _, field := range []string{"volumeName", "selector", "dataSource", "dataSourceRef"} {
		o.remove("spec", field)
	}
	o.SetFinalizers([]string{finalizer.ClaimProtection})
	o.at("status")["phase"] = string(corev1.ClaimPending)
	o.copying.say("%s comes without its volume and its data. Like any new claim, it may be given a new volume, or one that is Available.", o.name())
}

func (o copied) scaleToZero() {
	o.at("spec")["replicas"] = int64(0)
	o.sayHowPodsStart("Workloads come scaled to zero: kubectl scale starts one.", "spec", "template", "spec")
}

func (o copied) selectNoNode() {
	o.at("spec", "template", "spec", "nodeSelector")[pausedLabel] = "true"
	o.sayHowPodsStart("DaemonSets come with the node selector "+pausedLabel+", which no node has: removing it starts one.", "spec", "template", "spec")
}

func (o copied) suspend() {
	o.at("spec")["suspend"] = true
	o.sayHowPodsStart("CronJobs come suspended.", "spec", "jobTemplate", "spec", "template", "spec")
}

// holdJob uses parallelism, as a Job cannot be suspended before Kubernetes 1.21. The API server wants a Job's own UID in its selector.
func (o copied) holdJob() {
	o.at("spec")["parallelism"] = int64(0)
	for _, path := range [][]string{{"metadata", "labels"}, {"spec", "selector", "matchLabels"}, {"spec", "template", "metadata", "labels"}} {
		labels, _ := o.get(path...).(map[string]any)
		for _, label := range generated.JobUIDLabels {
			if labels[label] != nil {
				labels[label] = string(o.GetUID())
			}
		}
	}
	o.sayHowPodsStart("Jobs come with a parallelism of 0: raising it runs one again, even if it had finished.", "spec", "template", "spec")
}

// ownVolumes are the fields of a pod's volume that name nothing outside its namespace.
var ownVolumes = []string{"name", "configMap", "secret", "emptyDir", "projected", "downwardAPI", "persistentVolumeClaim", "ephemeral", "image"}

// sayHowPodsStart says how a copied workload is kept from starting pods, and what those would share with the original's once
// started.
func (o copied) sayHowPodsStart(held string, podSpec ...string) {
	o.copying.say("%s", held)
	o.copying.say("A pod that you start in the copy has the original's settings and credentials, and reaches whatever those name.")
	spec, _ := o.get(podSpec...).(map[string]any)
	shared := map[string]bool{}
	for _, volume := range itemsOf(spec["volumes"]) {
		for source := range volume {
			if name, _ := volume["name"].(string); !slices.Contains(ownVolumes, source) {
				shared["the "+source+" volume "+cmp.Or(name, "without a name")] = true
			}
		}
	}
	usesHostPorts := spec["hostNetwork"] == true
	for _, container := range slices.Concat(itemsOf(spec["initContainers"]), itemsOf(spec["containers"])) {
		usesHostPorts = usesHostPorts || slices.ContainsFunc(itemsOf(container["ports"]), func(port map[string]any) bool { return port["hostPort"] != nil })
	}
	if usesHostPorts {
		shared["ports on the node"] = true
	}
	if len(shared) > 0 {
		o.copying.say("Once started, %s would share with the original: %s.", o.name(), strings.Join(slices.Sorted(maps.Keys(shared)), ", "))
	}
}
