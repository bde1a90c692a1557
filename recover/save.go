package recover

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// savedChange is what a backup entry fixes of a change.
type savedChange struct {
	action      backup.Action
	modRevision int64
	value       []byte
}

// isSaved reports whether the backup and the audit log already allow this very change.
func (o *operation) isSaved(change plan.Change) bool {
	saved, ok := o.saved[change.Key]
	return ok && saved.action == change.Action && saved.modRevision == change.ModRevision && bytes.Equal(saved.value, change.Value)
}

// savePlanned extends the backup to cover the current plan, and what controllers will delete because of it.
func (o *operation) savePlanned(ctx context.Context) error {
	changes := slices.DeleteFunc(o.plan.Changes(), o.isSaved)
	collateral := slices.DeleteFunc(slices.Clone(o.plan.Collateral), func(c plan.Change) bool {
		// Once writing has begun, the first backup of a key is kept: a newer version may already have been changed by controllers.
		saved, known := o.collateral[c.Key]
		_, ours := o.progress.Planned[c.Key]
		return ours || (known && (saved == c.ModRevision || o.progress.Started()))
	})
	return o.save(o.index.Store.Revision(), changes, collateral, func(visit func(string, *etcdstore.KeyValue) error) error {
		return readKeys(ctx, o.index.Store, append(keysOf(changes), keysOf(collateral)...), visit)
	})
}

// save writes a part of the backup, and then the intent. read visits each key as it was at revision.
func (o *operation) save(revision int64, changes, collateral []plan.Change, read func(visit func(string, *etcdstore.KeyValue) error) error) error {
	if len(changes)+len(collateral) == 0 {
		return nil
	}
	o.adoptResumed()
	file, err := o.State.NewFile(o.id, "backup", "jsonl")
	if err != nil {
		return fmt.Errorf("writing the backup: %w", err)
	}
	byKey := make(map[string]*plan.Change, len(changes)+len(collateral))
	for _, list := range [][]plan.Change{collateral, changes} {
		for i := range list {
			byKey[list[i].Key] = &list[i]
		}
	}
	advance, done := o.step("writing the backup"), int64(0)
	header := backup.Header{Operation: o.id, Cluster: o.cluster, Revision: revision}
	sum, err := backup.WritePart(o.State.Disk, file, header, func(add func(backup.Entry) error) error {
		return read(func(key string, before *etcdstore.KeyValue) error {
			if !asExpected(*byKey[key], before) {
				return fmt.Errorf("etcd gave two different answers for %s at revision %d", key, revision)
			}
			done++
			advance(done, int64(len(byKey)))
			return add(o.entry(*byKey[key], before))
		})
	})
	if err != nil {
		return err
	}
	if err := o.recordIntent(changes, &audit.File{Name: filepath.Base(file), SHA256: sum}); err != nil {
		return err
	}
	for _, change := range changes {
		o.saved[change.Key] = savedChange{change.Action, change.ModRevision, change.Value}
		if change.Edit != plan.Attach {
			o.progress.Planned[change.Key] = change
		}
	}
	for _, change := range collateral {
		o.collateral[change.Key] = change.ModRevision
	}
	return nil
}

func (o *operation) entry(change plan.Change, before *etcdstore.KeyValue) backup.Entry {
	e := backup.Entry{
		Action: change.Action, Key: change.Key, UID: change.UID, Before: before,
		Again: o.progress.Applied[change.Key] != 0, Ownerless: change.Ownerless,
		Whole: change.Whole, Attaches: change.Edit == plan.Attach,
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
