package recover

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func (r Rescuer) resolveUndelete(ctx context.Context, spec plan.Spec) (plan.Request, error) {
	spec, keys, err := r.resolveNames(ctx, spec)
	if err != nil {
		return nil, err
	}
	resumed, unfinished, err := r.asUnfinished(ctx, spec, nil)
	if err != nil {
		return nil, err
	}
	request, err := r.loadUndelete(ctx, resumed, keys)
	if err == nil && unfinished != "" {
		// Only the search can show that a target has come and gone since, which makes this a separate change.
		if _, unfinished, err = r.asUnfinished(ctx, spec, asRequest(request)); err == nil && unfinished == "" {
			request, err = r.loadUndelete(ctx, spec, keys)
		}
	}
	if err != nil {
		return nil, err
	}
	r.sayTimesKept(unfinished, spec, asRequest(request).Spec())
	return asRequest(request), nil
}

func asRequest(found plan.Undelete) plan.Request {
	if found.Search.Reverts {
		return plan.Revert{Undelete: found, Clock: time.Now}
	}
	return found
}

func (r Rescuer) loadUndelete(ctx context.Context, spec plan.Spec, keys []string) (plan.Undelete, error) {
	if spec.Revision == 0 && !spec.At.IsZero() {
		var err error
		if spec.Revision, err = r.Source.RevisionAt(ctx, "--at "+spec.At.Typed, spec.At.Instant); err != nil {
			return plan.Undelete{}, err
		}
	}
	search := timeline.Search{
		Window: timeline.Window{Since: spec.Since.Instant, Until: spec.Until.Instant},
		Keys:   keys, Namespace: spec.Namespace, Replace: r.guards().Overwrite,
		Release: spec.Release, Revision: spec.Revision, Original: true, Own: r.ownWrites(ctx),
		Filter: spec.Filter, Reverts: spec.Kind == plan.KindRevert,
	}
	if search.Reverts {
		search.Replace = true // a name that has been taken is a conflict, and no reason to pass a deletion over
		newest, err := r.Store.At(ctx, 0)
		if err != nil {
			return plan.Undelete{}, err
		}
		search.Revision = cmp.Or(search.Revision, newest.Revision())
	}
	request, err := r.findDeleted(ctx, search, r.keptCopies(spec))
	request.Paths = spec.From
	request.At = spec.At
	request.DropOwners = spec.DropOwners
	request.SinceTyped = spec.Since.Typed
	request.UntilTyped = spec.Until.Typed
	return request, err
}

// ownWrites is empty if the audit log cannot be read, which the run itself reports.
func (r Rescuer) ownWrites(ctx context.Context) timeline.OwnWrites {
	p := r.newPlanner(nil)
	if p.readLog() != nil {
		return timeline.OwnWrites{}
	}
	return timeline.ReadOwnWrites(p.log, cluster.ReadIdentity(ctx, r.Store))
}

// keptCopies is nil if the request has none, or if this state folder lacks them.
func (r Rescuer) keptCopies(spec plan.Spec) []byte {
	if spec.Copies == "" {
		return nil
	}
	kept, err := r.State.ReadCopies(spec.Copies)
	if err != nil {
		tell(r.Warn, "the copies that were kept for this request cannot be read, so only what is still on record can return: %v", err)
	}
	return kept
}

// findDeleted searches the past, and adds the copies that were kept. Those are enough where the past no longer tells.
func (r Rescuer) findDeleted(ctx context.Context, search timeline.Search, kept []byte) (request plan.Undelete, err error) {
	load := func(store *registry.Store, found *timeline.Found) (err error) {
		if kept != nil {
			if found, err = plan.WithKeptCopies(ctx, store, *found, kept); err != nil {
				return fmt.Errorf("reading the copies that were kept: %w", err)
			}
		}
		request, err = plan.NewUndelete(ctx, store, search, found)
		return err
	}
	r.announce("searching the past")
	err = r.Source.ReadPast(ctx, func(store *registry.Store, record *past.Past) error {
		found, err := r.search(ctx, store, record, search)
		if err != nil {
			return err
		}
		return load(store, found)
	})
	if err == nil || kept == nil || ctx.Err() != nil {
		return request, err
	}
	tell(r.Note, "the copies that were kept for this request are used alone: %v", err)
	store, err := r.Store.At(ctx, 0)
	if err == nil {
		err = load(store, &timeline.Found{})
	}
	return request, err
}
