//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var widgets = rig.CRD{Group: "graph.example.com", Plural: "widgets", Kind: "Widget"}

const (
	operatorFinalizer = "example.com/operator"
	// lostNode never answers, so that pods on it wait for their kubelet.
	lostNode = "node-lost"
)

// graph is a random set of objects: a namespace, and what has its name as a prefix outside it.
type graph struct {
	*rand.Rand
	c    *rig.Cluster
	name string
	// disks is the folder of its hostPath volumes, each of which is named after its PersistentVolume.
	disks string
	// owners are the objects that later ones may name as owners, and targets the keys that actions are aimed at.
	owners  []*unstructured.Unstructured
	targets []string
	claims  []string
	volumes int
	// node is a lost node of its own, if it has one.
	node    string
	history []string
	// backedUp holds the keys in the backup, if its last action was a plan.
	backedUp map[string]bool
}

// graphKinds gives each kind's resource and key segment.
var graphKinds = map[string]struct{ apiVersion, resource, segment string }{
	"Namespace":                      {"v1", "namespaces", "namespaces"},
	"ConfigMap":                      {"v1", "configmaps", "configmaps"},
	"Secret":                         {"v1", "secrets", "secrets"},
	"ServiceAccount":                 {"v1", "serviceaccounts", "serviceaccounts"},
	"Service":                        {"v1", "services", "services/specs"},
	"Endpoints":                      {"v1", "endpoints", "services/endpoints"},
	"Pod":                            {"v1", "pods", "pods"},
	"PersistentVolume":               {"v1", "persistentvolumes", "persistentvolumes"},
	"PersistentVolumeClaim":          {"v1", "persistentvolumeclaims", "persistentvolumeclaims"},
	"Deployment":                     {"apps/v1", "deployments", "deployments"},
	"StatefulSet":                    {"apps/v1", "statefulsets", "statefulsets"},
	"ClusterRole":                    {"rbac.authorization.k8s.io/v1", "clusterroles", "clusterroles"},
	"ValidatingWebhookConfiguration": {"admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", "validatingwebhookconfigurations"},
	"Widget":                         {"graph.example.com/v1", "widgets", "graph.example.com/widgets"},
}

func (g *graph) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *graph, choices ...T) T { return choices[g.IntN(len(choices))] }

// object makes one from YAML. A name that starts with the graph's is outside the namespace.
func (g *graph) object(t *testing.T, kind, name, body string) *unstructured.Unstructured {
	o := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(body), &o.Object); err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	o.SetAPIVersion(graphKinds[kind].apiVersion)
	o.SetKind(kind)
	if o.SetName(name); !strings.HasPrefix(name, g.name) {
		o.SetNamespace(g.name)
	}
	return o
}

func (g *graph) create(t *testing.T, o *unstructured.Unstructured) *unstructured.Unstructured {
	version, _ := schema.ParseGroupVersion(o.GetAPIVersion())
	created, err := g.c.Dynamic.Resource(version.WithResource(graphKinds[o.GetKind()].resource)).Namespace(o.GetNamespace()).Create(t.Context(), o, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("%s: %v", g.name, err)
	}
	g.history = append(g.history, fmt.Sprintf("create %s %s, finalizers %v, owners %s", o.GetKind(), o.GetName(), o.GetFinalizers(), ownerNames(o)))
	return created
}

func ownerNames(o *unstructured.Unstructured) (names []string) {
	for _, ref := range o.GetOwnerReferences() {
		names = append(names, fmt.Sprintf("%s(blocks=%t)", ref.Name, *ref.BlockOwnerDeletion))
	}
	return names
}

// add creates an object with random owners and finalizers, and makes it a target and a possible owner.
func (g *graph) add(t *testing.T, kind, name, body string) {
	o := g.object(t, kind, name, body)
	var refs []metav1.OwnerReference
	for range pick(g, 0, 1, 1, 1, 1, 2) {
		owner := pick(g, g.owners...)
		known := slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
		if !known && (o.GetNamespace() != "" || owner.GetNamespace() == "") {
			refs = append(refs, metav1.OwnerReference{
				APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID(), BlockOwnerDeletion: new(g.chance(60)),
			})
		}
	}
	o.SetOwnerReferences(refs)
	var finalizers []string
	if g.chance(20) {
		finalizers = append(finalizers, operatorFinalizer)
	}
	if g.chance(15) && len(refs) < 2 {
		finalizers = append(finalizers, pick(g, metav1.FinalizerDeleteDependents, metav1.FinalizerOrphanDependents))
	}
	o.SetFinalizers(finalizers)
	g.owners = append(g.owners, g.create(t, o))
	g.targets = append(g.targets, g.c.Key(graphKinds[kind].segment, o.GetNamespace(), name))
}

// claimSpec selects no volume, so that a claim gets only the one reserved for it. The binder may see the claim before that volume,
// and would then give it any free one, which is another scenario's.
const claimSpec = `{accessModes: [ReadWriteOnce], storageClassName: "", selector: {matchLabels: {volume: none}}, resources: {requests: {storage: 1Gi}}}`

// addVolume reserves a hostPath volume for a claim. kube-controller-manager erases such a folder itself, if it is under /tmp.
func (g *graph) addVolume(t *testing.T, claim, policy string) (name string) {
	name = g.name + "-" + claim
	if err := os.Mkdir(filepath.Join(g.disks, name), 0o700); err != nil {
		t.Fatal(err)
	}
	g.create(t, g.object(t, "PersistentVolume", name, fmt.Sprintf(`{spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
		persistentVolumeReclaimPolicy: %s, hostPath: {path: %q}, claimRef: {namespace: %s, name: %s}}}`, policy, filepath.Join(g.disks, name), g.name, claim)))
	g.volumes++
	return name
}

func (g *graph) policy() string { return pick(g, "Delete", "Delete", "Delete", "Retain") }

func podSpec(node string, volumes ...string) string {
	return fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 2, containers: [{name: app, image: registry.example/app:1}], volumes: [%s],
		tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists}]}`, node, strings.Join(volumes, ", "))
}

func workloadSpec(name string) string {
	return fmt.Sprintf(`selector: {matchLabels: {app: %s}}, template: {metadata: {labels: {app: %[1]s}}, spec: %s}`, name, podSpec("node-a"))
}

func (g *graph) addPod(t *testing.T, name string) {
	var volumes []string
	if len(g.claims) > 0 && g.chance(70) {
		volumes = append(volumes, fmt.Sprintf("{name: data, persistentVolumeClaim: {claimName: %s}}", pick(g, g.claims...)))
	}
	if g.chance(30) && g.c.Minor() >= 23 {
		g.addVolume(t, name+"-scratch", g.policy())
		volumes = append(volumes, "{name: scratch, ephemeral: {volumeClaimTemplate: {spec: "+claimSpec+"}}}")
	}
	g.add(t, "Pod", name, "{spec: "+podSpec(pick(g, "node-a", "node-a", cmp.Or(g.node, lostNode)), volumes...)+"}")
}

func (g *graph) addStatefulSet(t *testing.T, name string) {
	for i := range 2 {
		g.addVolume(t, fmt.Sprintf("data-%s-%d", name, i), g.policy())
	}
	g.add(t, "StatefulSet", name, fmt.Sprintf(`{spec: {replicas: 2, serviceName: none, podManagementPolicy: %s, %s,
		persistentVolumeClaimRetentionPolicy: {whenScaled: %s, whenDeleted: %s}, volumeClaimTemplates: [{metadata: {name: data}, spec: %s}]}}`,
		pick(g, "Parallel", "OrderedReady"), workloadSpec(name), g.policy(), g.policy(), claimSpec))
	g.targets = append(g.targets, g.c.Key("pods", g.name, name+"-1"))
}

func (g *graph) build(t *testing.T) {
	ns := g.create(t, g.object(t, "Namespace", g.name, fmt.Sprintf("{metadata: {labels: {graph: %s}}}", g.name)))
	g.owners, g.targets = append(g.owners, ns), append(g.targets, g.c.Key("namespaces", g.name))
	g.add(t, "Widget", "root", "{}")
	for i := range 4 + g.IntN(6) {
		switch name := fmt.Sprint("o", i); pick(g, "map", "widget", "role", "claim", "claim", "claim", "pod", "pod", "account", "service", "deployment", "set") {
		case "map":
			g.add(t, "ConfigMap", name, "{}")
		case "widget":
			g.add(t, "Widget", name, "{}")
		case "role":
			g.add(t, "ClusterRole", g.name+"-"+name, "{}")
		case "claim":
			if volume := g.addVolume(t, name, g.policy()); g.chance(20) {
				g.targets = append(g.targets, g.c.Key("persistentvolumes", volume))
			}
			g.add(t, "PersistentVolumeClaim", name, "{spec: "+claimSpec+"}")
			g.claims = append(g.claims, name)
		case "pod":
			g.addPod(t, name)
		case "account":
			g.add(t, "ServiceAccount", name, "{}")
			g.add(t, "Secret", name+"-token", "{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: "+name+"}}}")
		case "service":
			g.add(t, "Service", name, "{spec: {ports: [{port: 80}]}}")
			g.create(t, g.object(t, "Endpoints", name, "{subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}"))
		case "deployment":
			g.add(t, "Deployment", name, "{spec: {"+workloadSpec(name)+"}}")
		case "set":
			g.addStatefulSet(t, name)
		}
	}
	if g.chance(20) {
		g.create(t, g.object(t, "ValidatingWebhookConfiguration", g.name+"-policy", deadWebhook(g.name)))
	}
}

// deadWebhook fails every deletion of a claim in the namespace with that graph label.
func deadWebhook(graph string) string {
	return `{webhooks: [{name: check.example.com, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Fail, timeoutSeconds: 1,
		clientConfig: {service: {namespace: uninstalled, name: policy}}, namespaceSelector: {matchLabels: {graph: ` + graph + `}},
		rules: [{apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [persistentvolumeclaims]}]}]}`
}

// objects lists what belongs to the graph. Events come and go by themselves.
func (g *graph) objects(index *cluster.Index) []*cluster.Object {
	return cluster.Where(index.Objects(), func(o *cluster.Object) bool {
		return o.Resource != registry.Events && (o.Namespace == g.name || strings.HasPrefix(o.Name, g.name))
	})
}

func (g *graph) erased(volume string) bool {
	_, err := os.Stat(filepath.Join(g.disks, volume))
	return errors.Is(err, os.ErrNotExist)
}

// isBuilt reports whether controllers have bound every volume and made every pod.
func (g *graph) isBuilt(index *cluster.Index) bool {
	bound := 0
	for _, o := range g.objects(index) {
		pods := len(cluster.Where(index.Dependents(o.UID), func(d *cluster.Object) bool {
			return d.Controller() != nil && d.Resource != registry.ControllerRevisions
		}))
		switch {
		case o.Claim() != nil && o.Claim().Phase == corev1.ClaimBound:
			bound++
		case o.Pod() != nil && o.Pod().Node == "node-a" && o.Pod().Phase != corev1.PodRunning:
			return false
		case o.Kind == "StatefulSet" && o.StatefulSet().Pods < 2, (o.Kind == "Deployment" || o.Kind == "ReplicaSet") && pods == 0:
			return false
		}
	}
	return bound == g.volumes
}
