package etcdstore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"

	"go.etcd.io/bbolt"
	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// etcdBuckets are those that etcd and etcdutl expect to find.
var etcdBuckets = []string{"key", "meta", "lease", "alarm", "cluster", "members", "members_removed", "auth", "authUsers", "authRoles"}

// transactionBytes bounds each transaction, as bbolt holds all of its pages in memory.
const transactionBytes = 32 << 20

// rowSource gives the rows of the "key" bucket. Their bytes must stay as they are until the database is written.
type rowSource func(i int) (key, value []byte, _ error)

// writeDatabase takes the rows of the "key" bucket from row, in order, and all others from buckets.
func writeDatabase(ctx context.Context, w io.Writer, dir string, buckets map[string][]boltfile.Row, rows int, row rowSource) (err error) {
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
	if err := putKeyRows(ctx, db, dir, rows, row); err != nil {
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

// putKeyRows makes the next transaction's rows while it writes the current one, so that it can use two cores.
func putKeyRows(ctx context.Context, db *bbolt.DB, dir string, rows int, row rowSource) (err error) {
	writer, writing := errgroup.WithContext(ctx)
	writer.SetLimit(1)
	defer func() { err = cmp.Or(err, writer.Wait(), ctx.Err()) }()
	for i := 0; i < rows && writing.Err() == nil; {
		var batch []boltfile.Row
		size := 0
		for ; i < rows && size < transactionBytes; i++ {
			key, value, err := row(i)
			if err != nil {
				return err
			}
			batch = append(batch, boltfile.Row{Key: key, Value: value})
			size += len(value)
		}
		put := func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte("key"))
			bucket.FillPercent = 1
			return cmp.Or(putRows(bucket, batch), writing.Err(), room.Disk{Dir: dir}.CheckRest(tx.Size(), int64(size)))
		}
		writer.Go(func() error {
			return CatchFault(func() error { return db.Update(put) })
		})
	}
	return nil
}

func putRows(bucket *bbolt.Bucket, rows []boltfile.Row) error {
	for _, row := range rows {
		if err := bucket.Put(row.Key, row.Value); err != nil {
			return err
		}
	}
	return nil
}

func putSmallBuckets(tx *bbolt.Tx, buckets map[string][]boltfile.Row) error {
	for _, name := range etcdBuckets {
		bucket, err := tx.CreateBucket([]byte(name))
		if err != nil {
			return err
		}
		if err := putRows(bucket, buckets[name]); err != nil {
			return err
		}
	}
	return nil
}
