package past

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// head is the cluster that all else must agree with.
type head struct {
	// source is nil if there is no database at all, only a WAL or deltas.
	source etcdstore.Source
	origin Origin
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
	h := &head{source: p.options.Head, origin: Origin{Kind: History}}
	if h.source == nil {
		d, err := p.chooseHead(ctx)
		if err != nil || d == nil {
			return p.head, err
		}
		h.source, h.origin = d.file, d.origin()
	}
	status, err := h.source.Status(ctx)
	if err == nil {
		err = h.refresh(ctx)
	}
	if err != nil {
		p.head = nil
		return nil, err
	}
	_, isCopy := h.source.(wholeFile)
	h.live, h.current, p.head = status.Live() && !isCopy, status.Live(), h
	return h, nil
}

// chooseHead picks a head if none was given: a member's own database or, if there is neither that nor a WAL, the newest backup.
func (p *Past) chooseHead(ctx context.Context) (*database, error) {
	if err := p.unpackNamed(ctx); err != nil {
		return nil, err
	}
	for _, own := range []bool{true, false} {
		for _, d := range slices.Backward(p.databases) {
			if d.member != own || (!own && len(p.logs) > 0) {
				continue
			}
			if usable, err := p.use(ctx, d); usable || err != nil {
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

// newest is the last revision on record. If the head is a file, a WAL, a backup or a delta may go on past it.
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
		newest = max(newest, s.Until)
	}
	if last, err := p.lastBackup(ctx, newest); err != nil {
		return 0, err
	} else if last != nil {
		newest = last.newest.Revision
	}
	for _, d := range slices.Backward(p.deltas) {
		if d.until > newest {
			if s, err := p.readDelta(ctx, d); err != nil || s != nil {
				return d.until, err
			}
		}
	}
	return newest, nil
}
