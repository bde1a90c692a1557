package source

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// RevisionAt gives the last revision that is known to have been written by a time, and tells the observer which that is.
// name is how the time was asked for, such as "--at 40m".
func (s *Source) RevisionAt(ctx context.Context, name string, t time.Time) (revision int64, err error) {
	tell(s.config.Observer.Step, "reading the past")
	var atMost int64
	err = s.ReadPast(ctx, func(_ *registry.Store, record *past.Past) (err error) {
		revision, atMost, err = record.RevisionAt(ctx, t)
		return err
	})
	meaning := name + " is " + t.UTC().Format(time.RFC3339)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s: %w", meaning, err)
	case atMost > revision:
		tell(s.config.Observer.Note, "%s, at revision %d (at most %d)", meaning, revision, atMost)
	default:
		tell(s.config.Observer.Note, "%s, at revision %d", meaning, revision)
	}
	return revision, nil
}

// StoreAsOf is [Source.Store] for a reader that judges a past revision. The store reads as a snapshot taken then would: it has no
// newer revision, and says nothing of today's members, alarms and sizes.
func (s *Source) StoreAsOf(ctx context.Context, revision int64) (*registry.Store, error) {
	store, err := s.Store(ctx, revision)
	if err != nil || revision == 0 {
		return store, err
	}
	store.Source = stopped{store.Source, revision}
	return store, nil
}

// stopped is a source whose history ends at a revision.
type stopped struct {
	etcdstore.Source
	revision int64
}

func (s stopped) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	return s.Source.View(ctx, cmp.Or(revision, s.revision))
}

func (s stopped) Status(ctx context.Context) (etcdstore.Status, error) {
	now, err := s.Source.Status(ctx)
	return etcdstore.Status{Version: now.Version, Kine: now.Kine}, err
}
