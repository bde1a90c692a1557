package past

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// discoveredBucketWait keeps a bucket that nobody asked for from holding up a rescue.
const discoveredBucketWait = 10 * time.Second

// visitBucket goes by names alone, as a look at each object would cost a request.
func (s *surveyor) visitBucket(path string, named bool) error {
	ctx, access := s.ctx, s.options.Unpack.Access
	if !named {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, discoveredBucketWait)
		defer cancel()
	}
	entry, err := access.Stat(ctx, path)
	entries := []place.Entry{entry}
	if err == nil && entry.Folder {
		if at, isArchive := archive.Locate(path); isArchive {
			return s.addArchive(at)
		}
		entries, err = access.List(ctx, path)
	}
	if err != nil {
		if ctx.Err() != nil && s.ctx.Err() == nil {
			return &fs.PathError{Op: "list", Path: path, Err: errors.New("it did not answer within " + discoveredBucketWait.String())}
		}
		return err
	}
	for _, file := range entries {
		at, inArchive := archive.Locate(file.Path)
		switch d := deltaNamed(file.Path); {
		case inArchive && entry.Folder:
			at.Run, at.File = "", ""
			if err := s.addArchive(at); err != nil {
				return err
			}
		case s.seen[file.Path]:
			s.found++
		case entry.Folder && (unfinished.MatchString(file.Path) || unpack.IsBesideBackups(path, file.Path)):
		case d != nil:
			s.found++
			s.deltas = append(s.deltas, d)
		default:
			s.found++
			s.databases = append(s.databases, &database{path: file.Path, modified: file.Modified, named: !entry.Folder, mayBeOther: entry.Folder, lineage: &lineage{}})
		}
		s.seen[file.Path] = true
	}
	return nil
}
