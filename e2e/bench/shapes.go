//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// maxGrowth is how much more processor time ten times the size may take.
const maxGrowth = 12

// shape is a cluster that is extreme in one way. Its objects are in shapeNamespace.
type shape struct {
	name string
	// size is the one at which the limits hold.
	size     int
	populate func(h *history, size int, heartbeat time.Time)
	trials   func(db database, size int) []trial
}

// trial is one command on a shape, and what it must answer.
type trial struct {
	work string
	command
	// leaves makes the trial a change to live etcd. It is the number of keys that must then be under each prefix.
	leaves map[string]int
}

// shapeRows have their full sizes along with the full number of pods, and are smaller in proportion.
func (b *bench) shapeRows(pods int) (rows []row) {
	for _, s := range []shape{chainShape(false), chainShape(true), foregroundShape(false), foregroundShape(true), listShape, claimShape, volumesShape, missingShape} {
		rows = append(rows, row{s.name, func(ctx context.Context) ([]line, error) { return b.growthOf(ctx, s, s.size*pods/fullSize) }})
	}
	rows = append(rows, row{"named", func(ctx context.Context) ([]line, error) {
		return b.growthOfThePast(ctx, deletionsAtFullSize*pods/fullSize)
	}})
	rows = append(rows, row{"edits", func(ctx context.Context) ([]line, error) {
		return b.growthOfRevert(ctx, revertedAtFullSize*pods/fullSize)
	}})
	return append(rows, row{"large", func(ctx context.Context) ([]line, error) { return b.undoLarge(ctx, largeValues*pods/fullSize) }})
}

func (b *bench) generateShape(ctx context.Context, s shape, size int) (database, error) {
	return b.generate(ctx, s.name, size, func(_ database, h *history, heartbeat time.Time) {
		h.putNamespace(shapeNamespace)
		s.populate(h, size, heartbeat)
	})
}

// growthOf measures each of a shape's trials.
func (b *bench) growthOf(ctx context.Context, s shape, size int) (lines []line, err error) {
	dbs, trials := map[int]database{}, map[int][]trial{}
	for _, size := range []int{size / 10, size} {
		if dbs[size], err = b.generateShape(ctx, s, size); err != nil {
			return nil, err
		}
		trials[size] = s.trials(dbs[size], size)
	}
	for n, t := range trials[size] {
		l, err := b.growthInTurn(t.work, size, func(size int) (processorUsage, error) { return b.try(ctx, dbs[size], trials[size][n]) })
		if err != nil {
			return nil, err
		}
		lines = append(lines, l)
	}
	return lines, nil
}

// growthInTurn runs some work at a tenth of a size and at all of it, in turn, so that both meet the same noise.
func (b *bench) growthInTurn(work string, size int, run func(size int) (processorUsage, error)) (line, error) {
	return b.inRounds(func() (_ line, err error) {
		var costs [2]processorUsage
		for i, size := range [2]int{size / 10, size} {
			if costs[i], err = run(size); err != nil {
				return line{}, fmt.Errorf("%s at %d: %w", work, size, err)
			}
		}
		return growthLine(work, size, costs[0], costs[1]), nil
	})
}

// growthLine compares a run at a tenth of a size with one at all of it.
func growthLine(work string, size int, small, large processorUsage) line {
	return line{
		work: fmt.Sprintf("%s, %d", work, size), baseline: fmt.Sprintf("processor time at %d", size/10), unit: "s",
		own: large.processor.Seconds(), base: small.processor.Seconds(), maxRatio: maxGrowth, memory: large.memory,
	}
}

func (b *bench) try(ctx context.Context, db database, t trial) (_ processorUsage, err error) {
	if t.leaves == nil {
		t.args = slices.Concat([]string{b.product, "--snapshot", db.path, "--state-dir", filepath.Join(b.dir, "no-state")}, t.args)
		return b.runWithProcessorTime(ctx, t.command)
	}
	e, err := b.restoreEtcd(ctx, db, b.etcd37())
	if err != nil {
		return processorUsage{}, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	if err := e.restart(ctx); err != nil {
		return processorUsage{}, err
	}
	return b.change(ctx, e, t)
}

func (b *bench) change(ctx context.Context, e *etcd, t trial) (processorUsage, error) {
	t.args = slices.Concat([]string{b.product, "--endpoints", e.url, "--state-dir", filepath.Join(e.dir, "state")},
		t.args, []string{"--no-snapshot", "--settle", "0s", "--reason", "benchmark", "--yes", "-o", "json"})
	cost, err := b.runWithProcessorTime(ctx, t.command)
	if err != nil {
		return cost, err
	}
	for prefix, want := range t.leaves {
		reply, err := e.client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err != nil {
			return cost, err
		}
		if int(reply.Count) != want {
			return cost, fmt.Errorf("it left %d keys under %s, want %d", reply.Count, prefix, want)
		}
	}
	return cost, nil
}

// undoLarge deletes the large values and takes that back. It has one round.
func (b *bench) undoLarge(ctx context.Context, values int) (_ []line, err error) {
	db, err := b.generateShape(ctx, shape{name: "large", populate: putLargeValues}, values)
	if err != nil {
		return nil, err
	}
	e, err := b.restoreEtcd(ctx, db, b.etcd37())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	if err := e.restart(ctx); err != nil {
		return nil, err
	}
	var cost processorUsage
	for _, t := range []trial{
		{command: command{args: []string{"delete", "configmaps", "--all", "-n", shapeNamespace, "--accept", "not-stuck"}}, leaves: map[string]int{shapeConfigMaps: 0}},
		{command: command{args: []string{"undo", "last"}}, leaves: map[string]int{shapeConfigMaps: values}},
	} {
		t.check = checkChanges(values)
		if cost, err = b.change(ctx, e, t); err != nil {
			return nil, err
		}
	}
	for i := range values {
		if err := e.checkHolds(ctx, largeValue(i)); err != nil {
			return nil, err
		}
	}
	return []line{{
		work: "memory of undo, " + strconv.Itoa(values), baseline: "its data", unit: "MB",
		own: float64(cost.memory / megabyte), base: float64(values * largeValueBytes / megabyte), maxRatio: 2,
	}}, nil
}
