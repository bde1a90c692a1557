package past

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// A log can leave open what etcd did with it: releases differ under alarms, and --force-new-cluster may overwrite entries
// that were applied. Each possible reading is tried. If the evidence leaves more than one, what they differ on is not exact.

// reading is one way in which a segment may have been applied.
type reading struct {
	stretches []*stretch
	err       error
	misfit    *database
	// faults counts the members' databases that contradict it.
	faults int
}

// readInEveryWay gives the reading that fits best.
func (r *segmentReader) readInEveryWay() ([]*stretch, error) {
	var readings []*reading
	for _, segment := range r.log.versionsOf(r.segment) {
		for _, dialect := range replay.Dialects() {
			attempt := *r
			attempt.segment, attempt.dialect = segment, dialect
			stretches, err := attempt.read()
			if err != nil && (isHeadFailure(r.ctx, err) || !isMisfit(err)) {
				return nil, err
			}
			readings = append(readings, &reading{stretches: stretches, err: err, misfit: attempt.misfit})
			if !attempt.disputed {
				break
			}
		}
	}
	best, err := r.choose(readings)
	if err != nil {
		return nil, err
	}
	// A backup from before the log, whose index is of another log, was never meant as its base.
	if best.err == nil && best.misfit != nil && !best.hasBase() && !best.misfit.member && best.misfit.newest.Revision > best.last().Began {
		r.note(Note{Path: r.log.origin().Path, Text: fmt.Sprintf("replayed from %s, it does not lead to the cluster's revisions, so its changes are inferred", best.misfit.path)})
	}
	return best.stretches, best.err
}

// versionsOf lists the segment as it is, and as it would be if the member had applied some of what a forced new cluster overwrote.
// etcd then passes over the new entries at those indexes.
func (l *raftLog) versionsOf(segment *walfile.Segment) []*walfile.Segment {
	const mostVersions = 64
	versions := []*walfile.Segment{segment}
	for _, log := range l.copies() {
		for _, old := range log.Overwrites {
			// A member that is the only voter has no leader to overwrite it, and is forced anew without a trace.
			forced := old.Forced || (len(l.voters) == 1 && len(l.folders) == 1)
			if !forced || old.First < segment.First || old.First > segment.Last() {
				continue
			}
			start, earlier := int(old.First-segment.First), versions
			for applied := len(old.Entries); applied > 0; applied-- {
				for i := 0; i < len(earlier) && len(versions) < mostVersions && old.Entries[applied-1].Kind != walfile.Nothing; i++ {
					version, entries := *earlier[i], earlier[i].Entries
					version.Entries = slices.Concat(entries[:start], old.Entries[:applied], entries[min(start+applied, len(entries)):])
					versions = append(versions, &version)
				}
			}
		}
	}
	return versions
}

func (r *segmentReader) choose(readings []*reading) (*reading, error) {
	fitting := slices.DeleteFunc(slices.Clone(readings), func(one *reading) bool { return one.err != nil })
	if len(fitting) <= 1 {
		return append(fitting, readings[0])[0], nil
	}
	for _, one := range fitting {
		if err := r.countFaults(one); err != nil {
			return nil, err
		}
	}
	byFit := func(a, b *reading) int {
		return cmp.Or(cmp.Compare(a.faults, b.faults), cmp.Compare(a.exactFrom(), b.exactFrom()))
	}
	// Of those that fit alike, the one that keeps most writes comes first.
	slices.SortStableFunc(fitting, func(a, b *reading) int { return cmp.Or(byFit(a, b), cmp.Compare(b.changes(), a.changes())) })
	best, agreed := fitting[0], int64(unbounded)
	for _, other := range fitting[1:] {
		if byFit(best, other) == 0 {
			agreed = min(agreed, best.last().agreesUntil(other.last()))
		}
	}
	if agreed < best.last().Until {
		r.log.disputed = true
		best.stretches = append(best.stretches[:len(best.stretches)-1], best.last().doubtAfter(agreed)...)
	}
	return best, nil
}

func (r *segmentReader) countFaults(one *reading) error {
	for _, s := range one.stretches {
		if s.baseDamage != nil {
			one.faults++
		}
		for _, folder := range r.log.folders {
			d := r.memberOf(folder)
			if d == nil || d == s.baseFile {
				continue
			}
			usable, err := r.open(r.ctx, d)
			if err != nil {
				return err
			} else if !usable {
				continue
			}
			own, err := d.viewNear(r.ctx, s.Until)
			if err != nil {
				return err
			}
			c := r.newComparison(r.ctx)
			if err := c.changes(r.ctx, s, own); err != nil {
				return err
			}
			endsEarly := s == one.last() && r.reaches(d.newest.Index) && s.Until < d.newest.Revision
			endsLate := s == one.last() && d.newest.Index == r.segment.Last() && s.Reached > d.newest.Revision
			if len(c.conflicts) > 0 || endsEarly || endsLate {
				one.faults++
			}
		}
	}
	return nil
}

func (one *reading) last() *stretch { return one.stretches[len(one.stretches)-1] }

func (one *reading) hasBase() bool {
	return slices.ContainsFunc(one.stretches, func(s *stretch) bool { return s.base != nil })
}

// exactFrom is the revision of its base, or unbounded if it has none.
func (one *reading) exactFrom() int64 {
	if one.last().base == nil {
		return unbounded
	}
	return one.last().After
}

func (one *reading) changes() (count int) {
	for _, s := range one.stretches {
		count += len(s.Changes)
	}
	return count
}

// agreesUntil is the last revision before the first change that another reading lacks.
func (s *stretch) agreesUntil(other *stretch) int64 {
	for i, c := range s.Changes {
		if i == len(other.Changes) {
			return c.ModRevision - 1
		}
		if o := other.Changes[i]; c.Key != o.Key || c.Deleted != o.Deleted || c.ModRevision != o.ModRevision || !bytes.Equal(c.Value, o.Value) {
			return max(min(c.ModRevision, o.ModRevision)-1, s.After)
		}
	}
	return unbounded
}

// doubtAfter cuts a stretch in two at a revision. The second part proves nothing.
func (s *stretch) doubtAfter(revision int64) []*stretch {
	cut := s.search(revision)
	sure := s.with(replay.Result{After: s.After, Began: min(s.Began, revision), Until: revision, Reached: min(s.Reached, revision), Changes: s.Changes[:cut]})
	unsure := s.with(replay.Result{After: revision, Began: s.Until, Until: s.Until, Reached: revision, Changes: s.Changes[cut:], Ranges: s.Ranges})
	unsure.exact, unsure.base, unsure.baseFile, unsure.baseDamage = false, nil, nil, nil
	for i := range unsure.Changes {
		unsure.Changes[i].Proved, unsure.Changes[i].Earliest = false, revision+1
	}
	return []*stretch{sure, unsure}
}
