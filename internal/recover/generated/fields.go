package generated

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
)

// BoundByController marks a claim whose volume was chosen for it.
const BoundByController = "pv.kubernetes.io/bound-by-controller"

// JobUIDLabels are the labels in which the API server puts a Job's own UID.
var JobUIDLabels = []string{"controller-uid", batchv1.ControllerUidLabel}

// controllerAnnotations are those that Kubernetes' controllers add to an object that someone wrote.
var controllerAnnotations = []string{
	corev1.ServiceAccountUIDKey, "deployment.kubernetes.io/revision", appsv1.DeprecatedTemplateGeneration, "batch.kubernetes.io/job-tracking",
	"autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics",
	"pv.kubernetes.io/bind-completed", BoundByController,
	"volume.kubernetes.io/selected-node", "volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner",
}

// IsControllerAnnotation is true of an annotation that Kubernetes' controllers keep.
func IsControllerAnnotation(name string) bool { return slices.Contains(controllerAnnotations, name) }

// Managers are the field managers of Kubernetes itself. They scale, bind and fill in objects as their ordinary work.
var Managers = []string{"kube-controller-manager", "clusterrole-aggregation-controller", "kube-scheduler", "kube-apiserver", "kubelet", "k3s"}

// assignedMetadata includes owner references: in a cluster that has no owner with that UID, the garbage collector would delete the new object.
var assignedMetadata = []string{
	"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink", "ownerReferences",
}

var assignedFinalizers = []string{
	metav1.FinalizerDeleteDependents, metav1.FinalizerOrphanDependents, finalizer.DefinitionCleanup, finalizer.JobTracking,
}

// DropControllerWrites removes what Kubernetes keeps writing to an object while it lives, such as its status.
func DropControllerWrites(object *unstructured.Unstructured) {
	remove := remover(object)
	remove("status")
	remove("metadata", "managedFields")
	remove("metadata", "generation")
	for _, annotation := range controllerAnnotations {
		remove("metadata", "annotations", annotation)
	}
	if len(object.GetAnnotations()) == 0 {
		remove("metadata", "annotations")
	}
}

// DropAssigned removes all that a cluster assigned, and would refuse or be misled by in a new object.
func DropAssigned(object *unstructured.Unstructured) {
	remove := remover(object)
	remove("metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	DropControllerWrites(object)
	for _, field := range assignedMetadata {
		remove("metadata", field)
	}
	finalizers := slices.DeleteFunc(object.GetFinalizers(), func(name string) bool { return slices.Contains(assignedFinalizers, name) })
	object.SetFinalizers(finalizers)
	if len(finalizers) == 0 {
		remove("metadata", "finalizers")
	}
	switch object.GroupVersionKind().GroupKind().String() {
	case "Pod":
		remove("spec", "nodeName")
		remove("spec", "ephemeralContainers")
		DropVolumes(object, func(name string) bool { return strings.HasPrefix(name, "kube-api-access-") })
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
			for _, label := range JobUIDLabels {
				remove("metadata", "labels", label)
				remove("spec", "template", "metadata", "labels", label)
			}
		}
	}
}

func remover(object *unstructured.Unstructured) func(path ...string) {
	return func(path ...string) { unstructured.RemoveNestedField(object.Object, path...) }
}

// DropVolumes takes out of a pod the volumes that admission gave it, and will give it again, with their mounts.
func DropVolumes(pod *unstructured.Unstructured, injected func(name string) bool) {
	spec, _ := pod.Object["spec"].(map[string]any)
	DropItems(spec, "volumes", injected)
	for _, list := range []string{"initContainers", "containers"} {
		containers, _ := spec[list].([]any)
		for _, container := range containers {
			fields, _ := container.(map[string]any)
			DropItems(fields, "volumeMounts", injected)
		}
	}
}

// DropItems removes the items with unwanted names from a list, and the list itself if that leaves it empty.
func DropItems(parent map[string]any, list string, unwanted func(name string) bool) {
	items, _ := parent[list].([]any)
	items = slices.DeleteFunc(items, func(item any) bool {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		return unwanted(name)
	})
	if len(items) == 0 {
		delete(parent, list)
		return
	}
	parent[list] = items
}
