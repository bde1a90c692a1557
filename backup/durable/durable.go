// Package durable writes files that survive a crash. Every backup, snapshot and audit record goes through it.
// A file that grows large is given up before it takes the room that etcd needs on the same disk.
package durable

import (
	"bufio"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

// File is an open file that can be made durable.
type File interface {
	io.WriteCloser
	Sync() error
	Truncate(size int64) error
}

// FS is the file system calls that change the disk. Tests wrap [OS] to fail or to record them. Reads go straight to the disk.
type FS interface {
	// OpenFile takes os.OpenFile's flags, and creates files with mode 0600.
	OpenFile(path string, flag int) (File, error)
	// Mkdir creates one folder with mode 0700.
	Mkdir(path string) error
	Rename(from, to string) error
	Remove(path string) error
	SyncDir(path string) error
	// Free is the number of bytes available in the file system that holds dir.
	Free(dir string) (int64, error)
}

// Write replaces the file at path, so that after a crash it is either as it was or whole.
// check reads the synced temporary file back before it takes the name; it may be nil.
func Write(disk FS, path string, fill func(io.Writer) error, check func(temporary string) error) error {
	return write(disk, path, fill, check, disk.Rename)
}

// Create is [Write] for a new file. If the name is taken, even by a file that appears while this one
// is being written, it fails with [fs.ErrExist] and leaves that file alone. On an [Unnamer], a crash leaves nothing.
func Create(disk FS, path string, fill func(io.Writer) error, check func(temporary string) error) error {
	if err := Absent(path); err != nil {
		return err
	}
	if unnamer, ok := disk.(Unnamer); ok {
		unnamed, release, err := unnamer.Unnamed(filepath.Dir(path))
		if err == nil {
			defer func() { _ = release.Close() }()
			return createUnnamed(disk, unnamer, unnamed, path, fill, check)
		} else if !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return write(disk, path, fill, check, func(temporary, path string) error {
		return explainTaken(path, renameNew(disk, temporary, path))
	})
}

func explainTaken(path string, err error) error {
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w: it appeared while this was being written, and was left as it is", path, fs.ErrExist)
	}
	return err
}

// Unnamer is an [FS] on which a file can be written before it has a name.
type Unnamer interface {
	// Unnamed makes an empty file in dir, which path opens until release is closed. It may fail with [errors.ErrUnsupported].
	Unnamed(dir string) (path string, release io.Closer, err error)
	// Name gives that file a name, or fails with [fs.ErrExist].
	Name(unnamed, path string) error
}

func createUnnamed(disk FS, unnamer Unnamer, unnamed, path string, fill func(io.Writer) error, check func(temporary string) error) error {
	file, err := disk.OpenFile(unnamed, os.O_WRONLY)
	if err != nil {
		return err
	}
	if err = fillAndSync(disk, filepath.Dir(path), file, fill); err == nil && check != nil {
		err = check(unnamed)
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == unnamed {
		failure.Path = path
	}
	if err == nil {
		err = explainTaken(path, unnamer.Name(unnamed, path))
	}
	if err != nil {
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

func fillAndSync(disk FS, dir string, file File, fill func(io.Writer) error) error {
	buffered := bufio.NewWriterSize(room.Disk{Dir: dir, Free: disk.Free}.Writer(file), 1<<20)
	err := fill(buffered)
	if err == nil {
		err = buffered.Flush()
	}
	return finish(file, err)
}

// Absent fails as [Create] would if the name is taken, so that a caller can refuse before it does long work.
func Absent(path string) error {
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s: %w, and is never replaced", path, fs.ErrExist)
	}
	return nil
}

// NewRenamer is an [FS] that can rename without replacing, in one step.
type NewRenamer interface {
	// RenameNew fails with [fs.ErrExist] if to exists, and with [errors.ErrUnsupported] if the file system cannot tell.
	RenameNew(from, to string) error
}

func renameNew(disk FS, from, to string) error {
	if renamer, ok := disk.(NewRenamer); ok {
		if err := renamer.RenameNew(from, to); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	// An empty file claims the name first, so that the rename can replace nothing else. A crash in between leaves the empty file.
	claim, err := disk.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if err = claim.Close(); err == nil {
		err = disk.Rename(from, to)
	}
	if err != nil {
		_ = disk.Remove(to)
	}
	return err
}

func temporaryName(path string) string { return path + "." + rand.Text()[:8] + ".partial" }

func write(disk FS, path string, fill func(io.Writer) error, check func(temporary string) error, rename func(from, to string) error) error {
	temporary := temporaryName(path)
	file, err := disk.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if err = fillAndSync(disk, filepath.Dir(path), file, fill); err == nil && check != nil {
		err = check(temporary)
	}
	if err == nil {
		err = rename(temporary, path)
	}
	if err != nil {
		_ = disk.Remove(temporary)
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

// Append cuts the file at path to keep bytes, adds data and syncs. It creates the file if need be.
func Append(disk FS, path string, keep int64, data []byte) error {
	file, err := disk.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return err
	}
	if err = file.Truncate(keep); err == nil {
		_, err = file.Write(data)
	}
	if err := finish(file, err); err != nil {
		return err
	}
	// The folder is synced every time, because the run that created the file may have died before this step.
	return disk.SyncDir(filepath.Dir(path))
}

func finish(file File, err error) error {
	if err == nil {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		err = closeErr
	}
	return err
}

// Mkdir creates a private folder, unless it exists, and makes its name durable.
func Mkdir(disk FS, path string) error {
	err := disk.Mkdir(path)
	existed := errors.Is(err, fs.ErrExist)
	if err != nil && !existed {
		return err
	}
	// The parent is synced even if the folder existed, as the run that made it may have died before this step.
	err = disk.SyncDir(filepath.Dir(path))
	if existed && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS)) {
		return nil // somebody else made it, in a parent that this user cannot sync
	}
	return err
}

// MkdirAll is [Mkdir] for a folder and each of its parents.
func MkdirAll(disk FS, path string) error {
	parent := filepath.Dir(path)
	if parent == path {
		return nil
	}
	if err := MkdirAll(disk, parent); err != nil {
		return err
	}
	return Mkdir(disk, path)
}
