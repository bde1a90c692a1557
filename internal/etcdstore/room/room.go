// Package room is the one rule for writing a large file: any disk may be etcd's own, so what etcd needs must stay free on it.
//
// etcd dies if it cannot allocate its next WAL file, and it defragments by writing a second copy of its database.
package room

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/amount"
)

const (
	// WALFiles is two of etcd's 64 MB files. It allocates each one ahead of its use, and purges the oldest only some time afterwards.
	WALFiles = 2 * 64_000_000
	// Small is the most that is written without asking, so that a nearly full disk never stops the backup of a few keys.
	Small = 1 << 20
	// step is how much a [Disk.Writer] writes between two looks at the disk.
	step = 8 << 20
)

// ErrReserve means that a file would take the room that is kept for etcd.
var ErrReserve = errors.New("the disk may be etcd's own")

// Disk is the file system that holds a folder.
type Disk struct {
	// Dir need not exist yet.
	Dir string
	// Database is the size of etcd's database. Where that is not known it is 0, and the file that is written stands in for it.
	Database int64
	// Free may replace [Free].
	Free func(dir string) (int64, error)
}

// Reserve is what must stay free beside a database of some size.
func Reserve(database int64) int64 { return WALFiles + database }

// Check fails with [ErrReserve] unless a file of some size leaves the reserve free.
func (d Disk) Check(size int64) error { return d.CheckRest(0, size) }

// CheckRest is [Disk.Check] for a file of which some has been written already.
func (d Disk) CheckRest(written, more int64) error {
	if written+more <= Small {
		return nil
	}
	if d.Free == nil {
		d.Free = Free
	}
	if d.Database == 0 {
		d.Database = written + more
	}
	d.Dir = nearestExisting(d.Dir)
	free, err := d.Free(d.Dir)
	if err != nil {
		return err
	}
	reserve := Reserve(d.Database)
	if free-more >= reserve || (free >= more && isTooSmallForEtcd(d.Dir)) {
		return nil
	}
	return fmt.Errorf("%s has %s free, and this needs %s; %w, so %s must stay free for its next WAL files and to defragment",
		d.Dir, amount.Size(free), amount.Size(more), ErrReserve, amount.Size(reserve))
}

// IsSameAs is true if two folders are known to be on one file system, so that their files must fit together.
func (d Disk) IsSameAs(other Disk) bool {
	var own, others unix.Stat_t
	err := errors.Join(unix.Stat(nearestExisting(d.Dir), &own), unix.Stat(nearestExisting(other.Dir), &others))
	return err == nil && own.Dev == others.Dev
}

func nearestExisting(dir string) string {
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

// Writer passes writes on while they leave the reserve free. It is for a file whose size is not known, or a disk that others fill too.
func (d Disk) Writer(w io.Writer) io.Writer { return &writer{disk: d, w: w, allowed: Small} }

type writer struct {
	disk             Disk
	w                io.Writer
	written, allowed int64
}

func (w *writer) Write(p []byte) (int, error) {
	if size := int64(len(p)); w.written+size > w.allowed {
		if err := w.disk.CheckRest(w.written, size); err != nil {
			return 0, err
		}
		w.allowed = w.written + size
		// Near the reserve, each write is checked.
		if w.disk.CheckRest(w.written, size+step) == nil {
			w.allowed += step
		}
	}
	n, err := w.w.Write(p)
	w.written += int64(n)
	return n, err
}

// Free is the number of bytes available in the file system that holds dir.
func Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

// isTooSmallForEtcd is true of a file system, such as a container's /tmp, on which etcd could not even start.
func isTooSmallForEtcd(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && stat.Blocks > 0 && stat.Blocks*uint64(stat.Bsize) < WALFiles
}
