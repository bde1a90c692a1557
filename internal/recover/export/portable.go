package export

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

func (e *exporter) note(o *cluster.Object, text string) { e.noted[text] = append(e.noted[text], o) }

// makePortable prepares a manifest for any cluster. [served.Form.Export] has only prepared it for the cluster that it came from.
func (e *exporter) makePortable(o *cluster.Object, stored served.Object, manifest *unstructured.Unstructured) {
	remove := func(path ...string) { unstructured.RemoveNestedField(manifest.Object, path...) }
	// A controller adds its finalizer again by itself. In a cluster without that controller, nothing would ever remove the
	// finalizer.
	remove("metadata", "finalizers")
	isToken := func(secret string) bool { return generated.IsToken(e.index, o.Namespace, secret) }
	switch o.Resource {
	case registry.Namespaces:
		remove("spec")
	case registry.ServiceAccounts:
		generated.DropItems(manifest.Object, "secrets", isToken)
	case registry.Secrets:
		if o.Token() != nil {
			remove("data") // the cluster fills in a token of its own
		}
	case registry.Services:
		if service := o.Service(); service != nil && len(service.NodePorts) > 0 {
			e.note(o, "node ports are kept, so they must be free in the cluster that gets them")
		}
	case registry.Pods:
		// Before 1.21, admission mounted the token's Secret itself.
		generated.DropVolumes(manifest, func(name string) bool { return strings.Contains(name, "-token-") && isToken(name) })
		e.note(o, "a pod is refused until its ServiceAccount exists, so the first apply may have to be repeated")
	case registry.Jobs:
		e.note(o, "a Job runs again when it is applied, even if it had finished")
	case registry.Claims:
		e.unbind(o, stored, manifest)
	case registry.Volumes:
		if volume := o.Volume(); volume != nil && volume.Reclaimable() {
			_ = unstructured.SetNestedField(manifest.Object, string(corev1.PersistentVolumeReclaimRetain), "spec", "persistentVolumeReclaimPolicy")
			e.note(o, "set to Retain, so that a second cluster cannot erase the same disk")
		}
	}
	if crd := e.index.Find(cluster.DefinitionRef(o.Resource)); crd != nil && e.includes(crd) {
		e.note(o, "kubectl knows a kind only once its CRD is there, so apply twice")
	} else if e.index.IsCustom(o.Resource) {
		e.note(o, "the CRD is not in this export, so install it first")
	}
}

// unbind removes a claim's volumeName if a controller chose that volume and the export lacks it. The claim would otherwise wait
// for the volume for ever.
func (e *exporter) unbind(o *cluster.Object, stored served.Object, manifest *unstructured.Unstructured) {
	claim := o.Claim()
	if claim == nil || claim.Volume == "" || e.includes(e.index.Find(cluster.VolumeRef(claim.Volume))) {
		return
	}
	meta, _ := stored.Metadata() // it has just been decoded whole
	if _, automatic := meta.Annotations[generated.BoundByController]; !automatic {
		e.note(o, "the volume that the claim names is not in this export; add pv/NAME to the targets")
		return
	}
	unstructured.RemoveNestedField(manifest.Object, "spec", "volumeName")
	e.note(o, "a new claim gets a new, empty volume; add pv/NAME to the targets to keep the disk")
}
