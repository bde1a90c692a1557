package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// operation is one run of the protocol.
type operation struct {
	Rescuer
	request plan.Request
	command []string
	server  etcdstore.Server
	log     *audit.Log

	id string
	// resumes is the unfinished operation whose ID this run takes over with its first intent.
	resumes *audit.Operation
	// closes is set for the undo of an unfinished operation, which is recorded even if it finds nothing to do.
	closes bool
	// parts counts the intents under id, those of earlier runs included.
	parts int
	// intended is set once this run has written an intent.
	intended bool
	// cluster is read once, as the operation may delete kube-system.
	cluster  types.UID
	snapshot *audit.File

	index    *cluster.Index
	plan     *plan.Plan
	progress plan.Progress
	// saved holds, by key, the change that the newest backup entry allows.
	saved map[string]plan.Change
	// doubtful holds the changes that were sent to etcd and got no answer.
	doubtful []plan.Change
	// maintained is set once free-space has begun, which changes etcd without changing a key.
	maintained bool
	warnings   []string
	result     Result
}

func (r Rescuer) newOperation(request plan.Request) *operation {
	o := &operation{
		Rescuer: r, request: request, id: backup.NewOperationID(time.Now()), saved: map[string]plan.Change{},
		progress: plan.Progress{Planned: map[string]plan.Change{}, Applied: map[string]plan.Run{}},
		result:   Result{Changes: []audit.Change{}, Objections: []plan.Objection{}},
	}
	if request != nil {
		o.command = request.Words()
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
	return o.conclude(ctx, steps(ctx))
}

func (o *operation) step(label string) func(done, total int64) {
	if o.Step == nil {
		return func(_, _ int64) {}
	}
	return o.Step(label)
}

// change is the protocol, from the first plan to the verification.
func (o *operation) change(ctx context.Context) error {
	if err := o.show(ctx); err != nil || o.DryRun {
		return err
	}
	if len(o.plan.Stages) == 0 {
		o.adoptResumed() // the earlier run got as far as its last write
		return nil
	}
	if err := o.confirm(); err != nil {
		return err
	}
	if err := o.takeSnapshot(ctx); err != nil {
		return err
	}
	shown := o.plan
	o.fix(shown)
	if err := o.replan(ctx); err != nil {
		return err
	}
	if err := cmp.Or(o.checkStale(shown), o.objections()); err != nil {
		return err
	}
	return o.carryOut(ctx)
}

// load reads the newest revision, whichever the store was opened at.
func (o *operation) load(ctx context.Context) error {
	o.step("reading etcd")
	store, err := o.Store.At(ctx, 0)
	if err == nil {
		o.index, err = cluster.Load(ctx, store)
	}
	if err == nil {
		o.cluster = o.index.Identity()
	}
	return err
}

// show makes the first plan, and stops at any objection.
func (o *operation) show(ctx context.Context) error {
	if err := o.load(ctx); err != nil {
		return err
	}
	if err := o.findResumable(ctx); err != nil {
		return err
	}
	first, err := plan.Make(ctx, o.index, o.request, o.Guards, o.progress)
	if errors.Is(err, plan.ErrStale) || errors.Is(err, plan.ErrUnsafeEdit) {
		return refusef("%w", err)
	} else if err != nil {
		return err
	}
	o.setPlan(first)
	o.preview()
	return o.objections()
}

func (o *operation) preview() {
	if o.Show == nil {
		return
	}
	preview := Preview{Index: o.index, Plan: o.plan, Warnings: o.warnings}
	if o.resumes != nil {
		preview.Resumes = o.resumes.ID
	}
	if o.log != nil && len(o.log.Damage) > 0 {
		preview.Warnings = append(preview.Warnings, "the audit log is damaged: "+o.log.Damage[0])
	}
	o.Show(preview)
}

func (o *operation) setPlan(p *plan.Plan) {
	o.plan = p
	o.result.Objections = append([]plan.Objection{}, p.Objections...)
	o.result.Lost, o.result.Recovery = p.Lost, p.Recovery
	if !o.intended {
		o.result.Changes, o.result.Skipped, o.result.Consequences = auditChanges(p.Changes()), p.Skipped, slices.Concat(p.Consequences, p.Irreversible)
	}
}

// objections is why the current plan must not be carried out, if anything is.
func (o *operation) objections() error {
	status := o.index.Status
	puts := slices.ContainsFunc(o.plan.Changes(), func(c plan.Change) bool { return c.Action != backup.Delete })
	switch {
	case status.NoQuorum:
		return refusef("etcd has no quorum, so it cannot be changed: bring members back first")
	case slices.Contains(status.Alarms, etcdstore.AlarmCorrupt):
		return refusef("etcd has a CORRUPT alarm, so its members disagree: replace the bad member before changing anything")
	case len(o.plan.Objections) > 0:
		var guards []string
		for _, objection := range o.plan.Objections {
			if !slices.Contains(guards, string(objection.Guard)) {
				guards = append(guards, string(objection.Guard))
			}
		}
		return refusef("objections stand from %s", strings.Join(guards, ", "))
	case puts && slices.Contains(status.Alarms, etcdstore.AlarmNoSpace):
		return refusef("etcd has a NOSPACE alarm and takes only deletes, and this plan also writes: first delete what can go, then run free-space, then run this again")
	}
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

func (o *operation) takeSnapshot(ctx context.Context) error {
	if o.NoSnapshot {
		return nil
	}
	folder := o.id
	if o.resumes != nil {
		folder = o.resumes.ID
	}
	path, err := o.State.NewFile(folder, "snapshot", "db")
	if err != nil {
		return fmt.Errorf("saving a snapshot: %w", err)
	}
	if _, err := backup.SaveSnapshot(ctx, o.State.Disk, o.server, path, o.step("saving a snapshot")); err != nil {
		return err
	}
	o.snapshot = &audit.File{Name: filepath.Base(path)}
	return nil
}
