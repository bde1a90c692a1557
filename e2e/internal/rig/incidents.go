package rig

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
)

// Findings maps an etcd key to the check that must report it.
//
// The methods that return Findings each stage one situation and wait until it has taken hold. They
// need the controllers. Unless they say otherwise, they create the namespace and expect a live node.
type Findings map[string]string

// HealthyApp stages a working application: Deployment and Service web, StatefulSet orders on the
// attached volume pv-NAMESPACE-orders, Secret db-password, and ConfigMap settings with an idle finalizer.
func (c *Cluster) HealthyApp(namespace, node string) Findings {
	c.t.Helper()
	volume := "pv-" + namespace + "-orders"
	c.AddNamespace(namespace)
	c.AddConfigMap(namespace, "settings", "example.com/keep")
	create(c, c.Kube.CoreV1().Secrets(namespace), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "db-password"},
		StringData: map[string]string{"password": "not-a-real-password"},
	})
	c.AddService(namespace, "web")
	c.AddDeployment(Workload{Namespace: namespace, Name: "web", Node: node})
	c.AddVolume(namespace, "orders", volume, corev1.PersistentVolumeReclaimDelete)
	c.AddStatefulSet(Workload{Namespace: namespace, Name: "orders", Node: node, Claims: []string{"orders"}})
	c.Attach(volume, node)
	return Findings{}
}

// SlowShutdown adds pod draining to an existing namespace. It is terminating, with an hour of grace
// for its preStop hook, and so is not stuck.
func (c *Cluster) SlowShutdown(namespace, node string) Findings {
	c.t.Helper()
	pod := NewPod(namespace, "draining", node)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(3600))
	pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{
		PreStop: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"/app/drain", "--wait"}}},
	}
	c.addTerminatingPod(pod)
	return Findings{}
}

// BusyMount leaves pod writer terminating on a live node that cannot unmount its NFS volume. Like a real
// kubelet, the played one reports that the containers have stopped, and records no event.
func (c *Cluster) BusyMount(namespace, node string) Findings {
	c.t.Helper()
	c.AddNamespace(namespace)
	pod := NewPod(namespace, "writer", node)
	pod.Spec.Volumes = []corev1.Volume{{
		Name:         "share",
		VolumeSource: corev1.VolumeSource{NFS: &corev1.NFSVolumeSource{Server: "nfs.example", Path: "/logs"}},
	}}
	pod = c.addTerminatingPod(pod)
	c.reportPhase(namespace, pod.Name, corev1.PodSucceeded)
	return Findings{c.Key("pods", namespace, pod.Name): "pod-stuck"}
}

func (c *Cluster) addTerminatingPod(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, HoldAnnotation, "true")
	pod = c.AddPod(pod)
	remove(c, c.Kube.CoreV1().Pods(pod.Namespace), pod.Name)
	return pod
}

// OperatorGone defines a namespaced type and deletes a namespace in which two finalizers have nobody
// left to remove them: GROUP/cleanup on the custom resource main, and lb.example.com/release on Service edge.
func (c *Cluster) OperatorGone(namespace string, d CRD) Findings {
	c.t.Helper()
	c.AddCRD(d)
	c.AddNamespace(namespace)
	c.AddCustomResource(d, namespace, "main", d.Group+"/cleanup")
	c.AddService(namespace, "edge", "lb.example.com/release")
	c.deleteNamespaceUntil(namespace, corev1.NamespaceFinalizersRemaining)
	eventually(c.t, "the deletion of "+d.Name()+"/main", func(ctx context.Context) error {
		object, err := c.Dynamic.Resource(d.Resource()).Namespace(namespace).Get(ctx, "main", metav1.GetOptions{})
		if err != nil {
			return err
		}
		return holds(object.GetDeletionTimestamp() != nil)
	})
	return Findings{
		c.Key("namespaces", namespace):              "namespace-stuck",
		c.Key(d.Group, d.Plural, namespace, "main"): "finalizer-stuck",
		c.Key("services/specs", namespace, "edge"):  "finalizer-stuck",
	}
}

func (c *Cluster) deleteNamespaceUntil(name string, obstacle corev1.NamespaceConditionType) {
	c.t.Helper()
	namespaces := c.Kube.CoreV1().Namespaces()
	remove(c, namespaces, name)
	await(c, namespaces, name, "report "+string(obstacle), func(namespace *corev1.Namespace) bool {
		return slices.ContainsFunc(namespace.Status.Conditions, func(condition corev1.NamespaceCondition) bool {
			return condition.Type == obstacle && condition.Status == corev1.ConditionTrue
		})
	})
}

// LostNode adds a node, runs StatefulSet db there on claim data-db-0 and volume pv-NAMESPACE-db, and
// silences the node until pod db-0 is evicted. The pod's replacement will be tied to no node.
//
// Kubernetes evicts nothing when every node is down, so a cluster with no live node also gets NODE-peer.
func (c *Cluster) LostNode(namespace, node string) Findings {
	c.t.Helper()
	if len(c.nodes.live()) == 0 {
		c.AddNode(node + "-peer")
	}
	volume := "pv-" + namespace + "-db"
	c.AddNode(node)
	c.AddNamespace(namespace)
	c.AddVolume(namespace, "data-db-0", volume, corev1.PersistentVolumeReclaimDelete)
	pod := c.AddStatefulSet(Workload{
		Namespace: namespace, Name: "db", Node: node, Claims: []string{"data-db-0"},
		Tolerations: []corev1.Toleration{{
			Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists,
			Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(1)),
		}},
	})
	const unpin = `{"spec": {
		"updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
		"template": {"spec": {"nodeName": null, "tolerations": null}}}}`
	_, err := c.Kube.AppsV1().StatefulSets(namespace).Patch(deadline(c.t), "db", types.MergePatchType, []byte(unpin), metav1.PatchOptions{})
	must(c.t, err)
	attachment := c.Attach(volume, node)
	c.StopNode(node)
	await(c, c.Kube.CoreV1().Pods(namespace), pod, "be evicted", func(p *corev1.Pod) bool { return p.DeletionTimestamp != nil })
	return Findings{
		c.Key("minions", node):                 "node-unreachable",
		c.Key("pods", namespace, pod):          "pod-stuck",
		c.Key("volumeattachments", attachment): "attachment-stuck",
	}
}

// BareKeyDelete deletes a Namespace's key in etcd, which strands ConfigMap app and pod worker.
func (c *Cluster) BareKeyDelete(namespace, node string) Findings {
	c.t.Helper()
	c.AddNamespace(namespace)
	c.AddConfigMap(namespace, "app")
	c.AddPod(NewPod(namespace, "worker", node))
	key := c.Key("namespaces", namespace)
	_, err := c.Client.Delete(deadline(c.t), key)
	must(c.t, err)
	return Findings{key: "namespace-orphaned", c.Key("pods", namespace, "worker"): "pod-orphaned"}
}

// VolumeDeletedByMistake deletes pv-NAMESPACE-media while Deployment gallery uses it through claim
// media. Only its protection finalizer keeps it.
func (c *Cluster) VolumeDeletedByMistake(namespace, node string) Findings {
	c.t.Helper()
	volume := "pv-" + namespace + "-media"
	c.AddNamespace(namespace)
	c.AddVolume(namespace, "media", volume, corev1.PersistentVolumeReclaimDelete)
	c.AddDeployment(Workload{Namespace: namespace, Name: "gallery", Node: node, Claims: []string{"media"}})
	c.Attach(volume, node)
	remove(c, c.Kube.CoreV1().PersistentVolumes(), volume)
	return Findings{c.Key("persistentvolumes", volume): "volume-stuck"}
}

// DeadConversionWebhook defines a namespaced type, stores the object legacy as v1alpha1, and then moves
// the type to v1 behind the missing Service uninstalled/convert. It ignores d.Versions.
// From then on the deletion of any namespace may stall.
func (c *Cluster) DeadConversionWebhook(namespace string, d CRD) Findings {
	c.t.Helper()
	d.Versions = []string{"v1alpha1", "v1"}
	c.AddCRD(d)
	c.AddNamespace(namespace)
	c.AddCustomResource(d, namespace, "legacy")
	const upgrade = `[
		{"op": "replace", "path": "/spec/versions/0/storage", "value": false},
		{"op": "replace", "path": "/spec/versions/1/storage", "value": true},
		{"op": "replace", "path": "/spec/conversion", "value": {"strategy": "Webhook", "webhook": {
			"conversionReviewVersions": ["v1"],
			"clientConfig": {"service": {"namespace": "uninstalled", "name": "convert"}}}}}]`
	_, err := c.Dynamic.Resource(crdResource).Patch(deadline(c.t), d.Name(), types.JSONPatchType, []byte(upgrade), metav1.PatchOptions{})
	must(c.t, err)
	d.Versions = []string{"v1"}
	c.Until("conversion to fail", func() bool {
		_, err := c.Dynamic.Resource(d.Resource()).Namespace(namespace).Get(deadline(c.t), "legacy", metav1.GetOptions{})
		return err != nil
	})
	return Findings{c.Key(crdResource.Group, crdResource.Resource, d.Name()): "webhook-dead"}
}

// DeadAPIService registers v1beta1.GROUP behind the missing Service kube-system/uninstalled, and deletes
// an empty namespace. From then on no namespace can finish its deletion.
func (c *Cluster) DeadAPIService(namespace, group string) Findings {
	c.t.Helper()
	c.AddNamespace(namespace)
	c.Apply(fmt.Sprintf(`
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.%[1]s}
spec:
  group: %[1]s
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: kube-system, name: uninstalled}
`, group))
	c.Until("discovery of "+group+" to fail", func() bool {
		_, err := c.Kube.Discovery().ServerPreferredResources()
		return discovery.IsGroupDiscoveryFailedError(err)
	})
	c.deleteNamespaceUntil(namespace, corev1.NamespaceDeletionDiscoveryFailure)
	return Findings{
		c.Key("apiregistration.k8s.io/apiservices", "v1beta1."+group): "apiservice-dead",
		c.Key("namespaces", namespace):                                "namespace-stuck",
	}
}

// UnreadableValue creates an Ingress and overwrites it in etcd with its first half.
// From then on every list of Ingresses that includes it fails.
func (c *Cluster) UnreadableValue(namespace, name string) Findings {
	c.t.Helper()
	c.AddNamespace(namespace)
	create(c, c.Kube.NetworkingV1().Ingresses(namespace), &networkingv1.Ingress{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: networkingv1.IngressSpec{DefaultBackend: &networkingv1.IngressBackend{
			Service: &networkingv1.IngressServiceBackend{Name: "web", Port: networkingv1.ServiceBackendPort{Number: 80}},
		}},
	})
	key := c.Key("ingress", namespace, name)
	value := c.Dump()[key]
	if len(value) == 0 {
		c.t.Fatalf("the Ingress is not stored at %s", key)
	}
	_, err := c.Client.Put(deadline(c.t), key, string(value[:len(value)/2]))
	must(c.t, err)
	return Findings{key: "value-unreadable"}
}
