package recover

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// recordIntent appends and syncs the intent record, which must be on disk before the changes are written.
func (o *operation) recordIntent(changes []plan.Change, part *audit.File) error {
	intent := o.newRecord(audit.Intent)
	intent.Part = o.parts + 1
	intent.Backup = part
	intent.Changes = auditChanges(changes)
	intent.Accepted = o.newlyAccepted()
	intent.Fenced = o.options.Fenced
	intent.Overwrite = o.options.Overwrite
	if !o.intentRecorded {
		request, err := json.Marshal(o.spec)
		if err != nil {
			return err
		}
		intent.Request = request
		intent.Targets = o.progress.Targets
		intent.Snapshot = o.snapshot
		intent.NoSnapshot = o.NoSnapshot
		intent.Evidence = o.evidence
		for _, problem := range plan.Problems(o.index) {
			intent.Problems = append(intent.Problems, audit.Problem{Check: string(problem.Check), Key: problem.Key})
		}
	}
	if err := o.log.Append(o.State.Disk, intent); err != nil {
		return err
	}
	if !o.intentRecorded {
		o.result.Changes = []audit.Change{}
	}
	o.parts++
	o.intentRecorded = true
	return nil
}

// newlyAccepted lists the accepted objections that no intent of this run has recorded yet.
func (o *operation) newlyAccepted() (fresh []audit.Objection) {
	for _, objection := range auditObjections(o.plan.Accepted) {
		if !o.recorded[objection] {
			o.recorded[objection] = true
			fresh = append(fresh, objection)
		}
	}
	return fresh
}

// conclude decides the status, and audits it.
func (o *operation) conclude(ctx context.Context, err error) (Result, error) {
	changed := o.parts > 0 && (o.progress.Started() || o.freeSpaceBegun)
	switch {
	case err == nil && o.DryRun:
		o.result.Status = audit.Planned
	case err == nil && len(o.result.Unmet) > 0:
		o.result.Status = audit.Incomplete
	case err == nil:
		o.result.Status = audit.Done
	case len(o.unsureKeys()) > 0:
		o.result.Status = audit.Unknown
	case changed:
		o.result.Status = audit.Partial
	case errors.Is(err, ErrRefused):
		o.result.Status = audit.Refused
	case ctx.Err() != nil:
		o.result.Status = audit.Interrupted
	default:
		o.result.Status = audit.Failed
	}
	if !o.intentRecorded && o.result.Status != audit.Refused && o.result.Status != audit.Planned {
		o.result.Changes = []audit.Change{}
	}
	// A mistyped target, or a request with nothing to do, is not worth an audit record.
	if !o.locked || (o.plan == nil && o.result.Status != audit.Refused) || (err == nil && o.parts == 0 && o.snapshot == nil && !o.undoesUnfinished) {
		return o.result, cmp.Or(err, o.shortfall())
	}
	outcome := o.newRecord(audit.Outcome)
	outcome.Status = o.result.Status
	outcome.Objections = auditObjections(o.result.Objections)
	outcome.Made = o.made
	outcome.Unsure = o.unsureKeys()
	if changed {
		outcome.Applied = len(o.result.Changes)
	}
	if reason := cmp.Or(err, o.shortfall()); reason != nil {
		outcome.Message = reason.Error()
	}
	if auditErr := o.log.Append(o.State.Disk, outcome); auditErr != nil {
		if err == nil {
			o.result.Status = audit.Failed
			if changed {
				o.result.Status = audit.Partial
				auditErr = fmt.Errorf("the change was made, but that could not be recorded: %w", auditErr)
			}
		}
		err = errors.Join(err, auditErr)
	}
	o.result.Operation = o.id
	o.result.AuditHead = o.log.Head()
	o.result.Undoable = o.parts > 0 && o.request != nil
	return o.result, cmp.Or(err, o.shortfall())
}

// shortfall is the error of a run that has left something unmet, and otherwise nil.
func (o *operation) shortfall() error {
	if len(o.result.Unmet) == 0 {
		return nil
	}
	first := o.result.Unmet[0]
	if more := len(o.result.Unmet) - 1; more > 0 {
		return fmt.Errorf("%w: %s (%s), and %d more", ErrUnmet, o.index.Name(first.Key), first.Why, more)
	}
	return fmt.Errorf("%w: %s (%s)", ErrUnmet, o.index.Name(first.Key), first.Why)
}

func (o *operation) newRecord(event audit.Event) audit.Record {
	r := audit.NewRecord(event, o.id, o.spec.Words(), o.Reason)
	r.Cluster = o.cluster
	if o.index != nil {
		r.Endpoints = o.index.Status.Endpoints
		r.Etcd = formatEtcdID(o.index.Status.ClusterID)
		r.Revision = o.index.Store.Revision()
	}
	if o.Approval != nil {
		r.Digest, r.ApprovedBy = o.Approval.Plan.Digest, o.Approval.By
	}
	return r
}

// auditObjections names a guard once for each key, however many reasons it has.
func auditObjections(objections []plan.Objection) (all []audit.Objection) {
	seen := sets.New[audit.Objection]()
	for _, objection := range objections {
		logged := audit.Objection{Guard: string(objection.Guard), Key: objection.Key, Proof: objection.Proof}
		if !seen.Has(logged) {
			seen.Insert(logged)
			all = append(all, logged)
		}
	}
	return all
}

func auditChanges(changes []plan.Change) []audit.Change {
	all := make([]audit.Change, len(changes))
	for i, change := range changes {
		all[i] = audit.Change{Action: string(change.Action), Key: change.Key}
	}
	return all
}
