package source

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// HasPast reports whether anything but the source's own history may tell of its past.
func (s *Source) HasPast() bool { return len(s.config.From) > 0 || s.Node != nil }

// Past stitches the source's own history to what [Config.From] holds and, on a control-plane node, to what is found there.
// It is opened once, and closed with the source.
func (s *Source) Past(ctx context.Context) (_ *past.Past, err error) {
	if s.past == nil {
		s.past, err = s.openPast(ctx, s.Data)
	}
	return s.past, err
}

// Evidence lists the files that the past has drawn on so far. There are none if it was never opened.
func (s *Source) Evidence() []past.Evidence {
	if s == nil || s.past == nil {
		return nil
	}
	return s.past.Evidence()
}

// openPastAlone makes the past the source. A member's database, or else the newest backup, stands in for the cluster.
func (s *Source) openPastAlone(ctx context.Context) (err error) {
	s.decoding, s.Data = s.newDecoding(), etcdstore.FileOf(nil, 0, 0, etcdstore.Status{})
	if s.past, err = s.openPast(ctx, nil); err != nil {
		return err
	}
	s.Data = s.past
	if _, err = s.past.View(ctx, 0); !errors.Is(err, past.ErrGap) {
		return err
	}
	known, err := s.reconstruct(ctx, 0)
	s.Data = reconstructed{s.past, known, true}
	return err
}

func (s *Source) openPast(ctx context.Context, head etcdstore.Source) (*past.Past, error) {
	store, err := s.storeOf(ctx, s.Data, 0)
	if err != nil {
		return nil, err
	}
	options := past.Options{Head: head, From: s.config.From, Unpack: s.config.Unpack, Restores: s.config.Restores, Read: store.Read, Note: s.notePast}
	options.Progress = s.config.Observer.Progress
	if s.Can().Live {
		if options.Head, err = s.withAllHistory(ctx); err != nil {
			return nil, err
		}
	}
	options.Found = s.findPast(ctx, store)
	for _, path := range options.Found {
		s.noteOnce(s.config.Observer.Note, "the past is also read from "+path)
	}
	record, err := past.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	s.closeLater(record)
	return record, nil
}

// findPast lists the places of a control-plane node's past.
func (s *Source) findPast(ctx context.Context, store *registry.Store) []string {
	if s.Node == nil {
		return nil
	}
	return slices.Concat(s.foundOnNode(ctx), s.config.ownPast(), s.findBucket(ctx, store))
}

func (c Config) ownPast() []string {
	return slices.DeleteFunc(slices.Clone(c.OwnPast), func(path string) bool {
		_, err := os.Stat(path)
		return err != nil
	})
}

// Reach says how far back live etcd's past goes. cluster is the UID of kube-system, or empty.
func (s *Source) Reach(ctx context.Context, store *registry.Store, cluster string) (_ past.Reach, err error) {
	options := past.Options{Head: s.Live, From: s.config.From, Found: s.findPast(ctx, store), Unpack: s.config.Unpack, Read: store.Read, Note: s.notePast}
	record, err := past.Open(ctx, options)
	if err != nil {
		return past.Reach{}, err
	}
	defer func() { err = errors.Join(err, record.Close()) }()
	return record.Reach(ctx, cluster)
}

func (s *Source) notePast(note past.Note) {
	if note.LeftOut || note.Unproved || note.Damaged {
		s.noteOnce(s.config.Observer.Warning, note.String())
	} else {
		s.noteOnce(s.config.Observer.Note, note.String())
	}
}

// notesGiven keeps a past that is opened again from repeating its notes. They may come from any goroutine.
type notesGiven struct {
	sync.Mutex
	texts map[string]bool
}

func (s *Source) noteOnce(listener func(string), text string) {
	s.notesGiven.Lock()
	defer s.notesGiven.Unlock()
	if s.notesGiven.texts == nil {
		s.notesGiven.texts = map[string]bool{}
	}
	if !s.notesGiven.texts[text] {
		s.notesGiven.texts[text] = true
		tell(listener, "%s", text)
	}
}

// ReadPast calls read with the past and its newest revision. If live etcd is compacted meanwhile, it opens the past again and starts over.
func (s *Source) ReadPast(ctx context.Context, read func(*registry.Store, *past.Past) error) error {
	return etcdstore.RetryCompacted(func() error {
		record, err := s.Past(ctx)
		var store *registry.Store
		if partial, isPartial := s.Data.(reconstructed); isPartial {
			store, err = s.storeOf(ctx, partial, 0)
		} else if err == nil {
			store, err = s.storeOf(ctx, record, 0)
		}
		if err == nil {
			err = read(store, record)
		}
		if errors.Is(err, etcdstore.ErrCompacted) && !errors.Is(err, past.ErrGap) && !errors.Is(err, archive.ErrMissing) && s.Can().Live {
			s.past = nil
		}
		return err
	})
}

// sourceFor gives the source that can view a revision: the data itself or, if that lacks the revision, its past.
func (s *Source) sourceFor(ctx context.Context, revision int64) (etcdstore.Source, error) {
	if revision == 0 || !s.HasPast() {
		return s.Data, nil
	}
	// A member's WAL also goes on where a backup, or its own database, ends.
	if _, err := s.Data.View(ctx, revision); !errors.Is(err, etcdstore.ErrCompacted) && !errors.Is(err, etcdstore.ErrFutureRevision) {
		return s.Data, nil
	}
	tell(s.config.Observer.Step, "reading revision %d from the past", revision)
	return s.Past(ctx)
}

// Store reads the cluster at a revision; 0 means the newest. One that only the past has fails with [past.ErrGap] unless it is known exactly.
func (s *Source) Store(ctx context.Context, revision int64) (*registry.Store, error) {
	data, err := s.sourceFor(ctx, revision)
	if err != nil {
		return nil, err
	}
	return s.storeOf(ctx, data, revision)
}

// NearestView pins a revision for a look command, and also returns the source that it is read from. If
// the revision lies in a gap of the record, the view holds what is known of it, and a warning says so.
func (s *Source) NearestView(ctx context.Context, revision int64) (etcdstore.Source, etcdstore.View, error) {
	data, err := s.sourceFor(ctx, revision)
	if err != nil {
		return nil, nil, err
	}
	view, err := data.View(ctx, revision)
	// A data folder that is read with its WAL also reports gaps, though no past has been opened to fill them from.
	if !errors.Is(err, past.ErrGap) || s.past == nil {
		return data, view, err
	}
	known, err := s.reconstruct(ctx, revision)
	return reconstructed{s.past, known, false}, known, err
}

func (s *Source) reconstruct(ctx context.Context, revision int64) (etcdstore.View, error) {
	known, err := s.past.Reconstruct(ctx, revision)
	if err != nil {
		return nil, err
	}
	if !known.Exact {
		tell(s.config.Observer.Warning, "revision %d is not wholly on record, so this is only what is known of it (keys possibly stale: %d, lost: %d; others may be missing)",
			known.Revision(), len(known.Stale), len(known.Lost))
	}
	return known, nil
}

// NearestStore is [Source.NearestView] as a store.
func (s *Source) NearestStore(ctx context.Context, revision int64) (*registry.Store, error) {
	data := s.Data
	if revision != 0 {
		var err error
		if data, _, err = s.NearestView(ctx, revision); err != nil {
			return nil, err
		}
	}
	return s.storeOf(ctx, data, revision)
}

// reconstructed is the past with one more revision that can be viewed, though not exactly. newest means that revision 0 gives it too.
type reconstructed struct {
	*past.Past
	view   etcdstore.View
	newest bool
}

func (r reconstructed) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	if revision == r.view.Revision() || (revision == 0 && r.newest) {
		return r.view, nil
	}
	return r.Past.View(ctx, revision)
}
