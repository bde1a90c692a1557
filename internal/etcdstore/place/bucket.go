package place

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
)

// attempts is how often a request is sent that is throttled or gets no answer, and how often a transfer starts again without progress.
const attempts = 6

type object struct {
	*minio.Client
	bucket, key string
}

func (a *Access) objectAt(path string) (o object, err error) {
	if err := Check(path); err != nil {
		return o, err
	}
	o.bucket, o.key = split(path)
	o.Client, err = a.client(o.bucket)
	return o, err
}

// statObject lists first, as the answer to a HEAD has no body to say why it failed.
func (a *Access) statObject(ctx context.Context, path string) (Entry, error) {
	inside, listErr := a.listObjects(ctx, path, 1)
	o, err := a.objectAt(path)
	switch {
	case listErr != nil && (o.key == "" || !errors.Is(listErr, ErrDenied)):
		return Entry{}, listErr
	case len(inside) > 0, o.key == "":
		return Entry{Path: path, Folder: true}, nil
	case strings.HasSuffix(o.key, "/"):
		return Entry{}, explain("open", path, fs.ErrNotExist)
	case err != nil:
		return Entry{}, explain("open", path, err)
	}
	info, err := o.StatObject(ctx, o.bucket, o.key, minio.StatObjectOptions{})
	return Entry{Path: path, Size: info.Size, Modified: info.LastModified}, explain("open", path, err)
}

// listObjects stops after most objects, unless that is 0.
func (a *Access) listObjects(ctx context.Context, folder string, most int) (files []Entry, _ error) {
	o, err := a.objectAt(Join(folder) + "/")
	if err != nil {
		return nil, explain("list", folder, err)
	}
	for info := range o.ListObjectsIter(ctx, o.bucket, minio.ListObjectsOptions{Prefix: o.key, Recursive: true, MaxKeys: most}) {
		if info.Err != nil {
			if err := explain("list", folder, info.Err); !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
			break
		}
		if !strings.HasSuffix(info.Key, "/") {
			files = append(files, Entry{Path: scheme + o.bucket + "/" + info.Key, Size: info.Size, Modified: info.LastModified})
		}
		if most > 0 && len(files) == most {
			break
		}
	}
	// A listing that is interrupted simply ends.
	return files, explain("list", folder, ctx.Err())
}

func (a *Access) removeObject(ctx context.Context, path string) error {
	o, err := a.objectAt(path)
	if err == nil {
		err = o.RemoveObject(ctx, o.bucket, o.key, minio.RemoveObjectOptions{})
	}
	return explain("remove", path, err)
}

// Absent fails with [fs.ErrExist] if an object is there. Credentials that may only write cannot tell, and pass.
func (a *Access) Absent(ctx context.Context, path string) error {
	switch entry, err := a.Stat(ctx, path); {
	case entry.Folder, strings.HasSuffix(path, "/"):
		return explain("create", path, errors.New("it is a folder, so add a name for the object"))
	case err == nil:
		return explain("create", path, fs.ErrExist)
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, ErrDenied):
		return nil
	default:
		return err
	}
}

// Upload puts a local file in a bucket, as a new object at path. A server that heeds If-None-Match makes it fail with [fs.ErrExist] rather than replace one.
func (a *Access) Upload(ctx context.Context, path, local string) error {
	// Each part is held in memory for its checksum.
	const partSize = 16 << 20
	o, err := a.objectAt(path)
	if err != nil {
		return explain("create", path, err)
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	content := io.NewSectionReader(file, 0, info.Size())
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(2*patience, func() { cancel(errStalled) })
	defer watchdog.Stop()
	options := minio.PutObjectOptions{SendContentMd5: true, DisableContentSha256: true, PartSize: partSize, Progress: progress{watchdog}}
	options.SetMatchETagExcept("*")
	if _, err = o.PutObject(ctx, o.bucket, o.key, content, content.Size(), options); err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return explain("create", path, err)
}

// progress is told of the bytes that are sent, and keeps a watchdog from going off.
type progress struct{ watchdog *time.Timer }

func (p progress) Read(sent []byte) (int, error) {
	p.watchdog.Reset(2 * patience)
	return len(sent), nil
}
