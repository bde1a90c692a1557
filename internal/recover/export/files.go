package export

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

func pathOf(ref registry.Ref) string {
	folder := "cluster"
	if ref.Namespace != "" {
		folder = filepath.Join("namespaces", fileName(ref.Namespace))
	}
	return filepath.Join(folder, fileName(string(ref.Resource)), fileName(ref.Name)+".yaml")
}

// fileName escapes a name from the cluster, so that it is one path element and neither hidden nor read as a flag. Different names
// stay different.
func fileName(name string) string {
	const longest = 200
	safe := url.QueryEscape(name)
	if strings.HasPrefix(safe, ".") || strings.HasPrefix(safe, "-") {
		safe = fmt.Sprintf("%%%02X%s", safe[0], safe[1:])
	}
	if len(safe) > longest {
		sum := sha256.Sum256([]byte(name))
		safe = fmt.Sprintf("%s-%x", safe[:longest], sum[:8])
	}
	return safe
}

// Write puts the files under dir, readable only by their owner. If any of them exists, it writes none.
func (e *Export) Write(ctx context.Context, disk durable.FS, dir string) error {
	var size int64
	for _, file := range e.Files {
		if err := durable.Absent(filepath.Join(dir, file.Path)); err != nil {
			return err
		}
		size += int64(len(file.Content))
	}
	if err := (room.Disk{Dir: dir, Free: disk.Free}).Check(size); err != nil {
		return err
	}
	made := map[string]bool{}
	for i, file := range e.Files {
		path, err := filepath.Join(dir, file.Path), ctx.Err()
		if folder := filepath.Dir(path); err == nil && !made[folder] {
			made[folder] = true
			err = durable.MkdirAll(disk, folder)
		}
		if err == nil {
			err = durable.Create(disk, path, func(w io.Writer) error {
				_, err := w.Write(file.Content)
				return err
			}, nil)
		}
		if err != nil {
			return fmt.Errorf("after %d of %d files: %w", i, len(e.Files), err)
		}
	}
	return nil
}
