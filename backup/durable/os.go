package durable

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// OS is the real file system.
type OS struct{}

// OpenFile implements [FS].
func (OS) OpenFile(path string, flag int) (File, error) { return os.OpenFile(path, flag, 0o600) }

// Mkdir implements [FS].
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o700) }

// Rename implements [FS].
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// RenameNew implements [NewRenamer] with a hard link, which unlike a rename never replaces its target, even over NFS.
func (OS) RenameNew(from, to string) error {
	err := os.Link(from, to)
	if errors.Is(err, unix.EPERM) {
		return errors.ErrUnsupported // how Linux says that a file system, such as FAT, has no hard links
	} else if err != nil {
		return err
	}
	return os.Remove(from)
}

// Remove implements [FS].
func (OS) Remove(path string) error { return os.Remove(path) }

// SyncDir implements [FS].
func (OS) SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Free implements [FS].
func (OS) Free(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}
