package past

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// errUntied means that a database fits a log, and that nothing shows it to be of that log's history.
var errUntied = errors.New("nothing ties it to the log")

// segmentReader turns one unbroken run of entries into stretches.
type segmentReader struct {
	*Past
	ctx      context.Context
	keys     *walfile.Keys
	log      *raftLog
	segment  *walfile.Segment
	position etcdstore.Position
	// notBefore is where the segment before this one ended.
	notBefore int64
	// isLast means that no segment follows, which a guess at its revisions could contradict.
	isLast bool

	dialect replay.Dialect
	// disputed is set once a replay has depended on the dialect.
	disputed bool
	// misfit is the first backup whose replay did not lead to the cluster's revisions.
	misfit *database
}

// base is a whole state that a replay may start from.
type base struct {
	file    wholeState
	origin  Origin
	lineage *lineage
	// database is nil for the empty cluster, an archive, and a head that was given.
	database *database
	// index is its last entry. bump is what a restore has added to its revision.
	index uint64
	bump  int64
}

func (d *database) asBase() base {
	return base{file: d.file, origin: d.origin(), lineage: d.lineage, database: d, index: d.newest.Index}
}

// read replays from the earliest base that fits: the state that the cluster started with, a backup, or
// the head. If none fits, it tries the archives, and else infers the changes without a base.
func (r *segmentReader) read() ([]*stretch, error) {
	if r.segment.First == 1 {
		start := r.fromEmpty
		if r.segment.Restored {
			start = r.fromRestored
		}
		if stretches, err := start(); stretches != nil || (err != nil && !isMisfit(err)) {
			return stretches, err
		}
	}
	headFile, headIsBase := r.head.source.(wholeFile)
	headIsBase = headIsBase && r.reaches(r.position.Index)
	var misfits []*database
	for {
		d, err := r.closest(r.ctx, func(d *database) bool { return d.newest.Index+1 >= r.segment.First }, func(d *database) bool {
			return r.reaches(d.newest.Index) && !slices.Contains(misfits, d) && (!headIsBase || d.newest.Index < r.position.Index)
		}, isBetterBase)
		if err != nil {
			return nil, err
		} else if d == nil {
			break
		}
		stretches, err := r.fromBase(d.asBase())
		if !isMisfit(err) {
			return stretches, err
		}
		misfits = append(misfits, d) // such as a backup from before a restore, whose index is of another log
		if r.misfit == nil && !errors.Is(err, errUntied) {
			r.misfit = d
		}
	}
	if headIsBase {
		if stretches, err := r.fromBase(base{file: headFile, origin: r.head.origin, lineage: r.head.lineage, index: r.position.Index}); !isMisfit(err) {
			return stretches, err
		}
	}
	return r.withoutBase()
}

// isBetterBase prefers a backup, which has a checksum, to a member's database; and then the one that gives more of the log.
func isBetterBase(a, b *database) bool {
	if a.member != b.member {
		return b.member
	}
	return a.newest.Index < b.newest.Index
}

// emptyCluster is etcd as it first starts: at revision 1, with no keys.
func emptyCluster() *etcdstore.File { return etcdstore.FileOf(nil, 1, 0, etcdstore.Status{}) }

func (r *segmentReader) fromEmpty() ([]*stretch, error) {
	return r.fromBase(base{file: emptyCluster(), origin: r.log.origin(), lineage: r.log.lineage})
}

// fromRestored replays from the backup that the cluster was restored from, or gives nil if that is not
// among the backups. Its raft index belongs to the log before the restore, so it is recognised by its
// revision instead: the log begins at that revision plus the restore's bump.
func (r *segmentReader) fromRestored() ([]*stretch, error) {
	// People bump by round numbers. Any other difference is taken for changes that the backup lacks.
	const round = 1_000_000
	inferred, err := r.infer(r.notBefore)
	if errors.Is(err, replay.ErrUnplaced) {
		return nil, nil // a backup that was made since can still place it, by its index
	} else if err != nil {
		return nil, err
	}
	bumpOf := func(d *database) int64 { return (inferred.Began - d.newest.Revision) / round * round }
	later := func(d *database) bool { return d.newest.Revision > inferred.Began }
	var misfits []*database
	for {
		d, err := r.closest(r.ctx, later, func(d *database) bool {
			return !later(d) && d.newest.Revision+bumpOf(d) >= inferred.After && !slices.Contains(misfits, d) && r.logOf(d) != r.log
		}, newer)
		if d == nil || err != nil {
			return nil, err
		}
		restored := d.asBase()
		restored.index, restored.bump = 0, bumpOf(d)
		if stretches, err := r.fromBase(restored); !isMisfit(err) {
			return stretches, err
		}
		misfits = append(misfits, d)
	}
}

// isMisfit reports whether a replay failed because its base does not belong to this log, so that another may be tried.
func isMisfit(err error) bool {
	return errors.Is(err, replay.ErrContradiction) || errors.Is(err, errForeign) || errors.Is(err, errUntied)
}

// reaches reports whether the segment has the entry at an index, or starts just after it.
func (r *segmentReader) reaches(index uint64) bool {
	return index > 0 && index+1 >= r.segment.First && index <= r.segment.Last()
}

// upTo counts the entries up to an index.
func (r *segmentReader) upTo(index uint64) int { return int(index + 1 - r.segment.First) }

// headAnchor ties the head's revision to its entry, counted after the first skipped entries. It is nil
// if the segment lacks that entry.
func (r *segmentReader) headAnchor(skipped int) []replay.Anchor {
	if !r.reaches(r.position.Index) || r.upTo(r.position.Index) < skipped {
		return nil
	}
	return []replay.Anchor{{Entries: r.upTo(r.position.Index) - skipped, Revision: r.position.Revision}}
}

// reachesHead reports whether the segment has the very entry that the head has applied last, as far as raft's numbers tell.
func (r *segmentReader) reachesHead() bool {
	return r.reaches(r.position.Index) && r.hasTerm(r.position)
}

// hasTerm is false if the entry at a position is of another term. etcd 3.4 does not keep the term in its database.
func (r *segmentReader) hasTerm(at etcdstore.Position) bool {
	return at.Term == 0 || at.Index < r.segment.First || r.segment.Entries[r.upTo(at.Index)-1].Term == at.Term
}

// fromBase replays the entries after a base, and infers those before it.
func (r *segmentReader) fromBase(b base) (stretches []*stretch, _ error) {
	start, err := r.startOf(b)
	if err != nil {
		return nil, err
	}
	split := r.upTo(b.index)
	before, after := r.segment.Entries[:split], r.segment.Entries[split:]
	overlap := r.newComparison(r.ctx)
	if split > 0 {
		result, err := replay.Infer(r.ctx, r.keys, before, replay.Evidence{
			Anchors: []replay.Anchor{{Entries: split, Revision: start.Revision()}}, NotBefore: r.notBefore, Witness: start.View, Alarmed: len(start.Alarms) > 0,
		})
		if err != nil {
			return nil, err
		}
		stretches = append(stretches, r.newStretch(result, before))
		if err := overlap.changes(r.ctx, stretches[0], start.View); err != nil {
			return nil, err
		}
	}
	ofMember := b.database != nil && r.logOf(b.database) == r.log
	switch {
	case len(overlap.conflicts) == 0:
	case ofMember && len(overlap.conflicts) <= mostMended:
		start.View = mend(start.View, stretches[0], overlap.conflicts)
	default:
		return nil, fmt.Errorf("%w: they differ on %s", errForeign, overlap.describeConflicts())
	}
	result, err := replay.Exact(r.ctx, r.keys, after, start, r.headAnchor(split))
	if err != nil {
		return nil, err
	}
	r.disputed = r.disputed || result.Disputed
	exact := r.newStretch(result, after)
	exact.exact, exact.base, exact.oldest = true, start.View, start.Compacted
	exact.baseOrigin, exact.baseLineage, exact.baseFile, exact.baseRevision = b.origin, b.lineage, b.database, start.Revision()-b.bump
	if len(overlap.conflicts) > 0 {
		exact.baseDamage = &contradictsOwnWAL{overlap}
	}
	hasPuts := split > 0 && slices.ContainsFunc(stretches[0].Changes, func(c replay.Change) bool { return !c.Deleted })
	tied := ofMember || b.lineage == r.log.lineage
	if !tied {
		if tied, err = r.isTied(b, exact, overlap, hasPuts, after); err != nil {
			return nil, err
		}
	}
	// A backup that is this cluster's may still be from before a restore, and have an index of another log.
	mayStandIn := b.lineage.covers(exact.baseRevision) || r.options.Unproved
	if !tied && (!mayStandIn || (hasPuts && b.lineage != r.head.lineage)) {
		return nil, errUntied
	}
	if err := r.judgeStretch(r.ctx, exact, r.reachesHead()); err != nil {
		return nil, err
	}
	switch {
	case tied && b.lineage == r.head.lineage && !r.head.current:
		b.lineage.leadTo(r.log.lineage, exact.baseRevision)
	case tied:
		b.lineage.share(r.log.lineage, exact.After)
	}
	return append(stretches, exact), nil
}

func (r *segmentReader) startOf(b base) (start *replay.Base, err error) {
	start = &replay.Base{Alarms: b.file.MemberAlarms(), Dialect: r.dialect}
	if start.View, err = b.file.View(r.ctx, 0); err != nil {
		return nil, err
	}
	if start.Compacted, err = b.file.Oldest(r.ctx); err != nil {
		return nil, err
	}
	if b.bump > 0 {
		start.Compacted = start.Revision() + b.bump
		start.View = overlay{layerOf(start.View, nil), start.Compacted}
	}
	if b.index > 0 {
		status, err := b.file.Status(r.ctx)
		if err != nil {
			return nil, err
		}
		start.Version = status.Version
	}
	start.Leases, err = b.file.Leases()
	return start, err
}

// isTied reports whether a base that fits is shown to be the very state that the log went on from. Either the log has writes
// that the base holds, and none that it lacks, up to the base's own raft entry; or its first compares name the base's revisions.
func (r *segmentReader) isTied(b base, exact *stretch, overlap *comparison, overlapHasPuts bool, after []walfile.Entry) (bool, error) {
	// Its term is no help: etcd 3.4 leaves in place the one that a later release wrote before a restore.
	if overlapHasPuts {
		return overlap.sameWrites > 0, nil
	}
	for _, folder := range r.log.folders {
		if forked, err := r.hasForkedFrom(b, r.memberOf(folder)); forked || err != nil {
			return false, err
		}
	}
	seen, confirmed, refuted := map[walfile.Key]bool{}, 0, 0
	for i := range after {
		txn := after[i].Txn
		if txn == nil || len(txn.Compares) != 1 || seen[txn.Compares[0].Key] {
			continue
		}
		compare := &txn.Compares[0]
		seen[compare.Key] = true
		if !compare.ExpectsRevision() || compare.Number == 0 {
			continue
		}
		// A request of another shape may have made that revision.
		if made, _ := exact.around(r.keys.Name(compare.Key), compare.Number); made != nil && made.ModRevision == compare.Number {
			continue
		}
		kv, err := exact.base.Get(r.ctx, r.keys.Name(compare.Key))
		if err != nil {
			return false, err
		}
		if kv != nil && kv.ModRevision == compare.Number {
			confirmed++
		} else {
			refuted++
		}
	}
	return confirmed > 0 && refuted == 0, nil
}

// hasForkedFrom compares a base with a member's database, which may be nil.
func (r *segmentReader) hasForkedFrom(b base, member *database) (bool, error) {
	if member == nil {
		return false, nil
	}
	if usable, err := r.open(r.ctx, member); !usable {
		return false, err
	}
	earlier, err := b.file.View(r.ctx, 0)
	if err != nil {
		return false, err
	}
	later, err := member.viewNear(r.ctx, earlier.Revision())
	if err != nil {
		return false, err
	}
	c := r.newComparison(r.ctx)
	err = c.states(r.ctx, earlier, later)
	return c.fork() != nil, err
}

// mostMended bounds the keys that flipped bits can explain. A database that differs on more is not at the entry that it names.
const mostMended = 4

// mend gives a member's database with the WAL's version of each key on which the two differ.
func mend(view etcdstore.View, log *stretch, conflicts []conflict) etcdstore.View {
	var events []etcdstore.Event
	for _, c := range conflicts {
		event := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: c.key}, Deleted: true}
		if last, _ := log.around(c.key, view.Revision()); last != nil {
			event = last.Event
		} else if log.base != nil {
			continue // The log's own base has this key, and the log has no version of it.
		}
		events = append(events, event)
	}
	return Overlay(view, events)
}

func (r *segmentReader) withoutBase() ([]*stretch, error) {
	inferred, err := r.infer(r.notBefore)
	if errors.Is(err, replay.ErrUnplaced) && r.own != nil && r.log.lineage == r.head.lineage {
		// A salvage has more use for a member's own writes at estimated revisions than for none.
		inferred, err = r.infer(r.guessStart())
	}
	if err != nil {
		return nil, err
	}
	if stretches, err := r.fromRecording(inferred); stretches != nil || err != nil {
		return stretches, err
	}
	return []*stretch{inferred}, r.judgeStretch(r.ctx, inferred, r.reachesHead())
}

// guessStart is the highest revision of a database that may be older than the segment, or 1.
func (r *segmentReader) guessStart() int64 {
	revision := int64(1)
	for _, d := range r.databases {
		if r.isLast && !d.leftOut && (d.newest.Index < r.segment.First || (r.segment.Restored && r.logOf(d) != r.log)) {
			revision = max(revision, d.newest.Revision)
		}
	}
	return revision
}

func (r *segmentReader) infer(notBefore int64) (*stretch, error) {
	evidence := replay.Evidence{Anchors: r.headAnchor(0), NotBefore: notBefore}
	if r.head.source != nil {
		status, err := r.head.source.Status(r.ctx)
		if err != nil {
			return nil, err
		}
		if evidence.Witness, err = r.head.nearest(r.ctx, unbounded); err != nil {
			return nil, err
		}
		evidence.Alarmed = len(status.Alarms) > 0
	}
	result, err := replay.Infer(r.ctx, r.keys, r.segment.Entries, evidence)
	if errors.Is(err, replay.ErrContradiction) {
		return nil, fmt.Errorf("%w: %w", errForeign, err)
	} else if err != nil {
		return nil, err
	}
	return r.newStretch(result, r.segment.Entries), nil
}

func (r *segmentReader) newStretch(result *replay.Result, entries []walfile.Entry) *stretch {
	s := &stretch{Result: result, keyIndex: &keyIndex{}, origin: r.log.origin(), lineage: r.log.lineage, granted: map[int64]int64{}}
	for i := range entries {
		if entries[i].Kind == walfile.Grant {
			s.granted[entries[i].Number] = int64(entries[i].TTL)
		}
	}
	return s
}
