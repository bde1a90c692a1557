// Package place reads files wherever they lie: on a disk, in a bucket as s3://BUCKET/KEY, or on a node as node://NODE/PATH.
//
// A bucket has no folders, so any start of a key that ends at a slash counts as one. Every error is an [*fs.PathError].
package place

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const scheme = "s3://"

var anyScheme = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+.-]*)://`)

// IsBucket reports whether a path lies in a bucket.
func IsBucket(path string) bool { return strings.HasPrefix(path, scheme) }

// CheckWritable is [Check] for a path that is written to.
func CheckWritable(path string) error {
	if IsRemote(path) && !IsBucket(path) {
		return errors.New("a node's files are only read")
	}
	return Check(path)
}

// Check refuses a URL that is not a bucket's or a node's. Its errors never quote the URL, which may hold a password.
func Check(path string) error {
	match := anyScheme.FindStringSubmatch(path)
	if node, _ := SplitNode(path); match == nil || node != "" {
		return nil
	}
	if !IsBucket(path) {
		return fmt.Errorf("%s:// is not supported: give a file, a folder or s3://BUCKET/PREFIX", match[1])
	}
	switch bucket, _ := split(path); {
	case bucket == "":
		return errors.New("s3:// needs a bucket's name after it")
	case strings.ContainsAny(bucket, "@:"):
		return errors.New("s3:// takes only a bucket's name and a prefix: give the server in AWS_ENDPOINT_URL, and the key in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	return nil
}

func split(path string) (bucket, key string) {
	bucket, key, _ = strings.Cut(strings.TrimPrefix(path, scheme), "/")
	return bucket, key
}

// Join is [filepath.Join] for any place.
func Join(place string, names ...string) string {
	if !IsRemote(place) {
		return filepath.Join(append([]string{place}, names...)...)
	}
	return strings.TrimRight(strings.TrimRight(place, "/")+path.Join(append([]string{"/"}, names...)...), "/")
}

// Abs gives a path that means the same from any folder.
func Abs(path string) (string, error) {
	if IsRemote(path) {
		return Join(path), nil
	}
	return filepath.Abs(path)
}

// Entry is a file or a folder.
type Entry struct {
	Path     string
	Size     int64
	Modified time.Time
	Folder   bool
}

// Stat describes what is at a path.
func (a *Access) Stat(ctx context.Context, path string) (Entry, error) {
	if IsBucket(path) {
		return a.statObject(ctx, path)
	} else if node, file := SplitNode(path); node != "" {
		return a.nodes().Stat(ctx, node, file)
	}
	info, err := os.Stat(path)
	if err != nil {
		return Entry{}, err
	}
	return Entry{Path: path, Size: info.Size(), Modified: info.ModTime(), Folder: info.IsDir()}, nil
}

// List gives the files at any depth under a folder. A folder that is not there has none.
func (a *Access) List(ctx context.Context, folder string) (files []Entry, _ error) {
	if IsBucket(folder) {
		return a.listObjects(ctx, folder, 0)
	} else if node, file := SplitNode(folder); node != "" {
		return a.nodes().List(ctx, node, file)
	}
	// The slash makes the walk follow a folder that is itself a link.
	err := filepath.WalkDir(folder+"/", func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil && !entry.IsDir() {
			if info, err = os.Stat(path); err == nil {
				files = append(files, Entry{Path: path, Size: info.Size(), Modified: info.ModTime()})
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return errors.Join(err, ctx.Err())
	})
	return files, err
}

// Open reads a file from an offset to its end. A transfer that breaks off is taken up again.
func (a *Access) Open(ctx context.Context, path string, offset int64) (io.ReadCloser, error) {
	return a.openRange(ctx, path, offset, 0)
}

// openRange spares a remote place from sending what comes after end, unless that is 0.
func (a *Access) openRange(ctx context.Context, path string, offset, end int64) (io.ReadCloser, error) {
	if IsBucket(path) {
		return a.openObject(ctx, path, offset, end)
	} else if node, file := SplitNode(path); node != "" {
		return a.nodes().Open(ctx, node, file, offset, end)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if offset > 0 {
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return nil, errors.Join(err, file.Close())
		}
	}
	return file, nil
}

// ReadRange reads a part of a file.
func (a *Access) ReadRange(ctx context.Context, path string, offset, length int64) ([]byte, error) {
	content, err := a.openRange(ctx, path, offset, offset+length)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	part := make([]byte, length)
	_, err = io.ReadFull(content, part)
	return part, err
}

// Remove removes a file. One that has already gone is no error.
func (a *Access) Remove(ctx context.Context, path string) (err error) {
	if IsBucket(path) {
		err = a.removeObject(ctx, path)
	} else if err = CheckWritable(path); err == nil {
		err = os.Remove(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
