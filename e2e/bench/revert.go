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
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const revertedAtFullSize = 10_000

// revert plans to take back all that the day's five WAL files hold, with its member running and all its backups at hand.
func (b *bench) revert(ctx context.Context, db database) ([]line, error) {
	day, err := b.day(ctx, db)
	if err != nil {
		return nil, err
	}
	var record struct{ Gaps []struct{ To time.Time } }
	_, err = b.runOnce(ctx, command{
		args:  []string{b.product, "timeline", "--deleted", "--from", day.data, "-o", "json"},
		check: func(output io.Reader) error { return json.NewDecoder(output).Decode(&record) },
	})
	if err != nil || len(record.Gaps) == 0 {
		return nil, errors.Join(errors.New("the start of the WAL was not found"), err)
	}
	since := record.Gaps[0].To.Add(5 * tick).Format(time.RFC3339)
	// It does all that the undelete does, verifies a second backup, and judges each write.
	l, err := b.planOnDay(ctx, day, "revert of five WAL files", 6, "revert", "--since", since)
	return []line{l}, err
}

// growthOfRevert takes back, on live etcd, an edit of each of many objects.
func (b *bench) growthOfRevert(ctx context.Context, size int) ([]line, error) {
	l, err := b.growthInTurn("revert of edits", size, func(size int) (processorUsage, error) { return b.revertEdits(ctx, size) })
	return []line{l}, err
}

func (b *bench) revertEdits(ctx context.Context, size int) (_ processorUsage, err error) {
	data := filepath.Join(b.dir, "edits")
	e, _, err := b.newEtcd(ctx, b.etcd37(), data)
	if err != nil {
		return processorUsage{}, err
	}
	defer func() { err = errors.Join(err, e.close(), os.RemoveAll(data)) }()
	e.args = append(e.args, "--unsafe-no-fsync")
	if err := e.restart(ctx); err != nil {
		return processorUsage{}, err
	}
	const object = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":%[1]q,"uid":%[1]q,"managedFields":` +
		`[{"manager":%[2]q,"operation":"Apply","time":%[3]q,"fieldsV1":{"f:data":{"f:by":{}}}}]},"data":{"by":%[2]q}}`
	writes := []clientv3.Op{clientv3.OpPut("/registry/namespaces/default", `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"default","uid":"default"}}`)}
	for _, manager := range []string{"founder", "sync"} {
		for i := range size {
			name := fmt.Sprintf("c%06d", i)
			writes = append(writes, clientv3.OpPut("/registry/configmaps/default/"+name, fmt.Sprintf(object, name, manager, time.Now().UTC().Format(time.RFC3339))))
		}
	}
	for batch := range slices.Chunk(writes, 20) {
		if _, err := e.client.Txn(ctx).Then(batch...).Commit(); err != nil {
			return processorUsage{}, err
		}
	}
	return b.change(ctx, e, trial{command: command{args: []string{"revert", "--since", "1h", "--by", "sync"}, check: checkChanges(size)}})
}
