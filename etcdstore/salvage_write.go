package etcdstore

import (
	"context"
	"io"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// Size is about how large the new snapshot will be.
func (r *Remains) Size() (size int64) {
	for _, c := range r.records {
		size += int64(len(c.Key) + len(c.Value))
	}
	return size + size/4
}

// WriteSnapshot writes a new database with its checksum. It builds it in a temporary file in dir.
func (r *Remains) WriteSnapshot(ctx context.Context, w io.Writer, dir string) error {
	buckets := maps.Clone(r.buckets)
	if r.compacted > 0 {
		// The compaction is marked as scheduled but not as finished, so the etcd that loads the file runs it again.
		buckets["meta"] = append(slices.Clone(buckets["meta"]), boltfile.Row{Key: []byte("scheduledCompactRev"), Value: rowKey(r.compacted, 0)})
	}
	return r.file.read(func() error {
		return writeDatabase(ctx, w, dir, buckets, len(r.records), func(i int) (key, value []byte, _ error) {
			return r.records[i].Key, r.records[i].Value, nil
		})
	})
}
