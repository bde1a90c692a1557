//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/internal/porttest"
)

// etcdRelease is a folder of etcd's programs, and the one of them that restores snapshots.
type etcdRelease struct {
	bin, restorer string
	// maxScanRatio is the most that a scan may take, against reading every key with etcdctl.
	maxScanRatio float64
}

func (r etcdRelease) program(name string) string { return filepath.Join(r.bin, name) }

// etcd is one member on loopback, restored from a generated snapshot.
type etcd struct {
	etcdRelease
	dir, url string
	args     []string
	client   *clientv3.Client
	process  *exec.Cmd
}

func (b *bench) restoreEtcd(ctx context.Context, db database, release etcdRelease) (*etcd, error) {
	e, member, err := b.newEtcd(ctx, release, "")
	if err != nil {
		return nil, err
	}
	if _, err := b.runOnce(ctx, command{args: slices.Concat([]string{release.program(release.restorer), "snapshot", "restore", db.path}, member)}); err != nil {
		return nil, errors.Join(err, e.close())
	}
	return e, nil
}

// newEtcd prepares a member without starting it, and gives the flags with which to restore a snapshot for it.
// If data is empty, the member gets a temporary data folder, which close removes.
func (b *bench) newEtcd(ctx context.Context, release etcdRelease, data string) (_ *etcd, member []string, err error) {
	var urls [2]string
	for i := range urls {
		port, err := porttest.Free(ctx)
		if err != nil {
			return nil, nil, err
		}
		urls[i] = "http://127.0.0.1:" + port
	}
	e := &etcd{etcdRelease: release, url: urls[0]}
	if e.dir, err = os.MkdirTemp(b.dir, "etcd-"); err != nil {
		return nil, nil, err
	}
	member = []string{"--name=bench", "--data-dir=" + cmp.Or(data, filepath.Join(e.dir, "data")), "--initial-cluster=bench=" + urls[1], "--initial-advertise-peer-urls=" + urls[1]}
	e.args = slices.Concat([]string{release.program("etcd")}, member, []string{
		"--listen-peer-urls=" + urls[1], "--listen-client-urls=" + e.url, "--advertise-client-urls=" + e.url, "--quota-backend-bytes=8589934592",
	})
	if e.client, err = clientv3.New(clientv3.Config{Endpoints: []string{e.url}, Logger: zap.NewNop()}); err != nil {
		return nil, nil, errors.Join(err, e.close())
	}
	return e, member, nil
}

// restart gives a fresh process, whose heap no earlier run has grown.
func (e *etcd) restart(ctx context.Context) error {
	e.stop()
	process := child(ctx, e.args...)
	log, err := os.Create(filepath.Join(e.dir, "log"))
	if err != nil {
		return err
	}
	process.Stderr = log
	if err := errors.Join(process.Start(), log.Close()); err != nil {
		return err
	}
	e.process = process
	for deadline := time.Now().Add(3 * time.Minute); time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		e.client.ActiveConnection().ResetConnectBackoff()
		attempt, cancel := context.WithTimeout(ctx, time.Second)
		_, err = e.client.Get(attempt, "health")
		if cancel(); err == nil {
			return nil
		}
	}
	messages, _ := os.ReadFile(log.Name())
	return fmt.Errorf("etcd did not start: %w\n%s", errors.Join(err, ctx.Err()), messages)
}

func (e *etcd) stop() {
	if e.process != nil {
		_ = e.process.Process.Kill()
		_ = e.process.Wait() // it reports the kill
		e.process = nil
	}
}

func (e *etcd) close() error {
	if e.client != nil {
		_ = e.client.Close() // it reports its own cancellation
	}
	e.stop()
	return os.RemoveAll(e.dir)
}

func (e *etcd) etcdctl(args ...string) []string {
	return append([]string{e.program("etcdctl"), "--endpoints=" + e.url, "--command-timeout=10m"}, args...)
}
