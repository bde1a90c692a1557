package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// View is the whole cluster at a revision, exactly; 0 means the head's newest, or with no head given, the
// newest that can be viewed. It fails with [ErrGap] where the record is not whole: see [Past.Reconstruct].
// A view that is not proved to be this cluster's comes with a [Note], and [DoubtAbout] tells it from the others.
func (p *Past) View(ctx context.Context, revision int64) (etcdstore.View, error) {
	view, err := locked(p, func() (fullHistoryView, error) {
		if revision == 0 {
			view, err := p.newestView(ctx)
			return fullHistoryView{View: view, past: p}, err
		}
		found, err := p.find(ctx, revision)
		if err != nil {
			return fullHistoryView{}, err
		} else if found == nil {
			return fullHistoryView{}, p.explainUnviewable(ctx, revision)
		}
		p.warnOfUnproved(found.doubt())
		return fullHistoryView{View: found.View, past: p, doubt: found.doubt()}, nil
	})
	if err != nil {
		return nil, err
	}
	return view, nil
}

// Oldest is the revision from which every later one can be viewed. Backups may have earlier ones.
func (p *Past) Oldest(ctx context.Context) (int64, error) {
	return locked(p, func() (int64, error) {
		h, err := p.currentHead(ctx)
		if err != nil {
			return 0, err
		}
		oldest := h.oldest
		if p.options.Head == nil {
			view, err := p.newestView(ctx)
			if err != nil {
				return 0, err
			}
			oldest = view.Revision() + 1
		}
		for oldest > 1 {
			found, err := p.find(ctx, oldest-1)
			if err != nil || found == nil {
				return oldest, err
			}
			oldest = min(found.oldest, oldest-1)
		}
		return oldest, nil
	})
}

func (p *Past) newestView(ctx context.Context) (etcdstore.View, error) {
	if p.options.Head != nil {
		return p.options.Head.View(ctx, 0)
	}
	newest, err := p.newest(ctx)
	if err != nil {
		return nil, err
	}
	found, err := p.find(ctx, newest)
	switch {
	case err != nil:
		return nil, err
	case found != nil:
		return found.View, nil
	case p.head.source != nil:
		return p.head.source.View(ctx, 0)
	}
	return nil, p.explainUnviewable(ctx, newest)
}

// exactView is a whole state, with where it comes from: a database, and perhaps stretches on top of that.
type exactView struct {
	etcdstore.View
	// bottom is the database, and bottomAt the revision at which that is read.
	bottom   provenance
	bottomAt int64
	// oldest is how far back the same evidence gives views.
	oldest int64
}

// provenance is a record, and how far it is proved.
type provenance struct {
	origin  Origin
	lineage *lineage
	// vouched means that it is proved as far as it can be by itself.
	vouched bool
}

func (s *stretch) provenance() provenance { return provenance{origin: s.origin, lineage: s.lineage} }

func (d *database) provenance() provenance {
	return provenance{d.origin(), d.lineage, d.isVouchedFor()}
}

func (h *head) provenance() provenance { return provenance{h.origin, h.lineage, true} }

// layers are the stretches on top of the database, the newest first.
func (v *exactView) layers() (layers []layer) {
	for top, isLayer := v.View.(layer); isLayer; top, isLayer = top.under.(layer) {
		layers = append(layers, top)
	}
	return layers
}

// provenanceOf says where a key's state comes from.
func (v *exactView) provenanceOf(key string) provenance {
	for _, top := range v.layers() {
		if last, _ := top.changes.around(key, top.revision); last != nil {
			return top.changes.provenance()
		}
	}
	return v.bottom
}

// doubt is nil if all of the view is proved to be this cluster's.
func (v *exactView) doubt() *UnprovedError {
	for _, top := range v.layers() {
		if doubt := top.changes.lineage.doubt(top.changes.origin, top.revision); doubt != nil && top.revision > top.changes.After {
			return doubt
		}
	}
	return v.bottom.lineage.doubt(v.bottom.origin, v.bottomAt)
}

// graveDoubt is doubt, unless that is only about the last second or two of a backup that is vouched for.
func (v *exactView) graveDoubt() *UnprovedError {
	if doubt := v.doubt(); doubt != nil && (doubt.Origin != v.bottom.origin || !v.bottom.vouched) {
		return doubt
	}
	return nil
}

// find gives the exact view of a revision, or nil if there is none. It tries the cheapest places first.
func (p *Past) find(ctx context.Context, revision int64) (*exactView, error) {
	h, err := p.findHead(ctx)
	if err != nil || revision < 1 {
		return nil, err
	}
	if found := p.findReplayed(revision); found != nil && found.doubt() == nil {
		return found, nil
	}
	if h.source != nil && revision >= h.oldest {
		view, err := h.source.View(ctx, revision)
		if err == nil {
			return &exactView{view, h.provenance(), revision, h.oldest}, nil
		} else if !errors.Is(err, etcdstore.ErrCompacted) && (h.current || !errors.Is(err, etcdstore.ErrFutureRevision)) {
			return nil, err
		}
	}
	recorded, err := p.findRecorded(ctx, revision)
	if err != nil || (recorded != nil && recorded.doubt() == nil) {
		return recorded, err
	}
	if err := p.readLogs(ctx); err != nil {
		return nil, err
	}
	replayed := cmp.Or(p.findReplayed(revision), recorded)
	if replayed != nil && replayed.doubt() == nil {
		return replayed, nil
	}
	if len(p.deltas) == 0 {
		// Without deltas an earlier backup cannot be brought forward, so only one that covers the revision is worth opening.
		later := func(d *database) bool { return d.oldest > revision }
		if d, err := p.closest(ctx, later, func(d *database) bool { return !later(d) && revision <= d.newest.Revision }, newer); d == nil {
			return replayed, err
		}
	}
	found, err := p.lastStateBefore(ctx, revision)
	if err != nil || found == nil || found.Revision() < revision {
		return replayed, err
	}
	return found, nil
}

// findReplayed prefers a replay that is proved to be this cluster's.
func (p *Past) findReplayed(revision int64) (found *exactView) {
	for _, s := range p.stretches {
		if s.base != nil && s.After <= revision && revision <= s.Until && (found == nil || found.doubt() != nil) {
			found = &exactView{layer{s.base, s, revision}, provenance{origin: s.baseOrigin, lineage: s.baseLineage}, s.baseRevision, s.oldest}
		}
	}
	return found
}

// lastStateBefore is the newest whole state up to a revision, from a database, an archive or a replay, and the deltas that follow that.
func (p *Past) lastStateBefore(ctx context.Context, revision int64) (found *exactView, _ error) {
	consider := func(source etcdstore.Source, from provenance, oldest, newest int64) error {
		at := min(newest, revision)
		better := found == nil || at > found.Revision() || (at == found.Revision() && found.doubt() != nil)
		if at < oldest || !better {
			return nil
		}
		view, err := source.View(ctx, at)
		found = &exactView{view, from, at, oldest}
		return err
	}
	if h := p.head; h.source != nil && !h.live {
		if err := consider(h.source, h.provenance(), h.oldest, h.newest); err != nil {
			return nil, err
		}
	}
	for _, s := range p.stretches {
		if s.base != nil && s.Until <= revision && (found == nil || s.Until > found.Revision()) {
			found = p.findReplayed(s.Until)
		}
	}
	recorded, err := p.lastRecordedBefore(ctx, revision)
	if err != nil {
		return nil, err
	} else if recorded != nil && (found == nil || recorded.Revision() > found.Revision()) {
		found = recorded
	}
	d, err := p.backupBefore(ctx, revision)
	if err == nil && d != nil {
		err = consider(d.file, d.provenance(), d.oldest, d.newest.Revision)
	}
	for err == nil && found != nil && found.Revision() < revision {
		var next *stretch
		if next, err = p.deltaAfter(ctx, found.Revision()); next == nil {
			break
		}
		found.View = layer{found.View, next, min(next.Until, revision)}
	}
	return found, err
}

// explainUnviewable is the error for a revision that cannot be viewed. It names the nearest ones that can.
func (p *Past) explainUnviewable(ctx context.Context, revision int64) error {
	newest, err := p.newest(ctx)
	if err != nil {
		return err
	} else if revision > newest {
		return fmt.Errorf("%w: asked for %d, and the newest is %d", etcdstore.ErrFutureRevision, revision, newest)
	}
	// Callers often meet this error while probing for gaps, so no backup is opened merely to word it.
	before, after := int64(0), int64(unbounded)
	consider := func(oldest, newest int64) {
		if newest < revision {
			before = max(before, newest)
		} else if oldest > revision {
			after = min(after, oldest)
		}
	}
	consider(p.head.oldest, p.head.newest)
	for _, s := range p.stretches {
		if s.base != nil {
			consider(s.oldest, s.Until)
		}
	}
	for _, d := range p.databases {
		if !d.leftOut {
			consider(d.oldest, d.newest.Revision)
		}
	}
	for _, r := range p.recordings {
		for _, viewable := range r.Reel().Viewable() {
			consider(viewable.After, viewable.Until)
		}
	}
	nearest := "there is no whole state at all"
	switch {
	case before > 0 && after != unbounded:
		nearest = fmt.Sprintf("there are whole states at revisions %d and %d", before, after)
	case before > 0:
		nearest = fmt.Sprintf("there is a whole state at revision %d", before)
	case after != unbounded:
		nearest = fmt.Sprintf("the first whole state is at revision %d", after)
	}
	return fmt.Errorf("%w at revision %d: no backup leads up to it, and %s", ErrGap, revision, nearest)
}

// firstStateAfter views the first database or archive that begins after a revision, or gives nil.
func (p *Past) firstStateAfter(ctx context.Context, revision int64) (*exactView, error) {
	h, limit := p.head, int64(unbounded)
	if h.source != nil && h.newest > revision {
		limit = h.oldest
	}
	recorded, err := p.firstRecordedAfter(ctx, revision, limit)
	if err != nil {
		return nil, err
	} else if recorded != nil {
		limit = recorded.Revision()
	}
	d, err := p.backupAfter(ctx, revision, limit)
	switch {
	case err != nil:
		return nil, err
	case d != nil:
		view, err := d.file.View(ctx, d.oldest)
		return &exactView{view, d.provenance(), d.oldest, d.oldest}, err
	case recorded != nil, limit == unbounded:
		return recorded, nil
	}
	if h.pinned == nil {
		// Live etcd's oldest revision is the next to be compacted, so the view is as late as the logs allow.
		at := h.oldest
		for _, s := range p.stretches {
			if s.covers(h.oldest) && h.live {
				at = max(at, s.Reached)
			}
		}
		view, err := h.nearest(ctx, at)
		if err != nil {
			return nil, err
		}
		h.pinned = view
	}
	return &exactView{h.pinned, h.provenance(), h.pinned.Revision(), h.oldest}, nil
}

// fullHistoryView is a view whose History reads the whole record, and not just the view's own source.
type fullHistoryView struct {
	etcdstore.View
	past  *Past
	doubt *UnprovedError
}

func (v fullHistoryView) History(ctx context.Context, span etcdstore.Span, after int64, visit func(etcdstore.Event) error) error {
	pieces, err := locked(v.past, func() ([]piece, error) { return v.past.plan(ctx, after, v.Revision()) })
	if err != nil {
		return err
	}
	for _, part := range pieces {
		if part.isGap() || (part.stretch != nil && !part.stretch.exact) {
			return fmt.Errorf("%w: not every change from revision %d to %d is known", ErrGap, part.after+1, part.until)
		}
	}
	for _, part := range pieces {
		if err := part.visit(ctx, Query{Span: span}, func(c Change) error { return visit(c.Event) }); err != nil {
			return etcdstore.IgnoreStop(err)
		}
	}
	return nil
}
