package etcdstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// ErrOverwritten means that a file was written to while it was open, so what was read may be a mix of two files.
var ErrOverwritten = errors.New("the file was overwritten while it was being read")

// mappedFile is a whole file in memory. Its bytes change if someone writes to the file.
type mappedFile struct {
	data []byte
	name string
	file *os.File
	// opened is the file's size and time when it was mapped.
	opened fs.FileInfo
}

// mapFile maps a whole file read-only. Errors call it name.
func mapFile(path, name string) (mappedFile, error) {
	mapped, err := mapEvenIfInUse(path, name)
	if err != nil {
		return mappedFile{}, err
	}
	// A member holds an exclusive lock, and rewrites pages under any reader.
	// The shared lock is dropped at once so that it never keeps a member from starting.
	if err := unix.Flock(int(mapped.file.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return mappedFile{}, errors.Join(fmt.Errorf("%s: %w", name, ErrInUse), mapped.unmap())
	}
	_ = unix.Flock(int(mapped.file.Fd()), unix.LOCK_UN)
	return mapped, nil
}

func mapEvenIfInUse(path, name string) (_ mappedFile, err error) {
	// O_NONBLOCK keeps a named pipe from blocking the open.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return mappedFile{}, err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
		}
	}()
	info, err := file.Stat()
	switch {
	case err != nil:
		return mappedFile{}, err
	case !info.Mode().IsRegular():
		return mappedFile{}, fmt.Errorf("%s: %w: it is not a regular file", name, ErrNotSnapshot)
	case info.Size() == 0:
		return mappedFile{}, fmt.Errorf("%s: %w", name, ErrEmpty)
	}
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return mappedFile{}, fmt.Errorf("mapping %s: %w", name, err)
	}
	return mappedFile{data: data, name: name, file: file, opened: info}, nil
}

// checkUnchanged looks at the open file rather than its path, as a file that is renamed or replaced keeps its bytes.
func (m *mappedFile) checkUnchanged() error {
	if m == nil || m.file == nil {
		return nil
	}
	now, err := m.file.Stat()
	if err != nil {
		return err
	}
	if now.Size() != m.opened.Size() || !now.ModTime().Equal(m.opened.ModTime()) {
		return fmt.Errorf("%s: %w", m.name, ErrOverwritten)
	}
	return nil
}

// read runs a function that reads the mapped bytes, and fails if they were cut short or overwritten meanwhile.
func (m *mappedFile) read(use func() error) error { return m.explain(CatchFault(use)) }

// explain replaces the outcome of a read if the file has changed: neither its success nor the damage that it found can be believed.
func (m *mappedFile) explain(err error) error {
	if errors.Is(err, ErrVanished) {
		return err
	}
	return cmp.Or(m.checkUnchanged(), err)
}

// unmap releases the file. A second call does nothing.
func (m *mappedFile) unmap() error {
	if m.data == nil {
		return nil
	}
	data, file := m.data, m.file
	m.data, m.file = nil, nil
	return errors.Join(unix.Munmap(data), file.Close())
}
