package past

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// TimeOf bounds when a revision was made. etcd keeps no times, so they come from an archive, or the values written before and after it.
func (p *Past) TimeOf(ctx context.Context, revision int64) (Moment, error) {
	return locked(p, func() (Moment, error) {
		if _, err := p.findHead(ctx); err != nil {
			return Moment{}, err
		}
		tick, err := p.recordedTick(ctx, revision)
		if err != nil || isSharp(tick) {
			return Moment{}.narrowedBy(tick), err
		}
		if err := p.sampleAround(ctx, revision); err != nil {
			return Moment{}, err
		}
		return p.clock.momentOf(revision).narrowedBy(tick), nil
	})
}

// RevisionAt bounds the revision that was current at a time. With [ErrBeforeRecord], atMost is still set.
func (p *Past) RevisionAt(ctx context.Context, t time.Time) (atLeast, atMost int64, _ error) {
	bounds, err := locked(p, func() ([2]int64, error) { return p.revisionsAt(ctx, t) })
	if err == nil && bounds[0] == 0 {
		err = fmt.Errorf("%w: it holds no timestamp that dates a revision", ErrBeforeRecord)
		if first, _ := locked(p, func() (time.Time, error) { return p.firstTime(), nil }); !first.IsZero() {
			err = fmt.Errorf("%w: its first time is %s", ErrBeforeRecord, first.UTC().Format(time.RFC3339))
		}
	}
	return bounds[0], bounds[1], err
}

func (p *Past) revisionsAt(ctx context.Context, t time.Time) ([2]int64, error) {
	if _, err := p.findHead(ctx); err != nil {
		return [2]int64{}, err
	}
	atLeast, atMost, sharp, err := p.recordedRevisions(ctx, t)
	if err != nil || sharp {
		return [2]int64{atLeast, atMost}, err
	}
	if err := p.sampleAt(ctx, t); err != nil {
		return [2]int64{}, err
	}
	if c := &p.clock; !c.headRead.IsZero() && !t.Before(c.headRead) && !t.Before(c.momentOf(c.headUntil).Earliest) {
		return [2]int64{c.headUntil, c.headUntil}, nil
	}
	low, high := p.clock.revisionsAt(t)
	atLeast = min(max(atLeast, low), atMost)
	atMost = max(min(atMost, high), atLeast)
	if atMost != unbounded {
		return [2]int64{atLeast, atMost}, nil
	}
	newest, err := p.newest(ctx)
	p.noteEndOfRecordings(t, newest)
	return [2]int64{min(atLeast, newest), newest}, err
}

// firstTime is the earliest that dates a revision, or zero.
func (p *Past) firstTime() (first time.Time) {
	if stamps := p.clock.stamps(); len(stamps) > 0 {
		first = stamps[0].latest()
	}
	for _, r := range p.recordings {
		if began := r.Reel().Began(); !began.IsZero() && (first.IsZero() || began.Before(first)) {
			first = began.Add(time.Second - 1).Truncate(time.Second)
		}
	}
	return first
}

// sampleAround gathers the stamps on either side of a revision.
func (p *Past) sampleAround(ctx context.Context, revision int64) error {
	h, err := p.findHead(ctx)
	if err != nil {
		return err
	}
	if p.clock.headUntil == 0 || (h.live && revision > p.clock.headUntil) {
		if err := p.sampleHead(ctx); err != nil {
			return err
		}
	}
	if revision > p.clock.headFrom && revision <= p.clock.headUntil {
		return nil
	}
	if err := p.sampleLogs(ctx); err != nil || slices.ContainsFunc(p.stretches, func(s *stretch) bool { return s.covers(revision - 1) }) {
		return err
	}
	if s, err := p.deltaAfter(ctx, revision-1); s != nil || err != nil {
		return errors.Join(err, p.sampleStretch(ctx, s))
	}
	before, err := p.backupBefore(ctx, revision)
	if err != nil {
		return err
	}
	if err := p.sampleDatabase(ctx, before); err != nil || (before != nil && before.newest.Revision >= revision) {
		return err
	}
	after, err := p.backupAfter(ctx, revision, p.nextStart(revision-1, true))
	return errors.Join(err, p.sampleDatabase(ctx, after))
}

// sampleAt gathers the stamps on either side of a time.
func (p *Past) sampleAt(ctx context.Context, t time.Time) error {
	if _, err := p.findHead(ctx); err != nil {
		return err
	}
	if p.clock.headUntil == 0 || (p.head.live && t.After(p.clock.headRead)) {
		if err := p.sampleHead(ctx); err != nil {
			return err
		}
	}
	atLeast, atMost := p.clock.revisionsAt(t)
	if atLeast > 0 && atLeast >= p.clock.headFrom && (atMost <= p.clock.headUntil || p.head.current) {
		return nil
	}
	if err := p.sampleLogs(ctx); err != nil {
		return err
	}
	atLeast, _ = p.clock.revisionsAt(t)
	if atLeast > 0 && slices.ContainsFunc(p.stretches, func(s *stretch) bool { return s.covers(atLeast) }) {
		return nil
	}
	// The time lies in the first delta that was saved after it, and the stamp before it may be in the one before.
	if i := slices.IndexFunc(p.deltas, func(d *delta) bool { return !d.saved.Before(t) }); len(p.deltas) > 0 {
		if i < 0 {
			i = len(p.deltas) - 1
		}
		for _, d := range p.deltas[max(i-1, 0):min(i+2, len(p.deltas))] {
			s, err := p.readDelta(ctx, d)
			if err = errors.Join(err, p.sampleStretch(ctx, s)); err != nil {
				return err
			}
		}
	}
	return p.bisect(ctx, func(d *database) bool { return d.sampled }, func(d *database) bool { return d.began.After(t) },
		func(d *database) error { return p.sampleDatabase(ctx, d) })
}

// sampleHead gathers the stamps in the head's history, from where it last stopped.
func (p *Past) sampleHead(ctx context.Context) error {
	h, c := p.head, &p.clock
	if h.source == nil {
		return nil
	}
	return etcdstore.RetryCompacted(func() error {
		if err := h.refresh(ctx); err != nil {
			return err
		}
		now, from := time.Now(), max(h.oldest, c.headUntil)
		// If the WAL has already been replayed here, that is used instead, which spares live etcd a watch.
		if s := p.stretchAfter(from, true); s != nil {
			from = min(s.Until, s.lineage.proved, h.newest)
		}
		if _, err := p.sampleSource(ctx, h.source, from, h.newest); err != nil {
			return err
		}
		if c.headUntil < from {
			c.headFrom = from
		}
		if c.headUntil = h.newest; h.current {
			c.headRead = now.UTC()
		}
		if p.logsRead {
			return p.sampleLogs(ctx)
		}
		return nil
	})
}

func (p *Past) sampleLogs(ctx context.Context) error {
	err := p.readLogs(ctx)
	for i := 0; err == nil && i < len(p.stretches); i++ {
		err = p.sampleStretch(ctx, p.stretches[i])
	}
	return err
}

// sampleStretch gathers a stretch's stamps, once. s may be nil.
func (p *Past) sampleStretch(ctx context.Context, s *stretch) error {
	if s == nil || s.sampled {
		return nil
	}
	if s.base != nil {
		if err := p.sampleHeartbeats(ctx, s.base); err != nil {
			return err
		}
	}
	for i := range s.Changes {
		// Where the cluster has a history of its own, another's times would mislead.
		if c := &s.Changes[i]; c.Proved && (s.lineage.covers(c.ModRevision) || c.ModRevision < p.head.oldest || c.ModRevision > p.head.newest) {
			p.sample(ctx, s.Changes[i].Event)
		}
	}
	for _, seen := range s.sightings {
		p.clock.addSighting(seen)
	}
	s.sampled = ctx.Err() == nil
	return ctx.Err()
}

// sampleDatabase gathers a database's stamps, once. d may be nil.
func (p *Past) sampleDatabase(ctx context.Context, d *database) error {
	if d == nil || d.sampled {
		return nil
	}
	usable, err := p.open(ctx, d)
	if usable {
		// A time is not resolved to the last second or two of a backup, which cannot be proved to be this cluster's.
		until := d.newest.Revision
		if d.isVouchedFor() {
			until = min(until, max(d.lineage.proved, d.oldest))
		}
		d.began, err = p.sampleSource(ctx, d.file, d.oldest, until)
		d.sampled = err == nil
	}
	return err
}

// sampleSource reads a run of a source's history, and gives the time of its start if that is known.
func (p *Past) sampleSource(ctx context.Context, source etcdstore.Source, from, until int64) (began time.Time, _ error) {
	first := len(p.clock.gathered)
	start, err := source.View(ctx, from)
	if err != nil {
		return began, err
	}
	if err := p.sampleHeartbeats(ctx, start); err != nil {
		return began, err
	}
	end, err := source.View(ctx, until)
	if err != nil {
		return began, err
	}
	err = end.History(ctx, etcdstore.Span{}, from, func(e etcdstore.Event) error {
		p.sample(ctx, e)
		return nil
	})
	for _, s := range p.clock.gathered[first:] {
		if began.IsZero() || (s.revision <= from && s.time.After(began)) {
			began = s.time
		}
	}
	return began, err
}

func isHeartbeat(key string) bool {
	_, name, isLease := strings.Cut(key, "/leases/kube-system/")
	return isLease && registry.IsControlPlaneLease(name)
}

// sampleHeartbeats gathers the stamps of the control plane's Leases in a view. They date the start of the history that follows it.
func (p *Past) sampleHeartbeats(ctx context.Context, view etcdstore.View) error {
	layout, err := registry.DetectLayout(ctx, view)
	if errors.Is(err, registry.ErrSeveralClusters) {
		return nil
	} else if err != nil {
		return err
	}
	return view.Walk(ctx, etcdstore.Prefix(layout.Dirs(registry.Leases, "kube-system")[0]), func(kv etcdstore.KeyValue) error {
		p.sample(ctx, etcdstore.Event{KeyValue: kv})
		return nil
	})
}

func (p *Past) readValue(ctx context.Context, kv etcdstore.KeyValue) (registry.Value, error) {
	if _, _, encrypted := registry.EncryptedWith(kv.Value); encrypted && p.options.Read != nil {
		return p.options.Read(ctx, kv)
	}
	return registry.ParseValue(kv.Value)
}

// sample takes a change's stamp, if it has one. A value that cannot be read has none.
func (p *Past) sample(ctx context.Context, e etcdstore.Event) {
	heartbeat := isHeartbeat(e.Key)
	if e.Deleted || (!heartbeat && e.Version != 1) {
		return
	}
	value, err := p.readValue(ctx, e.KeyValue)
	if err != nil {
		return
	}
	var lease coordinationv1.Lease
	if !heartbeat {
		if meta, err := value.Meta(); err == nil && meta.Created.Unix() > 0 {
			p.clock.add(stamp{revision: e.ModRevision, time: meta.Created})
		}
	} else if value.Into(&lease) == nil && lease.Spec.RenewTime != nil && !lease.Spec.RenewTime.IsZero() {
		p.clock.add(stamp{revision: e.ModRevision, time: lease.Spec.RenewTime.UTC(), heartbeat: true})
	}
}
