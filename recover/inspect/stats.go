package inspect

import (
	"cmp"
	"context"
	"maps"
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
	// Writes counts since the key was created or, if that is more, within history.
	Writes int64 `json:"writes"`
}

// Measure decodes no value. The lists of keys hold the top ones, and the groups are complete, largest first.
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
			if usage.Live, usage.History = usage.Live+k.Live, usage.History+k.History; k.Live > 0 {
				usage.Keys++
			}
		}
		stats.Largest = keepTop(stats.Largest, k, top, func(k Key) int64 { return k.Live })
		stats.Rewritten = keepTop(stats.Rewritten, k, top, func(k Key) int64 { return k.Writes - 1 })
	}
	err = store.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		k := Key{Key: kv.Key, Live: sizeOf(kv), Writes: kv.Version}
		if past, ok := changed[kv.Key]; ok {
			k.History, k.Writes = past.bytes-k.Live, max(k.Writes, past.writes)
			delete(changed, kv.Key)
		}
		add(k)
		return nil
	})
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		add(Key{Key: key, History: changed[key].bytes, Writes: changed[key].writes})
	}
	stats.Resources, stats.Namespaces = resources.sorted(), namespaces.sorted()
	// A member reports its size as of its last commit, which may trail the keys just read.
	stats.Size = max(stats.Size, stats.Live+stats.History)
	inUse := min(stats.Size, max(cmp.Or(status.SizeInUse, stats.Size), stats.Live+stats.History))
	stats.Overhead, stats.Free = inUse-stats.Live-stats.History, stats.Size-inUse
	return stats, err
}

func sizeOf(kv etcdstore.KeyValue) int64 { return int64(len(kv.Key) + len(kv.Value)) }

// keyPast is all the kept revisions of a key, its newest included.
type keyPast struct{ bytes, writes int64 }

// Up to this many keys are fetched one by one, rather than by reading the whole of the oldest revision.
const fewKeys = 500

func measureHistory(ctx context.Context, store *registry.Store, oldest int64) (map[string]keyPast, error) {
	changed := map[string]keyPast{}
	older := map[string]bool{} // keys that already had a value at the oldest revision
	add := func(kv etcdstore.KeyValue) {
		changed[kv.Key] = keyPast{changed[kv.Key].bytes + sizeOf(kv), changed[kv.Key].writes + min(kv.Version, 1)}
	}
	err := store.History(ctx, etcdstore.Span{}, oldest, func(e etcdstore.Event) error {
		if _, seen := changed[e.Key]; !seen && e.Version != 1 {
			older[e.Key] = true
		}
		add(e.KeyValue)
		return nil
	})
	if err != nil {
		return nil, err
	}
	start, err := store.Source.View(ctx, oldest)
	if err != nil {
		return nil, err
	}
	spans := []etcdstore.Span{{}}
	if len(older) <= fewKeys {
		spans = nil
		for key := range older {
			spans = append(spans, etcdstore.Only(key))
		}
	}
	for _, span := range spans {
		if err := start.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
			if older[kv.Key] {
				add(kv)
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
