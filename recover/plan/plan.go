// Package plan works out what a change would do, and what speaks against it. It never writes.
//
// A [Request] such as [Delete] or [Restore] turns an index into a [Plan]: exact keys in ordered
// stages, and the objections of the guards. The plan that the operator agrees to becomes an
// [Approved]. Package recover then plans again and again from fresh data, checks each plan against
// that value, and carries it out; [Progress] tells the later plans how far it has got.
//
// Every request has a [Spec]: the same as plain data, which is what a saved plan and the audit log hold.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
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
	// Spec is the request as plain data, without what it has read.
	Spec() Spec
	build(ctx context.Context, b *builder) error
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
	// Collateral are deletes that controllers will make because of the stages. They are backed up, and never written.
	Collateral []Change
	// Sweeps are where a later plan may change keys that this one does not list.
	Sweeps []Sweep
	// Effects are what follows from the stages.
	Effects []forecast.Effect
	// Objections still stand. Accepted ones were lifted by the operator.
	Objections, Accepted []Objection
	Skipped              []Skip
	// Consequences are shown to the operator, and block nothing. Irreversible are those that an undo cannot reverse.
	Consequences, Irreversible []string
	// Kubectl is a command that would do instead, if there is one.
	Kubectl string
	// Diff is a unified diff of an edited object.
	Diff string
	// Differences say, for each object that is overwritten or in conflict, how what would be written differs
	// from what is there. The values of Secrets are hidden.
	Differences []inspect.Difference
	// Lost lists the keys that a cancelled deletion has already purged, and Recovery says how to get them back.
	Lost, Recovery []string
	// Copies says where an [Undelete] found what returns. NoCopy lists the keys that it knows were deleted, and found no copy of.
	Copies []Copy
	NoCopy []string
	// Unmet lists what else was asked for, and the plan cannot bring about.
	Unmet []Unmet
	// Missing is what the objects that return need, and the cluster lacks.
	Missing []Missing
	// Left counts the objects that match a bulk request, but were created after its keys were fixed, and so are left alone.
	Left int
	// Name is what the operator types to confirm.
	Name string
}

// Changes lists every stage's changes in order.
func (p *Plan) Changes() []Change { return slices.Concat(p.Stages...) }

// SafeKubectl is Kubectl, unless that would do what a guard objects to: no guard sees a change through kubectl.
func (p *Plan) SafeKubectl() string {
	if slices.ContainsFunc(p.Objections, func(o Objection) bool { return o.Guard != NotStuck }) {
		return ""
	}
	return p.Kubectl
}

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
	// Detached holds the objects that are back without their owner references so far, each as its value with them.
	Detached map[string][]byte
	// Rejected holds the keys that etcd has refused to change, each with its reason. A plan does without them if it can.
	Rejected map[string]error
}

// Started reports whether the operation has changed anything.
func (p Progress) Started() bool { return len(p.Applied) > 0 }

// writing reports whether this run has changed anything.
func (p Progress) writing() bool {
	for _, run := range p.Applied {
		if run == ThisRun {
			return true
		}
	}
	return false
}

// Make plans a request against an index.
func Make(ctx context.Context, index *cluster.Index, request Request, options Options, progress Progress) (*Plan, error) {
	b := newBuilder(index, options, progress)
	b.guardFenced()
	if err := request.build(ctx, b); err != nil {
		return nil, err
	}
	if err := b.addForecast(ctx); err != nil {
		return nil, err
	}
	b.plan.Stages = slices.DeleteFunc(b.plan.Stages, func(stage []Change) bool { return len(stage) == 0 })
	if err := b.attachDependents(ctx); err != nil {
		return nil, err
	}
	b.sayTransactionLimit()
	if err := cmp.Or(b.guardSizes(ctx), b.guardQuota(ctx), b.guardMembers(ctx)); err != nil {
		return nil, err
	}
	return b.plan, nil
}

// Identity tells an object from a later one of the same name: its UID or, where that cannot be read, its create revision.
func Identity(o *cluster.Object) types.UID {
	if o.UID != "" {
		return o.UID
	}
	return types.UID(fmt.Sprintf("created-at-%d", o.CreateRevision))
}
