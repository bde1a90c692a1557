package recover

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// isSaved reports whether the backup and the audit log already allow this very change.
func (o *operation) isSaved(change plan.Change) bool {
	saved, ok := o.saved[change.Key]
	return ok && saved.Action == change.Action && saved.ModRevision == change.ModRevision && bytes.Equal(saved.Value, change.Value)
}

// save extends the backup, and then the intent, to cover the current plan.
func (o *operation) save(ctx context.Context) error {
	fresh := slices.DeleteFunc(o.plan.Changes(), o.isSaved)
	if len(fresh) == 0 {
		return nil
	}
	o.adoptResumed()
	file, err := o.State.NewFile(o.id, "backup", "jsonl")
	if err != nil {
		return fmt.Errorf("writing the backup: %w", err)
	}
	var keys []string // mostly in order already, unlike a map's
	byKey := make(map[string]plan.Change, len(fresh))
	for _, change := range fresh {
		byKey[change.Key], keys = change, append(keys, change.Key)
	}
	advance, done := o.step("writing the backup"), int64(0)
	header := backup.Header{Operation: o.id, Cluster: o.cluster, Revision: o.index.Store.Revision()}
	sum, err := backup.WritePart(o.State.Disk, file, header, func(add func(backup.Entry) error) error {
		return readKeys(ctx, o.index.Store, keys, func(key string, before *etcdstore.KeyValue) error {
			change := byKey[key]
			if (before == nil) != (change.ModRevision == 0) || (before != nil && before.ModRevision != change.ModRevision) {
				return fmt.Errorf("etcd gave two different answers for %s at revision %d", key, header.Revision)
			}
			done++
			advance(done, int64(len(fresh)))
			return add(o.entry(change, before))
		})
	})
	if err != nil {
		return err
	}
	if err := o.intend(fresh, &audit.File{Name: filepath.Base(file), SHA256: sum}); err != nil {
		return err
	}
	maps.Copy(o.saved, byKey)
	maps.Copy(o.progress.Planned, byKey)
	return nil
}

func (o *operation) entry(change plan.Change, before *etcdstore.KeyValue) backup.Entry {
	e := backup.Entry{
		Action: change.Action, Key: change.Key, UID: change.UID, Before: before,
		Again: o.progress.Applied[change.Key] != 0, Ownerless: change.Ownerless,
	}
	if change.Action != backup.Delete {
		e.After = &etcdstore.KeyValue{Key: change.Key, Value: change.Value, Lease: change.Lease}
	}
	return e
}

// readKeys visits each key once, with nil if it is absent. Keys in one folder are read as a range, which saves a request per key.
func readKeys(ctx context.Context, view etcdstore.View, keys []string, visit func(key string, kv *etcdstore.KeyValue) error) error {
	slices.Sort(keys)
	keys = slices.Compact(keys)
	for len(keys) > 0 {
		n := 1
		for n < len(keys) && path.Dir(keys[n]) == path.Dir(keys[0]) {
			n++
		}
		pending := keys[:n]
		keys = keys[n:]
		err := view.Walk(ctx, etcdstore.Span{From: pending[0], To: pending[n-1] + "\x00"}, func(kv etcdstore.KeyValue) error {
			for ; len(pending) > 0 && pending[0] <= kv.Key; pending = pending[1:] {
				found := &kv
				if pending[0] != kv.Key {
					found = nil
				}
				if err := visit(pending[0], found); err != nil {
					return err
				}
			}
			return nil
		})
		for ; err == nil && len(pending) > 0; pending = pending[1:] {
			err = visit(pending[0], nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
