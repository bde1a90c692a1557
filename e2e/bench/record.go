//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

const (
	writesASecond  = 2000
	loadSeconds    = 45
	recorderMemory = 200 * megabyte
)

// startRecorder seals what it records, and waits until it has begun. stop wants it to end well.
func (b *bench) startRecorder(t *harness, url, to string, env ...string) (_ *exec.Cmd, stop func()) {
	identity, err := age.GenerateX25519Identity()
	t.must(err)
	cmd := child(t.ctx, b.product, "record", "--endpoints", url, "--to", to, "--state-dir", t.TempDir(), "--recipient", identity.Recipient().String())
	cmd.Env = append(cmd.Env, env...)
	messages, err := cmd.StderrPipe()
	t.must(err)
	t.must(cmd.Start())
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	lines := bufio.NewScanner(messages)
	if !lines.Scan() || !strings.Contains(lines.Text(), "recording to") {
		t.Fatalf("the recorder says %q", lines.Text())
	}
	return cmd, func() {
		t.must(cmd.Process.Signal(syscall.SIGTERM))
		for lines.Scan() {
			if strings.HasPrefix(lines.Text(), "warning") {
				t.Fatalf("the recorder says %q", lines.Text())
			}
		}
		t.must(cmd.Wait())
	}
}

func (b *bench) runningEtcd(t *harness, db database) *etcd {
	e, err := b.restoreEtcd(t.ctx, db, b.etcd37())
	t.must(err)
	t.Cleanup(func() { t.err = errors.Join(t.err, e.close()) })
	t.must(e.restart(t.ctx))
	return e
}

// updatePods has many clients write pods, each at its due time. acknowledged may be nil.
func (e *etcd) updatePods(ctx context.Context, db database, count int, interval time.Duration, acknowledged func(revision int64)) error {
	const clients = 64
	var writers errgroup.Group
	var next atomic.Int64
	began := time.Now()
	for range clients {
		writers.Go(func() error {
			for n := int(next.Add(1)); n <= count; n = int(next.Add(1)) {
				time.Sleep(time.Until(began.Add(time.Duration(n) * interval)))
				pod := appAt(n % db.pods / podsPerApp).pod(n % podsPerApp)
				pod.Status.ContainerStatuses[0].RestartCount = int32(n)
				value, err := encode("v1", "Pod", pod)
				if err != nil {
					return err
				}
				reply, err := e.client.Put(ctx, keyOf("pods", pod), string(value))
				if err != nil {
					return err
				} else if acknowledged != nil {
					acknowledged(reply.Header.Revision)
				}
			}
			return nil
		})
	}
	return writers.Wait()
}

// recordLag is the longest that an acknowledged write waits to be listed in the archive.
func (b *bench) recordLag(ctx context.Context, db database) (lines []line, _ error) {
	for _, inBucket := range []bool{false, true} {
		if err := b.withRig(ctx, func(t *harness) {
			l := line{work: "lag in a folder", baseline: "its limit", unit: "s", base: 2, maxRatio: 1, maxMemory: recorderMemory, atAnySize: true}
			e, to := b.runningEtcd(t, db), t.TempDir()
			var access *place.Access
			var env []string
			if inBucket {
				bucket := rig.StartS3(t)
				l.work, l.base = "lag in a bucket", 20
				to, access, env = "s3://"+rig.Bucket, bucket.Access(), bucket.Env()
			}
			recorder, stop := b.startRecorder(t, e.url, to, env...)
			peak := watchMemory(recorder.Process.Pid)
			l.own = longestLag(t, e, db, access, to).Seconds()
			l.memory = peak()
			stop()
			lines = append(lines, l)
		}); err != nil {
			return nil, err
		}
	}
	return lines, nil
}

func longestLag(t *harness, e *etcd, db database, access *place.Access, to string) (longest time.Duration) {
	var mutex sync.Mutex
	waiting := map[int64]time.Time{}
	written, began := make(chan error, 1), time.Now()
	go func() {
		err := e.updatePods(t.ctx, db, writesASecond*loadSeconds, time.Second/writesASecond, func(revision int64) {
			mutex.Lock()
			defer mutex.Unlock()
			waiting[revision] = time.Now()
		})
		if took := time.Since(began); err == nil && took > (loadSeconds+2)*time.Second {
			err = fmt.Errorf("etcd took %s for the writes of %d seconds", took, loadSeconds)
		}
		written <- err
	}()
	for done := false; !done && longest < time.Minute; time.Sleep(100 * time.Millisecond) {
		finished := len(written) > 0
		catalog, err := archive.List(t.ctx, access, place.Join(to, archive.Folder))
		t.must(err)
		var stored int64
		if reels := catalog.Reels(); len(reels) > 0 && len(reels[0].Viewable()) > 0 {
			stored = reels[0].Viewable()[0].Until
		}
		mutex.Lock()
		for revision, since := range waiting {
			if longest = max(longest, time.Since(since)); revision <= stored {
				delete(waiting, revision)
			}
		}
		done = finished && len(waiting) == 0
		mutex.Unlock()
	}
	t.must(<-written)
	return longest
}

// recordCost times as many writes as etcd takes, beside the recorder and beside a plain watch.
//
// A shared machine's speed can change by a third from one run to the next, which would drown a cost of a tenth. The writers do the same
// work in both runs, so their processor time shows how much slower the machine was. The recorded run's time is divided by that.
func (b *bench) recordCost(ctx context.Context, db database) ([]line, error) {
	l := timing(fmt.Sprintf("%d writes, recorded", costedWrites), "beside etcdctl watch", 1.11)
	l.atAnySize = true
	l, err := b.inRounds(func() (line, error) {
		recorded, err := b.writeBeside(ctx, db, func(t *harness, e *etcd) func() {
			_, stop := b.startRecorder(t, e.url, t.TempDir())
			return stop
		})
		if err != nil {
			return line{}, err
		}
		watched, err := b.writeBeside(ctx, db, startWatch)
		if err != nil {
			return line{}, err
		}
		slowdown := float64(recorded.processor) / float64(watched.processor)
		recorded.wall = time.Duration(float64(recorded.wall) / slowdown)
		return l.of(recorded.usage, watched.usage), nil
	})
	return []line{l}, err
}

const costedWrites = 30_000

// writeBeside writes to a new etcd that has one watcher. The processor time is the writers'.
func (b *bench) writeBeside(ctx context.Context, db database, startWatcher func(*harness, *etcd) (stop func())) (cost processorUsage, _ error) {
	err := b.withRig(ctx, func(t *harness) {
		e := b.runningEtcd(t, db)
		stop := startWatcher(t, e)
		before, errBefore := processorTime(syscall.RUSAGE_SELF)
		began := time.Now()
		t.must(e.updatePods(ctx, db, costedWrites, 0, nil))
		cost.wall = time.Since(began)
		after, errAfter := processorTime(syscall.RUSAGE_SELF)
		t.must(errors.Join(errBefore, errAfter))
		cost.processor = after - before
		stop()
	})
	return cost, err
}

func startWatch(t *harness, e *etcd) (stop func()) {
	watch := child(t.ctx, e.etcdctl("watch", "--prefix", "")...)
	t.must(watch.Start())
	stop = sync.OnceFunc(func() { _, _ = watch.Process.Kill(), watch.Wait() })
	t.Cleanup(stop)
	time.Sleep(time.Second) // it says nothing when it is ready
	return stop
}

// recordSize has a real control plane roll Deployments out again and again. The events also have the start of the cluster.
func (b *bench) recordSize(ctx context.Context) (lines []line, _ error) {
	const deployments, rollouts = 10, 4
	err := b.withRig(ctx, func(t *harness) {
		c, to := rig.Start(t, rig.Options{}), t.TempDir()
		c.AddNode("node-a")
		c.PlayKubelet()
		c.AddNamespace("shop")
		_, stop := b.startRecorder(t, c.URL, to)
		before := walBytes(t, c.DataDir)
		for i := range deployments {
			c.Kubectl("create", "deployment", fmt.Sprint("web-", i), "-n", "shop", "--image=registry.example/web:0", "--replicas=5")
		}
		for version := range rollouts {
			c.Kubectl("rollout", "status", "deployments", "-n", "shop")
			c.Kubectl("set", "image", "deployments", "--all", "-n", "shop", fmt.Sprint("web=registry.example/web:", version+1))
		}
		c.Kubectl("rollout", "status", "deployments", "-n", "shop")
		logged := walBytes(t, c.DataDir) - before
		stop()
		catalog, err := archive.List(ctx, nil, filepath.Join(to, archive.Folder))
		t.must(err)
		var size int64
		for _, file := range slices.DeleteFunc(catalog.Reels()[0].Files(), func(f archive.File) bool { return f.Kind == archive.Base }) {
			size += file.Size
		}
		lines = []line{{work: "events of rollouts", baseline: "the WAL", unit: "MB", own: float64(size) / megabyte, base: float64(logged) / megabyte, maxRatio: 0.125, atAnySize: true}}
	})
	return lines, err
}

func walBytes(t *harness, dataDir string) (size int64) {
	paths, err := filepath.Glob(filepath.Join(dataDir, "member", "wal", "*.wal"))
	t.must(err)
	var files []walfile.File
	for _, path := range paths {
		files = append(files, walfile.File{Name: filepath.Base(path), Path: path})
	}
	log, err := walfile.Read(t.ctx, walfile.NewKeys(), files)
	t.must(err)
	for _, file := range log.Files {
		size += int64(len(file.Data))
	}
	t.must(log.Close())
	return size
}
