package timeline

import (
	"cmp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// classify also says what kind of request would have made the change.
func classify(c past.Change, before, now *state) (Action, requestKind) {
	switch {
	case c.Deleted:
		return Deleted, deletes
	case c.Created:
		return Created, creates
	case !now.meta.Deleted.IsZero() && before.meta.Deleted.IsZero():
		return Terminating, deletes
	case before.known && now.known && before.digest == now.digest:
		return Changed, updatesStatus
	}
	return Changed, updates
}

// containers are the Namespace and the CRD whose deletion purges an object.
func containers(ref registry.Ref) [2]registry.Ref {
	return [2]registry.Ref{cluster.NamespaceRef(ref.Namespace), cluster.DefinitionRef(ref.Resource)}
}

func isContainer(ref registry.Ref) bool {
	return ref.Resource == registry.Namespaces || ref.Resource == registry.Definitions
}

// causeOf finds the creation or deletion that a change follows from, or nil.
func (r *reader) causeOf(ref registry.Ref, action Action, o *state) *Entry {
	if o.removal != nil {
		return cmp.Or(o.removal.Cause, o.removal)
	}
	if action != Created {
		for _, container := range containers(ref) {
			if cause := r.removing[container]; cause != nil {
				return cause
			}
		}
	}
	if action == Changed {
		return nil
	}
	masters := []types.UID{o.claim}
	for _, owner := range o.meta.Owners {
		masters = append(masters, owner.UID)
	}
	for _, uid := range masters {
		if cause := r.byUID[uid]; cause != nil && cause.Action.Removes() == action.Removes() {
			return cause
		}
	}
	return nil
}

// remember keeps what later changes are judged by. e is nil for a change that can cause nothing.
func (r *reader) remember(ref registry.Ref, c past.Change, now *state, action Action, e *Entry) {
	if now == nil {
		return
	}
	if r.objects[c.Key] = now; c.Deleted {
		delete(r.objects, c.Key)
	} else if now.meta.Deleted.IsZero() {
		// It was made anew, or its deletion was cancelled.
		delete(r.removing, ref)
		if cause := r.byUID[now.meta.UID]; cause != nil && cause.Action.Removes() {
			delete(r.byUID, now.meta.UID)
		}
	}
	if e == nil || action == Changed {
		return
	}
	root := cmp.Or(e.Cause, e)
	if now.meta.UID != "" {
		r.byUID[now.meta.UID] = root
	}
	if action == Terminating {
		now.removal = e
	}
	if action.Removes() && isContainer(ref) {
		r.removing[ref] = root
	}
}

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

// housekeeping is true of the API server's own keys, which are no objects.
func housekeeping(key string) bool {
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

// furnishesNamespace is true of what controllers put in every namespace.
func furnishesNamespace(ref registry.Ref) bool {
	return (ref.Resource == registry.ServiceAccounts && ref.Name == "default") || (ref.Resource == registry.ConfigMaps && ref.Name == "kube-root-ca.crt")
}

// claimOf is the UID of the claim that a volume is bound to. It is empty for anything else.
func claimOf(value registry.Value) types.UID {
	var volume corev1.PersistentVolume
	if value.Kind != "PersistentVolume" || value.Into(&volume) != nil || volume.Spec.ClaimRef == nil {
		return ""
	}
	return volume.Spec.ClaimRef.UID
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
