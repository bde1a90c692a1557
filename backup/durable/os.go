package durable

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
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
func (OS) SyncDir(path string) error { return syncPath(path) }

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Free implements [FS].
func (OS) Free(dir string) (int64, error) { return room.Free(dir) }

// Unnamed implements [Unnamer].
func (OS) Unnamed(dir string) (path string, release io.Closer, err error) {
	file, err := scratch.Linkable(dir)
	if err != nil {
		return "", nil, err
	}
	return file.Path, file, nil
}

// Name implements [Unnamer]. The file is synced again, as the count of its names is kept with it and not with the folder.
func (OS) Name(unnamed, path string) error {
	if err := scratch.Link(unnamed, path); err != nil {
		return err
	}
	return syncPath(unnamed)
}

// Link implements [Linker].
func (OS) Link(existing, path string) error { return os.Link(existing, path) }
