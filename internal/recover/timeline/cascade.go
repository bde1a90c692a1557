package timeline

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// linker ties a deletion to the one that led to it: that of its Namespace or CRD, of an owner, or of a volume's claim.
// A deletion cannot be the cause of one that had begun earlier.
type linker struct {
	finder
	// Both hold the possible causes, oldest first.
	byRef map[registry.Ref][]*deletion
	byUID map[types.UID][]*deletion
}

func newLinker(f finder) *linker {
	return &linker{finder: f, byRef: map[registry.Ref][]*deletion{}, byUID: map[types.UID][]*deletion{}}
}

// linkCauses links loaded deletions among themselves.
func (f finder) linkCauses(ctx context.Context, all []*deletion) error {
	l := newLinker(f)
	for _, d := range all {
		d.setCause(nil)
		l.add(d)
		// The API server deletes a Service's Endpoints with it, and nothing makes those again that someone wrote.
		if d.ref.Resource == registry.Services && d.object != nil && !generated.KeptEndpoints(d.object) {
			l.byRef[d.ref] = append(l.byRef[d.ref], d)
		}
	}
	// In a cycle of owners, the deletion that is linked last stays without a cause. That should be the first one.
	latestFirst := slices.SortedStableFunc(slices.Values(all), func(a, b *deletion) int { return cmp.Compare(b.began, a.began) })
	for _, d := range latestFirst {
		if err := l.link(ctx, d); err != nil {
			return err
		}
	}
	return nil
}

// add makes a deletion a possible cause.
func (l *linker) add(d *deletion) {
	if isContainer(d.ref) {
		l.byRef[d.ref] = append(l.byRef[d.ref], d)
	}
	if d.object != nil && d.object.UID != "" {
		l.byUID[d.object.UID] = append(l.byUID[d.object.UID], d)
	}
}

// link sets a deletion's cause, if one has been added.
func (l *linker) link(ctx context.Context, d *deletion) error {
	var candidates []*deletion
	for _, uid := range followed(d.object) {
		candidates = append(candidates, l.byUID[uid]...)
	}
	if d.ref.Resource == registry.Endpoints {
		candidates = append(candidates, l.byRef[generated.ServiceOf(d.ref)]...)
	}
	for _, container := range containers(d.ref) {
		candidates = append(candidates, l.byRef[container]...)
	}
	// Going backwards tries the Namespace and the CRD before the owners, and an object's last deletion before its earlier ones.
	for _, candidate := range slices.Backward(candidates) {
		caused, err := l.caused(ctx, candidate, d)
		if err != nil {
			return err
		}
		// Across a gap the order is unknown, and two objects may own each other.
		if caused && candidate.root() != d {
			d.setCause(candidate)
			break
		}
	}
	return nil
}

// supersede notes a write without a deletionTimestamp. If the object was being deleted, it has returned or its deletion was cancelled.
func (l *linker) supersede(ref registry.Ref, uid types.UID, c past.Change) {
	for _, d := range slices.Concat(l.byRef[ref], l.byUID[uid]) {
		if d.supersededAt == 0 {
			d.supersededAt = c.ModRevision
			d.cancelled = !c.Created
		}
	}
}

// purgeOf is the deletion of an object's Namespace or CRD that nothing has superseded, or nil.
func (l *linker) purgeOf(ref registry.Ref) *deletion {
	for _, container := range containers(ref) {
		if all := l.byRef[container]; len(all) > 0 && all[len(all)-1].supersededAt == 0 {
			return all[len(all)-1]
		}
	}
	return nil
}

// followed lists the objects that one comes and goes with: its owners, and a volume's claim. o may be nil.
func followed(o *cluster.Object) (uids []types.UID) {
	if o == nil {
		return nil
	}
	for _, owner := range o.Owners {
		uids = append(uids, owner.UID)
	}
	if volume := o.Volume(); volume != nil {
		uids = append(uids, volume.ClaimUID)
	}
	return uids
}

// containers are the Namespace and the CRD whose deletion purges an object.
func containers(ref registry.Ref) [2]registry.Ref {
	return [2]registry.Ref{cluster.NamespaceRef(ref.Namespace), cluster.DefinitionRef(ref.Resource)}
}

func isContainer(ref registry.Ref) bool {
	return ref.Resource == registry.Namespaces || ref.Resource == registry.Definitions
}

func (f finder) caused(ctx context.Context, candidate, d *deletion) (bool, error) {
	earlier, err := f.beganBefore(ctx, d, candidate.earliest)
	if earlier && candidate.copy.Dying && !d.requested.IsZero() {
		// The candidate's oldest write on record may be from long after its deletion began, as a stuck Namespace's status is.
		earlier = d.requested.Add(clockSlack).Before(candidate.requested)
	}
	if earlier || err != nil {
		return false, err
	}
	return f.stillUnderWay(ctx, candidate, d)
}

// rewind replaces a deletion's copy with the object as it was when the cascade began. Its controller may have scaled it down or released it since.
func (f finder) rewind(ctx context.Context, d *deletion) error {
	start := d.root().began
	if d.object == nil || d.cause == nil || d.copy.ModRevision < start {
		return nil
	}
	earlier, err := f.record.Copy(ctx, d.key, start-1)
	if err != nil || earlier == nil || earlier.Certainty != past.Exact {
		return err
	}
	if o := cluster.Read(ctx, f.store, earlier.KeyValue); o.UID == d.object.UID && o.Deletion == nil && !o.Is(cluster.Unreadable) {
		d.copy = earlier
		d.object = o
	}
	return nil
}
