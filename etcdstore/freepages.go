package etcdstore

import (
	"bytes"
	"context"
	"errors"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// FreePages are the compacted puts that still lie in a database's unused pages.
type FreePages struct {
	mappedFile
	byKey map[string][]record
}

// OpenFreePages searches a bare database file, which may be damaged.
func OpenFreePages(ctx context.Context, path string) (*FreePages, error) {
	mapped, err := mapFile(path, path)
	if err != nil {
		return nil, err
	}
	f := &FreePages{mappedFile: mapped, byKey: map[string][]record{}}
	err = f.read(func() error {
		wreck, remains := boltfile.OpenWreck(f.data), &Remains{buckets: map[string][]boltfile.Row{}}
		remains.readTrees(ctx, wreck)
		for _, stray := range searchStrays(ctx, wreck) {
			if !stray.event.Deleted && stray.doubt != DoubtZeroed {
				f.byKey[stray.event.Key] = append(f.byKey[stray.event.Key], stray)
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Last is the newest put of a key up to a revision, or nil. Records have no checksum, so intact is true only if the
// record lies within a single page: a page is written all at once, but the next page may have been reused since.
func (f *FreePages) Last(key string, revision int64) (kv *KeyValue, intact bool) {
	for _, found := range f.byKey[key] {
		if at := found.event.ModRevision; at <= revision && (kv == nil || at > kv.ModRevision || (at == kv.ModRevision && !intact)) {
			kv, intact = new(found.event.KeyValue), found.doubt == "" && found.onFirstPage
		}
	}
	// If etcd has written to the file since the search, the page may hold something else by now.
	if kv == nil || f.read(func() error { kv.Value = bytes.Clone(kv.Value); return nil }) != nil {
		return nil, false
	}
	return kv, intact
}

// Close releases the file. Values read from it must not be used afterwards.
func (f *FreePages) Close() error { return f.unmap() }
