package past

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
)

// A recorder's clock dates what it saw happen to a fraction of a second. What it only caught up on is dated by its heartbeats as well.

// isSharp reports whether heartbeats could add nothing to a tick.
func isSharp(tick archive.Tick) bool {
	return !tick.Earliest.IsZero() && tick.Latest.Sub(tick.Earliest) <= 2*time.Second
}

// mayDate keeps another history's clock away from the revisions that the cluster has itself.
func (p *Past) mayDate(r *recording, revision int64) bool {
	return r.lineage.covers(revision) || revision < p.head.oldest || revision > p.head.newest
}

// recordedTick is zero if no archive has a revision.
func (p *Past) recordedTick(ctx context.Context, revision int64) (archive.Tick, error) {
	r, err := p.recordingWith(ctx, revision, (*archive.Reel).Has)
	if r == nil || !p.mayDate(r, revision) {
		return archive.Tick{}, err
	}
	tick, _, err := r.TickOf(ctx, revision)
	if err != nil || isSharp(tick) {
		return tick, err
	}
	return tick, p.sampleRecording(ctx, r, revision-sampledChunk, revision+sampledChunk)
}

// narrowedBy keeps what a moment and a tick agree on, and the tick where they contradict each other.
func (m Moment) narrowedBy(tick archive.Tick) Moment {
	if tick.Latest.IsZero() {
		return m
	}
	narrowed := Moment{Earliest: tick.Earliest, Latest: tick.Latest}
	if m.Earliest.After(narrowed.Earliest) && m.Earliest.Before(narrowed.Latest) {
		narrowed.Earliest = m.Earliest
	}
	if m.Latest.After(narrowed.Earliest) && m.Latest.Before(narrowed.Latest) {
		narrowed.Latest = m.Latest
	}
	return narrowed
}

// recordedRevisions bounds the revision at a time, as [clock.revisionsAt] does. sharp means that heartbeats could add nothing.
func (p *Past) recordedRevisions(ctx context.Context, t time.Time) (atLeast, atMost int64, sharp bool, _ error) {
	atMost = unbounded
	for _, r := range p.recordings {
		if atLeast > 0 && r.Reel().Time().Before(t) {
			break
		}
		if err := p.proveRecording(ctx, r, 1); err != nil {
			return 0, 0, false, err
		}
		low, high, err := r.RevisionsAt(ctx, t)
		if err == nil && max(low, high) > 0 {
			if err = p.proveRecording(ctx, r, max(low, high+1)); err == nil {
				low, high, err = r.RevisionsAt(ctx, t) // it may have been cut short
			}
		}
		if err != nil {
			return 0, 0, false, err
		}
		if p.mayDate(r, low) {
			atLeast = max(atLeast, low)
		}
		if high == 0 || high < atLeast || !p.mayDate(r, high+1) {
			continue
		}
		atMost = min(atMost, high)
		tick, after, err := r.TickOf(ctx, min(atLeast+1, atMost))
		if err != nil || atLeast == atMost || (isSharp(tick) && after <= atLeast) {
			return atLeast, atMost, true, err
		}
		if err := p.sampleRecording(ctx, r, atLeast, atMost); err != nil {
			return 0, 0, false, err
		}
	}
	return atLeast, atMost, false, nil
}

// noteEndOfRecordings says so if a time is after all that is on record.
func (p *Past) noteEndOfRecordings(t time.Time, revision int64) {
	for _, r := range p.recordings {
		if reel := r.Reel(); !p.head.current && reel.Bounds().Until == revision && reel.Time().Before(t) {
			p.note(Note{Path: r.path, Text: fmt.Sprintf("it ends at %s, and any write since is not on record", reel.Time().Format(time.RFC3339))})
			return
		}
	}
}

// sampledChunk is how many revisions are searched for stamps at a time.
const sampledChunk = 2048

func (p *Past) sampleRecording(ctx context.Context, r *recording, after, until int64) error {
	wants := func(key string, turn bool) bool { return turn || isHeartbeat(key) }
	for _, s := range r.Reel().Stretches() {
		for chunk := max(after, s.After) / sampledChunk; chunk*sampledChunk < min(until, s.Until); chunk++ {
			from := max(chunk*sampledChunk, s.After)
			if r.sampled[from] {
				continue
			}
			if err := r.Changes(ctx, etcdstore.Span{}, from, min((chunk+1)*sampledChunk, s.Until), wants, func(e etcdstore.Event) error {
				p.sample(ctx, e)
				return nil
			}); err != nil {
				return err
			}
			r.sampled[from] = true
		}
	}
	return nil
}
