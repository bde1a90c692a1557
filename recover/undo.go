package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Undo reverses an operation, finished or not, from a backup that it first checks against the audit log.
// id may be "last": the newest operation that changes keys and is no undo.
func (r Rescuer) Undo(ctx context.Context, id string) (Result, error) {
	o := r.newOperation(plan.Undo{Operation: id})
	return o.run(ctx, func(ctx context.Context) error {
		logged, err := o.findUndoable(id)
		if errors.Is(err, backup.ErrDamaged) {
			return refusef("%w", err)
		} else if err != nil {
			return err
		}
		o.spec.Operation = logged.ID
		o.undoesUnfinished = logged.Open()
		return o.runProtocol(ctx, func(ctx context.Context) error { return o.requestUndo(ctx, logged) })
	})
}

func (p *planner) findUndoable(id string) (*loggedOperation, error) {
	if err := p.readLog(); err != nil {
		return nil, err
	}
	if id == "last" && len(p.log.Damage) > 0 {
		return nil, refusef("the audit log is damaged, so which operation was last cannot be told; name it by its ID: %s", p.log.Damage[0])
	} else if id == "last" {
		id = cmp.Or(p.log.LastChange(), id)
	}
	operation, err := p.log.Find(id)
	switch {
	case err != nil:
		return nil, err
	case len(p.log.Damage) > 0 && p.records.HasMoreParts(operation):
		return nil, fmt.Errorf("%w: the audit log has lost a record of operation %s: %s", backup.ErrDamaged, operation.ID, p.log.Damage[0])
	case len(operation.Intents) == 0:
		return nil, fmt.Errorf("operation %s has no intent in the audit log, so there is nothing to undo: its status is %s", operation.ID, operation.Status)
	case operation.Intents[0].Backup == nil:
		return nil, fmt.Errorf("operation %s changed no key, and has no undo: it was %s", operation.ID, strings.Join(operation.Intents[0].Command, " "))
	}
	return p.readLogged(operation)
}

// requestUndo builds the undo request from the backup entries that still need to be reversed.
func (p *planner) requestUndo(ctx context.Context, logged *loggedOperation) error {
	undo := plan.Undo{Operation: logged.ID, Cluster: logged.Intents[0].Cluster, Revision: logged.Intents[0].Revision, Collateral: map[string]bool{}}
	if first := logged.Intents[0]; first.Version > 1 {
		undo.Problems = map[plan.Problem]bool{}
		for _, problem := range first.Problems {
			undo.Problems[plan.Problem{Check: diagnose.CheckName(problem.Check), Key: problem.Key}] = true
		}
	}
	undoneBy, err := p.undoneBy(ctx, logged.Operation)
	if err != nil {
		return err
	}
	// A key that the operation only meant to delete may have been collected because of what it did delete.
	wanted := func(e backup.Entry) bool { return e.Action == backup.Delete || logged.MayHaveChanged(e.Key) }
	switch {
	case logged.ChangedNothing():
		p.notes = append(p.notes, fmt.Sprintf("Operation %s changed no key, so there is nothing to undo.", logged.ID))
		undo.Cluster, wanted = p.cluster, func(backup.Entry) bool { return false }
	case undoneBy != nil:
		conflicts := skippedConflicts(undoneBy)
		p.notes = append(p.notes, fmt.Sprintf("Operation %s is already undone, by %s.", logged.ID, undoneBy.ID))
		if len(conflicts) > 0 {
			p.notes = append(p.notes, "Only the conflicts that were skipped then can still be undone, with --overwrite.")
		}
		undo.Cluster, wanted = p.cluster, func(e backup.Entry) bool { return p.options.Overwrite && conflicts[e.Key] }
	case undo.Cluster == p.cluster:
		if undo.Foreign, err = p.contradiction(ctx, logged); err != nil {
			return err
		}
	}
	undo.Entries = slices.DeleteFunc(logged.entries, func(e backup.Entry) bool { return !wanted(e) })
	for _, entry := range undo.Entries {
		if !logged.Intended(entry.Key) {
			undo.Collateral[entry.Key] = true
		}
	}
	p.request = undo
	return nil
}

// undoneBy finds the undo that reversed an operation on this etcd, and that has not been undone itself. It gives nil if there is
// none. An undo that was rehearsed on a sandbox does not count.
func (p *planner) undoneBy(ctx context.Context, operation *audit.Operation) (*audit.Operation, error) {
	for _, undo := range slices.Backward(p.log.Operations()) {
		if undo.Records[0].Sequence <= operation.Records[0].Sequence {
			break
		}
		if undo.Undoes() != operation.ID || undo.Status != audit.Done || undo.Records[0].Cluster != p.cluster {
			continue
		}
		logged, err := p.readLogged(undo)
		if err != nil {
			return nil, refusef("whether operation %s is already undone cannot be told: %w", operation.ID, err)
		}
		if why, err := p.contradiction(ctx, logged); err != nil {
			return nil, err
		} else if why != "" {
			continue
		}
		if redo, err := p.undoneBy(ctx, undo); err != nil || redo == nil {
			return undo, err
		}
	}
	return nil, nil
}

func skippedConflicts(undo *audit.Operation) map[string]bool {
	keys := map[string]bool{}
	for _, intent := range undo.Intents {
		for _, accepted := range intent.Accepted {
			if accepted.Guard == string(plan.Conflict) {
				keys[accepted.Key] = true
			}
		}
	}
	return keys
}
