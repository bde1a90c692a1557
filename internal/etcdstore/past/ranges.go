package past

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

// applyRanges adds to each stretch that has no base the deletions that its ranges made of keys which only a backup names.
// Such a key may have gone earlier, in the gap after that backup, so its deletion is not proved.
func (p *Past) applyRanges(ctx context.Context) error {
	for i, s := range p.stretches {
		if len(s.Ranges) == 0 {
			continue
		}
		older, err := p.keysFromBefore(ctx, s)
		if err != nil {
			return err
		}
		result := *s.Result
		result.Changes = slices.Clone(s.Changes)
		for _, r := range s.Ranges {
			from := sort.SearchStrings(older, r.From)
			to := from + sort.Search(len(older)-from, func(i int) bool { return !r.Contains(older[from+i]) })
			for _, key := range older[from:to] {
				if last, _ := s.around(key, r.Revision); last == nil {
					deletion := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, ModRevision: r.Revision}, Deleted: true}
					result.Changes = append(result.Changes, replay.Change{Event: deletion, Previous: replay.Unknown, Earliest: r.Earliest, Latest: r.Latest})
				}
			}
			older = slices.Delete(older, from, to)
		}
		slices.SortStableFunc(result.Changes, func(a, b replay.Change) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
		p.stretches[i] = s.with(result)
	}
	return nil
}

// keysFromBefore are the keys, in order, that the record knows to have existed some time before a stretch, and knows no deletion of since.
func (p *Past) keysFromBefore(ctx context.Context, s *stretch) (keys []string, _ error) {
	before, err := p.lastStateBefore(ctx, s.After)
	if err != nil {
		return nil, err
	}
	view, err := emptyCluster().View(ctx, 0)
	if before != nil {
		view = before.View
	}
	if err != nil {
		return nil, err
	}
	for _, earlier := range p.stretches {
		if earlier != s && view.Revision() < earlier.Until && earlier.Until <= s.After {
			view = layer{view, earlier, earlier.Until}
		}
	}
	err = view.Keys(ctx, etcdstore.Span{}, func(key string) error {
		keys = append(keys, key)
		return nil
	})
	return keys, err
}

// rangeGaps are the deletions of ranges in a piece that may have taken keys of a span which nothing names.
func (part piece) rangeGaps(span etcdstore.Span) (gaps []Gap) {
	ranges := part.stretch.Ranges
	first := sort.Search(len(ranges), func(i int) bool { return ranges[i].Revision > part.after })
	for _, r := range ranges[first:] {
		if r.Revision > part.until {
			break
		}
		if r.Contains(span.From) || span.Contains(r.From) {
			gaps = append(gaps, Gap{After: r.Revision - 1, Until: r.Revision, Range: &r.Span})
		}
	}
	return gaps
}
