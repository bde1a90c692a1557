//go:build linux

package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// liveScan starts etcd anew for each round. The scan goes first, so that it meets the smaller heap.
func (b *bench) liveScan(ctx context.Context, db database, release etcdRelease) (_ []line, err error) {
	e, err := b.restoreEtcd(ctx, db, release)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	commands := []command{
		{args: []string{b.product, "--endpoints", e.url, "scan", "-o", "json"}, exit: exitFound, check: checkFindings},
		{args: e.etcdctl("get", "--prefix", "/registry/", "-w", "protobuf")},
	}
	const baseline = "etcdctl get --prefix"
	var growth [2]int64
	scan, err := b.inRounds(func() (_ line, err error) {
		if err := e.restart(ctx); err != nil {
			return line{}, err
		}
		idle := ownMemory(e.process.Process.Pid)
		var costs [2]usage
		for i, c := range commands {
			peak := watchMemory(e.process.Process.Pid)
			costs[i], err = b.runOnce(ctx, c)
			if growth[i] = max(growth[i], peak()-idle); err != nil {
				return line{}, err
			}
		}
		return timing("live scan", baseline, release.maxScanRatio).of(costs[0], costs[1]), nil
	})
	scan.maxMemory = 320 * megabyte
	return []line{
		scan,
		{work: "growth of etcd's memory", baseline: baseline, unit: "MB", own: float64(growth[0] / megabyte), base: float64(growth[1] / megabyte), maxRatio: 1},
	}, err
}

const (
	floodPrefix = "/registry/events/default/"
	// loopKeys is how many keys the loop of etcdctl deletes. Its rate does not depend on their number.
	loopKeys = 200
)

// bulk floods the cluster with two Events for every three pods, deletes them, and takes that back. It has one round.
func (b *bench) bulk(ctx context.Context, db database, release etcdRelease) (_ []line, err error) {
	e, err := b.restoreEtcd(ctx, db, release)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	if err := e.restart(ctx); err != nil {
		return nil, err
	}
	objects := db.pods * 2 / 3
	keys, err := e.flood(ctx, objects+loopKeys)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	for _, key := range keys[:loopKeys] {
		if output, err := child(ctx, e.etcdctl("del", key)...).CombinedOutput(); err != nil || string(output) != "1\n" {
			return nil, errors.Join(fmt.Errorf("etcdctl del %s printed %q", key, output), err)
		}
	}
	loop := usage{wall: time.Since(started) * time.Duration(objects) / loopKeys}
	flooded, err := e.content(ctx, floodPrefix)
	if err != nil {
		return nil, err
	}
	var lines []line
	// The index of the cluster is 250 MB of each. An undo also holds every value, and a second summary of each object.
	for _, step := range []struct {
		args      []string
		leaves    content
		maxMemory int64
	}{
		// One build's peak varies from 550 to 600 MB, with the moments at which garbage is collected.
		{[]string{"delete", "events", "--all", "-n", "default", "--accept", "not-stuck"}, content{}, 630 * megabyte},
		{[]string{"undo", "last"}, flooded, 870 * megabyte},
	} {
		cost, err := b.runOnce(ctx, command{check: checkChanges(flooded.keys), args: slices.Concat(
			[]string{b.product, "--endpoints", e.url, "--state-dir", filepath.Join(e.dir, "state")},
			step.args, []string{"--no-snapshot", "--reason", "benchmark", "--yes", "-o", "json"})})
		if err != nil {
			return nil, err
		}
		if left, err := e.content(ctx, floodPrefix); err != nil || left != step.leaves {
			return nil, errors.Join(fmt.Errorf("%s left %v in etcd, want %v", step.args[0], left, step.leaves), err)
		}
		l := timing(fmt.Sprintf("%s of %d objects", step.args[0], objects), "as many of etcdctl del", 0.035).of(cost, loop)
		l.maxMemory = step.maxMemory
		lines = append(lines, l)
	}
	return lines, nil
}

func (e *etcd) flood(ctx context.Context, events int) (keys []string, _ error) {
	var puts []clientv3.Op
	for i := range events {
		event := startedEvent("default", fmt.Sprintf("crashing-%06d", i))
		value, err := encode("v1", "Event", event)
		if err != nil {
			return nil, err
		}
		keys = append(keys, keyOf("events", event))
		puts = append(puts, clientv3.OpPut(keys[i], string(value)))
	}
	for batch := range slices.Chunk(puts, 128) {
		if _, err := e.client.Txn(ctx).Then(batch...).Commit(); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// content sums up the keys and values under a prefix. It is zero for no keys.
type content struct {
	keys   int
	digest [sha256.Size]byte
}

func (e *etcd) content(ctx context.Context, prefix string) (c content, _ error) {
	reply, err := e.client.Get(ctx, prefix, clientv3.WithPrefix())
	if err != nil {
		return c, err
	}
	for _, kv := range reply.Kvs {
		c = content{c.keys + 1, sha256.Sum256(slices.Concat(c.digest[:], kv.Key, kv.Value))}
	}
	return c, nil
}
