package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Resolve settles what a request leaves open, and reads what it needs: a restore's source, or what an undelete or a revert takes back.
// The result is for [Rescuer.Apply], and its Spec means the same whenever it is resolved again.
//
// A time such as "1h" keeps the meaning that it had for an unfinished run of the same request, so that this run finishes that one.
func (r Rescuer) Resolve(ctx context.Context, spec plan.Spec) (plan.Request, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	request, err := r.resolve(ctx, spec)
	if r.Approval != nil && (errors.Is(err, etcdstore.ErrCompacted) || errors.Is(err, plan.ErrNotFound)) {
		return nil, refusef("%w", err)
	}
	return request, err
}

// SourceConfig is what a request needs of [Rescuer.Source], to which the caller adds where the cluster is.
func SourceConfig(spec plan.Spec) source.Config {
	searches := spec.Kind == plan.KindUndelete || spec.Kind == plan.KindRevert
	readsPast := searches || spec.Kind == plan.KindRestore || len(spec.From) > 0
	// An undelete can be planned with etcd down. A restore's paths are where its objects come from, so they cannot stand in for the cluster.
	return source.Config{From: spec.From, OrPastAlone: searches && len(spec.From) > 0, Restores: readsPast}
}

func (r Rescuer) resolve(ctx context.Context, spec plan.Spec) (plan.Request, error) {
	switch spec.Kind {
	case plan.KindDelete:
		return plan.Delete{Targets: spec.Targets, Selection: spec.Selection, Orphan: spec.Orphan}, nil
	case plan.KindCancelDelete:
		request := plan.CancelDelete{Targets: spec.Targets, Selection: spec.Selection, Paths: spec.From}
		if r.Source != nil {
			request.Past = r.Source.Past
		}
		return request, nil
	case plan.KindRemoveFinalizer:
		return plan.RemoveFinalizer{Targets: spec.Targets, Finalizer: spec.Finalizer}, nil
	case plan.KindUndo:
		return plan.Undo{Operation: spec.Operation}, nil
	case plan.KindEdit:
		if r.Approval == nil {
			return nil, errors.New("only a saved plan holds an edit's content: begin a new one with plan.StartEdit")
		}
		return r.Approval.Plan.Edit.Open(ctx, r.Store, spec.Targets[0].Key, r.State.ReadCopies)
	}
	if r.Source == nil {
		return nil, fmt.Errorf("to %s reads the past, and the Rescuer has no Source", spec.Kind)
	}
	if spec.Kind == plan.KindRestore {
		return r.resolveRestore(ctx, spec)
	}
	return r.resolveUndelete(ctx, spec)
}

// asUnfinished gives a request as an unfinished run of it was resolved, with that operation's ID. If this run would finish none,
// it gives the request unchanged. loaded is the request once it has read what it needs, or nil before that.
func (r Rescuer) asUnfinished(ctx context.Context, spec plan.Spec, loaded plan.Request) (_ plan.Spec, id string, err error) {
	p := r.newPlanner(loaded)
	if r.Approval != nil || p.readLog() != nil {
		return spec, "", nil //nolint:nilerr // the run itself reports a log that cannot be read
	}
	load := sync.OnceValue(func() error { return p.load(ctx) })
	for _, earlier := range slices.Backward(p.log.Operations()) {
		theirs, open := openRequest(earlier)
		mine := spec.WithTimesOf(theirs)
		if !open || !mine.Same(theirs) {
			continue
		}
		if err := load(); err != nil {
			return spec, "", err
		}
		resumable, err := p.resume(ctx, earlier)
		if err != nil {
			return spec, "", err
		}
		if resumable != nil {
			mine.Copies = theirs.Copies
			return mine, earlier.ID, nil
		}
	}
	return spec, "", nil
}

// sayTimesKept says if an unfinished operation has changed what a request's times mean.
func (r Rescuer) sayTimesKept(unfinished string, typed, resolved plan.Spec) {
	if typed.Kind == plan.KindRevert && typed.Revision == 0 {
		typed.Revision = resolved.Revision
	}
	if unfinished != "" && !typed.Same(resolved) {
		tell(r.Note, "operation %s is unfinished, so this run keeps to its times: %s", unfinished, shell.Join(resolved.Words()...))
	}
}

func tell(listener func(string), format string, args ...any) {
	if listener != nil {
		listener(fmt.Sprintf(format, args...))
	}
}

func (r Rescuer) announce(label string) {
	if r.Step != nil {
		r.Step(label)
	}
}
