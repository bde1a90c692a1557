package scratch

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Linkable makes a file in dir that has no name until [Link] gives it one. Where that cannot be done, it fails with [errors.ErrUnsupported].
func Linkable(dir string) (*File, error) {
	if !hasDescriptors() {
		return nil, errors.ErrUnsupported
	}
	file, err := os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o600)
	switch {
	// A kernel that lacks O_TMPFILE takes this for an attempt to write to the folder.
	case errors.Is(err, unix.EISDIR), errors.Is(err, unix.EINVAL):
		return nil, errors.ErrUnsupported
	case err != nil:
		return nil, err
	}
	return byDescriptor(file), nil
}

// Link names the file at the Path of a [Linkable]. It never replaces a file.
func Link(unnamed, path string) error {
	if err := unix.Linkat(unix.AT_FDCWD, unnamed, unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW); err != nil {
		return &fs.PathError{Op: "link", Path: path, Err: err}
	}
	return nil
}
