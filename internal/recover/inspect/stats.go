package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Stats says where a database's bytes are. Live, History, Overhead and Free add up to Size.
type Stats struct {
	Revision int64 `json:"revision"`
	// Oldest is the revision at which history starts.
	Oldest int64 `json:"oldestRevision"`
	Size   int64 `json:"sizeBytes"`
	// Quota is 0 if it is not known.
	Quota int64 `json:"quotaBytes,omitempty"`
	Usage
	// Overhead is page headers, indexes and the unfilled parts of pages.
	Overhead int64 `json:"overheadBytes"`
	Free     int64 `json:"freeBytes"`

	Resources  []Group `json:"resources"`
	Namespaces []Group `json:"namespaces"`
	Largest    []Key   `json:"largest"`
	Rewritten  []Key   `json:"mostRewritten"`
}

// Usage counts the bytes of keys and values: those that exist, and those that a compaction would drop.
type Usage struct {
	Keys    int   `json:"keys"`
	Live    int64 `json:"liveBytes"`
	History int64 `json:"historyBytes"`
}

// Group is a resource or a namespace. The empty name stands for keys that have none.
type Group struct {
	Name string `json:"name"`
	Usage
}

// Key is one key's share. Live is 0 for one that was deleted.
type Key struct {
	Key     string `json:"key"`
	Live    int64  `json:"liveBytes"`
	History int64  `json:"historyBytes"`
	// Writes counts the writes since the key was created, or those in history if they are more.
	Writes int64 `json:"writes"`
}

// Measure adds up a database's bytes without decoding any value. Largest and Rewritten hold at most top keys.
// Resources and Namespaces are complete, largest first.
func Measure(ctx context.Context, store *registry.Store, top int) (Stats, error) {
	status, err := store.Source.Status(ctx)
	if err != nil {
		return Stats{}, err
	}
	stats := Stats{Revision: store.Revision(), Size: status.Size, Quota: status.Quota, Largest: []Key{}, Rewritten: []Key{}}
	if stats.Oldest, err = store.Source.Oldest(ctx); err != nil {
		return Stats{}, err
	}
	changed, err := measureHistory(ctx, store, stats.Oldest)
	if err != nil {
		return Stats{}, err
	}
	resources, namespaces := groups{}, groups{}
	add := func(k Key) {
		ref, _ := store.Layout.Parse(k.Key)
		for _, usage := range [...]*Usage{&stats.Usage, resources.of(string(ref.Resource)), namespaces.of(ref.Namespace)} {
			usage.Live, usage.History = usage.Live+k.Live, usage.History+k.History
			if k.Live > 0 {
				usage.Keys++
			}
		}
		stats.Largest = keepTop(stats.Largest, k, top, func(k Key) int64 { return k.Live })
		stats.Rewritten = keepTop(stats.Rewritten, k, top, func(k Key) int64 { return k.Writes - 1 })
	}
	err = store.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		k := Key{Key: kv.Key, Live: sizeOf(kv), Writes: kv.Version}
		if past := changed.of(kv.Key); past != nil {
			k.History, k.Writes, past.exists = past.bytes-k.Live, max(k.Writes, past.writes), true
		}
		add(k)
		return nil
	})
	for _, k := range changed.deleted() {
		add(k)
	}
	stats.Resources = resources.sorted()
	stats.Namespaces = namespaces.sorted()
	// A member reports its size as of its last commit, which may trail the keys just read.
	stats.Size = max(stats.Size, stats.Live+stats.History)
	inUse := min(stats.Size, max(cmp.Or(status.SizeInUse, stats.Size), stats.Live+stats.History))
	stats.Overhead, stats.Free = inUse-stats.Live-stats.History, stats.Size-inUse
	return stats, err
}

func sizeOf(kv etcdstore.KeyValue) int64 { return int64(len(kv.Key) + len(kv.Value)) }

// keyHistorySize is all the kept revisions of a key, its newest included.
type keyHistorySize struct {
	bytes, writes int64
	// older is set if the key already had a value at the oldest revision, and exists if it has one now.
	older, exists bool
}

// Up to this many keys are fetched one by one, rather than by reading the whole of the oldest revision.
const fewKeys = 500

// changedKeys holds the keys that changed in history. On an uncompacted database that is every key, so they share one slice rather than an allocation each.
type changedKeys struct {
	place map[string]int32
	table []keyHistorySize
}

func (p *changedKeys) of(key string) *keyHistorySize {
	if i, ok := p.place[key]; ok {
		return &p.table[i]
	}
	return nil
}

// deleted lists, in order, the keys that were not found to exist.
func (p *changedKeys) deleted() (keys []Key) {
	for key, i := range p.place {
		if past := p.table[i]; !past.exists {
			keys = append(keys, Key{Key: key, History: past.bytes, Writes: past.writes})
		}
	}
	slices.SortFunc(keys, func(a, b Key) int { return cmp.Compare(a.Key, b.Key) })
	return keys
}

func (p *keyHistorySize) add(kv etcdstore.KeyValue) {
	p.bytes, p.writes = p.bytes+sizeOf(kv), p.writes+min(kv.Version, 1)
}

func measureHistory(ctx context.Context, store *registry.Store, oldest int64) (*changedKeys, error) {
	changed := &changedKeys{place: make(map[string]int32, min(max(store.Revision()-oldest, 0), 1<<19))}
	var older []etcdstore.Span
	err := store.History(ctx, etcdstore.Span{}, oldest, func(e etcdstore.Event) error {
		past := changed.of(e.Key)
		if past == nil {
			changed.place[e.Key] = int32(len(changed.table))
			changed.table = append(changed.table, keyHistorySize{older: e.Version != 1})
			past = &changed.table[len(changed.table)-1]
			if past.older {
				older = append(older, etcdstore.Only(e.Key))
			}
		}
		past.add(e.KeyValue)
		return nil
	})
	if err != nil {
		return nil, err
	}
	start, err := store.Source.View(ctx, oldest)
	if err != nil {
		return nil, err
	}
	if len(older) > fewKeys {
		older = []etcdstore.Span{{}}
	}
	for _, span := range older {
		if err := start.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
			if past := changed.of(kv.Key); past != nil && past.older {
				past.add(kv)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return changed, nil
}

// keepTop keeps the keys with the highest positive scores, the earlier of equals first.
func keepTop(top []Key, k Key, limit int, score func(Key) int64) []Key {
	i, points := len(top), score(k)
	for i > 0 && score(top[i-1]) < points {
		i--
	}
	if points <= 0 || i >= limit {
		return top
	}
	top = slices.Insert(top, i, k)
	return top[:min(len(top), limit)]
}

type groups map[string]*Usage

func (g groups) of(name string) *Usage {
	usage := g[name]
	if usage == nil {
		usage = &Usage{}
		g[name] = usage
	}
	return usage
}

func (g groups) sorted() []Group {
	list := make([]Group, 0, len(g))
	for name, usage := range g {
		list = append(list, Group{name, *usage})
	}
	slices.SortFunc(list, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Live+b.History, a.Live+a.History), cmp.Compare(a.Name, b.Name))
	})
	return list
}
