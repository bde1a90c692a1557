package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// logFolder is one member's WAL.
type logFolder struct {
	path  string
	files []walfile.File
	// size is that of its files together. firstFilled and written are the times of the first and the last.
	size                 int64
	firstFilled, written time.Time
	// archive is the file that it was unpacked from, if any.
	archive *database
	// used is set once some of the WAL has been read, and not left out. Each of files then has its Data.
	used bool

	// The fields below are set once it has been read.
	*walfile.Log
	end  walfile.Mark
	raft *raftLog
}

func (l *logFolder) noteFile(size int64, modified time.Time) {
	l.size += size
	l.firstFilled, l.written = cmp.Or(l.firstFilled, modified.UTC()), modified
}

// raftLog is one cluster's log, of which several members may each have a part.
type raftLog struct {
	folders []*logFolder
	lineage *lineage
	// placed is the last entry whose changes are in a stretch, and missing counts the entries in holes that no later database makes up for.
	placed, missing uint64
	// replayed is the last entry that was replayed from a base.
	replayed uint64
	// voters are those at its end, and committedVoters those before the entries that are not known to be committed. Both may be nil.
	voters, committedVoters []uint64
	v2Writes                int
	// disputed means that etcd's releases would have applied it in different ways.
	disputed bool
}

func (l *raftLog) origin() Origin {
	var paths []string
	for _, folder := range l.folders {
		paths = append(paths, folder.path)
	}
	return Origin{Kind: WAL, Path: strings.Join(paths, " and ")}
}

func (l *raftLog) copies() (logs []*walfile.Log) {
	for _, folder := range l.folders {
		logs = append(logs, folder.Log)
	}
	return logs
}

// wholeState is all of etcd that a replay starts from.
type wholeState interface {
	View(ctx context.Context, revision int64) (etcdstore.View, error)
	Oldest(ctx context.Context) (int64, error)
	Status(ctx context.Context) (etcdstore.Status, error)
	Leases() (map[int64]int64, error)
	MemberAlarms() []etcdstore.MemberAlarm
}

// wholeFile is a database that can be the base of a replay.
type wholeFile interface {
	wholeState
	positioned
}

// readLogs replays every WAL, once.
func (p *Past) readLogs(ctx context.Context) error {
	if p.logsRead || p.readingLogs {
		return nil
	}
	if err := p.outline(ctx); err != nil {
		return err
	}
	if err := p.unsealLogs(ctx); err != nil {
		return err
	}
	p.readingLogs = true
	err := etcdstore.RetryCompacted(func() error { return p.replayLogs(ctx) })
	p.readingLogs = false
	if err != nil {
		return err
	}
	p.logsRead = true
	if p.head.lineage == nil {
		if err := p.adoptRecording(ctx); err != nil {
			return err
		}
	}
	for _, d := range p.databases {
		if err := p.judgeAgain(ctx, d); err != nil {
			return err
		}
	}
	for _, s := range p.stretches {
		if s.baseDamage != nil {
			p.note(Note{Path: s.baseOrigin.Path, Text: s.baseDamage.Error(), Damaged: true})
		}
	}
	return p.applyRanges(ctx)
}

// judgeAgain is for a database that was opened before there were logs to compare it with.
func (p *Past) judgeAgain(ctx context.Context, d *database) error {
	if d.file == nil {
		d.admitted = false
	}
	if d.onTrial {
		d.used, d.onTrial = slices.ContainsFunc(p.stretches, d.isBaseOf), false
	}
	if !d.admitted || d.leftOut || d.lineage == p.head.lineage {
		return nil
	}
	if err := p.judgeByLogs(ctx, d); err != nil {
		return p.leaveOut(ctx, d, err)
	}
	return nil
}

func (p *Past) replayLogs(ctx context.Context) (err error) {
	// The position is taken first, so that its entry is in the files by the time that they are read.
	var position etcdstore.Position
	if source, ok := p.head.source.(positioned); ok {
		if position, err = source.Position(ctx); err != nil {
			return err
		}
	}
	keys := walfile.NewKeys()
	logs, err := p.readFolders(ctx, keys)
	if err != nil {
		return err
	}
	// With no head, the first log says what this cluster is.
	if len(logs) > 0 && p.head.source == nil {
		p.head.lineage = cmp.Or(p.head.lineage, ownLineage())
		logs[0].lineage = p.head.lineage
	}
	var stretches []*stretch
	for _, l := range logs {
		found, err := p.replayLog(ctx, l, keys, position)
		if err == nil {
			err = p.judgeByEarlierLogs(ctx, found, stretches)
		}
		if errors.Is(err, errForeign) {
			p.leaveOutLog(l, err)
			continue
		} else if err != nil {
			return fmt.Errorf("reading %s: %w", l.origin(), err)
		}
		stretches = append(stretches, found...)
		for _, folder := range l.folders {
			folder.used = len(found) > 0
		}
	}
	for _, l := range logs {
		for _, log := range l.copies() {
			log.ReleaseEntries()
		}
	}
	p.stretches = stretches
	return nil
}

func (p *Past) leaveOutLog(l *raftLog, cause error) {
	for _, folder := range l.folders {
		text := cause.Error()
		if own := p.memberOf(folder); own != nil && own.isHead(p.head) {
			text = "it contradicts the member's own database, so one of the two is damaged; `snapshot salvage` goes by the WAL's checksums"
		}
		p.note(Note{Path: folder.path, Text: text, LeftOut: true})
		folder.raft = nil
	}
}

// readFolders reads each WAL, and puts together those that are copies of one raft log.
func (p *Past) readFolders(ctx context.Context, keys *walfile.Keys) (logs []*raftLog, _ error) {
	for _, folder := range p.logs {
		if err := p.fetchLog(ctx, folder); err != nil {
			return nil, err
		}
		log, err := walfile.Read(ctx, keys, folder.files)
		if errors.Is(err, fs.ErrPermission) {
			p.note(Note{Path: folder.path, Text: fs.ErrPermission.Error(), LeftOut: true})
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading the WAL in %s: %w", folder.path, err)
		}
		p.closers = append(p.closers, log)
		folder.Log, folder.files, folder.end = log, log.Files, log.End()
		for _, problem := range log.Problems {
			p.note(Note{Path: folder.path, Text: problem})
		}
		if !log.HasEntries() {
			p.note(Note{Path: folder.path, Text: "it has no entry", LeftOut: true})
			continue
		}
		if own := p.memberOf(folder); own != nil && !own.leftOut {
			log.CommitThrough(walfile.Mark{Index: own.newest.Index, Term: own.newest.Term})
		}
		logs = append(logs, &raftLog{folders: []*logFolder{folder}, lineage: &lineage{}})
	}
	// A log may share entries only with one that joins after it, so each join starts the search again.
	for i := 0; i < len(logs); i++ {
		for j := i + 1; j < len(logs); j++ {
			if logs[i].isCopiedBy(logs[j].folders[0].Log) {
				logs[i].folders = append(logs[i].folders, logs[j].folders...)
				logs, j = slices.Delete(logs, j, j+1), i
			}
		}
		for _, folder := range logs[i].folders {
			folder.raft = logs[i]
		}
	}
	return logs, nil
}

func (l *raftLog) isCopiedBy(log *walfile.Log) (same bool) {
	for _, own := range l.copies() {
		switch own.RelationTo(log) {
		case walfile.Forked:
			return false
		case walfile.Same:
			same = true
		}
	}
	return same
}

func (p *Past) replayLog(ctx context.Context, l *raftLog, keys *walfile.Keys, position etcdstore.Position) (stretches []*stretch, _ error) {
	copies := l.copies()
	// A cluster that was restored may have another ID and still go on from this log. Whether it does is decided by comparing their keys.
	if position.ClusterID != 0 && position.ClusterID != copies[0].ClusterID {
		position = etcdstore.Position{}
	}
	for _, log := range copies {
		if position.Term != 0 {
			log.CommitThrough(walfile.Mark{Index: position.Index, Term: position.Term})
		}
	}
	segments := walfile.Join(copies...)
	l.committedVoters = p.votersAfter(l, segments)
	if p.options.Uncommitted {
		walfile.CommitTail(copies...)
		segments = walfile.Join(copies...)
	}
	l.voters = p.votersAfter(l, segments)
	for i, segment := range segments {
		l.v2Writes += segment.Count(walfile.WriteV2)
		r := &segmentReader{Past: p, ctx: ctx, keys: keys, log: l, segment: segment, position: position, isLast: i == len(segments)-1}
		if len(stretches) > 0 {
			r.notBefore = stretches[len(stretches)-1].Reached
		}
		found, err := r.readInEveryWay()
		if errors.Is(err, errForeign) && r.reaches(position.Index) {
			// A restore keeps the cluster's ID and counts from 1 again, so the head's index may be that of a later log.
			r.position = etcdstore.Position{}
			found, err = r.readInEveryWay()
		}
		if errors.Is(err, replay.ErrUnplaced) || (errors.Is(err, errForeign) && l.lineage == p.head.lineage) {
			p.note(Note{Path: l.origin().Path, Text: fmt.Sprintf("entries %d to %d are left out: %v", segment.First, segment.Last(), replay.ErrUnplaced)})
			continue
		} else if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(found, func(s *stretch) bool { return s.base != nil }) {
			l.missing, l.replayed = 0, segment.Last()
		} else if i > 0 {
			l.missing += segment.First - segments[i-1].Last() - 1
		}
		stretches, l.placed = append(stretches, found...), segment.Last()
	}
	for _, folder := range l.folders {
		if own := p.memberOf(folder); own != nil && own.isHead(p.head) {
			p.head.lineage.leadTo(l.lineage, 1)
		}
	}
	return stretches, nil
}

// judgeByEarlierLogs compares a log with those that could not be joined to it, such as the one from before a restore.
func (p *Past) judgeByEarlierLogs(ctx context.Context, stretches, earlier []*stretch) error {
	for _, s := range stretches {
		for _, other := range earlier {
			changes, whole := s, other
			if whole.base == nil {
				changes, whole = other, s
			}
			if whole.base == nil {
				continue
			}
			c, at := p.newComparison(ctx), min(max(changes.Until, whole.After), whole.Until)
			if err := c.changes(ctx, changes, layer{whole.base, whole, at}); err != nil {
				return err
			}
			if err := p.settle(c, s.origin.Path, s.lineage, other.lineage, min(max(at, other.After), other.Until)); err != nil {
				return err
			}
		}
	}
	return nil
}
