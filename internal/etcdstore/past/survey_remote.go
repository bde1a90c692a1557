package past

import (
	"context"
	"errors"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// discoveredBucketWait keeps a bucket that nobody asked for from holding up a rescue.
const discoveredBucketWait = 10 * time.Second

// ofMember matches the rest of a member's folder. Its database may be in use, and a copy of that could be torn.
var ofMember = regexp.MustCompile(`/member/snap/|/db/etcd/(config|name)$`)

// visitRemote goes by names alone, as a look at each file would cost a request.
func (s *surveyor) visitRemote(path string, named bool) error {
	ctx, access := s.ctx, s.options.Unpack.Access
	if !named && place.IsBucket(path) {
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
		slash := strings.LastIndex(file.Path, "/")
		_, isWAL := walfile.Sequence(file.Path[slash+1:])
		switch d := deltaNamed(file.Path); {
		case inArchive && entry.Folder:
			at.Run, at.File = "", ""
			if err := s.addArchive(at); err != nil {
				return err
			}
		case s.seen[file.Path]:
			s.found++
		case entry.Folder && (unfinished.MatchString(file.Path) || unpack.IsBesideBackups(path, file.Path) || ofMember.MatchString(file.Path)):
		case isWAL:
			s.found++
			s.addWALFile(file.Path[:slash], walfile.File{Name: file.Path[slash+1:], Path: file.Path}).noteFile(file.Size, file.Modified)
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
