package etcdstore

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/etcdstore/internal/boltfile"
)

// etcdBuckets are those that etcd and etcdutl expect to find.
var etcdBuckets = []string{"key", "meta", "lease", "alarm", "cluster", "members", "members_removed", "auth", "authUsers", "authRoles"}

// bbolt holds a transaction's pages in memory.
const transactionBytes = 32 << 20

// Size is about how large the new snapshot will be.
func (r *Remains) Size() (size int64) {
	for _, c := range r.records {
		size += int64(len(c.Key) + len(c.Value))
	}
	return size + size/4
}

// WriteSnapshot writes a new database with its checksum. It builds it in a temporary file in dir.
func (r *Remains) WriteSnapshot(ctx context.Context, w io.Writer, dir string) (err error) {
	scratch, err := os.CreateTemp(dir, "salvage-*.partial")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, scratch.Close(), os.Remove(scratch.Name())) }()
	db, err := bbolt.Open(scratch.Name(), 0o600, &bbolt.Options{NoSync: true, NoGrowSync: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if err := db.Update(r.putSmallBuckets); err != nil {
		return err
	}
	for rest := r.records; len(rest) > 0 && err == nil; {
		err = db.Update(func(tx *bbolt.Tx) error {
			bucket := tx.Bucket([]byte("key"))
			bucket.FillPercent = 1
			for size := 0; len(rest) > 0 && size < transactionBytes; size, rest = size+len(rest[0].Value), rest[1:] {
				if err := bucket.Put(rest[0].Key, rest[0].Value); err != nil {
					return err
				}
			}
			return ctx.Err()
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

func (r *Remains) putSmallBuckets(tx *bbolt.Tx) error {
	for _, name := range etcdBuckets {
		bucket, err := tx.CreateBucket([]byte(name))
		if err != nil {
			return err
		}
		rows := r.buckets[name]
		if name == "meta" && r.compacted > 0 {
			// Marked as scheduled alone, the compaction is finished by the etcd that loads the file.
			mark := append(binary.BigEndian.AppendUint64(nil, uint64(r.compacted)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
			rows = append(slices.Clone(rows), boltfile.Row{Key: []byte("scheduledCompactRev"), Value: mark})
		}
		for _, row := range rows {
			if err := bucket.Put(row.Key, row.Value); err != nil {
				return err
			}
		}
	}
	return nil
}
