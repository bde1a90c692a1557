//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	fullWALFiles = 5
	backupsADay  = 24
	// ticksPerBackup spreads the backups over nearly all the ticks that it takes to fill the WAL.
	ticksPerBackup = 75
)

var purgedNamespace = appAt(0).namespace

// day is a member that has run until its first WAL file was purged, with backups from all that time.
// At the end a namespace was deleted, and etcd compacted and defragmented.
type day struct{ dir, data, backups string }

func dayIn(dir string) day {
	return day{dir, filepath.Join(dir, "data"), filepath.Join(dir, "backups")}
}

func (d day) walFiles() ([]string, error) {
	return filepath.Glob(filepath.Join(d.data, "member", "wal", "*.wal"))
}

// dayEtcd is ready to start on a day's data folder, which its close leaves alone.
func (b *bench) dayEtcd(ctx context.Context, dir string) (*etcd, error) {
	e, _, err := b.newEtcd(ctx, b.etcd37(), dayIn(dir).data)
	if err == nil {
		e.args = append(e.args, "--max-wals=0", "--unsafe-no-fsync")
	}
	return e, err
}

// day has a real etcd write the files, unless an earlier run has left them.
func (b *bench) day(ctx context.Context, db database) (_ day, err error) {
	done, draft := dayIn(filepath.Join(b.dir, "day")), dayIn(filepath.Join(b.dir, "day.draft"))
	if _, err := os.Stat(done.dir); err == nil {
		return done, nil
	}
	fmt.Fprintln(os.Stderr, "generating", done.dir)
	if err := errors.Join(os.RemoveAll(draft.dir), os.MkdirAll(draft.backups, 0o700)); err != nil {
		return done, err
	}
	if _, err := b.runOnce(ctx, command{args: []string{b.etcd37().program("etcdutl"), "snapshot", "restore", db.path, "--data-dir=" + draft.data}}); err != nil {
		return done, err
	}
	e, err := b.dayEtcd(ctx, draft.dir)
	if err != nil {
		return done, err
	}
	if err = e.restart(ctx); err == nil {
		err = (&apiServer{bench: b, etcd: e, db: db}).runDay(ctx, draft)
	}
	if err = errors.Join(err, e.close()); err != nil {
		return done, err
	}
	files, err := draft.walFiles()
	for _, purged := range files[:len(files)-fullWALFiles-1] {
		err = errors.Join(err, os.Remove(purged))
	}
	return done, errors.Join(err, os.Rename(draft.dir, done.dir))
}

// apiServer writes as the real one does: one key at a time, if it has not changed.
type apiServer struct {
	*bench
	*etcd
	db        database
	now       time.Time
	revisions sync.Map
}

func (a *apiServer) runDay(ctx context.Context, d day) error {
	var err error
	if a.now, err = a.db.readBase(ctx, a.db.path); err != nil {
		return err
	}
	for n, backups := 0, 0; ; n++ {
		files, err := d.walFiles()
		if err != nil {
			return err
		}
		// One file is purged, and one has just been started.
		if len(files) >= fullWALFiles+2 && backups == backupsADay {
			break
		}
		if err := a.tick(ctx, n); err != nil {
			return err
		}
		if n%ticksPerBackup != ticksPerBackup-1 {
			continue
		}
		if err := a.compact(ctx); err != nil {
			return err
		}
		if backups < backupsADay {
			backups++
			if _, err := a.runOnce(ctx, command{args: a.etcdctl("snapshot", "save", filepath.Join(d.backups, fmt.Sprintf("hourly-%02d.db", backups)))}); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(a.purge(ctx), a.tick(ctx, 0), a.tick(ctx, 1), a.compact(ctx)); err != nil {
		return err
	}
	_, err = a.client.Defragment(ctx, a.url)
	return err
}

func (a *apiServer) compact(ctx context.Context) error {
	reply, err := a.client.Get(ctx, "health")
	if err == nil {
		_, err = a.client.Compact(ctx, reply.Header.Revision, clientv3.WithCompactPhysical())
	}
	return err
}

func (a *apiServer) tick(ctx context.Context, n int) error {
	a.now = a.now.Add(tick)
	var writers errgroup.Group
	a.db.writeTick(n, a.now, func(segment, apiVersion, kind string, o object) {
		writers.Go(func() error { return a.put(ctx, segment, apiVersion, kind, o) })
	})
	return writers.Wait()
}

func (a *apiServer) purge(ctx context.Context) error {
	namespace := &corev1.Namespace{
		ObjectMeta: metadata("Namespace", "", purgedNamespace, 2),
		Spec:       corev1.NamespaceSpec{Finalizers: []corev1.FinalizerName{corev1.FinalizerKubernetes}},
		Status:     corev1.NamespaceStatus{Phase: corev1.NamespaceTerminating},
	}
	namespace.DeletionTimestamp = new(metav1.NewTime(a.now))
	err := a.put(ctx, "namespaces", "v1", "Namespace", namespace)
	var keys []string
	for _, segment := range []string{"pods", "configmaps", "deployments", "events", "replicasets", "secrets"} {
		reply, err := a.client.Get(ctx, "/registry/"+segment+"/"+purgedNamespace+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
		if err != nil {
			return err
		}
		for _, kv := range reply.Kvs {
			keys = append(keys, string(kv.Key))
		}
	}
	for _, key := range append(keys, keyOf("namespaces", namespace)) {
		err = errors.Join(err, a.commit(ctx, key, clientv3.OpDelete(key)))
	}
	return err
}

func (a *apiServer) put(ctx context.Context, segment, apiVersion, kind string, o object) error {
	value, err := encode(apiVersion, kind, o)
	if err != nil {
		return err
	}
	return a.commit(ctx, keyOf(segment, o), clientv3.OpPut(keyOf(segment, o), string(value)))
}

func (a *apiServer) commit(ctx context.Context, key string, op clientv3.Op) error {
	revision, known := a.revisions.Load(key)
	if !known {
		reply, err := a.client.Get(ctx, key, clientv3.WithKeysOnly())
		if err != nil {
			return err
		}
		if revision = int64(0); len(reply.Kvs) > 0 {
			revision = reply.Kvs[0].ModRevision
		}
	}
	reply, err := a.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(op).Else(clientv3.OpGet(key)).Commit()
	if err != nil || !reply.Succeeded {
		return errors.Join(fmt.Errorf("%s was not written", key), err)
	}
	a.revisions.Store(key, reply.Header.Revision)
	return nil
}
