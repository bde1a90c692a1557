package record

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

// progress is what a recorder's goroutines tell each other.
type progress struct {
	mutex sync.Mutex
	facts
}

type facts struct {
	started  time.Time
	watching bool
	// newest is etcd's revision. written is what is on this disk, and stored what is in the archive.
	newest          int64
	written, stored mark
	// firstBase is the path of the base that the run's events are of no use without.
	firstBase    string
	baseRevision int64
	baseTime     time.Time
	baseWanted   bool
	spooled      int64
	breaks       int
}

func (p *progress) update(change func(*facts)) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	change(&p.facts)
}

func (p *progress) snapshot() (copied facts) {
	p.update(func(f *facts) { copied = *f })
	return copied
}

func (p *progress) start(m mark) {
	p.update(func(f *facts) {
		f.started, f.written, f.baseRevision, f.baseTime = time.Now(), m, m.BaseRevision, m.BaseTime
	})
}

func (p *progress) setWritten(m mark, stored bool) {
	p.update(func(f *facts) {
		f.written, f.baseRevision, f.baseTime = m, m.BaseRevision, m.BaseTime
		if stored {
			f.stored = m
		}
	})
}

func (p *progress) setBase(base archive.File) {
	p.update(func(f *facts) { f.baseRevision, f.baseTime, f.baseWanted = base.Last, base.Time, false })
}

// wantBase asks for a base, unless one has been taken since that of a time.
func (p *progress) wantBase(last time.Time) {
	p.update(func(f *facts) { f.baseWanted = f.baseTime.Equal(last) })
}

func (p *progress) isBaseWanted() bool       { return p.snapshot().baseWanted }
func (p *progress) setWatching(now bool)     { p.update(func(f *facts) { f.watching = now }) }
func (p *progress) setNewest(revision int64) { p.update(func(f *facts) { f.newest = revision }) }
func (p *progress) setStored(m mark)         { p.update(func(f *facts) { f.stored = m }) }
func (p *progress) setSpooled(bytes int64)   { p.update(func(f *facts) { f.spooled = bytes }) }
func (p *progress) await(base string)        { p.update(func(f *facts) { f.firstBase = base }) }
func (p *progress) countBreak()              { p.update(func(f *facts) { f.breaks++ }) }

func (r *recorder) keepMetrics(ctx context.Context) {
	failures := complaint{warn: r.Warn}
	for pause.For(ctx, time.Second) {
		if err := r.writeMetrics(); err != nil {
			failures.report(err)
		}
	}
}

// writeMetrics also gives the lag as a time, which goes on ageing when the recorder has died.
func (r *recorder) writeMetrics() error {
	if r.MetricsFile == "" {
		return nil
	}
	f := r.progress.snapshot()
	safe := f.stored.Seen
	if safe.IsZero() {
		safe = f.started
		if !f.written.Seen.IsZero() && f.written.Seen.Before(safe) {
			safe = f.written.Seen
		}
	}
	var text strings.Builder
	metric := func(name, kind, help string, value float64) {
		fmt.Fprintf(&text, "# HELP etcdrescue_record_%[1]s %[2]s\n# TYPE etcdrescue_record_%[1]s %[3]s\netcdrescue_record_%[1]s %.15[4]g\n", name, help, kind, value)
	}
	metric("up", "gauge", "Whether the watch is running.", map[bool]float64{true: 1}[f.watching])
	metric("lag_seconds", "gauge", "For how long writes may be missing from the archive.", time.Since(safe).Round(time.Millisecond).Seconds())
	metric("lag_revisions", "gauge", "How many revisions are not in the archive yet.", float64(max(f.newest-f.stored.Revision, 0)))
	metric("stored_timestamp_seconds", "gauge", "Every write from before this time is in the archive.", seconds(f.stored.Seen))
	metric("stored_revision", "gauge", "The newest revision in the archive.", float64(f.stored.Revision))
	metric("base_timestamp_seconds", "gauge", "When the last base was taken.", seconds(f.baseTime))
	metric("spool_bytes", "gauge", "What waits for the bucket.", float64(f.spooled))
	metric("breaks_total", "counter", "How often a gap or a restore began a new history.", float64(f.breaks))
	if err := replaceFile(r.MetricsFile, []byte(text.String()), 0o644); err != nil {
		return fmt.Errorf("writing --metrics-file: %w", err)
	}
	return nil
}

func seconds(t time.Time) float64 { return float64(max(t.UnixMilli(), 0)) / 1000 }
