package plan

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// maxRelies keeps a change and the volumes that it relies on within one transaction. Any more are checked only by planning again.
const maxRelies = 50

// retainEdits set the policy Retain, for each resource that stands for stored data.
var retainEdits = map[registry.Resource]registry.Edit{
	registry.Volumes:              registry.RetainVolume(),
	cluster.SnapshotContents:      registry.RetainSnapshot(),
	cluster.GroupSnapshotContents: registry.RetainSnapshot(),
}

// guardData looks at every volume and snapshot that the plan releases, however indirectly.
// It returns the changes that must come first to keep their data.
func (b *builder) guardData(ctx context.Context, releases []forecast.Release, planned map[string]*Change) (first []Change, err error) {
	for _, release := range releases {
		pv, claim := release.Volume, release.Claim
		b.relyOn(pv.Key, cmp.Or(planned[claim.Key], planned[release.Root.Key]))
		if pv.Opaque() {
			b.plan.Kubectl = ""
			b.addObjection(Unverifiable, claim.Key, "the reclaim policy of %s cannot be read: %v", b.Name(pv.Key), pv.Fault.Err)
		}
		if release.Loss.Kind == "" {
			continue
		}
		b.plan.Kubectl = "" // it would destroy the data unguarded
		own := planned[pv.Key]
		// A restore keeps, unasked, the data of the claims that it replaces or removes itself.
		retains := b.retainsAll || (b.RetainVolumes && planned[claim.Key] != nil)
		canRetain := (own == nil && pv.Fault == nil) || (own != nil && (own.Action == backup.Delete || own.Edit == editClearDeletion))
		switch {
		case retains && canRetain:
			changes, err := b.keepData(ctx, pv, own)
			if err != nil {
				return nil, err
			}
			first = append(first, changes...)
		case release.Loss.Kind == forecast.DataAtRisk && claim != pv && planned[claim.Key] == nil && claim.Deletion != nil:
			// The claim was already being deleted, and this plan does not finish that. So the risk is only shown as an effect.
		case canRetain:
			b.recordObjection(Objection{Guard: VolumeReclaim, Key: claim.Key, Summary: release.Loss.Text + " --retain-volumes keeps it", Safe: "--retain-volumes"})
		default:
			b.addObjection(VolumeReclaim, claim.Key, "%s", strings.TrimSuffix(release.Loss.Text, "."))
		}
	}
	return first, nil
}

// relyOn makes a change's transaction fail if the volume at key is modified first, since a guard has judged by its policy.
func (b *builder) relyOn(key string, change *Change) {
	pv := b.Get(key)
	if pv == nil || change == nil || change.Key == key || len(change.Relies) >= maxRelies {
		return
	}
	if guard := (etcdstore.Guard{Key: key, ModRevision: pv.ModRevision}); !slices.Contains(change.Relies, guard) {
		change.Relies = append(change.Relies, guard)
	}
}

// keepData gives the changes that make a volume safe from reclaim. own is the plan's existing change to that volume, or nil.
func (b *builder) keepData(ctx context.Context, pv *cluster.Object, own *Change) ([]Change, error) {
	switch {
	case own == nil:
		return b.retain(ctx, pv)
	case own.Action == backup.Delete:
		b.retained[pv.Key] = true
		return []Change{*own}, nil // with its record gone first, nothing is left to reclaim
	}
	// A key is written once, so the policy is set by the write that cancels the deletion.
	current := b.Get(pv.Key)
	b.noteRetained(current)
	change, err := b.update(ctx, current, wireEdit(editClearDeletion, string(editRetain), append(registry.ClearDeletion(pv.Resource), retainEdits[pv.Resource])...))
	return []Change{change}, err
}

// retain plans to set a volume's or a snapshot's policy to Retain.
func (b *builder) retain(ctx context.Context, pv *cluster.Object) ([]Change, error) {
	if b.retained[pv.Key] {
		return nil, nil
	}
	b.noteRetained(pv)
	change, err := b.update(ctx, pv, wireEdit(editRetain, "", retainEdits[pv.Resource]))
	return []Change{change}, err
}

func (b *builder) noteRetained(pv *cluster.Object) {
	policy := corev1.PersistentVolumeReclaimDelete
	if volume := pv.Volume(); volume != nil {
		policy = volume.Reclaim
	}
	b.retained[pv.Key] = true
	b.addIrreversible(effectRetained, pv.Key, "%s is set to Retain, which keeps its data. Undo does not set %s again.", b.Name(pv.Key), policy)
}
