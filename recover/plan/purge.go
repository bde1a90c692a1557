package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// reportPurge lists what the deletion of a namespace, a CRD or an owner has already taken, and how to get it back.
func (s *cancelling) reportPurge(ctx context.Context, o *cluster.Object) error {
	if !isContainer(o) {
		if o.HasFinalizer(finalizer.Foreground) {
			s.say("Dependents of %s that have already gone do not return, though its controller may make them again.", s.Name(o.Key))
		}
		return nil
	}
	before, err := beforeDeletionInHistory(ctx, s.Store, o.Key)
	if err != nil {
		return err
	}
	if before == 0 {
		return s.reportCompactedPurge(ctx, o)
	}
	purged, err := s.purgedSince(ctx, o, before)
	if errors.Is(err, etcdstore.ErrCompacted) {
		return s.reportCompactedPurge(ctx, o)
	}
	if len(purged) == 0 || err != nil {
		return err
	}
	s.plan.Lost = append(s.plan.Lost, purged...)
	s.say("The purge of %s has begun, and runs to its end. Restore soon: the API server compacts revision %d away within minutes. After that, add --from and this operation's snapshot.",
		s.Name(o.Key), before)
	s.offerRecovery("restore", o, "--revision", strconv.FormatInt(before, 10))
	return nil
}

// reportCompactedPurge is for a deletion that began before etcd's history does.
func (s *cancelling) reportCompactedPurge(ctx context.Context, o *cluster.Object) error {
	purged, err := s.purgedSinceCompaction(ctx, o)
	if err != nil {
		return err
	}
	found, err := s.searchPast(ctx, o)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		// Keeping the object matters more than the list of what has gone.
		s.say("The WAL and backups could not be searched for what was purged: %v.", err)
	}
	onRecord := s.purgedOnRecord(ctx, o, found)
	purged = slices.Compact(slices.Sorted(slices.Values(append(purged, onRecord...))))
	s.plan.Lost = append(s.plan.Lost, purged...)
	if len(onRecord) > 0 {
		s.say("What the purge of %s has taken stays gone until you undelete it.", s.Name(o.Key))
		s.offerRecovery("undelete", o, fromWords(s.request.Paths)...)
	}
	if whollyOnRecord := found != nil && !found.ByTimestamp && len(found.Gaps) == 0; !whollyOnRecord {
		s.say("etcd's history no longer reaches back to when the deletion of %s began, so only a member's WAL or an older snapshot can tell all that was purged.", s.Name(o.Key))
		s.offerRecovery("restore", o, "--from", "SNAPSHOT")
	}
	return nil
}

func (s *cancelling) offerRecovery(command string, o *cluster.Object, source ...string) {
	words := slices.Concat([]string{command}, s.Words(o.Key), source, []string{"--accept", "conflict", "--reason", "purged by mistake"})
	s.plan.Recovery = append(s.plan.Recovery, s.toolCommand(words...))
}

// searchPast finds what undelete would. It gives nil if no more of the past is at hand, or if that lacks the deletion.
func (s *cancelling) searchPast(ctx context.Context, o *cluster.Object) (*timeline.Found, error) {
	if s.request.Past == nil {
		return nil, nil
	}
	record, err := s.request.Past(ctx)
	if err != nil {
		return nil, err
	}
	found, err := timeline.FindDeleted(ctx, s.Store, record, timeline.Search{Keys: []string{o.Key}})
	if _, unknown := errors.AsType[*timeline.NotDeletedError](err); unknown {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return found, nil
}

// purgedOnRecord lists the keys that a search found to have gone with o, and that have not come back.
func (s *cancelling) purgedOnRecord(ctx context.Context, o *cluster.Object, found *timeline.Found) []string {
	if found == nil {
		return nil
	}
	purged := slices.Clone(found.Lost)
	for _, c := range found.Copies {
		now := s.Get(c.Key)
		if now == nil || now.UID != cluster.Read(ctx, s.Store, c.KeyValue).UID {
			purged = append(purged, c.Key)
		}
	}
	return slices.DeleteFunc(purged, func(key string) bool { return key == o.Key })
}

// purgedSinceCompaction lists what a Namespace or CRD has lost in the history that etcd still has.
func (s *cancelling) purgedSinceCompaction(ctx context.Context, o *cluster.Object) (purged []string, _ error) {
	err := etcdstore.RetryCompacted(func() error {
		oldest, err := s.Store.Source.Oldest(ctx)
		if err != nil {
			return err
		}
		purged, err = s.purgedSince(ctx, o, max(oldest, o.CreateRevision))
		return err
	})
	return purged, err
}

// purgedSince lists what a Namespace or CRD held at a revision, and has lost since.
func (s *cancelling) purgedSince(ctx context.Context, o *cluster.Object, revision int64) (purged []string, _ error) {
	view, err := s.Store.Source.View(ctx, revision)
	if err != nil {
		return nil, err
	}
	for _, prefix := range s.Store.Layout.Prefixes() {
		err := view.Keys(ctx, etcdstore.Prefix(prefix+"/"), func(key string) error {
			ref, _ := s.Store.Layout.Parse(key)
			inside := ref.Namespace == o.Name
			if o.Resource == registry.Definitions {
				inside = string(ref.Resource) == o.Name
			}
			now := s.Get(key)
			gone := now == nil || now.CreateRevision > revision
			if inside && gone && ref.Resource != registry.Events {
				purged = append(purged, key)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return purged, nil
}

// beforeDeletionInHistory is [timeline.BeforeDeletion] in a store's own history.
func beforeDeletionInHistory(ctx context.Context, store *registry.Store, key string) (int64, error) {
	history, err := timeline.OpenHistory(ctx, store)
	if err != nil {
		return 0, err
	}
	before, err := timeline.BeforeDeletion(ctx, store, history, key)
	if err := errors.Join(err, history.Close()); err != nil {
		return 0, fmt.Errorf("reading the history of %s: %w", key, err)
	}
	return before, nil
}

// sayIfPurged warns of a source in which a namespace or CRD was already losing its content.
func (s *restoring) sayIfPurged(ctx context.Context, old *cluster.Object) error {
	if s.progress.Fixed || old.Deletion == nil || !isContainer(old) {
		return nil
	}
	before, err := beforeDeletionInHistory(ctx, s.From.Store, old.Key)
	advice := "An older snapshot may have more."
	if before != 0 {
		advice = fmt.Sprintf("--revision %d is from just before that.", before)
	}
	s.say("The deletion of %s had already begun in the source, so part of its content may be missing. %s", s.Name(s.keyOf(old)), advice)
	return err
}
