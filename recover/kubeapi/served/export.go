package served

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/recover/internal/finalizer"
)

// assignedMetadata includes owner references: in a cluster that has no owner with that UID, the garbage collector would delete the new object.
var assignedMetadata = []string{
	"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds",
	"selfLink", "managedFields", "ownerReferences",
}

var assignedAnnotations = []string{
	corev1.LastAppliedConfigAnnotation, corev1.ServiceAccountUIDKey, "deployment.kubernetes.io/revision",
	"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller",
}

// export removes what a cluster assigned, and would refuse or be misled by in a new object.
func export(object *unstructured.Unstructured) {
	remove := func(path ...string) { unstructured.RemoveNestedField(object.Object, path...) }
	remove("status")
	for _, field := range assignedMetadata {
		remove("metadata", field)
	}
	for _, annotation := range assignedAnnotations {
		remove("metadata", "annotations", annotation)
	}
	if len(object.GetAnnotations()) == 0 {
		remove("metadata", "annotations")
	}
	object.SetFinalizers(slices.DeleteFunc(object.GetFinalizers(), func(name string) bool {
		return name == metav1.FinalizerDeleteDependents || name == metav1.FinalizerOrphanDependents ||
			name == finalizer.DefinitionCleanup || name == finalizer.JobTracking
	}))
	if len(object.GetFinalizers()) == 0 {
		remove("metadata", "finalizers")
	}
	switch object.GroupVersionKind().GroupKind().String() {
	case "Pod":
		remove("spec", "nodeName")
		remove("spec", "ephemeralContainers")
	case "PersistentVolume":
		remove("spec", "claimRef", "uid")
		remove("spec", "claimRef", "resourceVersion")
	case "Service":
		if ip, _, _ := unstructured.NestedString(object.Object, "spec", "clusterIP"); ip != corev1.ClusterIPNone {
			remove("spec", "clusterIP")
			remove("spec", "clusterIPs")
		}
		remove("spec", "healthCheckNodePort")
	case "Job.batch":
		if manual, _, _ := unstructured.NestedBool(object.Object, "spec", "manualSelector"); !manual {
			remove("spec", "selector")
			for _, label := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
				remove("metadata", "labels", label)
				remove("spec", "template", "metadata", "labels", label)
			}
		}
	}
}
