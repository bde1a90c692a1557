package timeline

import (
	"context"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Resources that have no name in package registry.
const (
	jobs            registry.Resource = "jobs.batch"
	replicaSets     registry.Resource = "replicasets.apps"
	signingRequests registry.Resource = "certificatesigningrequests.certificates.k8s.io"
	csiNodes        registry.Resource = "csinodes.storage.k8s.io"
)

// alwaysRoutine is true of the resources that Kubernetes writes and retires all the time, and makes again if they are lost.
func alwaysRoutine(ref registry.Ref) bool {
	switch ref.Resource {
	case registry.Events, registry.Leases, registry.VolumeAttachments, registry.IPAddresses, signingRequests:
		return true
	}
	return false
}

// isBookkeeping is true of the API server's own keys, which are no objects.
func isBookkeeping(key string) bool {
	return key == "compact_rev_key" || strings.HasSuffix(key, "/health") ||
		slices.ContainsFunc([]string{"/masterleases/", "/peerserverleases/", "/ranges/"}, func(dir string) bool { return strings.Contains(key, dir) })
}

// retiredRoutinely is true of what a built-in controller makes and removes in its ordinary work.
func retiredRoutinely(ref registry.Ref, meta registry.Meta, expendable bool) bool {
	controlled := slices.ContainsFunc(meta.Owners, func(owner registry.Owner) bool { return owner.Controller })
	switch ref.Resource {
	case registry.Pods, replicaSets, registry.ControllerRevisions, registry.EndpointSlices:
		return controlled
	case registry.Endpoints:
		return true
	case jobs:
		return controlled || expendable
	}
	return expendable
}

// inEveryNamespace is true of what controllers put in every namespace.
func inEveryNamespace(ref registry.Ref) bool {
	return (ref.Resource == registry.ServiceAccounts && ref.Name == "default") || (ref.Resource == registry.ConfigMaps && ref.Name == "kube-root-ca.crt")
}

// automanaged is true of an APIService that the API server itself adds and removes, for a built-in group or a CRD.
func automanaged(value registry.Value) bool {
	if value.Kind != "APIService" {
		return false
	}
	meta, _ := value.ObjectMeta()
	return meta.Labels["kube-aggregator.kubernetes.io/automanaged"] != ""
}

// jobOf is nil unless the value is a Job.
func jobOf(value registry.Value) *batchv1.Job {
	job := new(batchv1.Job)
	if value.APIVersion != "batch/v1" || value.Kind != "Job" || value.Into(job) != nil {
		return nil
	}
	return job
}

func finishedJob(value registry.Value) bool {
	if value.Kind != "Job" {
		return false
	}
	job := jobOf(value)
	return job != nil && slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue
	})
}

// whyRetired says why an object is not worth bringing back unless it is asked for by name. It is empty if the object should return.
func (f finder) whyRetired(ctx context.Context, d *deletion) string {
	if d.object == nil || d.object.Fault != nil {
		return ""
	}
	o := d.object
	if o.Resource == jobs {
		// A finished Job does return if a cascade took it and neither a TTL nor a controller would have removed it: if it is missing, it may be run again.
		if value, err := f.store.Read(ctx, d.copy.KeyValue); err == nil && finishedJob(value) &&
			(d.cause == nil || o.Controller() != nil || jobOf(value).Spec.TTLSecondsAfterFinished != nil) {
			return "the Job had finished"
		}
	}
	switch {
	case d.cause != nil:
		return ""
	case o.Controller() != nil:
		return "its controller retired it, or makes it again"
	case o.Pod() != nil && o.Pod().Finished():
		return "the pod had finished"
	case o.Resource == registry.Nodes || o.Resource == csiNodes:
		return "its kubelet registers the node again when it is next started"
	case o.APIService() != nil && o.APIService().Service == nil:
		return "the API server registers its own groups"
	case o.Volume() != nil && o.Volume().ClaimUID != "" && o.Volume().Phase != corev1.VolumeBound:
		return "its claim had gone before"
	}
	return ""
}
