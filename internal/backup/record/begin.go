package record

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// The state at the mark has a digest. If the cluster's state at that revision has the same one, the cluster has gone on from what was
// recorded: a restore or a clone that kept every key, value and revision has lost nothing.

// broken is why a session cannot go on from the mark.
type broken string

func (b broken) Error() string { return string(b) }

// begin records all up to now. Catching up is done from a snapshot, as a watch that starts far back costs etcd dearly.
func (s *session) begin(ctx context.Context) (err error) {
	// After this read, the member has applied all that any other has sent to a watch.
	first, err := s.ping(ctx)
	if err != nil {
		return err
	}
	s.progress.setNewest(first.revision)
	s.clock.ahead = []ping{first}
	s.run = archive.Run{Version: archive.Version, Began: time.Now().UTC(), Kine: s.live.IsKine(), Keep: int64(s.Keep / time.Second)}
	s.run.Host, _ = os.Hostname() // it is only for people
	s.runName = archive.NewRunName(s.run.Began)

	var copied *snapshot
	defer func() { err = errors.Join(err, copied.Close()) }()
	if s.live.IsKine() {
		err = s.resumeKine(ctx)
	} else if copied, err = takeSnapshot(ctx, s.live); err == nil {
		err = s.resume(ctx, copied)
	}
	why, isBroken := errors.AsType[broken](err)
	if !isBroken {
		return err
	}
	if copied == nil {
		if copied, err = takeSnapshot(ctx, s.live); err != nil {
			return err
		}
	}
	return s.startAnew(ctx, copied, why)
}

// checkMark fails with a [broken] if the mark cannot be this cluster's.
func (s *session) checkMark(newest int64) error {
	switch {
	case s.mark.Run == "":
		return broken("nothing was recorded from here before")
	case s.mark.SealedTo != s.Recipients.Fingerprint():
		return broken("the recipients have changed")
	case s.mark.Revision > newest:
		return broken(fmt.Sprintf("the cluster was restored or replaced: it is at revision %d, and was recorded up to %d", newest, s.mark.Revision))
	}
	return nil
}

// stateAtMark fails with a [broken] unless a source was, at the mark's revision, as it was recorded.
func (s *session) stateAtMark(ctx context.Context, source etcdstore.Source) (*archive.Ledger, error) {
	view, err := source.View(ctx, s.mark.Revision)
	if err != nil {
		return nil, err
	}
	ledger, err := archive.LedgerOf(ctx, view)
	if err == nil && ledger.Digest != s.mark.Digest {
		err = broken(fmt.Sprintf("the cluster was restored or replaced: its revision %d is not the one that was recorded", s.mark.Revision))
	}
	return ledger, err
}

func (s *session) goOnFrom(ctx context.Context, ledger *archive.Ledger, now etcdstore.View) {
	s.run.Parent, s.run.After, s.run.Cluster = s.mark.Run, s.mark.Revision, clusterOf(ctx, ledger, now)
	s.startEvents(ledger)
	s.Note(fmt.Sprintf("recording to %s, going on from revision %d", s.To, s.mark.Revision))
}

func (s *session) resume(ctx context.Context, copied *snapshot) error {
	if err := s.checkMark(copied.view.Revision()); err != nil {
		return err
	}
	if s.mark.Revision < copied.oldest {
		if err := s.bridge(ctx, copied); err != nil {
			return err
		}
		return s.catchUp(ctx, copied)
	}
	ledger, err := s.stateAtMark(ctx, copied.File)
	if err != nil {
		return err
	}
	s.goOnFrom(ctx, ledger, copied.view)
	return s.catchUp(ctx, copied)
}

// resumeKine leaves catching up to the watch, as a snapshot of kine has no history.
func (s *session) resumeKine(ctx context.Context) error {
	// kine sends them in one message.
	const mostRevisions = 100_000
	now, err := s.live.View(ctx, 0)
	if err != nil {
		return err
	}
	if err := s.checkMark(now.Revision()); err != nil {
		return err
	}
	if behind := now.Revision() - s.mark.Revision; behind > mostRevisions {
		return broken(fmt.Sprintf("there is a gap after revision %d: kine cannot safely send the %d since", s.mark.Revision, behind))
	}
	ledger, err := s.stateAtMark(ctx, s.live)
	if errors.Is(err, etcdstore.ErrCompacted) {
		return broken(fmt.Sprintf("there is a gap after revision %d, which kine has compacted", s.mark.Revision))
	} else if err != nil {
		return err
	}
	s.goOnFrom(ctx, ledger, now)
	return nil
}

// bridge fills in what etcd has compacted from a WAL. The replay must pass through the mark's state, and end at etcd's oldest.
func (s *session) bridge(ctx context.Context, copied *snapshot) error {
	gap := broken(fmt.Sprintf("there is a gap after revision %d: etcd's history begins at %d, after a compaction or a restore, and no WAL here leads up to that",
		s.mark.Revision, copied.oldest))
	saved := s.loadLedger()
	if saved == nil || saved.Revision > s.mark.Revision {
		return gap
	}
	oldest, err := copied.View(ctx, copied.oldest)
	if err != nil {
		return err
	}
	goal, err := archive.LedgerOf(ctx, oldest)
	if err != nil {
		return err
	}
	bridged, err := past.Bridge(ctx, s.WALs, saved, lastPut(saved), func(events []etcdstore.Event) (bool, error) {
		before, missed := splitAfter(events, s.mark.Revision)
		missed, _ = splitAfter(missed, copied.oldest)
		atMark := saved.After(before)
		if end := atMark.After(missed); atMark.Digest != s.mark.Digest || end.Revision != copied.oldest || end.FirstDifference(goal) != "" {
			return false, nil
		}
		s.goOnFrom(ctx, atMark, copied.view)
		s.Note(fmt.Sprintf("revisions %d to %d were compacted meanwhile, and are taken from the WAL", s.mark.Revision+1, copied.oldest))
		return true, s.addAll(ctx, copied.oldest, copied.taken, func(visit func(etcdstore.Event) error) (err error) {
			for i := 0; err == nil && i < len(missed); i++ {
				err = visit(missed[i])
			}
			return err
		})
	})
	if bridged || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	} else if err != nil {
		s.Warn(fmt.Sprintf("the WAL cannot be read: %v", err))
	}
	return gap
}

func splitAfter(events []etcdstore.Event, revision int64) (upTo, later []etcdstore.Event) {
	if i := slices.IndexFunc(events, func(e etcdstore.Event) bool { return e.ModRevision > revision }); i >= 0 {
		return events[:i], events[i:]
	}
	return events, nil
}

// startAnew begins a history of its own, with a base and all the changes that are still in that.
func (s *session) startAnew(ctx context.Context, copied *snapshot, why broken) error {
	oldest, err := copied.View(ctx, copied.oldest)
	if err != nil {
		return err
	}
	ledger, err := archive.LedgerOf(ctx, oldest)
	if err != nil {
		return err
	}
	newest, err := archive.LedgerOf(ctx, copied.view)
	if err != nil {
		return err
	}
	s.run.Why, s.run.Cluster = string(why), clusterOf(ctx, newest, copied.view)
	if err := s.writeRun(); err != nil {
		return err
	}
	base, err := s.writeBase(ctx, copied)
	if err != nil {
		return err
	}
	if s.mark.Run != "" {
		s.Warn(fmt.Sprintf("%s; a new history begins in the archive, and the old one stays", why))
		s.progress.countBreak()
	}
	s.Note(fmt.Sprintf("recording to %s, from a base at revision %d", s.To, base.Last))
	s.progress.await(base.Path)
	s.clock.seen = time.Time{}
	s.mark = mark{
		Run: s.runName, Revision: base.Last, Digest: newest.Digest,
		BaseRevision: base.Last, BaseTime: base.Time, SealedTo: s.Recipients.Fingerprint(),
	}
	s.startEvents(ledger)
	return s.catchUp(ctx, copied)
}

// catchUp records the changes in a snapshot that are newer than the ledger.
func (s *session) catchUp(ctx context.Context, copied *snapshot) (err error) {
	if s.ttls, err = copied.Leases(); err != nil {
		return err
	}
	after := s.ledger.Revision
	if err := s.addAll(ctx, copied.view.Revision(), copied.taken, func(visit func(etcdstore.Event) error) error {
		return copied.view.History(ctx, etcdstore.Span{}, after, visit)
	}); err != nil {
		return err
	}
	s.clock.reach(s.ledger.Revision)
	return s.flush(ctx, false)
}

// addAll cuts the events up to a revision into batches. All that is known of their time is that it was no later than latest.
func (s *session) addAll(ctx context.Context, until int64, latest time.Time, history func(visit func(etcdstore.Event) error) error) error {
	const batchSize = 1 << 20
	var events []etcdstore.Event
	var size int
	add := func(revision int64) error {
		batch := archive.Batch{Events: events, Tick: archive.Tick{Revision: revision, Latest: latest}}
		events, size = nil, 0
		return s.add(ctx, batch)
	}
	err := history(func(e etcdstore.Event) (err error) {
		if n := len(events) - 1; size >= batchSize && events[n].ModRevision < e.ModRevision {
			err = add(events[n].ModRevision)
		}
		events = append(events, e)
		size += len(e.Key) + len(e.Value)
		return err
	})
	if err != nil || until <= s.ledger.Revision {
		return err
	}
	return add(until)
}

// clusterOf is the UID of kube-system, or empty.
func clusterOf(ctx context.Context, ledger *archive.Ledger, view etcdstore.View) string {
	var first string
	for key := range ledger.Keys {
		if strings.HasSuffix(key, "/namespaces/kube-system") && (first == "" || len(key) < len(first)) {
			first = key
		}
	}
	if first == "" {
		return ""
	}
	kv, _ := view.Get(ctx, first) // it only tells recordings apart in a list
	if kv == nil {
		return ""
	}
	value, err := registry.ParseValue(kv.Value)
	if err != nil {
		return ""
	}
	meta, _ := value.Meta()
	return string(meta.UID)
}
