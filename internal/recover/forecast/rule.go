package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// rule is one controller, as its reactions to what happens to an object. Any of them may be nil.
type rule struct {
	// first and last run once: when the change has been made, and when nothing more follows.
	first, last func(r *run)
	// written follows a write to etcd. old is nil if the key was absent, or held another object.
	written func(r *run, old, o *cluster.Object)
	// marked follows the start of a deletion through the API.
	marked func(r *run, o *cluster.Object)
	// gone follows an object's removal, by whatever means. For one of [Change.Departed], only the Ref or the UID may be known.
	gone func(r *run, o *cluster.Object)
	// ended runs for every object that went, when nothing more follows.
	ended func(r *run, o *cluster.Object)

	// finalizers says, for each finalizer that the controller removes, what it waits for first.
	finalizers []finalizerRule
	// needs lists the objects that must exist before o is created, or the controller would delete o or mark it as lost.
	needs func(o *cluster.Object) []registry.Ref
}

// finalizerRule is a finalizer that a controller removes once a hold has ended.
type finalizerRule struct {
	// name matches as a prefix if it ends in a slash. An empty resource means any.
	name     string
	resource registry.Resource
	waitsFor func(r *run, o *cluster.Object) hold
}

func noHold(*run, *cluster.Object) hold { return hold{} }

var rules = []rule{
	collector, purge, podCollection, protection, ephemeralVolumes, reclaim, attachments, statefulSets,
	snapshots, tokens, endpoints, deviceClaims, inUse, replacement, skippedCleanup, blockers, operators, unknowns,
}

// Needs lists the objects that controllers must have seen before o is put back. Its owners are needed too, and are not listed.
func Needs(o *cluster.Object) (refs []registry.Ref) {
	for _, rule := range rules {
		if rule.needs != nil {
			refs = append(refs, rule.needs(o)...)
		}
	}
	return refs
}
