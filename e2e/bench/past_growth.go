//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const deletionsAtFullSize = 10_000

// growthOfThePast measures the two ways in which the past has many of something: named targets, and deletions of ranges.
func (b *bench) growthOfThePast(ctx context.Context, size int) ([]line, error) {
	var named, ranges [2][]processorUsage
	for i, size := range [2]int{size / 10, size} {
		var err error
		if named[i], ranges[i], err = b.measureDeletions(ctx, size); err != nil {
			return nil, fmt.Errorf("at %d: %w", size, err)
		}
	}
	var namedRounds, rangeRounds []line
	for i := range b.rounds {
		namedRounds = append(namedRounds, growthLine("undelete of named targets", size, named[0][i], named[1][i]))
		rangeRounds = append(rangeRounds, growthLine("timeline of range deletions", size, ranges[0][i], ranges[1][i]))
	}
	return []line{medianRound(namedRounds), medianRound(rangeRounds)}, nil
}

func (b *bench) measureDeletions(ctx context.Context, size int) (named, ranges []processorUsage, err error) {
	e, _, err := b.newEtcd(ctx, b.etcd37(), filepath.Join(b.dir, "deletions"))
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, e.close(), os.RemoveAll(filepath.Join(b.dir, "deletions"))) }()
	e.args = append(e.args, "--unsafe-no-fsync")
	if err := e.restart(ctx); err != nil {
		return nil, nil, err
	}
	flags := []string{"--endpoints", e.url, "--state-dir", filepath.Join(e.dir, "state"), "--from", filepath.Join(b.dir, "deletions"), "-o", "json"}
	measure := func(write []clientv3.Op, args []string, check func(io.Reader) error) (runs []processorUsage, _ error) {
		if err := e.writeAndCompact(ctx, write); err != nil {
			return nil, err
		}
		for range b.rounds {
			cost, err := b.runWithProcessorTime(ctx, command{args: slices.Concat([]string{b.product}, args, flags), check: check})
			if err != nil {
				return nil, err
			}
			runs = append(runs, cost)
		}
		return runs, nil
	}
	var puts, deletions, rangeDeletions []clientv3.Op
	undelete := []string{"undelete", "--dry-run"}
	for i := range 3 * size {
		name := fmt.Sprintf("c%06d", i)
		key := "/registry/configmaps/default/" + name
		puts = append(puts, clientv3.OpPut(key, fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":%q,"uid":%[1]q}}`, name)))
		switch i % 3 {
		case 0:
			deletions = append(deletions, clientv3.OpDelete(key))
			undelete = append(undelete, "cm/"+name)
		case 1:
			rangeDeletions = append(rangeDeletions, clientv3.OpDelete(key, clientv3.WithPrefix()))
		}
	}
	namespace := clientv3.OpPut("/registry/namespaces/default", `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default","uid":"default"}}`)
	if named, err = measure(slices.Concat([]clientv3.Op{namespace}, puts, deletions), undelete, checkListed("copies", size)); err != nil {
		return nil, nil, err
	}
	ranges, err = measure(rangeDeletions, []string{"timeline", "--deleted"}, checkListed("entries", 2*size))
	return named, ranges, err
}

func (e *etcd) writeAndCompact(ctx context.Context, ops []clientv3.Op) error {
	var revision int64
	for batch := range slices.Chunk(ops, 20) {
		reply, err := e.client.Txn(ctx).Then(batch...).Commit()
		if err != nil {
			return err
		}
		revision = reply.Header.Revision
	}
	_, err := e.client.Compact(ctx, revision, clientv3.WithCompactPhysical())
	return err
}

// checkListed wants a list in the output to have a length.
func checkListed(field string, want int) func(io.Reader) error {
	return func(output io.Reader) error {
		var fields map[string]json.RawMessage
		var list []json.RawMessage
		if err := errors.Join(json.NewDecoder(output).Decode(&fields), json.Unmarshal(fields[field], &list)); err != nil {
			return err
		}
		if len(list) != want {
			return fmt.Errorf("it has %d %s, want %d", len(list), field, want)
		}
		return nil
	}
}
