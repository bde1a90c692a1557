package past

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
)

// Query picks changes.
type Query struct {
	Span etcdstore.Span
	// After and Until bound the revisions, as in a [Gap]. An Until of 0 means the newest.
	After, Until int64
	// AcrossGaps also gives changes within a gap, by comparing the states on its two sides: each key's last put, and deletions.
	AcrossGaps bool
	// Wants, if not nil, spares an archive from unpacking what is of no use. Changes that it refuses may still be visited.
	Wants archive.Wants
}

// Change is a put or a deletion. Its value lies in a mapped file, and costs nothing unless it is read.
// CreateRevision and Version are 0 where they are not known.
type Change struct {
	etcdstore.Event
	// Created is a put of a key that is known to have been absent.
	Created bool
	// Proved means that it happened in this cluster, and at ModRevision. Otherwise that is an estimate, and no less than Earliest.
	Proved   bool
	Earliest int64
	Origin   Origin
}

// Gap says that the changes after one revision, up to and including another, are not all on record.
type Gap struct {
	After int64 `json:"after"`
	Until int64 `json:"until"`
	// Range is set if all that is missing is which keys a deletion of this range removed.
	Range *etcdstore.Span `json:"-"`
}

// Changes visits all that is on record, oldest first, and returns the gaps that it has passed.
func (p *Past) Changes(ctx context.Context, query Query, visit func(Change) error) (gaps []Gap, _ error) {
	pieces, err := locked(p, func() ([]piece, error) { return p.plan(ctx, query.After, query.Until) })
	var ranges []Gap
	var backupAt int64
	addGap := func(after, until int64) {
		if n := len(gaps) - 1; n >= 0 && gaps[n].Until >= after && after != backupAt {
			gaps[n].Until = max(gaps[n].Until, until)
		} else if after < until {
			gaps = append(gaps, Gap{After: after, Until: until})
		}
	}
	for i := 0; err == nil && i < len(pieces); i++ {
		part := pieces[i]
		if s := part.stretch; s != nil {
			// Where the ends of a log are only estimated, it may not reach as far as it seems to.
			addGap(part.after, min(s.Began, part.until))
			addGap(max(s.Reached, part.after), part.until)
			ranges = append(ranges, part.rangeGaps(query.Span)...)
		}
		if part.recording != nil {
			var rest []piece
			rest, err = p.visitRecording(ctx, part, query, visit)
			pieces = slices.Insert(pieces, i+1, rest...)
		} else if !part.isGap() {
			err = part.visit(ctx, query, visit)
		} else if addGap(part.after, part.until); query.AcrossGaps {
			err = p.visitGap(ctx, query.Span, Gap{After: part.after, Until: part.until}, visit)
		}
		if part.toBackup {
			backupAt = part.until
		}
	}
	gaps = append(gaps, ranges...)
	slices.SortStableFunc(gaps, func(a, b Gap) int { return cmp.Compare(a.After, b.After) })
	return gaps, etcdstore.IgnoreStop(err)
}

// visitRecording reads a piece of an archive. If a file turns out to be damaged, it gives the pieces that stand in for the rest.
func (p *Past) visitRecording(ctx context.Context, part piece, query Query, visit func(Change) error) (rest []piece, _ error) {
	var refused error
	reached := part.after
	err := part.visit(ctx, query, func(c Change) error {
		reached, refused = c.ModRevision, visit(c)
		return refused
	})
	if refused != nil || !errors.Is(err, archive.ErrMissing) {
		return nil, cmp.Or(refused, err)
	}
	return locked(p, func() ([]piece, error) { return p.plan(ctx, reached, part.until) })
}

// piece is a run of revisions that is read from one place: a stretch, an archive or a database's history. With none, it is a gap.
type piece struct {
	after, until int64
	stretch      *stretch
	recording    *archive.Recording
	source       etcdstore.Source
	from         provenance
	// proved is how far from.lineage was when the piece was planned, as pieces are read without the mutex.
	proved int64
	// toBackup marks a gap that ends where a backup begins. If that has no history, another gap follows at once.
	toBackup bool
}

func (part piece) isGap() bool {
	return part.stretch == nil && part.recording == nil && part.source == nil
}

// plan cuts a run of revisions into pieces.
func (p *Past) plan(ctx context.Context, after, until int64) (pieces []piece, _ error) {
	h, err := p.currentHead(ctx)
	if err == nil && (until == 0 || until > h.newest) {
		var newest int64
		newest, err = p.newest(ctx)
		until = min(cmp.Or(until, newest), newest)
	}
	for after = max(after, 1); err == nil && after < until; {
		var next piece
		next, err = p.pieceAfter(ctx, after)
		next.after, next.until = after, min(next.until, until)
		// A gap ends where a delta begins. If that delta was then left out, the two gaps are joined.
		if n := len(pieces) - 1; n >= 0 && next.isGap() && pieces[n].isGap() && !pieces[n].toBackup {
			next.after, pieces = pieces[n].after, pieces[:n]
		}
		if !next.isGap() {
			next.proved = next.from.lineage.proved
		}
		if !next.isGap() && !next.from.vouched {
			p.warnOfUnproved(next.from.lineage.doubt(next.from.origin, next.until))
		}
		pieces, after = append(pieces, next), next.until
	}
	return pieces, err
}

// stretchAfter is a stretch that has the change after a revision, and is proved to be this cluster's there.
func (p *Past) stretchAfter(revision int64, exact bool) *stretch {
	for _, s := range p.stretches {
		if s.covers(revision) && s.exact == exact && s.lineage.covers(revision+1) {
			return s
		}
	}
	return nil
}

func (s *stretch) pieceUntil(until int64) piece {
	return piece{until: min(s.Until, until), stretch: s, from: s.provenance()}
}

// pieceAfter chooses where to read on from a revision, and how far.
func (p *Past) pieceAfter(ctx context.Context, revision int64) (piece, error) {
	// If the WAL has already been replayed here, that is used instead, which spares live etcd a watch.
	if h := p.head; h.oldest <= revision && revision < h.newest && p.stretchAfter(revision, true) == nil {
		return piece{until: h.newest, source: h.source, from: h.provenance()}, nil
	}
	recorded, err := p.recordingWith(ctx, revision+1, (*archive.Reel).Has)
	if err != nil {
		return piece{}, err
	} else if recorded != nil && recorded.lineage.covers(revision+1) {
		return recorded.pieceAfter(revision, recorded.lineage.proved), nil
	}
	if err := p.readLogs(ctx); err != nil {
		return piece{}, err
	}
	if s := p.stretchAfter(revision, true); s != nil {
		return s.pieceUntil(s.lineage.proved), nil
	}
	// A base's own history is exact, where the entries that lead up to it are only inferred.
	for _, s := range p.stretches {
		if d := s.baseFile; d != nil && !d.member && s.oldest <= revision && revision < s.After && d.lineage.covers(s.After) {
			return piece{until: s.After, source: d.file, from: d.provenance()}, nil
		}
	}
	if s := p.stretchAfter(revision, false); s != nil {
		return s.pieceUntil(min(s.lineage.proved, p.nextStart(revision, false))), nil
	}
	if s, err := p.deltaAfter(ctx, revision); err != nil {
		return piece{}, err
	} else if s != nil {
		return s.pieceUntil(p.head.takesOverAfter(revision)), nil
	}
	d, err := p.backupBefore(ctx, revision)
	if err != nil {
		return piece{}, err
	}
	inBackup := d != nil && d.newest.Revision > revision
	// Only what is not proved is left, unless the backup is.
	noneProved := !inBackup || !d.lineage.covers(revision+1)
	if recorded != nil && noneProved {
		return recorded.pieceAfter(revision, p.nextStart(revision, true)), nil
	} else if i := slices.IndexFunc(p.stretches, func(s *stretch) bool { return s.covers(revision) }); i >= 0 && noneProved {
		return p.stretches[i].pieceUntil(p.nextStart(revision, true)), nil
	} else if inBackup {
		return piece{until: min(d.newest.Revision, p.nextStart(revision, true)), source: d.file, from: d.provenance()}, nil
	}
	gap := piece{until: p.nextStart(revision, true)}
	d, err = p.backupAfter(ctx, revision, gap.until)
	if d != nil {
		gap.until, gap.toBackup = d.oldest, true
	}
	return gap, err
}

// nextStart is where the head, a replay, an archive or a delta next takes over after a revision.
func (p *Past) nextStart(revision int64, evenInferred bool) int64 {
	starts := []int64{p.head.oldest, unbounded}
	for _, s := range p.stretches {
		if s.exact || evenInferred {
			starts = append(starts, s.After)
		}
	}
	for _, r := range p.recordings {
		for _, s := range r.Reel().Stretches() {
			starts = append(starts, s.After)
		}
	}
	for _, d := range p.deltas {
		if evenInferred && !d.leftOut {
			starts = append(starts, d.after)
		}
	}
	return slices.Min(slices.DeleteFunc(starts, func(start int64) bool { return start <= revision }))
}

// visit reads the piece. Unlike a walk, it returns the visitor's ErrStop, so that the caller skips the later pieces too.
func (part piece) visit(ctx context.Context, query Query, visit func(Change) error) error {
	if s := part.stretch; s != nil {
		return etcdstore.CatchFault(func() error {
			for c := range s.changesIn(query.Span, part.after, part.until) {
				if err := ctx.Err(); err != nil {
					return err
				}
				proved := c.Proved && c.ModRevision <= part.proved
				if err := visit(Change{Event: c.Event, Created: c.Version == 1, Proved: proved, Earliest: c.Earliest, Origin: s.origin}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	visitEvent := func(e etcdstore.Event) error {
		return visit(Change{Event: e, Created: e.Version == 1, Proved: e.ModRevision <= part.proved, Earliest: e.ModRevision, Origin: part.from.origin})
	}
	if part.recording != nil {
		return part.recording.Changes(ctx, query.Span, part.after, part.until, query.Wants, visitEvent)
	}
	view, err := part.source.View(ctx, part.until)
	if err != nil {
		return err
	}
	err = view.History(ctx, query.Span, part.after, func(e etcdstore.Event) error { return haltOnStop(visitEvent(e)) })
	if errors.Is(err, errHalt) {
		return etcdstore.ErrStop
	}
	return err
}

// visitGap compares the last whole state before a gap with what is known of its end.
func (p *Past) visitGap(ctx context.Context, span etcdstore.Span, gap Gap, visit func(Change) error) error {
	changes, err := locked(p, func() ([]Change, error) { return p.changesAcross(ctx, span, gap) })
	for i := 0; err == nil && i < len(changes); i++ {
		err = etcdstore.CatchFault(func() error { return visit(changes[i]) })
	}
	return err
}

func (p *Past) changesAcross(ctx context.Context, span etcdstore.Span, gap Gap) (changes []Change, _ error) {
	// A query may begin inside a gap. The comparison still starts at the last known state, so it may
	// include earlier deletions, which cannot be dated.
	from := gap.After
	if inLog := slices.ContainsFunc(p.stretches, func(s *stretch) bool { return s.Until == from }); !inLog {
		before, err := p.lastStateBefore(ctx, from)
		if err != nil || before == nil {
			return nil, err
		}
		from = before.Revision()
		for _, s := range p.stretches {
			if s.Until < gap.After {
				from = max(from, s.Until)
			}
		}
	}
	start, err := p.reconstruct(ctx, span, from)
	if err != nil {
		return nil, err
	}
	end, err := p.reconstruct(ctx, span, gap.Until)
	if err != nil {
		return nil, err
	}
	p.warnOfUnproved(cmp.Or(start.graveDoubt, end.graveDoubt))
	// created has each key at the end with its create revision, or 0 if that is not known.
	created := map[string]int64{}
	for _, key := range end.Lost {
		created[key] = 0
	}
	if err := end.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
		if created[kv.Key] = kv.CreateRevision; kv.ModRevision > gap.After {
			changes = append(changes, Change{Event: etcdstore.Event{KeyValue: kv}, Created: kv.Version == 1, Proved: end.Exact && end.doubt == nil, Earliest: kv.ModRevision, Origin: end.origin})
		}
		return nil
	}); err != nil {
		return nil, err
	}
	err = start.Keys(ctx, span, func(key string) error {
		if revision, exists := created[key]; !exists || revision > gap.After+1 {
			deletion := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, ModRevision: gap.Until}, Deleted: true}
			if exists {
				deletion.ModRevision = revision - 1
			}
			changes = append(changes, Change{Event: deletion, Earliest: from + 1, Origin: start.origin})
		}
		return nil
	})
	slices.SortStableFunc(changes, func(a, b Change) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	return changes, err
}
