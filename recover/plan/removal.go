package plan

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// removal is a set of objects that go. The forecast extends it by everything that would be stranded or garbage-collected without
// them. Every kind of plan removes objects through a removal, so that the guards see them all.
type removal struct {
	*builder
	// change is what is asked to go.
	change forecast.Change
	// going holds every object that goes, each with the one that takes it along, or nil. Until expand runs, it has only what was added.
	going map[*cluster.Object]*cluster.Object
	// overwritten ones go because another object is put at their key.
	overwritten map[*cluster.Object]bool

	opaque   map[registry.Resource][]*cluster.Object
	listedBy map[string][]string
}

func (b *builder) newRemoval(orphan bool) *removal {
	return &removal{
		builder: b, change: forecast.Change{Sweep: true, Orphan: orphan, Fenced: b.Fenced, Spared: map[string]bool{}},
		going: map[*cluster.Object]*cluster.Object{}, overwritten: map[*cluster.Object]bool{}, opaque: map[registry.Resource][]*cluster.Object{},
	}
}

func (r *removal) stays(o *cluster.Object) bool {
	_, going := r.going[o]
	return !going
}

// add removes an object with all that belongs to it.
func (r *removal) add(o *cluster.Object) {
	if r.stays(o) && !r.skipsRejected(o.Key) {
		r.going[o], r.change.Removed = nil, append(r.change.Removed, o)
	}
}

// addOverwritten removes the dependents of an object whose key is given to another.
func (r *removal) addOverwritten(o *cluster.Object) {
	r.overwritten[o], r.change.Replaced = true, append(r.change.Replaced, o)
}

// addContent removes what is left in a Namespace or CRD, or on a Node, that has gone.
func (r *removal) addContent(ref registry.Ref) {
	r.change.Departed = append(r.change.Departed, &cluster.Object{Ref: ref})
}

// addLeftovers removes what the operation's earlier writes have left behind: the content and dependents of keys that are already
// gone.
func (r *removal) addLeftovers() {
	if !r.progress.Started() {
		return
	}
	for key, change := range r.progress.Planned {
		if change.Action != backup.Delete {
			continue
		}
		switch o := r.Get(key); {
		case o == nil:
			ref, _ := r.Store.Layout.Parse(key)
			r.change.Departed = append(r.change.Departed, &cluster.Object{Ref: ref, UID: change.UID})
		case r.replaced(o):
			r.change.Departed = append(r.change.Departed, &cluster.Object{UID: change.UID})
		case o.Resource == registry.VolumeAttachments || o.Resource == registry.Endpoints || o.Token() != nil:
			r.add(o) // no owner reference leads to it from what has gone
		}
	}
}

// expand asks the forecast for everything that goes with the objects that were added.
func (r *removal) expand() *forecast.Forecast {
	for key := range r.progress.Rejected {
		r.change.Spared[key] = true
	}
	f := r.model().Run(r.change)
	r.going = make(map[*cluster.Object]*cluster.Object, len(f.Departures))
	for _, d := range f.Departures {
		if d.Removed {
			r.going[d.Object] = d.Cause
		}
	}
	return f
}

// stages runs the guards over everything that goes, and orders the writes:
//
//  1. Namespaces and CRDs go. An absent one refuses creates, so that controllers cannot refill it.
//  2. The rest goes, owners first, in as few transactions as possible.
func (r *removal) stages(ctx context.Context) ([][]Change, error) {
	f := r.expand()
	for _, key := range slices.Sorted(maps.Keys(r.progress.Rejected)) {
		if r.progress.Planned[key].Action == backup.Delete && r.Get(key) != nil && !slices.Contains(r.plan.Targets, key) {
			r.skipsRejected(key)
		}
	}
	strips, err := r.stripOwners(ctx, f.Orphans)
	if err != nil {
		return nil, err
	}
	var containers, rest []Change
	var objects, locked []*cluster.Object
	for _, d := range f.Removals() {
		o := d.Object
		if objects = append(objects, o); o.Is(cluster.Locked) {
			locked = append(locked, o)
		}
		r.guardNodes(o)
		r.guardVolumeUse(o)
		if r.overwritten[o] {
			continue
		}
		r.guardProtected(o.Key, o)
		if len(r.Inside(o.Ref)) > 0 {
			containers = append(containers, r.deletion(o))
		} else {
			rest = append(rest, r.deletion(o))
		}
	}
	if len(locked) > 0 {
		r.say("Encrypted, and backed up as they are, unread: %s.", cluster.Tally(locked))
	}
	r.allowSweeps(objects)
	// Owner references are stripped in the same stage as the owner is deleted, so that the owner has no time to adopt its
	// dependents again.
	if len(containers) > 0 {
		return [][]Change{append(strips, containers...), rest}, nil
	}
	return [][]Change{append(strips, rest...)}, nil
}

func (b *builder) deletion(o *cluster.Object) Change {
	return Change{Action: backup.Delete, Key: o.Key, UID: Identity(o), ModRevision: o.ModRevision, Ownerless: b.ownerless(o), summary: o}
}

// allowSweeps adds the sweeps for objects that controllers create while the operator reads the plan, or while it is carried out.
func (r *removal) allowSweeps(objects []*cluster.Object) {
	var emptied []string
	for _, o := range slices.Concat(objects, r.change.Departed) {
		if (isContainer(o) || o.Resource == registry.Nodes) && !r.overwritten[o] {
			emptied = append(emptied, r.Key(o.Ref))
		}
	}
	slices.Sort(emptied)
	for _, key := range emptied {
		r.allow(Sweep{Action: backup.Delete, Scope: Inside, Key: key, Text: "deletes " + r.describeInside(key)})
	}
	if len(objects) == 0 && len(r.change.Departed) == 0 {
		return
	}
	if !r.change.Orphan {
		r.allow(Sweep{Action: backup.Delete, Scope: Dependents, Text: "deletes of the dependents of what is deleted"})
	}
	if r.change.Orphan || slices.ContainsFunc(objects, func(o *cluster.Object) bool { return o.HasFinalizer(finalizer.Orphan) }) {
		r.allow(Sweep{Action: backup.Update, Edit: editRemoveOwners, Scope: Dependents, Text: "removals of owner references to what is deleted"})
	}
	if r.RetainVolumes {
		r.allowRetains()
	}
}

// stripOwners removes every reference to an owner that goes or has gone, as the garbage collector would act on any that was left.
func (r *removal) stripOwners(ctx context.Context, orphans []*cluster.Object) (changes []Change, err error) {
	for _, o := range orphans {
		var edits []registry.Edit
		for _, ref := range o.Owners {
			if owner, gone := r.Owner(o, ref); gone || (owner != nil && !r.stays(owner)) {
				edits = append(edits, registry.RemoveOwner(ref.UID))
			}
		}
		if len(edits) == 0 {
			continue
		}
		change, err := r.update(ctx, o, wireEdit(editRemoveOwners, "", edits...))
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	return changes, nil
}
