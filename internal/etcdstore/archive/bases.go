package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// looseBases is how many stay unpacked that no value points into.
const looseBases = 2

// openBase is a base in a temporary file.
type openBase struct {
	*etcdstore.File
	path     string
	unpacked *unpack.Database
	// pinned means that values which lie in it have been handed out.
	pinned bool
}

func (b *openBase) Close() error { return errors.Join(b.File.Close(), b.unpacked.Close()) }

func unpackBase(ctx context.Context, f File, options unpack.Options) (*openBase, error) {
	unpacked, err := unpack.Find(ctx, f.Path, options)
	if err != nil {
		return nil, blame(ctx, f, err)
	}
	unpacked.WillVerify = true
	file, err := unpacked.Open(ctx)
	if err != nil {
		return nil, errors.Join(blame(ctx, f, err), unpacked.Close())
	}
	base := &openBase{File: file, path: f.Path, unpacked: unpacked}
	position, err := file.Position(ctx)
	if err == nil && position.Revision != f.Last {
		err = fmt.Errorf("it is at revision %d, and its name says %d", position.Revision, f.Last)
	}
	if err == nil {
		err = file.Verify(ctx)
	}
	if err != nil {
		return nil, errors.Join(blame(ctx, f, err), base.Close())
	}
	return base, nil
}

// withBase calls use under the mutex. If pin is set, the base stays open until the reader is closed.
func (r *Reader) withBase(ctx context.Context, f File, pin bool, use func(*etcdstore.File) error) (err error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	var base *openBase
	if i := slices.IndexFunc(r.bases, func(b *openBase) bool { return b.path == f.Path }); i >= 0 {
		base = r.bases[i]
		r.bases = slices.Delete(r.bases, i, i+1)
	} else if err := r.makeRoomForBase(); err != nil {
		return err
	} else if base, err = unpackBase(ctx, f, r.options); err != nil {
		return err
	}
	base.pinned = base.pinned || pin
	r.bases = append(r.bases, base)
	return use(base.File)
}

func (r *Reader) makeRoomForBase() error {
	loose := slices.DeleteFunc(slices.Clone(r.bases), func(b *openBase) bool { return b.pinned })
	if len(loose) < looseBases {
		return nil
	}
	r.bases = slices.DeleteFunc(r.bases, func(b *openBase) bool { return b == loose[0] })
	return loose[0].Close()
}
