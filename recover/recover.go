// Package recover carries out a plan, and takes one back. It is the only code that writes to etcd.
//
// Every change goes through [Rescuer.Apply], by the protocol in docs/safety.md. Its promise: no key
// changes unless its exact bytes and the intent are already on disk, and every operation can be
// finished, by running it again, or undone.
//
// Importing this package hides Go's builtin of the same name in that file.
package recover

import (
	"context"
	"errors"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// DefaultSettle is how long controllers get to notice one stage before the next.
const DefaultSettle = 2 * time.Second

// ErrRefused is wrapped by every error that comes with the status [audit.Refused].
var ErrRefused = errors.New("refused")

// Rescuer changes one cluster.
type Rescuer struct {
	// Store's source must be an [etcdstore.Server], except for a dry run.
	Store *registry.Store
	State backup.State
	// Reason is required, and goes into the audit log.
	Reason string
	Guards plan.Options
	// DryRun stops once the plan is shown. It touches neither etcd nor the state folder, and needs no Reason.
	DryRun bool
	// NoSnapshot skips the snapshot of all of etcd. Nothing skips the backup.
	NoSnapshot bool
	// Settle is the pause after each stage. Use [DefaultSettle] wherever controllers run.
	Settle time.Duration

	// Show is given the plan before anything is asked or done. It may be nil.
	Show func(Preview)
	// Confirm asks the operator to type name. If it is nil, every change is refused.
	Confirm func(name string) error
	// Step announces slow work, and returns a function that is told how far it is. It may be nil.
	Step func(label string) (advance func(done, total int64))
}

// Preview is what the operator decides on.
type Preview struct {
	Index *cluster.Index
	Plan  *plan.Plan
	// Resumes is the ID of the unfinished operation that this run would finish, if any.
	Resumes string
	// Warnings are about the state folder.
	Warnings []string
}

// Result is how a run ended. There is always one, even with an error.
type Result struct {
	// Operation is empty if nothing was recorded.
	Operation string       `json:"operation"`
	Status    audit.Status `json:"status"`
	// Changes are those that were made or, for a dry run or a refusal, those that were planned.
	Changes []audit.Change `json:"changes"`
	// Objections are those that still stand.
	Objections []plan.Objection `json:"objections"`
	Skipped    []plan.Skip      `json:"skipped,omitempty"`
	// Consequences are the plan's, those that an undo cannot reverse included.
	Consequences []string `json:"consequences,omitempty"`
	// Notes are what came to light while the plan was carried out.
	Notes []string `json:"notes,omitempty"`
	// Lost and Recovery are those of [plan.Plan], as they stood at the end.
	Lost     []string `json:"lost,omitempty"`
	Recovery []string `json:"recovery,omitempty"`
	// Undoable is set once the operation has a backup.
	Undoable bool `json:"-"`
	// Members is set by [Rescuer.FreeSpace].
	Members []MemberSpace `json:"members,omitempty"`
	// AuditHead is the hash of the newest audit record. Keep it elsewhere to prove later that the log is whole.
	AuditHead string `json:"auditHead,omitempty"`
}

// Apply carries out a request, or finishes an earlier run of the same one.
// The error is nil only for the status [audit.Done].
func (r Rescuer) Apply(ctx context.Context, request plan.Request) (Result, error) {
	o := r.newOperation(request)
	return o.run(ctx, o.change)
}
