// Package recover carries out a plan, and takes one back. It is the only code that writes to etcd.
//
// Every change goes through [Rescuer.Apply], by the protocol in docs/safety.md. Its promise: no key
// changes unless it lies within the plan that was approved, and its exact bytes and the intent are
// already on disk; and every operation can be finished, by running it again, or undone.
//
// A request is built in Go, such as a [plan.Delete], or resolved by [Rescuer.Resolve] from a [plan.Spec]:
// plain data that a command line or a saved plan gave.
//
// A change has two halves. Preparing only reads, and ends in a [plan.Approved]. Executing plans again
// from fresh data, and checks each of those plans against the approved one before it writes.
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
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// DefaultSettle is the least time that controllers get to notice one stage before the next.
const DefaultSettle = 2 * time.Second

// ErrRefused is wrapped by every error that comes with the status [audit.Refused].
var ErrRefused = errors.New("refused")

// ErrUnmet is wrapped by the error that comes with the status [audit.Incomplete].
var ErrUnmet = errors.New("not all is as was asked")

// Rescuer changes one cluster.
type Rescuer struct {
	// Store's source must be an [etcdstore.Server], except for a dry run.
	Store *registry.Store
	// Source is what Store was read from. Only [Rescuer.Resolve] needs it, to read the past. Open it as [SourceConfig] says.
	Source *source.Source
	State  backup.State
	// Reason is required, and goes into the audit log.
	Reason string
	Guards plan.Options
	// NodeReports are evidence for the guards. They must be fresh when the run starts, and no saved plan holds them.
	NodeReports []*node.Report
	// DryRun stops once the plan is shown. It changes neither etcd nor the state folder, and needs no Reason.
	DryRun bool
	// PlanOut, if set, makes this a dry run that saves its plan in a new file of this name. The copies and evidence
	// of an undelete, and the values that an edit changes in a Secret, are kept in the state folder.
	PlanOut string
	// Approval, if set, holds the run to a plan that was saved. That plan's options then replace Guards.
	Approval *Approval
	// ShowSecrets lets an edit's diff and saved plan hold a Secret's values.
	ShowSecrets bool
	// NoSnapshot skips the snapshot of all of etcd. Nothing skips the backup.
	NoSnapshot bool
	// Settle is the least pause after each stage. Use [DefaultSettle] wherever controllers run.
	Settle time.Duration

	// Show is given the plan before anything is asked or done. It may be nil.
	Show func(Preview)
	// Confirm asks the operator to type name. If it is nil, every change is refused.
	Confirm func(name string) error
	// Step announces slow work, and returns the function to which its progress is reported. It may be nil.
	Step func(label string) (advance func(done, total int64))
	// Note and Warn hear what a person should know while a request is resolved. They may be nil.
	Note, Warn func(text string)
	// EvidenceKept is told where the files that an undelete read have been copied to. It may be nil.
	EvidenceKept func(backup.Kept)
}

func (r Rescuer) isDryRun() bool { return r.DryRun || r.PlanOut != "" }

// guards gives the options that the guards go by.
func (r Rescuer) guards() plan.Options {
	if r.Approval == nil {
		return r.Guards
	}
	options := r.Approval.Plan.Options
	options.Tool = r.Guards.Tool
	return options
}

// Approval is a saved plan, and who agreed to it.
type Approval struct {
	Plan *plan.Saved
	// Digest, if not empty, must be the plan's.
	Digest string
	// By goes into the audit log.
	By string
}

// Preview is what the operator decides on.
type Preview struct {
	Index *cluster.Index
	Plan  *plan.Plan
	// Approved is all that the operation may do, if it goes ahead.
	Approved *plan.Approved
	// Resumes is the ID of the unfinished operation that this run would finish, if any.
	Resumes string
	// Unwritten is as in [Result].
	Unwritten []plan.Skip
	// Warnings are about the state folder and the node reports.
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
	// Unmet lists what was asked for, and is not so at the end of the run.
	Unmet []plan.Unmet `json:"unmet,omitempty"`
	// Unwritten names each key of a saved plan that the operation does not write, with the reason.
	Unwritten []plan.Skip `json:"unwritten,omitempty"`
	// Consequences are the plan's, those that an undo cannot reverse included.
	Consequences []string          `json:"consequences,omitempty"`
	Effects      []forecast.Effect `json:"effects,omitempty"`
	Sweeps       []plan.Sweep      `json:"sweeps,omitempty"`
	// Differences are those of [plan.Plan], as they were before the first write.
	Differences []inspect.Difference `json:"differences,omitempty"`
	// Resumes is the ID of the unfinished operation that this run went on with or, for a dry run, that a real one would.
	Resumes string `json:"resumes,omitempty"`
	// Digest is that of the plan that was saved, or carried out from a file.
	Digest string `json:"digest,omitempty"`
	// Notes are what came to light while the plan was carried out.
	Notes []string `json:"notes,omitempty"`
	// Copies says where an undelete found what it brings back.
	Copies []plan.Copy `json:"copies,omitempty"`
	// Lost and Recovery are those of the last [plan.Plan]. Lost also includes that plan's NoCopy.
	Lost     []string `json:"lost,omitempty"`
	Recovery []string `json:"recovery,omitempty"`
	// Missing is what the restored objects need, and the cluster lacks.
	Missing []plan.Missing `json:"missing,omitempty"`
	// Kept is what the run stored in the state folder beside its backup, with when that expires. Pruned is what had expired.
	Kept   []backup.Item   `json:"kept,omitempty"`
	Pruned []backup.Pruned `json:"pruned,omitempty"`
	// Undoable is set once the operation has a backup.
	Undoable bool `json:"-"`
	// Members is set by [Rescuer.FreeSpace].
	Members []MemberSpace `json:"members,omitempty"`
	// AuditHead is the hash of the newest audit record. Keep it elsewhere to prove later that the log is whole.
	AuditHead string `json:"auditHead,omitempty"`
}

// Apply carries out a request, or finishes an earlier run of the same one.
// The error is nil only for the statuses [audit.Done] and [audit.Planned].
func (r Rescuer) Apply(ctx context.Context, request plan.Request) (Result, error) {
	if undo, ok := request.(plan.Undo); ok {
		return r.Undo(ctx, undo.Operation) // what it writes comes only from a backup that the log vouches for
	}
	o := r.newOperation(request)
	return o.run(ctx, func(ctx context.Context) error { return o.runProtocol(ctx, nil) })
}
