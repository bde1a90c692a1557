package recover

import (
	"context"
	"crypto/rand"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// keepPast stores what a confirmed run keeps beside its backup. What has expired goes first, to make room. The snapshot comes
// before the rest, as only it must succeed.
func (o *operation) keepPast(ctx context.Context) error {
	o.pruneExpired(ctx)
	if err := o.takeSnapshot(ctx); err != nil {
		return err
	}
	o.keepCopies(ctx)
	o.keepEvidence(ctx)
	return ctx.Err()
}

func (o *operation) owner() backup.Owner {
	switch {
	case o.PlanOut != "":
		path, _ := filepath.Abs(o.PlanOut) // it is only for people
		return backup.Owner{Plan: path, Cluster: o.cluster}
	case o.resumes != nil:
		return backup.Owner{Operation: o.resumes.ID, Cluster: o.cluster}
	}
	return backup.Owner{Operation: o.id, Cluster: o.cluster}
}

// pruneExpired spares what this run reads, as a run that resumes it will read that again. The change goes on if it fails.
func (o *operation) pruneExpired(ctx context.Context) {
	spare := slices.Clone(o.spec.From)
	for _, file := range o.evidenceRead() {
		spare = append(spare, file.Origin.Path)
	}
	pruning := backup.Pruning{Spare: spare, Reason: "it had expired before operation " + o.owner().Operation, Warn: o.Warn}
	if o.Approval != nil {
		saved := o.Approval.Plan
		pruning.SpareCopies = []string{saved.Request.Copies}
		if saved.Edit != nil {
			pruning.SpareCopies = append(pruning.SpareCopies, saved.Edit.Values)
		}
	}
	pruned, err := o.State.PruneLocked(ctx, o.log, pruning)
	o.result.Pruned = pruned
	if err != nil && ctx.Err() == nil {
		tell(o.Warn, "not all that has expired could be removed: %v", err)
	}
}

func (o *operation) takeSnapshot(ctx context.Context) error {
	if o.NoSnapshot {
		return nil
	}
	item, err := o.State.KeepSnapshot(ctx, o.owner(), o.server, o.step("saving a snapshot"))
	if err != nil {
		return err
	}
	o.snapshot = &audit.File{Name: filepath.Base(item.Path)}
	o.result.Kept = append(o.result.Kept, item)
	return nil
}

// keepCopies stores what an undelete found, so that a saved plan or an unfinished run outlasts the record that it came from.
// The run goes on without them.
func (o *operation) keepCopies(ctx context.Context) {
	undelete, ok := plan.UndeleteIn(o.request)
	if !ok || !undelete.FoundAnything() {
		return
	}
	content, err := undelete.EncodeCopies()
	var sum string
	if err == nil {
		sum, err = o.keepValues(ctx, content)
	}
	if err != nil {
		o.addNote("The copies could not be kept in the state folder, so a later run finds only what is then still on record: %v.", err)
		return
	}
	o.spec.Copies = sum
}

func (o *operation) keepValues(ctx context.Context, content []byte) (sum string, _ error) {
	sum, item, err := o.State.KeepCopies(ctx, o.owner(), content)
	if err == nil {
		o.result.Kept = append(o.result.Kept, item)
	}
	return sum, err
}

// evidenceRead lists the files in which an undelete found its copies.
func (o *operation) evidenceRead() []past.Evidence {
	if undelete, ok := plan.UndeleteIn(o.request); !ok || !undelete.FoundAnything() {
		return nil
	}
	return o.Source.Evidence()
}

// keepEvidence copies what the search read, before the member or a retention policy removes it. The run goes on without the copy.
func (o *operation) keepEvidence(ctx context.Context) {
	evidence := o.evidenceRead()
	if len(evidence) == 0 {
		return
	}
	o.step("keeping a copy of the evidence")
	kept, err := o.State.KeepEvidence(ctx, o.owner(), evidence, o.index.Status.Size)
	if err != nil {
		tell(o.Warn, "no copy of the evidence was kept: %v", err)
		return
	}
	for _, skipped := range kept.Skipped {
		tell(o.Warn, "no copy was kept of %s", skipped)
	}
	if kept.Dir == "" {
		return
	}
	o.evidence, _ = filepath.Rel(o.State.Dir, kept.Dir)
	o.result.Kept = append(o.result.Kept, kept.Item)
	if o.EvidenceKept != nil {
		o.EvidenceKept(kept)
	}
}

// withDiscretion has an edit follow [Rescuer.ShowSecrets].
func (r Rescuer) withDiscretion(edit plan.Edit) plan.Edit {
	edit.ShowSecrets = edit.ShowSecrets || r.ShowSecrets
	if r.PlanOut != "" && !edit.ShowSecrets && edit.ChangesSecret() {
		edit.Salt = []byte(rand.Text())
	}
	return edit
}

func (o *operation) saveEdit(ctx context.Context, edit plan.Edit) (*plan.SavedEdit, error) {
	return edit.Save(ctx, o.index.Store, func(content []byte) (string, error) { return o.keepValues(ctx, content) })
}
