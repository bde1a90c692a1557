package etcdstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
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
		for _, name := range slices.Sorted(maps.Keys(rowDecoders)) {
			if err != nil {
				break
			}
			if _, err = db.Walk(name, rowDecoders[name]); errors.Is(err, boltfile.ErrNoBucket) {
				err = nil
			} else if err != nil {
				err = fmt.Errorf("the bucket %s: %w", name, err)
			}
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%s: %w: %w", f.name, ErrDamaged, err)
	}
	return err
}

// rowDecoders holds, by bucket, how etcd decodes a row when it starts.
var rowDecoders = map[string]func(key, value []byte) error{
	"alarm":     func(key, _ []byte) error { return proto.Unmarshal(key, &etcdserverpb.AlarmMember{}) },
	"lease":     func(_, value []byte) error { return proto.Unmarshal(value, &leasepb.Lease{}) },
	"authUsers": func(_, value []byte) error { return proto.Unmarshal(value, &authpb.User{}) },
	"authRoles": func(_, value []byte) error { return proto.Unmarshal(value, &authpb.Role{}) },
	"members":   func(_, value []byte) error { return json.Unmarshal(value, &struct{}{}) },
}
