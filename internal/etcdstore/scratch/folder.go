package scratch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"golang.org/x/sys/unix"
)

// folderName matches only what [NewFolder] makes. An earlier release's folders have no lock that would show them to be in use.
var folderName = regexp.MustCompile(`^etcdrescue-[a-z]+-[0-9]+\.scratch$`)

// Folder is a private folder in the system's temporary one.
type Folder struct {
	Path string
	// held has the lock that shows the run to be alive. The kernel drops it when the process dies.
	held *os.File
}

// NewFolder makes a folder. purpose is one word in lower case, for its name.
func NewFolder(purpose string) (*Folder, error) {
	for {
		path, err := os.MkdirTemp("", "etcdrescue-"+purpose+"-*.scratch")
		if err != nil {
			return nil, err
		}
		held, err := hold(path)
		// Another run's sweep may come between the two steps.
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EWOULDBLOCK) {
			continue
		}
		if held == nil {
			return nil, errors.Join(err, os.Remove(path))
		}
		return &Folder{Path: path, held: held}, nil
	}
}

// hold opens and locks a folder. On a file system without locks it gives both the folder and an error: nothing sweeps there.
func hold(path string) (*os.File, error) {
	folder, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	lockErr := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(lockErr, unix.EWOULDBLOCK) {
		return nil, errors.Join(lockErr, folder.Close())
	}
	if _, err := os.Lstat(path); err != nil {
		return nil, errors.Join(err, folder.Close())
	}
	return folder, lockErr
}

// Close removes the folder with all that is in it. A second call does nothing.
func (f *Folder) Close() error {
	if f.held == nil {
		return nil
	}
	err := errors.Join(os.RemoveAll(f.Path), f.held.Close())
	f.held = nil
	return err
}

// Sweep removes the folders that this user's dead runs have left.
func Sweep() (err error) {
	entries, _ := os.ReadDir(os.TempDir()) // no run has left anything in a folder that is not there
	for _, entry := range entries {
		if !entry.IsDir() || !folderName.MatchString(entry.Name()) || !isOwn(entry) {
			continue
		}
		path := filepath.Join(os.TempDir(), entry.Name())
		held, lockErr := hold(path)
		if held == nil {
			continue
		}
		if lockErr == nil {
			if failure := os.RemoveAll(path); failure != nil {
				err = errors.Join(err, fmt.Errorf("removing what an earlier run left: %w", failure))
			}
		}
		_ = held.Close()
	}
	return err
}

func isOwn(entry fs.DirEntry) bool {
	info, err := entry.Info()
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}
