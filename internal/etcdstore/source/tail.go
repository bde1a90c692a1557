package source

import (
	"context"
	"errors"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// withTail is a member's database together with the newer writes that only its WAL has, or else an archive.
type withTail struct {
	*past.Past
	newest int64
}

func (t withTail) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	if revision == 0 {
		revision = t.newest
	}
	return t.Past.View(ctx, revision)
}

// addTail goes on from the database through the WAL in a member's folder. Where that cannot be done exactly, the database is read alone.
func (s *Source) addTail(ctx context.Context, dir string) error {
	tell(s.config.Observer.Step, "reading the WAL in %s", dir)
	record, err := past.Open(ctx, past.Options{Head: s.File, Found: []string{dir}, Uncommitted: true, Note: s.notePast})
	if err != nil {
		return err
	}
	s.closeLater(record)
	own, err := s.File.View(ctx, 0)
	if err != nil {
		return err
	}
	newest, err := record.Reconstruct(ctx, 0)
	switch {
	case err != nil && !errors.Is(err, past.ErrGap):
		return err
	case err != nil || !newest.Exact:
		tell(s.config.Observer.Warning, "the WAL has newer writes than the database, but some may be missing, so the database is read alone; `snapshot salvage` recovers those that are there")
	case newest.Revision() > own.Revision():
		tell(s.config.Observer.Note, "the database ends at revision %d, and its WAL goes on to %d", own.Revision(), newest.Revision())
		s.Data = withTail{record, newest.Revision()}
	}
	return nil
}
