//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The shape of the healthy cluster that is added to the base.
const (
	podsPerNode      = 30
	podsPerApp       = 10
	podsPerNamespace = 150
	// Every fifth pod also has an earlier revision, and every twentieth a predecessor that was deleted.
	podsPerUpdate   = 5
	podsPerDeletion = 20
	// An app has a Deployment, a ReplicaSet, a ConfigMap and a Secret.
	objectsPerApp = 4

	namespacePrefix = "team-"
	nodePrefix      = "worker-"
)

var created = metav1.Date(2026, time.November, 1, 0, 0, 0, 0, time.UTC)

// revisionAt is the revision at which that many of the pods, in whole namespaces, had been added.
func (db database) revisionAt(pods int) int64 {
	perPod := 2*pods + pods/podsPerUpdate + 2*((pods+podsPerDeletion-1)/podsPerDeletion)
	return db.base + int64(2*db.pods/podsPerNode+pods/podsPerNamespace+objectsPerApp*pods/podsPerApp+perPod)
}

func nodeName(i int) string { return fmt.Sprintf("%s%05d", nodePrefix, i) }

func (db database) nodeOf(pod int) string { return nodeName(pod % (db.pods / podsPerNode)) }

// populate writes the nodes, which last reported at heartbeat, and then one app after another.
func (db database) populate(h *history, heartbeat time.Time) {
	for i := range db.pods / podsPerNode {
		h.put("minions", "v1", "Node", node(nodeName(i), heartbeat))
		h.put("leases", "coordination.k8s.io/v1", "Lease", &coordinationv1.Lease{
			ObjectMeta: metadata("Lease", corev1.NamespaceNodeLease, nodeName(i), 4),
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(nodeName(i)), LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(heartbeat))},
		})
	}
	for i := 0; i < db.pods && h.err == nil; i++ {
		a := appAt(i / podsPerApp)
		if i%podsPerNamespace == 0 {
			h.putNamespace(a.namespace)
		}
		if i%podsPerApp == 0 {
			a.install(h)
		}
		pod := a.pod(i % podsPerApp)
		if pod.Spec.NodeName = db.nodeOf(i); i%podsPerUpdate == 0 {
			pending := *pod
			pending.Status = corev1.PodStatus{Phase: corev1.PodPending}
			h.put("pods", "v1", "Pod", &pending)
		}
		h.put("pods", "v1", "Pod", pod)
		h.put("events", "v1", "Event", startedEvent(pod.Namespace, pod.Name))
		if i%podsPerDeletion == 0 {
			pod.Name += "-old"
			pod.UID = uidOf("Pod", pod.Namespace, pod.Name)
			h.put("pods", "v1", "Pod", pod)
			h.remove(keyOf("pods", pod))
		}
	}
}

func (h *history) putNamespace(name string) {
	h.put("namespaces", "v1", "Namespace", &corev1.Namespace{
		ObjectMeta: metadata("Namespace", "", name, 2),
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceActive},
	})
}

func node(name string, heartbeat time.Time) *corev1.Node {
	n := &corev1.Node{ObjectMeta: metadata("Node", "", name, 60)}
	n.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.NewTime(heartbeat)}}
	n.Status.Images = make([]corev1.ContainerImage, 40)
	for i := range n.Status.Images {
		n.Status.Images[i] = corev1.ContainerImage{Names: []string{fmt.Sprintf("registry.example/img%d@sha256:%064x", i, i)}, SizeBytes: 128 << 20}
	}
	return n
}

type app struct{ namespace, name, replicaSet string }

func appAt(i int) app {
	name := fmt.Sprintf("app-%05d", i)
	return app{fmt.Sprintf("%s%04d", namespacePrefix, i*podsPerApp/podsPerNamespace), name, name + "-5c8d7b9f4"}
}

func (a app) labels() map[string]string { return map[string]string{"app": a.name} }

func (a app) ownedBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: uidOf(kind, a.namespace, name), Controller: new(true)}}
}

func (a app) install(h *history) {
	selector, replicas := metav1.SetAsLabelSelector(a.labels()), new(int32(podsPerApp))
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: a.labels()}, Spec: a.podSpec()}
	h.put("deployments", "apps/v1", "Deployment", &appsv1.Deployment{
		ObjectMeta: metadata("Deployment", a.namespace, a.name, 50),
		Spec:       appsv1.DeploymentSpec{Replicas: replicas, Selector: selector, Template: template},
	})
	replicaSet := &appsv1.ReplicaSet{
		ObjectMeta: metadata("ReplicaSet", a.namespace, a.replicaSet, 50),
		Spec:       appsv1.ReplicaSetSpec{Replicas: replicas, Selector: selector, Template: template},
	}
	replicaSet.OwnerReferences = a.ownedBy("Deployment", a.name)
	h.put("replicasets", "apps/v1", "ReplicaSet", replicaSet)
	h.put("configmaps", "v1", "ConfigMap", &corev1.ConfigMap{
		ObjectMeta: metadata("ConfigMap", a.namespace, a.name, 3),
		Data:       map[string]string{"app.yaml": strings.Repeat("setting: "+a.name+"\n", 100)},
	})
	h.put("secrets", "v1", "Secret", &corev1.Secret{
		ObjectMeta: metadata("Secret", a.namespace, a.name, 3), Type: corev1.SecretTypeOpaque,
		Data: map[string][]byte{corev1.TLSCertKey: []byte(strings.Repeat(string(uidOf("certificate", a.namespace, a.name)), 50))},
	})
}

func (a app) podSpec() corev1.PodSpec {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("256Mi")}
	container := func(name string) corev1.Container {
		env := make([]corev1.EnvVar, 12)
		for i := range env {
			env[i] = corev1.EnvVar{Name: fmt.Sprint("SETTING_", i), Value: fmt.Sprint(a.name, "-", name, "-", i)}
		}
		return corev1.Container{
			Name: name, Image: fmt.Sprintf("registry.example/%s/%s:1.42.0", a.name, name), Env: env,
			Ports:     []corev1.ContainerPort{{ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
			Resources: corev1.ResourceRequirements{Requests: requests},
		}
	}
	return corev1.PodSpec{Containers: []corev1.Container{container("app"), container("proxy")}}
}

func (a app) podName(i int) string { return fmt.Sprintf("%s-%05d", a.replicaSet, i) }

// pod is running, and has no node yet.
func (a app) pod(i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metadata("Pod", a.namespace, a.podName(i), 90), Spec: a.podSpec()}
	pod.Labels, pod.OwnerReferences, pod.Status.Phase = a.labels(), a.ownedBy("ReplicaSet", a.replicaSet), corev1.PodRunning
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, ContainerID: "containerd://" + string(uidOf(c.Name, a.namespace, pod.Name)),
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: created}},
		})
	}
	return pod
}

func startedEvent(namespace, pod string) *corev1.Event {
	return &corev1.Event{
		ObjectMeta: metadata("Event", namespace, pod+".1", 8), Type: corev1.EventTypeNormal, Reason: "Started", Message: "Started container app",
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: namespace, Name: pod, UID: uidOf("Pod", namespace, pod)},
	}
}

func uidOf(kind, namespace, name string) types.UID {
	digits := fmt.Sprintf("%x", sha256.Sum256([]byte(kind+"/"+namespace+"/"+name)))
	return types.UID(strings.Join([]string{digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:32]}, "-"))
}

// metadata has managedFields for that many fields, as they are much of a real object's size.
func metadata(kind, namespace, name string, managedFields int) metav1.ObjectMeta {
	fields := []byte("{")
	for i := range managedFields {
		fields = fmt.Appendf(fields, `"f:field%d":{".":{},"f:value":{}},`, i)
	}
	return metav1.ObjectMeta{
		Name: name, Namespace: namespace, UID: uidOf(kind, namespace, name), CreationTimestamp: created,
		ManagedFields: []metav1.ManagedFieldsEntry{{
			Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", Time: &created,
			FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(string(fields) + `"f:spec":{}}`),
		}},
	}
}
