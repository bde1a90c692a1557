package past

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/replay"
	"github.com/etcdrescue/etcdrescue/etcdstore/internal/walfile"
)

// logFolder is one member's WAL.
type logFolder struct {
	path  string
	files []walfile.File
	// archive is the file that it was unpacked from, if any.
	archive *database
	// used is set once some of it has been found to agree with the head. files then have their Data.
	used bool
}

// wholeFile is a database that can be the base of a replay.
type wholeFile interface {
	etcdstore.Source
	positioned
	Leases() (map[int64]int64, error)
	MemberAlarms() []etcdstore.MemberAlarm
}

// readLogs replays every WAL, once.
func (p *Past) readLogs(ctx context.Context) error {
	if p.logsRead {
		return nil
	}
	if err := p.outline(ctx); err != nil {
		return err
	}
	var stretches []*stretch
	for _, l := range p.logs {
		var found []*stretch
		err := etcdstore.RetryCompacted(func() (err error) {
			found, err = p.readLog(ctx, l)
			return err
		})
		if err != nil {
			return fmt.Errorf("reading the WAL in %s: %w", l.path, err)
		}
		stretches, l.used = append(stretches, found...), len(found) > 0
	}
	p.stretches, p.logsRead = stretches, true
	if p.head.source != nil {
		return nil
	}
	// With no head, the logs are what backups must agree with, and those opened so far had nothing to be checked against.
	for _, d := range p.databases {
		if d.admitted = false; d.file != nil && !d.leftOut {
			err := p.checkAgainstLogs(ctx, d)
			if d.admitted = err == nil; err != nil && p.leaveOut(ctx, d, err) != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Past) readLog(ctx context.Context, l *logFolder) (stretches []*stretch, err error) {
	// The position is taken first, so that its entry is in the files by the time that they are read.
	var position etcdstore.Position
	if source, ok := p.head.source.(positioned); ok {
		if position, err = source.Position(ctx); err != nil {
			return nil, err
		}
	}
	log, err := walfile.Read(ctx, l.files)
	if errors.Is(err, fs.ErrPermission) {
		p.note(Note{Path: l.path, Text: fs.ErrPermission.Error(), LeftOut: true})
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p.closers, l.files = append(p.closers, log), log.Files
	segments, keys := log.Segments, log.Keys
	log.Segments, log.Keys = nil, nil // the requests take more memory than the changes
	for _, problem := range log.Problems {
		p.note(Note{Path: l.path, Text: problem})
	}
	if len(segments) == 0 {
		p.note(Note{Path: l.path, Text: "it has no committed entry", LeftOut: true})
		return nil, nil
	}
	// A cluster that was restored, or forced anew, may have another ID and still continue this log. Content decides that.
	if position.ClusterID != 0 && position.ClusterID != log.ClusterID {
		position = etcdstore.Position{}
	}
	last := segments[len(segments)-1]
	if own := p.memberOf(l); own != nil && !own.leftOut {
		last.CommitThrough(own.newest.Index, own.newest.Term)
	}
	if position.Term != 0 {
		last.CommitThrough(position.Index, position.Term)
	}
	if p.options.Uncommitted {
		last.CommitAll()
	}
	for _, segment := range segments {
		r := &segmentReader{Past: p, ctx: ctx, keys: keys, segment: segment, position: position, origin: Origin{Kind: WAL, Path: l.path}}
		if len(stretches) > 0 {
			r.notBefore = stretches[len(stretches)-1].Reached
		}
		found, err := r.read()
		switch {
		case errors.Is(err, errForeign):
			p.note(Note{Path: l.path, Text: err.Error(), LeftOut: true})
			return nil, nil
		case errors.Is(err, replay.ErrUnplaced):
			p.note(Note{Path: l.path, Text: fmt.Sprintf("entries %d to %d are left out: %v", segment.First, segment.Last(), err)})
		case err != nil:
			return nil, err
		}
		stretches = append(stretches, found...)
	}
	return stretches, nil
}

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

// read replays from the earliest base that fits: an empty cluster, a backup, or the head. Failing that, it infers.
func (r *segmentReader) read() ([]*stretch, error) {
	if r.segment.First == 1 && !r.segment.Restored {
		empty := etcdstore.FileOf(nil, 1, 0, etcdstore.Status{})
		if stretches, err := r.fromBase(empty, r.origin, 0); !isMisfit(err) {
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
		if stretches, err := r.fromBase(d.file, d.origin(), d.newest.Index); !isMisfit(err) {
			return stretches, err
		}
		misfits = append(misfits, d) // as a backup from before a restore is: its index is of another log
	}
	if headIsBase {
		if stretches, err := r.fromBase(headFile, r.head.origin, r.position.Index); !isMisfit(err) {
			return stretches, err
		}
	}
	return r.withoutBase()
}

func isMisfit(err error) bool {
	return errors.Is(err, replay.ErrContradiction) || errors.Is(err, errForeign)
}

// reaches reports whether the segment has the entry at an index, or starts just after it.
func (r *segmentReader) reaches(index uint64) bool {
	return index > 0 && index+1 >= r.segment.First && index <= r.segment.Last()
}

// upTo counts the entries up to an index.
func (r *segmentReader) upTo(index uint64) int { return int(index + 1 - r.segment.First) }

// headAnchor places the head among the entries that follow the first skipped.
func (r *segmentReader) headAnchor(skipped int) []replay.Anchor {
	if !r.reaches(r.position.Index) || r.upTo(r.position.Index) < skipped {
		return nil
	}
	return []replay.Anchor{{Entries: r.upTo(r.position.Index) - skipped, Revision: r.position.Revision}}
}

func (r *segmentReader) fromBase(file wholeFile, origin Origin, index uint64) ([]*stretch, error) {
	base, err := baseOf(r.ctx, file)
	if err != nil {
		return nil, err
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
	return []*stretch{inferred, exact}, newWitness(r.ctx, base.View).checkStretch(inferred)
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

func (p *Past) checkAgainstHead(ctx context.Context, s *stretch) error {
	w, err := p.head.witness(ctx, s.Until)
	if err != nil {
		return err
	}
	// The head has just been read again, and a read of live etcd sees all that was committed before it.
	if p.head.live && s.Reached > p.head.newest {
		return fmt.Errorf("%w: it reaches revision %d, and the cluster only %d", errForeign, s.Reached, p.head.newest)
	}
	return w.checkStretch(s)
}
