package timeline

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// classify says what a change did to its object, and what kind of request would have made the change.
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
	causeUIDs := []types.UID{o.claim}
	for _, owner := range o.meta.Owners {
		causeUIDs = append(causeUIDs, owner.UID)
	}
	for _, uid := range causeUIDs {
		if cause := r.byUID[uid]; cause != nil && cause.Action.Removes() == action.Removes() {
			return cause
		}
	}
	return nil
}

// remember records the object's new state, and whether the change can be the cause of later ones. e is nil if it cannot.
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

// claimOf is the UID of the claim that a volume is bound to. It is empty for anything else.
func claimOf(value registry.Value) types.UID {
	var volume corev1.PersistentVolume
	if value.Kind != "PersistentVolume" || value.Into(&volume) != nil || volume.Spec.ClaimRef == nil {
		return ""
	}
	return volume.Spec.ClaimRef.UID
}
