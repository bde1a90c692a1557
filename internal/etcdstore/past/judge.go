package past

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// isHeadFailure reports whether a comparison failed because the head could not be read or the run was interrupted.
func isHeadFailure(ctx context.Context, err error) bool {
	_, ofHead := errors.AsType[headError](err)
	return ofHead || ctx.Err() != nil
}

// headError is a failure to read the head. It says nothing about the backup or WAL being judged, which must not be left out for it.
type headError struct{ error }

func (e headError) Unwrap() error { return e.error }

// withHead compares something with the head as close to a revision as it can be viewed. It gives nil if there is no head.
func (p *Past) withHead(ctx context.Context, revision int64, compare func(*comparison, etcdstore.View) error) (c *comparison, _ error) {
	if p.head.source == nil {
		return nil, nil
	}
	err := etcdstore.RetryCompacted(func() error {
		view, err := p.head.nearest(ctx, revision)
		if err != nil {
			return err
		}
		c = p.newComparison(ctx)
		return compare(c, view)
	})
	if err != nil {
		return nil, headError{err}
	}
	return c, nil
}

// settle takes a comparison of a record with the head, or with another record. It fails if that one is this cluster's, and they have forked.
func (p *Past) settle(c *comparison, path string, own, other *lineage, otherAt int64) error {
	if err := c.fork(); err != nil {
		if other.covers(otherAt) {
			return err
		}
		return nil
	}
	own.share(other, c.shared())
	if len(c.conflicts) > 0 {
		p.note(Note{Path: path, Text: "it is from this cluster's history, and yet differs on " + c.describeConflicts() + ": one of the two is damaged", Damaged: true})
	}
	return nil
}

// judgeDatabase compares a database that has just been opened with the head, and with the logs if those have been read.
func (p *Past) judgeDatabase(ctx context.Context, d *database) error {
	if p.head.lineage == nil && p.logsRead {
		p.head.lineage = d.lineage
		d.lineage.proved = unbounded
	}
	c, err := p.withHead(ctx, d.newest.Revision, func(c *comparison, head etcdstore.View) error {
		own, err := d.viewNear(ctx, head.Revision())
		if err != nil {
			return err
		}
		return c.states(ctx, own, head)
	})
	if err == nil && c != nil {
		err = p.settle(c, d.path, d.lineage, p.head.lineage, 0)
	}
	if err == nil && p.head.live && d.newest.Revision > p.head.newest {
		err = fmt.Errorf("%w: it is at revision %d, and the cluster only at %d", errForeign, d.newest.Revision, p.head.newest)
	}
	if err == nil && p.wreck != nil {
		err = p.judgeByWreck(ctx, d)
	}
	if err != nil || !p.logsRead {
		return err
	}
	return p.judgeByLogs(ctx, d)
}

// judgeByWreck takes what a database shares with the remains of the member's own. Those lack keys, so they contradict nothing.
func (p *Past) judgeByWreck(ctx context.Context, d *database) error {
	remains, err := p.wreck.View(ctx, 0)
	if err != nil {
		return err
	}
	own, err := d.viewNear(ctx, remains.Revision())
	if err != nil {
		return err
	}
	c := p.newComparison(ctx)
	err = c.states(ctx, own, remains)
	d.lineage.share(p.head.lineage, c.shared())
	return err
}

// judgeByLogs compares a database with each WAL, and with the databases that those were replayed from.
func (p *Past) judgeByLogs(ctx context.Context, d *database) error {
	log := p.logOf(d)
	based := slices.IndexFunc(p.stretches, d.isBaseOf)
	for i, s := range p.stretches {
		ofMember := log != nil && s.lineage == log.lineage
		// The replay has compared its base with the entries that lead up to it.
		leadsUpToBase := i == based-1 && s.base == nil && s.Until == p.stretches[based].After
		if based >= 0 && (i == based || leadsUpToBase || (ofMember && i > based)) {
			continue
		}
		err := p.judgeByStretch(ctx, d, s, ofMember)
		if damage, isDamage := errors.AsType[*contradictsOwnWAL](err); isDamage && based >= 0 {
			replayed := p.stretches[based]
			replayed.base, replayed.baseDamage = mend(replayed.base, s, damage.conflicts), damage
		} else if err != nil {
			return err
		}
	}
	if log != nil {
		d.lineage.share(log.lineage, d.newest.Revision)
	}
	return nil
}

// judgeByStretch takes ofMember to mean that both are parts of one member, or of members with one log. Those cannot have forked.
func (p *Past) judgeByStretch(ctx context.Context, d *database, s *stretch, ofMember bool) error {
	own, err := d.viewNear(ctx, s.Until)
	if err != nil {
		return err
	}
	at, c := min(max(own.Revision(), s.After), s.Until), p.newComparison(ctx)
	if err := c.changes(ctx, s, own); err != nil {
		return err
	}
	if len(c.conflicts) == 0 && s.base != nil && s.baseLineage.covers(s.baseRevision) {
		if err := c.states(ctx, own, layer{s.base, s, at}); err != nil {
			return err
		}
		oneHistory := ofMember || c.renewed > 0 || c.fork() == nil
		if len(c.conflicts) > 0 && oneHistory && s.baseFile != nil && s.baseFile.member {
			s.baseRivals = append(s.baseRivals, rival{d, own, c})
			c = &comparison{same: c.same, renewed: c.renewed}
		}
	}
	if ofMember && len(c.conflicts) > 0 {
		return &contradictsOwnWAL{c}
	}
	return p.settle(c, d.path, d.lineage, s.lineage, at)
}

// rival is a database of the same history as a member's, that differs from it all the same.
type rival struct {
	*database
	view etcdstore.View
	*comparison
}

// contradictsOwnWAL is damage to a member's database. A WAL has checksums, so where the two differ, the database is wrong.
type contradictsOwnWAL struct{ *comparison }

func (e *contradictsOwnWAL) Error() string {
	return "it contradicts the member's own WAL, whose records have checksums, on " + e.describeConflicts()
}

// proveByNextBackup gives a backup that is not yet vouched for a second witness. The next one is nearer in time than the
// head is, so more of the same objects, and the same leaders, are still in it.
func (p *Past) proveByNextBackup(ctx context.Context, d *database) error {
	if d.askedNext || d.isVouchedFor() {
		return nil
	}
	d.askedNext = true
	// An archive or a WAL that reaches back to the backup proves all of it.
	if err := p.judgeByRecordings(ctx, d); err != nil || d.leftOut || d.isVouchedFor() {
		return err
	}
	if err := p.readLogs(ctx); err != nil || d.leftOut || d.isVouchedFor() {
		return err
	}
	for _, next := range p.databases[slices.Index(p.databases, d)+1:] {
		usable, err := p.open(ctx, next)
		if err != nil {
			return err
		} else if !usable || next.newest.Revision <= d.newest.Revision {
			continue
		}
		own, err := d.viewNear(ctx, unbounded)
		if err != nil {
			return err
		}
		other, err := next.viewNear(ctx, own.Revision())
		if err != nil {
			return err
		}
		c := p.newComparison(ctx)
		if err := c.states(ctx, own, other); err != nil {
			return err
		}
		if err := p.settle(c, d.path, d.lineage, next.lineage, other.Revision()); err != nil {
			return p.leaveOut(ctx, d, err)
		}
		break
	}
	return nil
}

// judgeStretch compares a run of changes with the head. reachesHead means that it is from the raft log that the head is at.
func (p *Past) judgeStretch(ctx context.Context, s *stretch, reachesHead bool) error {
	c, err := p.withHead(ctx, s.Until, func(c *comparison, head etcdstore.View) error {
		if p.head.live {
			err := c.lastChanges(ctx, s, head)
			// The head's own history has what follows the shared write.
			enough := c.same >= min(s.Until, p.head.oldest) || (reachesHead && c.sameWrites > 0)
			if err != nil || (enough && len(c.conflicts) == 0) {
				return err
			}
			*c = *p.newComparison(ctx)
		}
		if err := c.changes(ctx, s, head); err != nil {
			return err
		}
		return c.goOnAlike(ctx, s, head)
	})
	if c == nil {
		return err
	}
	if err := p.settle(c, s.origin.Path, s.lineage, p.head.lineage, 0); err != nil {
		return err
	}
	// The head has just been read again, and a read of live etcd sees all that was committed before it.
	if p.head.live && s.Reached > p.head.newest {
		return fmt.Errorf("%w: it reaches revision %d, and the cluster only %d", errForeign, s.Reached, p.head.newest)
	}
	// Raft has one entry for an index and a term. But a restore uses both again, so the head must also have a write of this log's.
	if reachesHead && len(c.conflicts) == 0 && c.sameWrites > 0 {
		p.head.lineage.leadTo(s.lineage, 1)
	}
	return nil
}

// judgeDelta compares a delta with the head, and links it to the deltas on either side that have been read.
// One recorder writes those in turn, so a delta that starts where another ends goes on from it.
func (p *Past) judgeDelta(ctx context.Context, d *delta, s *stretch) error {
	if p.head.lineage == nil {
		p.head.lineage = s.lineage
		s.lineage.proved = unbounded
	}
	if err := p.judgeStretch(ctx, s, false); err != nil {
		return err
	}
	// A head that is a file says nothing of what came after it.
	goesOn := !p.head.current
	if goesOn && s.After <= p.head.newest && p.head.newest <= s.Until {
		p.head.lineage.leadTo(s.lineage, 1)
	}
	for _, other := range p.deltas {
		switch {
		case other.stretch == nil:
		case other.precedes(d):
			linkDeltas(other.stretch, s, goesOn && other.until >= p.head.newest)
		case d.precedes(other):
			linkDeltas(s, other.stretch, goesOn && d.until >= p.head.newest)
		}
	}
	return nil
}

func linkDeltas(earlier, later *stretch, pastTheHead bool) {
	earlier.lineage.share(later.lineage, earlier.Until)
	if pastTheHead {
		earlier.lineage.leadTo(later.lineage, earlier.Until)
	}
}

// warnOfUnproved notes that an answer rests on a record beyond its proof.
func (p *Past) warnOfUnproved(doubt *UnprovedError) {
	if doubt != nil {
		p.note(Note{Path: doubt.Origin.Path, Text: doubt.Error(), Unproved: true})
	}
}

// doubt is nil if a record is proved up to a revision.
func (l *lineage) doubt(origin Origin, revision int64) *UnprovedError {
	if l.covers(revision) {
		return nil
	}
	return &UnprovedError{Origin: origin, Until: l.proved}
}
