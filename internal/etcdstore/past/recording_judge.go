package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

// A recorder has proved that all of a recording is one history. So one write that it shares with another record proves all before that.

// proveRecording asks one witness after another, until a recording is proved up to a revision.
func (p *Past) proveRecording(ctx context.Context, r *recording, revision int64) error {
	if !r.judged && r.fault == nil {
		r.judged = true
		p.onKine = p.onKine || r.Reel().Kine
		if err := p.leaveOutRecording(ctx, r, etcdstore.RetryCompacted(func() error { return p.judgeRecording(ctx, r) })); err != nil {
			r.judged = false
			return err
		}
	}
	if r.fault != nil || r.pursued || (r.fork == nil && r.lineage.covers(revision) && !p.takesOnlyProved()) {
		return nil
	}
	r.pursued = true
	if err := p.leaveOutRecording(ctx, r, etcdstore.RetryCompacted(func() error { return p.pursue(ctx, r) })); err != nil || r.fault != nil {
		r.pursued = err == nil
		return err
	}
	return p.keepProvedPartOf(ctx, r)
}

// keepProvedPartOf cuts off what has forked from the cluster and, for a salvage, all that is not proved.
func (p *Past) keepProvedPartOf(ctx context.Context, r *recording) error {
	bounds, proved := r.Reel().Bounds(), r.lineage.proved
	cause := r.fork
	if cause == nil && p.takesOnlyProved() {
		cause = unprovedBackup{r.lineage.doubt(r.origin(), bounds.Until)}
	}
	switch {
	case cause == nil, r.lineage.covers(bounds.Until):
		return nil
	case proved < bounds.After:
		return p.leaveOutRecording(ctx, r, cause)
	}
	r.CutAfter(proved)
	p.note(Note{Path: r.path, Text: fmt.Sprintf("its revisions %d to %d are left out: %v", proved+1, bounds.Until, cause)})
	return nil
}

// judgeRecording compares a recording with the head.
func (p *Past) judgeRecording(ctx context.Context, r *recording) error {
	h, until := p.head, r.Reel().Bounds().Until
	if _, _, err := r.TickOf(ctx, until); err != nil || h.source == nil {
		return err
	}
	view, err := h.nearest(ctx, until)
	if err != nil {
		return headError{err}
	}
	c, err := p.compareRecording(ctx, r, headView{view})
	if err != nil {
		return err
	}
	p.settleRecording(r, c, h.lineage, 0)
	if h.live && until > h.newest {
		r.fork = cmp.Or(r.fork, fmt.Errorf("%w: it reaches revision %d, and the cluster only %d", errForeign, until, h.newest))
	}
	if h.current || len(p.logs) > 0 || p.own != nil || r.fork != nil || c.same == 0 || !r.Reel().CanView(h.newest) {
		return nil
	}
	// A backup says nothing of what came after it. Of the recordings that go on from it, the last one counts.
	for _, later := range p.recordings[:slices.Index(p.recordings, r)] {
		if err := p.proveRecording(ctx, later, 1); err != nil || later.lineage.covers(unbounded) {
			return err
		}
	}
	h.lineage.leadTo(r.lineage, 1)
	return nil
}

// headView marks its failures as the head's.
type headView struct{ etcdstore.View }

func ofHead(err error) error {
	if err == nil {
		return nil
	}
	return headError{err}
}

func (v headView) Get(ctx context.Context, key string) (*etcdstore.KeyValue, error) {
	kv, err := v.View.Get(ctx, key)
	return kv, ofHead(err)
}

func (v headView) Walk(ctx context.Context, span etcdstore.Span, visit func(etcdstore.KeyValue) error) error {
	return ofHead(v.View.Walk(ctx, span, visit))
}

// settleRecording takes a comparison with a record that is viewed at a revision. What the two share holds even if they have forked since.
func (p *Past) settleRecording(r *recording, c *comparison, other *lineage, otherAt int64) {
	fork := c.fork()
	if fork == nil {
		_ = p.settle(c, r.path, r.lineage, other, otherAt) // it fails only on a fork
		return
	}
	r.lineage.share(other, c.same)
	if other.covers(otherAt) {
		r.fork = cmp.Or(r.fork, fork)
	}
}

// pursue compares a recording with those that were written to later, and then with the WALs.
func (p *Past) pursue(ctx context.Context, r *recording) error {
	until := r.Reel().Bounds().Until
	for _, later := range slices.Backward(p.recordings[:slices.Index(p.recordings, r)]) {
		if r.lineage.covers(until) {
			return nil
		}
		if err := p.proveRecording(ctx, later, later.Reel().Bounds().Until); err != nil {
			return headError{err}
		}
		// Its first base is the nearest in time to a restore or a gap between the two.
		if reel := later.Reel(); len(reel.Bases) > 0 {
			for _, at := range slices.Compact([]int64{nearestViewable(reel, until), reel.Bases[0].Last, reel.Bases[0].First}) {
				if r.lineage.covers(until) {
					break
				}
				c, err := p.compareRecording(ctx, r, later.View(at))
				if err != nil {
					return err
				}
				p.settleRecording(r, c, later.lineage, at)
			}
		}
	}
	if r.lineage.covers(until) {
		return nil
	}
	if err := p.readLogs(ctx); err != nil {
		return headError{err}
	}
	for _, s := range p.stretches {
		c := p.newComparison(ctx)
		if err := c.claims(ctx, r, claimsOfStretch(s, r.Reel())); err != nil {
			return err
		}
		p.settleRecording(r, c, s.lineage, min(s.Until, until))
	}
	return nil
}

// nearestViewable is 0 for a reel with no base.
func nearestViewable(reel *archive.Reel, revision int64) (nearest int64) {
	for _, viewable := range reel.Viewable() {
		if nearest = min(max(revision, viewable.After), viewable.Until); nearest >= revision {
			break
		}
	}
	return nearest
}

// judgeByRecordings compares a database with the archives, which have the very writes that it ends with.
func (p *Past) judgeByRecordings(ctx context.Context, d *database) error {
	view, err := d.viewNear(ctx, unbounded)
	if err != nil {
		return err
	}
	for _, r := range p.recordings {
		at := nearestViewable(r.Reel(), view.Revision())
		if d.isVouchedFor() || at == 0 {
			continue
		}
		if err := p.proveRecording(ctx, r, at); err != nil {
			return err
		}
		c, err := p.compareRecording(ctx, r, view)
		if err != nil {
			if err := p.leaveOutRecording(ctx, r, err); err != nil {
				return err
			}
		} else if err := p.settle(c, d.path, d.lineage, r.lineage, at); err != nil {
			return p.leaveOut(ctx, d, err)
		}
	}
	return nil
}

// tailRevisions is how many of a recording's revisions are compared one by one.
const tailRevisions = 256

// compareRecording tries the cheapest proof first: the last events up to the view, then all that the view says was written while the
// recording ran, and only then a base.
func (p *Past) compareRecording(ctx context.Context, r *recording, view etcdstore.View) (*comparison, error) {
	c, reel := p.newComparison(ctx), r.Reel()
	end := min(view.Revision(), reel.Bounds().Until)
	if around := r.stretchAround(end); around.After < end {
		tail, err := p.stretchOf(ctx, r, max(around.After, end-tailRevisions), end)
		if err == nil {
			err = c.lastChanges(ctx, tail, view)
		}
		if err != nil {
			return nil, err
		}
		if len(c.conflicts) == 0 && c.same > tail.After {
			return c, c.goOnAlike(ctx, tail, view)
		}
	}
	claims, err := claimsOfView(ctx, view, reel)
	if err == nil {
		err = c.claims(ctx, r, claims)
	}
	if at := nearestViewable(reel, view.Revision()); err == nil && at > 0 && c.same <= reel.Bounds().After {
		err = c.states(ctx, r.View(at), view)
	}
	if around := r.stretchAround(c.same + 1); err == nil && around.After <= c.same {
		var next *stretch
		if next, err = p.stretchOf(ctx, r, c.same, min(around.Until, c.same+tailRevisions)); err == nil {
			// What comes before a fork is shared all the same.
			alike := comparison{same: c.same}
			err = alike.goOnAlike(ctx, next, view)
			c.same = alike.same
		}
	}
	return c, err
}

// stretchOf holds a few of a recording's revisions in memory.
func (p *Past) stretchOf(ctx context.Context, r *recording, after, until int64) (*stretch, error) {
	s := &stretch{Result: &replay.Result{After: after, Until: until, Began: after, Reached: until}, keyIndex: &keyIndex{}, exact: true}
	return s, r.Changes(ctx, etcdstore.Span{}, after, until, nil, func(e etcdstore.Event) error {
		if p.onKine {
			e.Version = 0
		}
		s.Changes = append(s.Changes, replay.Change{Event: e, Previous: replay.Unknown, Earliest: e.ModRevision, Latest: e.ModRevision, Proved: true})
		return nil
	})
}

// claim is a record's word that a key was written at a revision: with that very value, or else created as the object that it still is.
type claim struct {
	revision int64
	kv       etcdstore.KeyValue
}

func claimsOfView(ctx context.Context, view etcdstore.View, reel *archive.Reel) (claims []claim, _ error) {
	err := view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		for _, revision := range slices.Compact([]int64{kv.CreateRevision, kv.ModRevision}) {
			if reel.Has(revision) {
				claims = append(claims, claim{revision, kv})
			}
		}
		return nil
	})
	slices.SortFunc(claims, func(a, b claim) int { return cmp.Compare(a.revision, b.revision) })
	return claims, err
}

func claimsOfStretch(s *stretch, reel *archive.Reel) (claims []claim) {
	for i := range s.Changes {
		if c := &s.Changes[i]; c.Proved && !c.Deleted && reel.Has(c.ModRevision) {
			claims = append(claims, claim{c.ModRevision, c.KeyValue})
		}
	}
	return claims
}

// check gives the recorded write that bears a claim out, or nil.
func (cl claim) check(ctx context.Context, r *recording) (*etcdstore.KeyValue, error) {
	e, err := r.LastChange(ctx, cl.kv.Key, cl.revision-1, cl.revision)
	switch {
	case e == nil || e.Deleted:
		return nil, err
	case cl.revision == cl.kv.ModRevision && string(e.Value) == string(cl.kv.Value):
		return &e.KeyValue, nil
	case cl.revision < cl.kv.ModRevision && e.CreateRevision == cl.revision && mayBeOneObject(e.KeyValue, cl.kv):
		return &e.KeyValue, nil
	}
	return nil, nil
}

func mayBeOneObject(a, b etcdstore.KeyValue) bool {
	first, second := uidOf(a), uidOf(b)
	return first == second || first == "" || second == ""
}

// claims finds the newest of some claims, which are in order, that proves a shared history. Those before a fork hold, and those after
// it do not, so a bisection finds the place. It proves nothing by itself: the write that is then chosen does.
func (c *comparison) claims(ctx context.Context, r *recording, claims []claim) (failure error) {
	held := sort.Search(len(claims), func(i int) bool {
		recorded, err := claims[i].check(ctx, r)
		failure = errors.Join(failure, err)
		return recorded == nil
	})
	if failure != nil {
		return failure
	}
	if held < len(claims) {
		c.differ(claims[held].kv.Key, claims[held].revision)
	}
	for _, cl := range slices.Backward(claims[:held]) {
		if cl.revision <= c.same {
			break
		}
		isCreation := cl.revision < cl.kv.ModRevision
		if (isCreation && uidOf(cl.kv) == "") || (!isCreation && !c.isUnrepeatable(cl.kv)) {
			continue
		}
		recorded, err := cl.check(ctx, r)
		if err != nil {
			return err
		}
		if recorded != nil && (!isCreation || uidOf(*recorded) != "") {
			c.same = cl.revision
		}
	}
	return nil
}
