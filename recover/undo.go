package recover

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Undo reverses an operation, finished or not, from a backup that it first checks against the audit log. id may be "last".
func (r Rescuer) Undo(ctx context.Context, id string) (Result, error) {
	o := r.newOperation(plan.Undo{Operation: id})
	return o.run(ctx, func(ctx context.Context) error {
		request, open, err := readUndo(r.State, o.log, id)
		if errors.Is(err, backup.ErrDamaged) {
			return refusef("%w", err)
		} else if err != nil {
			return err
		}
		o.request, o.command, o.closes = request, request.Words(), open
		return o.change(ctx)
	})
}

// readUndo also reports whether the operation stopped midway.
func readUndo(state backup.State, log *audit.Log, id string) (undo plan.Undo, open bool, err error) {
	if log == nil { // a dry run has not read it
		if log, err = audit.Read(state.Dir); err != nil {
			return undo, false, err
		}
	}
	if id == "last" && len(log.Damage) > 0 {
		return undo, false, refusef("the audit log is damaged, so which operation was last cannot be told; name it by its ID: %s", log.Damage[0])
	}
	operation, err := log.Find(id)
	if err != nil {
		return undo, false, err
	}
	if len(log.Damage) > 0 && state.HasMoreParts(operation) {
		return undo, false, fmt.Errorf("%w: the audit log has lost a record of operation %s: %s", backup.ErrDamaged, operation.ID, log.Damage[0])
	}
	if len(operation.Intents) == 0 {
		return undo, false, fmt.Errorf("operation %s has no intent in the audit log, so there is nothing to undo: its status is %s", operation.ID, operation.Status)
	}
	if operation.Intents[0].Backup == nil {
		return undo, false, fmt.Errorf("operation %s changed no key, and has no undo: it was %s", operation.ID, strings.Join(operation.Intents[0].Command, " "))
	}
	undo = plan.Undo{Operation: operation.ID, Cluster: operation.Intents[0].Cluster}
	err = state.ReadBackup(operation, func(entry backup.Entry) { undo.Entries = append(undo.Entries, entry) })
	return undo, operation.Open(), err
}
