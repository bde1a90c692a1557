package timeline

import (
	"context"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const csiNodes registry.Resource = "csinodes.storage.k8s.io"

// alwaysRoutine is true of the resources whose every object is routine, and of this tool's own pods.
func alwaysRoutine(ref registry.Ref) bool {
	return generated.Routine(ref.Resource, nil) || ref.IsHelper()
}

// isBookkeeping is true of the API server's own keys, which are no objects.
func isBookkeeping(key string) bool {
	return key == "compact_rev_key" || strings.HasSuffix(key, "/health") ||
		slices.ContainsFunc([]string{"/masterleases/", "/peerserverleases/", "/ranges/"}, func(dir string) bool { return strings.Contains(key, dir) })
}

// areRoutineEndpoints is false of Endpoints that someone may have written, as it is if their Service is not on record.
func (r *reader) areRoutineEndpoints(ctx context.Context, endpoints registry.Ref, revision int64) (bool, error) {
	if generated.OfAPIServer(endpoints) {
		return true, nil
	}
	service := generated.ServiceOf(endpoints)
	if _, known := r.keptEndpoints[service]; !known {
		found, err := r.record.Copy(ctx, r.store.Layout.Key(service), revision)
		if err != nil || found == nil || found.Certainty == past.Lost {
			return false, err
		}
		r.noteService(ctx, service, found.KeyValue)
	}
	return r.keptEndpoints[service], nil
}

func (r *reader) noteService(ctx context.Context, service registry.Ref, stored etcdstore.KeyValue) {
	r.keptEndpoints[service] = generated.KeptEndpoints(cluster.Read(ctx, r.store, stored))
}

// isExpendable is true of an object whose own content shows it to be routine.
func isExpendable(value registry.Value) bool {
	switch value.Kind {
	case "Job":
		return finishedJob(value)
	case "APIService":
		// The API server itself adds and removes these, for a built-in group or a CRD.
		meta, _ := value.ObjectMeta()
		return meta.Labels["kube-aggregator.kubernetes.io/automanaged"] != ""
	case "Endpoints":
		// Older programs hold their leader's lease in one.
		meta, _ := value.ObjectMeta()
		return meta.Annotations["control-plane.alpha.kubernetes.io/leader"] != ""
	}
	return false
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
	if o.Resource == registry.Jobs {
		// A finished Job does return if a cascade took it and neither a TTL nor a controller would have removed it: if it is missing, it may be run again.
		if value, err := f.store.Read(ctx, d.copy.KeyValue); err == nil && finishedJob(value) &&
			(d.cause == nil && d.uninstall == nil || o.Controller() != nil || jobOf(value).Spec.TTLSecondsAfterFinished != nil) {
			return "the Job had finished"
		}
	}
	switch {
	case d.cause != nil, d.uninstall != nil:
		return ""
	case o.Controller() != nil:
		return "its controller retired it, or makes it again"
	case o.Pod() != nil && o.Pod().Finished():
		return "the pod had finished"
	case o.Resource == registry.Nodes:
		return "its kubelet registers the node again only when it is next started, and without the labels and taints that were added since"
	case o.Resource == csiNodes:
		return "its kubelet registers the node again when it is next started"
	case o.APIService() != nil && o.APIService().Service == nil:
		return "the API server registers its own groups"
	case o.Volume() != nil && o.Volume().ClaimUID != "" && o.Volume().Phase != corev1.VolumeBound:
		return "its claim had gone before"
	}
	return ""
}
