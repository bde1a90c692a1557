package place

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/minio/minio-go/v7"
)

var (
	errStalled  = errors.New("the transfer has stalled")
	errReplaced = errors.New("the object was replaced while it was read")
)

// download reads one version of an object, over as many requests as that takes.
type download struct {
	object
	ctx  context.Context
	path string
	// end is 0 for the end of the object.
	offset, end int64
	version     string

	body   io.ReadCloser
	cancel context.CancelFunc
}

func (a *Access) openObject(ctx context.Context, path string, offset, end int64) (io.ReadCloser, error) {
	o, err := a.objectAt(path)
	if err != nil {
		return nil, explain("open", path, err)
	}
	d := &download{object: o, ctx: ctx, path: path, offset: offset, end: end}
	if err := d.request(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *download) request() (err error) {
	var options minio.GetObjectOptions
	if d.offset > 0 || d.end > 0 {
		if err := options.SetRange(d.offset, max(d.end-1, 0)); err != nil {
			return explain("open", d.path, err)
		}
	}
	var ctx context.Context
	var info minio.ObjectInfo
	ctx, d.cancel = context.WithCancel(d.ctx)
	if d.body, info, _, err = (minio.Core{Client: d.Client}).GetObject(ctx, d.bucket, d.key, options); err != nil {
		d.cancel()
		return explain("open", d.path, err)
	}
	if d.version != "" && d.version != info.ETag {
		return &fs.PathError{Op: "read", Path: d.path, Err: errors.Join(errReplaced, d.Close())}
	}
	d.version = info.ETag
	return nil
}

func (d *download) Read(p []byte) (n int, err error) {
	for range attempts {
		if d.body == nil {
			if err := d.request(); err != nil {
				return 0, err
			}
		}
		watchdog := time.AfterFunc(patience, d.cancel)
		n, err = d.body.Read(p)
		stalled := !watchdog.Stop()
		d.offset += int64(n)
		if err == nil || err == io.EOF {
			return n, err
		}
		_ = d.Close()
		switch {
		case n > 0:
			return n, nil
		case d.ctx.Err() != nil:
			return 0, d.ctx.Err()
		case stalled:
			err = errStalled
		}
	}
	return 0, explain("read", d.path, err)
}

func (d *download) Close() (err error) {
	if d.body != nil {
		err = d.body.Close()
	}
	d.cancel()
	d.body = nil
	return err
}
