package past

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/replay"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/walfile"
)

// segmentReader turns one unbroken run of entries into stretches.
type segmentReader struct {
	*Past
	ctx      context.Context
	keys     *walfile.Keys
	segment  *walfile.Segment
	position etcdstore.Position
	origin   Origin
	// notBefore is where the segment before this one ended.
	notBefore int64
}

// read replays from the earliest base that fits: the state that the cluster started with, a backup, or
// the head. If none fits, it infers the changes without a base.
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
		}, func(a, b *database) bool { return a.newest.Index < b.newest.Index })
		if err != nil {
			return nil, err
		} else if d == nil {
			break
		}
		if stretches, err := r.fromBase(d.file, d.origin(), d.newest.Index, 0); !isMisfit(err) {
			return stretches, err
		}
		misfits = append(misfits, d) // such as a backup from before a restore, whose index is of another log
	}
	if headIsBase {
		if stretches, err := r.fromBase(headFile, r.head.origin, r.position.Index, 0); !isMisfit(err) {
			return stretches, err
		}
	}
	stretches, err := r.withoutBase()
	if err == nil && len(misfits) > 0 {
		r.note(Note{Path: r.origin.Path, Text: fmt.Sprintf("replayed from %s, it does not lead to the cluster's revisions, so its changes are inferred", misfits[0].path)})
	}
	return stretches, err
}

// emptyCluster is etcd as it first starts: at revision 1, with no keys.
func emptyCluster() *etcdstore.File { return etcdstore.FileOf(nil, 1, 0, etcdstore.Status{}) }

func (r *segmentReader) fromEmpty() ([]*stretch, error) {
	return r.fromBase(emptyCluster(), r.origin, 0, 0)
}

// fromRestored replays from the backup that the cluster was restored from, or gives nil if that is not
// among the backups. Its raft index belongs to the log before the restore, so it is recognised by its
// revision instead: the log begins at that revision plus the restore's bump.
func (r *segmentReader) fromRestored() ([]*stretch, error) {
	// People bump by round numbers. Any other difference is taken for changes that the backup lacks.
	const round = 1_000_000
	inferred, err := r.withoutBase()
	if errors.Is(err, replay.ErrUnplaced) {
		return nil, nil // a backup that was made since can still place it, by its index
	} else if err != nil {
		return nil, err
	}
	start := inferred[0]
	later := func(d *database) bool { return d.newest.Revision > start.Began }
	d, err := r.closest(r.ctx, later, func(d *database) bool { return !later(d) }, newer)
	if d == nil || err != nil {
		return nil, err
	}
	bump := (start.Began - d.newest.Revision) / round * round
	if d.newest.Revision+bump < start.After || (start.After != start.Began && r.headAnchor(0) == nil) {
		return nil, nil
	}
	return r.fromBase(d.file, d.origin(), 0, bump)
}

// isMisfit reports whether a replay failed because its base does not belong to this log, so that another may be tried.
func isMisfit(err error) bool {
	return errors.Is(err, replay.ErrContradiction) || errors.Is(err, errForeign)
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

// fromBase replays the entries after an index with a file as their base, and infers those before it.
// bump is what a restore added to the file's revision.
func (r *segmentReader) fromBase(file wholeFile, origin Origin, index uint64, bump int64) ([]*stretch, error) {
	base, err := baseOf(r.ctx, file)
	if err != nil {
		return nil, err
	}
	if bump > 0 {
		base.Compacted = base.Revision() + bump
		base.View = overlay{layerOf(base.View, nil), base.Compacted}
	}
	split := r.upTo(index)
	before, after := r.segment.Entries[:split], r.segment.Entries[split:]
	result, err := replay.Exact(r.ctx, r.keys, after, base, r.headAnchor(split))
	if err != nil {
		return nil, err
	}
	exact := r.newStretch(result, after)
	exact.exact, exact.base, exact.baseOrigin, exact.oldest = true, base.View, origin, base.Compacted
	if err := r.checkAgainstHead(r.ctx, exact); err != nil {
		return nil, err
	}
	if split == 0 {
		return []*stretch{exact}, nil
	}
	result, err = replay.Infer(r.ctx, r.keys, before, replay.Evidence{
		Anchors: []replay.Anchor{{Entries: split, Revision: base.Revision()}}, NotBefore: r.notBefore, Witness: base.View, Alarmed: len(base.Alarms) > 0,
	})
	if err != nil {
		return nil, err
	}
	inferred := r.newStretch(result, before)
	if err := newWitness(r.ctx, base.View).checkStretch(inferred); err != nil {
		return nil, err
	}
	return []*stretch{inferred, exact}, nil
}

func baseOf(ctx context.Context, file wholeFile) (base *replay.Base, err error) {
	base = &replay.Base{Alarms: file.MemberAlarms()}
	if base.View, err = file.View(ctx, 0); err != nil {
		return nil, err
	}
	if base.Compacted, err = file.Oldest(ctx); err != nil {
		return nil, err
	}
	base.Leases, err = file.Leases()
	return base, err
}

func (r *segmentReader) withoutBase() ([]*stretch, error) {
	evidence := replay.Evidence{Anchors: r.headAnchor(0), NotBefore: r.notBefore}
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
	inferred := r.newStretch(result, r.segment.Entries)
	return []*stretch{inferred}, r.checkAgainstHead(r.ctx, inferred)
}

func (r *segmentReader) newStretch(result *replay.Result, entries []walfile.Entry) *stretch {
	s := &stretch{Result: result, origin: r.origin, granted: map[int64]int64{}}
	for i := range entries {
		if entries[i].Kind == walfile.Grant {
			s.granted[entries[i].Number] = int64(entries[i].TTL)
		}
	}
	return s
}
