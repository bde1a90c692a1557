package etcdstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore/internal/boltfile"
)

// CheckLoadable checks the parts that etcd needs and that opening the file did not read: the pages of every bucket,
// the list of free pages, and the rows that etcd decodes when it starts. etcd and etcdutl panic on damage there.
func (f *File) CheckLoadable(ctx context.Context) error {
	if f.data == nil {
		return nil
	}
	err := CatchFault(func() error {
		db, err := boltfile.Open(f.data)
		if err == nil {
			err = db.Check(ctx)
		}
		for _, bucket := range decodedBuckets {
			if err != nil {
				break
			}
			if _, err = db.Walk(bucket.name, bucket.decode); errors.Is(err, boltfile.ErrNoBucket) {
				err = nil
			} else if err != nil {
				err = fmt.Errorf("the bucket %s: %w", bucket.name, err)
			}
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s: %w: %w", f.name, ErrDamaged, err)
	}
	return err
}

var decodedBuckets = []struct {
	name   string
	decode func(key, value []byte) error
}{
	{"lease", func(_, value []byte) error { return proto.Unmarshal(value, &leasepb.Lease{}) }},
	{"authUsers", func(_, value []byte) error { return proto.Unmarshal(value, &authpb.User{}) }},
	{"authRoles", func(_, value []byte) error { return proto.Unmarshal(value, &authpb.Role{}) }},
	{"members", func(_, value []byte) error { return json.Unmarshal(value, &struct{}{}) }},
}
