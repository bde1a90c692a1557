package past

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// head is the cluster whose history all else must be proved to be from.
type head struct {
	// source is nil if there is no database at all, only a WAL, an archive or deltas.
	source etcdstore.Source
	origin Origin
	// lineage is nil only while there is no source, and nothing else has been read that could take its place.
	lineage *lineage
	// live means that source is running etcd, and not a copy of it.
	live bool
	// current means that source is running etcd, or a copy that was just taken of it.
	current bool
	// oldest and newest are as of the last refresh. Both only grow.
	oldest, newest int64
	// pinned is the view that copies are checked against.
	pinned etcdstore.View
}

// positioned is a source that can tie its revision to the raft log: live etcd, or a database file.
type positioned interface {
	Position(context.Context) (etcdstore.Position, error)
}

func (p *Past) findHead(ctx context.Context) (*head, error) {
	if p.head != nil {
		return p.head, nil
	}
	p.head = &head{}
	if p.own != nil {
		p.head.lineage = ownLineage()
	}
	h := &head{source: p.options.Head, origin: Origin{Kind: History}, lineage: ownLineage()}
	if h.source == nil {
		d, err := p.chooseHead(ctx)
		if err == nil && d == nil && p.own == nil && len(p.logs) == 0 {
			if err = p.adoptRecording(ctx); err != nil {
				p.head = nil
			}
		}
		if err != nil || d == nil {
			return p.head, err
		}
		h.source, h.origin, h.lineage = d.file, d.origin(), d.lineage
		d.lineage.proved = unbounded
	}
	status, err := h.source.Status(ctx)
	if err == nil {
		err = h.refresh(ctx)
	}
	if err != nil {
		p.head = nil
		return nil, err
	}
	p.onKine = p.onKine || status.Kine
	_, isCopy := h.source.(wholeFile)
	h.live, h.current, p.head = status.Live() && !isCopy, status.Live(), h
	return h, nil
}

// chooseHead picks a head if none was given: a member's own database or, if there is no WAL or archive either, the newest backup.
// A member that is being salvaged is known by its WAL instead, which has checksums.
func (p *Past) chooseHead(ctx context.Context) (*database, error) {
	if err := p.unpackNamed(ctx); err != nil {
		return nil, err
	}
	for _, own := range []bool{true, false} {
		for _, d := range slices.Backward(p.databases) {
			if d.member != own || (!own && len(p.logs)+len(p.recordings) > 0) || (p.own != nil && !p.own.isKnownBy(d)) {
				continue
			}
			if usable, err := p.open(ctx, d); usable || err != nil {
				d.used = usable
				return d, err
			}
		}
	}
	return nil, nil
}

func (h *head) refresh(ctx context.Context) error {
	if h.source == nil || (h.newest != 0 && !h.live) {
		return nil
	}
	oldest, err := h.source.Oldest(ctx)
	if err != nil {
		return err
	}
	view, err := h.source.View(ctx, 0)
	if err != nil {
		return err
	}
	h.oldest, h.newest, h.pinned = oldest, view.Revision(), nil
	return nil
}

// takesOverAfter is the revision from which the head's own history has the changes, if that is after a revision.
func (h *head) takesOverAfter(revision int64) int64 {
	if h.oldest > revision && h.oldest < h.newest {
		return h.oldest
	}
	return unbounded
}

// currentHead is findHead with live etcd's bounds as they are now.
func (p *Past) currentHead(ctx context.Context) (*head, error) {
	if p.head == nil {
		return p.findHead(ctx)
	}
	return p.head, p.head.refresh(ctx)
}

// nearest views the head as close to a revision as it can. It gives nil if there is no head.
func (h *head) nearest(ctx context.Context, revision int64) (view etcdstore.View, _ error) {
	if h.source == nil {
		return nil, nil
	}
	err := etcdstore.RetryCompacted(func() (err error) {
		if err = h.refresh(ctx); err == nil {
			view, err = h.source.View(ctx, min(max(revision, h.oldest), h.newest))
		}
		return err
	})
	return view, err
}

// newest is the last revision that is proved to be this cluster's. If the head is a file, any other place may go on past it.
func (p *Past) newest(ctx context.Context) (int64, error) {
	h, err := p.currentHead(ctx)
	if err != nil {
		return 0, err
	}
	newest := max(h.newest, 1)
	if h.current {
		return newest, nil
	}
	if err := p.readLogs(ctx); err != nil {
		return 0, err
	}
	for _, s := range p.stretches {
		newest = max(newest, min(s.Until, s.lineage.proved))
	}
	if newest, err = p.newestRecorded(ctx, newest); err != nil {
		return 0, err
	}
	if last, err := p.lastBackup(ctx, newest); err != nil {
		return 0, err
	} else if last != nil {
		newest = last.newest.Revision
	}
	for _, d := range p.deltas {
		if d.until <= newest {
			continue
		}
		s, err := p.readDelta(ctx, d)
		if err != nil {
			return 0, err
		} else if s != nil && s.lineage.covers(s.Until) {
			newest = d.until
		}
	}
	return newest, nil
}
