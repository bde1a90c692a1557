package plan

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// removal is a set of objects that go, closed over all that would be stranded or collected without them.
// Every kind of plan that makes an object vanish does it through one, so that the guards see it.
type removal struct {
	*builder
	orphan bool
	// going holds every object that goes, each with the one that takes it along, or nil.
	going map[*cluster.Object]*cluster.Object
	// added is all that were ever going. They mostly come in key order, and so sort at once.
	added []*cluster.Object
	// overwritten ones go because another object is put at their key.
	overwritten map[*cluster.Object]bool
	// departed are the owners that this operation has already removed.
	departed map[types.UID]bool
	// emptied lists the keys of the Namespaces, CRDs and Nodes whose content goes.
	emptied []string
	// early keys go before everything else.
	early map[string]bool

	opaque   map[registry.Resource][]*cluster.Object
	listedBy map[string][]string
}

func (b *builder) newRemoval(orphan bool) *removal {
	return &removal{
		builder: b, orphan: orphan, going: map[*cluster.Object]*cluster.Object{}, overwritten: map[*cluster.Object]bool{},
		departed: map[types.UID]bool{}, early: map[string]bool{}, opaque: map[registry.Resource][]*cluster.Object{},
	}
}

func (r *removal) stays(o *cluster.Object) bool {
	_, going := r.going[o]
	return !going
}

// add removes an object with all that belongs to it.
func (r *removal) add(o, with *cluster.Object) {
	if !r.stays(o) || r.skipsRejected(o.Key) {
		return
	}
	r.going[o], r.added = with, append(r.added, o)
	if !r.overwritten[o] {
		r.addContent(o.Ref, o)
	}
	r.addDependents(o.UID, o)
}

func (r *removal) addContent(ref registry.Ref, with *cluster.Object) {
	if ref.Resource == registry.Namespaces || ref.Resource == registry.Definitions || ref.Resource == registry.Nodes {
		r.emptied = append(r.emptied, r.Key(ref))
	}
	content := r.Inside(ref)
	if ref.Resource == registry.Nodes {
		if content = r.PodsOn(ref.Name); r.nodeState(ref.Name) == cluster.NodeFenced {
			content = append(content, r.AttachmentsOn(ref.Name)...)
		}
	}
	for _, o := range content {
		r.add(o, with)
	}
}

func (r *removal) addDependents(uid types.UID, with *cluster.Object) {
	for _, o := range r.Dependents(uid) {
		if collected, _ := r.fate(o); collected {
			r.add(o, with)
		}
	}
}

// fate says whether the garbage collector would take an object, and which of its owner references must be stripped if it is to stay.
func (r *removal) fate(o *cluster.Object) (collected bool, strip []types.UID) {
	var kept, cascades, orphans bool
	for _, ref := range o.Owners {
		owner, gone := r.Owner(o, ref)
		switch leaving := (owner != nil && !r.stays(owner)) || (owner == nil && r.departed[ref.UID]); {
		case leaving && (r.orphan || (owner != nil && owner.HasFinalizer("orphan"))):
			orphans, strip = true, append(strip, ref.UID)
		case leaving:
			cascades = true
		case gone:
			strip = append(strip, ref.UID)
		default:
			kept = true
		}
	}
	if !orphans {
		strip = nil
	}
	return cascades && !kept, strip
}

// addRemainder takes up what an operation's earlier writes have cut loose: the content and dependents of keys that are gone.
func (r *removal) addRemainder() {
	if !r.progress.Started() {
		return
	}
	var absent []string
	for key, change := range r.progress.Planned {
		if change.Action != backup.Delete {
			continue
		}
		switch o := r.Get(key); {
		case o == nil:
			r.departed[change.UID], absent = true, append(absent, key)
		case r.replaced(o):
			r.departed[change.UID] = change.UID != o.UID
		case o.Resource == registry.VolumeAttachments:
			r.add(o, nil) // the pod that led to it may be gone
		}
	}
	for _, key := range absent {
		ref, _ := r.Store.Layout.Parse(key)
		r.addContent(ref, nil)
	}
	for uid := range r.departed {
		r.addDependents(uid, nil)
	}
}

// addAttachments frees the volumes of fenced pods, or their replacements would meet Multi-Attach.
func (r *removal) addAttachments() {
	for _, o := range r.objects() {
		pod := o.Pod()
		if pod == nil || len(pod.Claims) == 0 || r.nodeState(pod.Node) != cluster.NodeFenced {
			continue
		}
		for _, name := range pod.Claims {
			claim := r.Find(cluster.ClaimRef(o.Namespace, name))
			if claim == nil || r.VolumeOf(claim) == nil || slices.ContainsFunc(r.PodsUsing(claim.Ref), func(other *cluster.Object) bool {
				return r.stays(other) && other.Pod().Node == pod.Node && !other.Pod().Finished()
			}) {
				continue
			}
			for _, attachment := range r.AttachmentsOf(r.VolumeOf(claim).Name) {
				if attachment.Attachment().Node == pod.Node {
					r.add(attachment, o)
				}
			}
		}
	}
}

func (r *removal) objects() []*cluster.Object {
	objects := slices.DeleteFunc(slices.Clone(r.added), r.stays)
	slices.SortFunc(objects, func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) })
	return slices.Compact(objects)
}

// stages runs the guards over everything that goes, and orders the writes:
//
//  1. Volumes are set to Retain.
//  2. Namespaces and CRDs go. An absent one refuses creates, so that controllers cannot refill it.
//  3. The rest goes, owners first, in as few transactions as may be.
func (r *removal) stages(ctx context.Context) ([][]Change, error) {
	r.addAttachments()
	objects := r.objects()
	strips, err := r.stripOwners(ctx, objects)
	if err != nil {
		return nil, err
	}
	var first, containers, rest []Change
	deletions := map[*cluster.Object]Change{}
	for _, o := range objects {
		change := Change{Action: backup.Delete, Key: o.Key, UID: Identity(o), ModRevision: o.ModRevision, Ownerless: r.ownerless(o)}
		r.guardNodes(o)
		r.guardVolumeUse(o)
		if o.Resource == registry.Claims {
			var retains []Change
			if retains, change.Relies, err = r.guardReclaim(ctx, o); err != nil {
				return nil, err
			}
			first = append(first, retains...)
		}
		retains, err := r.mindFreedClaims(ctx, o)
		if err != nil {
			return nil, err
		}
		first = append(first, retains...)
		if !r.overwritten[o] {
			r.guardProtected(o.Key, o)
			deletions[o] = change
		}
	}
	for _, o := range r.ownersFirst(objects) {
		switch change, deleted := deletions[o]; {
		case !deleted:
		case r.early[o.Key]:
			first = append(first, change)
		case len(r.Inside(o.Ref)) > 0:
			containers = append(containers, change)
		default:
			rest = append(rest, change)
		}
	}
	r.sayConsequences(objects)
	r.allowArrivals(objects)
	// With no pause between a strip and the deletion, a live owner gets no time to adopt its dependents again.
	if len(containers) > 0 {
		return [][]Change{first, append(strips, containers...), rest}, nil
	}
	return [][]Change{first, append(strips, rest...)}, nil
}

// allowArrivals adds the sweeps for what controllers make while the removal is read and carried out.
func (r *removal) allowArrivals(objects []*cluster.Object) {
	slices.Sort(r.emptied)
	for _, key := range r.emptied {
		r.allow(Sweep{Action: backup.Delete, Scope: Inside, Key: key, Text: "deletes " + r.describeInside(key)})
	}
	if len(objects) == 0 && len(r.departed) == 0 {
		return
	}
	if !r.orphan {
		r.allow(Sweep{Action: backup.Delete, Scope: Dependents, Text: "deletes of the dependents of what is deleted"})
	}
	if r.orphan || slices.ContainsFunc(objects, func(o *cluster.Object) bool { return o.HasFinalizer("orphan") }) {
		r.allow(Sweep{Action: backup.Update, Edit: editRemoveOwners, Scope: Dependents, Text: "removals of owner references to what is deleted"})
	}
	if r.RetainVolumes {
		r.allowRetains()
	}
}

func (r *removal) stripOwners(ctx context.Context, objects []*cluster.Object) ([]Change, error) {
	owners := slices.Sorted(maps.Keys(r.departed))
	for _, o := range objects {
		owners = append(owners, o.UID)
	}
	var changes []Change
	seen := map[*cluster.Object]bool{}
	for _, uid := range owners {
		for _, o := range r.Dependents(uid) {
			_, strip := r.fate(o)
			if seen[o] || !r.stays(o) || len(strip) == 0 {
				continue
			}
			seen[o] = true
			var edits []registry.Edit
			for _, owner := range strip {
				edits = append(edits, registry.RemoveOwner(owner))
			}
			change, err := r.update(ctx, o, wireEdit(editRemoveOwners, "", edits...))
			if err != nil {
				return nil, err
			}
			changes = append(changes, change)
		}
	}
	return changes, nil
}

// ownersFirst keeps controllers from replacing what has just gone, and leaves claims and volumes until their pods are gone.
func (r *removal) ownersFirst(objects []*cluster.Object) []*cluster.Object {
	rank := make(map[*cluster.Object]int, len(objects))
	for _, o := range objects {
		if rank[o] = len(r.OwnerChain(o)); o.Resource == registry.Claims || o.Resource == registry.Volumes {
			rank[o] = len(objects)
		}
	}
	return slices.SortedStableFunc(slices.Values(objects), func(a, b *cluster.Object) int { return rank[a] - rank[b] })
}
