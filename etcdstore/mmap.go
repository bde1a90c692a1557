package etcdstore

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// mapFile maps a whole file read-only. Errors call it name.
func mapFile(path, name string) ([]byte, error) {
	// O_NONBLOCK keeps a named pipe from blocking the open.
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s: %w: it is not a regular file", name, ErrNotSnapshot)
	case info.Size() == 0:
		return nil, fmt.Errorf("%s: %w", name, ErrEmpty)
	}
	// A member holds an exclusive lock, and rewrites pages under any reader.
	// The shared lock is dropped at once so that it never keeps a member from starting.
	if err := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("%s: %w", name, ErrInUse)
	}
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	data, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", name, err)
	}
	return data, nil
}

func unmapFile(data []byte) error {
	if data == nil {
		return nil
	}
	return unix.Munmap(data)
}
