package etcdstore

import (
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"path"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// Replicated is a source whose members each hold a copy of the keys.
type Replicated interface {
	// CompareKeys reads the keys from every voting member that can be reached.
	CompareKeys(ctx context.Context, keys []string) (Comparison, error)
}

// Comparison says whether members hold the same data.
type Comparison struct {
	// Compared names the members that were read, and Missed the voting members that could not be.
	Compared, Missed []string
	// Revisions are those at which the compared members were read. They differ only if the members number their writes differently.
	Revisions []int64
	// Hashes cover each compared member's keys and history. There are none unless every member could be
	// hashed over the same revisions.
	Hashes []uint32
	// Keys are those whose existence, bytes, lease or revision differ, in order.
	Keys []Disagreement
}

// Disagreement is a key that members hold differently.
type Disagreement struct {
	Key string
	// Odd names the members outside the majority of those compared. With no majority that is all of them.
	Odd []string
}

// Agree reports whether no difference was found.
func (c Comparison) Agree() bool { return len(c.Odd()) == 0 }

// Odd names the members that are outside the majority on any key, on their hash or on their revision.
func (c Comparison) Odd() []string {
	odd := outvoted(c.Compared, c.Revisions)
	if len(c.Keys) == 0 {
		odd = append(odd, outvoted(c.Compared, c.Hashes)...)
	}
	for _, key := range c.Keys {
		odd = append(odd, key.Odd...)
	}
	slices.Sort(odd)
	return slices.Compact(odd)
}

// outvoted names the members whose vote is not shared by more than half.
func outvoted[T comparable](names []string, votes []T) (odd []string) {
	for i, vote := range votes {
		alike := 0
		for _, other := range votes {
			if other == vote {
				alike++
			}
		}
		if 2*alike <= len(votes) {
			odd = append(odd, names[i])
		}
	}
	return odd
}

// comparer holds a view of each compared member.
type comparer struct {
	Comparison
	views []liveView
}

// pinMembers views every voting member at one revision. A member that numbers its writes differently, as one that was
// seeded from another snapshot does, has no such revision in common with the rest, and is viewed at its own newest.
func (l *Live) pinMembers(ctx context.Context) (*comparer, error) {
	members, err := l.roster(ctx)
	if err != nil {
		return nil, err
	}
	c := &comparer{}
	for _, m := range members {
		if m.Learner {
			continue // it serves neither a current read nor a hash
		}
		if view, ok := c.pin(ctx, m.link); ok {
			c.Compared, c.Revisions, c.views = append(c.Compared, m.Name), append(c.Revisions, view.revision), append(c.views, view)
		} else {
			c.Missed = append(c.Missed, m.Name)
		}
	}
	return c, ctx.Err()
}

// pin views a member at the revision of an earlier view if both count revisions alike, and otherwise at its own newest.
//
// Reads are linearizable, so in a sound cluster the revision never falls from one read to the next, whichever
// member is asked. Two members count alike if this one's revision lies between two reads of the earlier one.
func (c *comparer) pin(ctx context.Context, m *link) (liveView, bool) {
	if m == nil || !m.answers() {
		return liveView{}, false
	}
	own, err := m.ping(ctx, 0)
	for _, earlier := range c.views {
		if err != nil || own < earlier.revision {
			continue
		}
		// If the earlier member has gone, reading its keys will say so.
		if again, failure := earlier.member.ping(ctx, 0); failure != nil || own <= again {
			return liveView{m, earlier.revision}, true
		}
	}
	return liveView{m, own}, err == nil
}

// compareSpans compares the wanted keys within spans. It reads one member after another, so that only one at a time is under load.
func (c *comparer) compareSpans(ctx context.Context, spans []Span, wanted func(key string) bool) error {
	type state struct {
		exists             bool
		value              uint64
		modRevision, lease int64
	}
	seed, held := maphash.MakeSeed(), map[string][]state{}
	for i, view := range c.views {
		for _, span := range spans {
			if err := view.Walk(ctx, span, func(kv KeyValue) error {
				if !wanted(kv.Key) {
					return nil
				}
				if held[kv.Key] == nil {
					held[kv.Key] = make([]state, len(c.views))
				}
				held[kv.Key][i] = state{true, maphash.Bytes(seed, kv.Value), kv.ModRevision, kv.Lease}
				return nil
			}); err != nil {
				return err
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(held)) {
		if odd := outvoted(c.Compared, held[key]); len(odd) > 0 {
			c.Keys = append(c.Keys, Disagreement{key, odd})
		}
	}
	return nil
}

// compare pins the members and calls read. It starts again after a compaction, and once more if a
// member times out midway, which leaves that member out.
func (l *Live) compare(ctx context.Context, read func(*comparer) error) (comparison Comparison, err error) {
	attempt := func() error {
		c, err := l.pinMembers(ctx)
		if err != nil {
			return err
		}
		if len(c.views) > 1 {
			err = read(c)
		}
		comparison = c.Comparison
		return err
	}
	if err = RetryCompacted(attempt); errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		err = RetryCompacted(attempt)
	}
	return comparison, err
}

// CompareKeys implements [Replicated]. Keys in one folder are read as a range.
func (l *Live) CompareKeys(ctx context.Context, keys []string) (Comparison, error) {
	keys = slices.Sorted(slices.Values(keys))
	var spans []Span
	for i, key := range keys {
		if i == 0 || path.Dir(key) != path.Dir(keys[i-1]) {
			spans = append(spans, Span{From: key})
		}
		spans[len(spans)-1].To = Only(key).To
	}
	return l.compare(ctx, func(c *comparer) error {
		return c.compareSpans(ctx, spans, func(key string) bool {
			_, found := slices.BinarySearch(keys, key)
			return found
		})
	})
}

// compareAll stops if the members' hashes are equal. Otherwise it reads every key, to name those that differ.
func (c *comparer) compareAll(ctx context.Context) error {
	if c.hash(ctx); len(c.Hashes) > 0 && c.Agree() {
		return nil
	}
	return c.compareSpans(ctx, []Span{{}}, func(string) bool { return true })
}

// hash sets Hashes, unless they cannot be compared: without the root role, or while a compaction has reached only some members.
func (c *comparer) hash(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
	defer cancel()
	var hashes []uint32
	var compacted int64
	for i, view := range c.views {
		reply, err := view.member.maintenance().HashKV(ctx, &etcdserverpb.HashKVRequest{Revision: view.revision})
		if err != nil || (i > 0 && reply.CompactRevision != compacted) {
			return
		}
		hashes, compacted = append(hashes, reply.Hash), reply.CompactRevision
	}
	c.Hashes = hashes
}
