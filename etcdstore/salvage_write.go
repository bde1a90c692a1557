package etcdstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// etcdBuckets are those that etcd and etcdutl expect to find.
var etcdBuckets = []string{"key", "meta", "lease", "alarm", "cluster", "members", "members_removed", "auth", "authUsers", "authRoles"}

// transactionBytes bounds each transaction, as bbolt holds all of its pages in memory.
const transactionBytes = 32 << 20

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

// writeDatabase takes the rows of the "key" bucket from row, in order, and all others from buckets.
func writeDatabase(ctx context.Context, w io.Writer, dir string, buckets map[string][]boltfile.Row, rows int, row func(i int) (key, value []byte, _ error)) (err error) {
	draft, err := scratch.NewFile(dir)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, draft.Close()) }()
	db, err := bbolt.Open(draft.Path, 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := db.Update(func(tx *bbolt.Tx) error { return putSmallBuckets(tx, buckets) }); err != nil {
		return err
	}
	for i := 0; i < rows && err == nil; {
		err = db.Update(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte("key"))
			bucket.FillPercent = 1
			size := 0
			for ; i < rows && size < transactionBytes; i++ {
				key, value, err := row(i)
				if err == nil {
					err = bucket.Put(key, value)
				}
				if err != nil {
					return err
				}
				size += len(value)
			}
			return cmp.Or(ctx.Err(), room.Disk{Dir: dir}.CheckRest(tx.Size(), int64(size)))
		})
	}
	if err != nil {
		return err
	}
	sum := sha256.New()
	if err := db.View(func(tx *bbolt.Tx) error {
		_, err := tx.WriteTo(io.MultiWriter(w, sum))
		return err
	}); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

func putSmallBuckets(tx *bbolt.Tx, buckets map[string][]boltfile.Row) error {
	for _, name := range etcdBuckets {
		bucket, err := tx.CreateBucket([]byte(name))
		if err != nil {
			return err
		}
		for _, row := range buckets[name] {
			if err := bucket.Put(row.Key, row.Value); err != nil {
				return err
			}
		}
	}
	return nil
}
