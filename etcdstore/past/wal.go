package past

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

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
	// used is set once some of the WAL has been found to agree with the head. Each of files then has its Data.
	used bool
	// unplacedEnd is set if its last entries are in no database, and could be given no revisions.
	unplacedEnd bool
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
	// A cluster that was restored, or forced anew, may have another ID and still continue this log. Whether it does is decided by comparing their keys.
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
		own := p.memberOf(l)
		l.unplacedEnd = errors.Is(err, replay.ErrUnplaced) && (own == nil || own.leftOut || own.newest.Index < segment.Last())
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
