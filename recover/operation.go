package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// operation is one run of the protocol: a planner, and all that is needed to write.
type operation struct {
	Rescuer
	*planner
	server etcdstore.Server

	id string
	// locked is set while this run holds the state folder, and so may append to the log.
	locked bool
	// undoesUnfinished is set for the undo of an unfinished operation. That undo is recorded even if it finds nothing to do, so
	// that the operation no longer counts as unfinished.
	undoesUnfinished bool
	// parts counts the intents under id, those of earlier runs included.
	parts int
	// intentRecorded is set once this run has written an intent.
	intentRecorded bool
	// recorded holds the accepted objections that its intents list.
	recorded map[audit.Objection]bool
	snapshot *audit.File
	// evidence is the path in the state folder of what this run has kept of the past.
	evidence string
	// saved holds, by key, the change for which the newest backup entry was written. No other change may be committed.
	saved map[string]savedChange
	// collateral holds the revision at which each key that controllers may delete was backed up.
	collateral map[string]int64
	// written holds, by key, the size of each value that was sent after the index was read.
	written map[string]int
	// landed holds what is known to have been written, by key.
	landed map[string]landedWrite
	// purging holds the keys of the Namespaces and CRDs that were being deleted before the first write.
	purging sets.Set[string]
	ledger
	rounds
	// freeSpaceBegun is set once free-space has begun, which changes etcd without changing a key.
	freeSpaceBegun bool
	result         Result
}

func (r Rescuer) newOperation(request plan.Request) *operation {
	r.DryRun = r.isDryRun()
	if edit, isEdit := request.(plan.Edit); isEdit {
		request = r.withDiscretion(edit)
	}
	o := &operation{
		Rescuer: r, planner: r.newPlanner(request), id: backup.NewOperationID(time.Now()),
		saved: map[string]savedChange{}, collateral: map[string]int64{}, written: map[string]int{}, recorded: map[audit.Objection]bool{},
		landed: map[string]landedWrite{},
		result: Result{Changes: []audit.Change{}, Objections: []plan.Objection{}},
	}
	if r.Approval != nil {
		o.result.Digest = r.Approval.Plan.Digest
	}
	return o
}

func refusef(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrRefused, fmt.Errorf(format, args...))
}

// run holds the state folder while steps run, and records how they ended.
func (o *operation) run(ctx context.Context, steps func(context.Context) error) (Result, error) {
	if o.DryRun {
		return o.conclude(ctx, steps(ctx))
	}
	var live bool
	if o.server, live = o.Store.Source.(etcdstore.Server); !live {
		return o.conclude(ctx, errors.New("a snapshot is never modified"))
	}
	if strings.TrimSpace(o.Reason) == "" {
		return o.conclude(ctx, errors.New("a change needs a reason"))
	}
	lock, err := o.State.Lock()
	if errors.Is(err, backup.ErrBusy) {
		return o.conclude(ctx, refusef("%w", err))
	} else if err != nil {
		return o.conclude(ctx, err)
	}
	defer func() { _ = lock.Close() }()
	if o.log, err = audit.Read(o.State.Dir); err != nil {
		return o.conclude(ctx, err)
	}
	o.locked = true
	return o.conclude(ctx, steps(ctx))
}

// runProtocol takes the steps of docs/safety.md, from the first plan to the verification. complete is as in prepare.
func (o *operation) runProtocol(ctx context.Context, complete func(context.Context) error) error {
	if err := o.prepare(ctx, o.Approval, complete); err != nil {
		if undelete, ok := o.request.(plan.Undelete); ok && errors.Is(err, plan.ErrNoCopy) {
			o.result.Lost = undelete.Found.Lost
		}
		return err
	}
	o.show()
	err := o.refusal()
	if o.Approval != nil && err == nil {
		err = cmp.Or(o.checkPlan(ctx), o.checkSomethingRemains())
	}
	switch {
	case err != nil:
		return err
	case o.DryRun:
		return o.savePlan(ctx)
	case len(o.plan.Stages) == 0:
		o.adoptResumed() // the earlier run got as far as its last write
		o.listUnwritten(ctx)
		return nil
	}
	if err := o.confirm(); err != nil {
		return err
	}
	if err := o.keepPast(ctx); err != nil {
		return err
	}
	return o.execute(ctx)
}

func (o *operation) show() {
	o.reportPlan()
	preview := o.preview()
	if o.approved != nil {
		o.result.Sweeps = o.approved.Sweeps
	}
	o.result.Notes = o.notes
	if o.DryRun {
		o.result.Resumes = preview.Resumes
	}
	if o.Show != nil {
		o.Show(preview)
	}
}

// reportPlan puts the current plan in the result. Once writing has begun, the result lists what was done instead.
func (o *operation) reportPlan() {
	p := o.plan
	o.result.Objections = append([]plan.Objection{}, p.Objections...)
	o.result.Lost = slices.Concat(p.Lost, p.NoCopy)
	o.result.Recovery = p.Recovery
	o.result.Unwritten = o.unwritten()
	if !o.intentRecorded {
		o.result.Changes = auditChanges(p.Changes())
		o.result.Skipped = p.Skipped
		o.result.Effects = p.Effects
		o.result.Consequences = slices.Concat(p.Consequences, p.Irreversible)
		o.result.Copies = p.Copies
		o.result.Missing = p.Missing
		o.result.Differences = p.Differences
	}
}

func (o *operation) savePlan(ctx context.Context) error {
	if o.PlanOut == "" {
		return nil
	}
	o.keepCopies(ctx)
	saved := *o.approved
	saved.Request = o.spec
	var err error
	if edit, isEdit := o.request.(plan.Edit); isEdit {
		saved.Edit, err = o.saveEdit(ctx, edit)
	}
	if err != nil {
		return fmt.Errorf("saving the plan: %w", err)
	}
	content, digest, err := saved.Encode()
	if err == nil {
		err = durable.Create(o.State.Disk, o.PlanOut, func(w io.Writer) error {
			_, err := w.Write(content)
			return err
		}, nil)
	}
	if err != nil {
		return fmt.Errorf("saving the plan: %w", err)
	}
	o.result.Digest = digest
	o.keepEvidence(ctx)
	return nil
}

func (o *operation) confirm() error {
	if o.Confirm == nil {
		return refusef("there is nobody to confirm the change")
	}
	err := o.Confirm(o.plan.Name)
	if err != nil && !errors.Is(err, context.Canceled) {
		return refusef("%w", err)
	}
	return err
}
