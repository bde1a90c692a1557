// Package plan works out what a change would do, and what speaks against it. It never writes.
//
// A [Request] such as [Delete] or [Restore] turns an index into a [Plan]: exact keys in ordered
// stages, and the objections of the guards. Package recover shows a plan, plans again from fresh
// data, and carries it out; [Progress] tells the later plans what the earlier ones fixed.
package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var (
	// ErrNotFound means that a target does not exist.
	ErrNotFound = errors.New("not found")
	// ErrStale means that the cluster has changed in a way that the operator has not seen.
	ErrStale = errors.New("the plan is stale")
)

// Request is one kind of change, with its targets.
type Request interface {
	// Words spell the request as a command. Two requests with the same words are the same operation.
	// They go into the audit log, so they never hold an object's content.
	Words() []string
	build(ctx context.Context, b *builder) error
}

// Options are what the operator has said about the guards.
type Options struct {
	Accept []Acceptance
	// Fenced lists nodes that the operator has powered off.
	Fenced []string
	// RetainVolumes sets Retain on a volume whose data would otherwise be destroyed.
	RetainVolumes bool
	// Overwrite lets a restore or an undo replace an object that exists.
	Overwrite  bool
	StuckAfter time.Duration
	// Tool starts every suggested command of this tool, already quoted. The default is "etcdrescue".
	Tool string
}

// Change is one write.
type Change struct {
	Action backup.Action
	Key    string
	// UID identifies the object that is deleted or updated, or else the one that is created. See [Identity].
	UID types.UID
	// ModRevision is the revision that the key must still be at, or 0 if it must be absent.
	ModRevision int64
	Value       []byte
	Lease       int64
	// Relies lists the volumes that a guard looked at, which must not change either.
	Relies []etcdstore.Guard
	// Ownerless is set if the object's owners are already gone.
	Ownerless bool
}

// Skip is a key that a plan leaves alone.
type Skip struct {
	Key string `json:"key"`
	Why string `json:"why"`
}

// Plan is a change as it would be made at one revision.
type Plan struct {
	// Targets are the keys that were asked for, as opposed to those that go with them.
	Targets []string
	// Stages are applied in order. Controllers get time to react after each.
	Stages [][]Change
	// Objections still stand. Accepted ones were lifted by the operator.
	Objections, Accepted []Objection
	Skipped              []Skip
	// Consequences are said, and do not block. Irreversible ones outlast an undo.
	Consequences, Irreversible []string
	// Kubectl is a command that would do instead, if there is one.
	Kubectl string
	// Diff is a unified diff of an edited object.
	Diff string
	// Lost lists the keys that a cancelled deletion has already purged, and Recovery says how to get them back.
	Lost, Recovery []string
	// Left counts the objects that match a bulk request but arrived after its keys were fixed.
	Left int
	// Name is what the operator types to confirm.
	Name string
}

// Changes lists every stage's changes in order.
func (p *Plan) Changes() []Change { return slices.Concat(p.Stages...) }

// Run says which run of an operation made a change.
type Run int

// A resumed operation has had more than one run.
const (
	EarlierRun Run = iota + 1
	ThisRun
)

// Progress is what an operation has fixed and done so far. The zero value is an operation that has not been shown.
type Progress struct {
	// Fixed is set once Targets are final.
	Fixed   bool
	Targets []string
	// Planned holds every change that was shown or backed up, by key.
	Planned map[string]Change
	// Spared holds the keys that the plan which was shown left alone.
	Spared map[string]bool
	// Applied holds the keys that have been changed.
	Applied map[string]Run
}

// Started reports whether the operation has changed anything.
func (p Progress) Started() bool { return len(p.Applied) > 0 }

// Make plans a request against an index.
func Make(ctx context.Context, index *cluster.Index, request Request, options Options, progress Progress) (*Plan, error) {
	b := newBuilder(index, options, progress)
	b.guardFenced()
	if err := request.build(ctx, b); err != nil {
		return nil, err
	}
	b.plan.Stages = slices.DeleteFunc(b.plan.Stages, func(stage []Change) bool { return len(stage) == 0 })
	return b.plan, nil
}

// Identity tells an object from a later one of the same name: its UID or, where that cannot be read, its create revision.
func Identity(o *cluster.Object) types.UID {
	if o.UID != "" {
		return o.UID
	}
	return types.UID(fmt.Sprintf("created-at-%d", o.CreateRevision))
}
