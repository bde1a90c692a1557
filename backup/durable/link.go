package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// Linker is an [FS] on which a file can have several names.
type Linker interface {
	// Link fails with [os.ErrExist] if path exists.
	Link(existing, path string) error
}

// Link gives a file one more name, in place of any file that has it. It fails with [errors.ErrUnsupported] if disk is no [Linker].
func Link(disk FS, existing, path string) error {
	linker, ok := disk.(Linker)
	if !ok {
		return errors.ErrUnsupported
	}
	// A rename between two names of one file would leave both.
	if isSameFile(existing, path) {
		return nil
	}
	temporary := temporaryName(path)
	if err := linker.Link(existing, temporary); err != nil {
		return err
	}
	if err := disk.Rename(temporary, path); err != nil {
		_ = disk.Remove(temporary)
		return err
	}
	return disk.SyncDir(filepath.Dir(path))
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Lstat(a)
	second, secondErr := os.Lstat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
