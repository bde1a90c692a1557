package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/amount"
)

const (
	// chunkSize is how much is written between two checks of the free space.
	chunkSize = 8 << 20
	// As much as was unpacked must stay free, up to maxReserve, since the disk may be etcd's own.
	maxReserve = 1 << 30
)

// scratch holds the private copies, in the temporary folder.
type scratch struct {
	limit, written int64
	free           func(dir string) (int64, error)
	files          []*os.File
	// dir holds the copies that have a name. It is created along with the first of them.
	dir string
}

// unnamed makes a copy that no crash can leave behind, on a system that can open a file by its descriptor.
// The path is returned even with an error, as the copy then holds what came before it.
func (s *scratch) unnamed(ctx context.Context, content io.Reader, size int64) (string, error) {
	const descriptors = "/proc/self/fd"
	if _, err := os.Stat(descriptors); err != nil {
		return s.named(ctx, content, size)
	}
	file, err := s.create(os.TempDir())
	if err != nil {
		return "", err
	}
	if err := os.Remove(file.Name()); err != nil {
		return "", err
	}
	return fmt.Sprintf("%s/%d", descriptors, file.Fd()), s.fill(ctx, file, content, size)
}

// named makes a copy that SQLite can open, and can find a log beside.
func (s *scratch) named(ctx context.Context, content io.Reader, size int64) (_ string, err error) {
	if s.dir == "" {
		if s.dir, err = os.MkdirTemp("", "etcdrescue-unpack-"); err != nil {
			return "", fmt.Errorf("%w: %w", ErrNoRoom, err)
		}
	}
	file, err := s.create(s.dir)
	if err != nil {
		return "", err
	}
	return file.Name(), s.fill(ctx, file, content, size)
}

func (s *scratch) create(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "etcdrescue-unpack-")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	s.files = append(s.files, file)
	return file, nil
}

// fill copies content, checking the limit and the free space as it goes. size is the expected length,
// which lets it refuse before it writes anything; it may be too low, or 0.
func (s *scratch) fill(ctx context.Context, file *os.File, content io.Reader, size int64) error {
	for ctx.Err() == nil {
		if err := s.checkRoom(max(size, 0)); err != nil {
			return err
		}
		n, err := io.CopyN(file, content, chunkSize)
		s.written, size = s.written+n, size-n
		switch {
		case err == io.EOF: //nolint:errorlint // a wrapped EOF is a decoder's complaint
			return nil
		case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
			return fmt.Errorf("%w: %s is full", ErrNoRoom, os.TempDir())
		case err != nil:
			return err
		}
	}
	return ctx.Err()
}

func (s *scratch) checkRoom(more int64) error {
	if more > s.limit-s.written {
		return tooLarge(s.limit)
	}
	free, err := s.free(os.TempDir())
	if err != nil {
		return err
	}
	if needed := more + min(s.written+more, maxReserve); free < needed {
		return fmt.Errorf("%w: %s has %s free, and needs %s", ErrNoRoom, os.TempDir(), amount.Size(free), amount.Size(needed))
	}
	return nil
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w of %s", ErrTooLarge, amount.Size(limit))
}

func freeSpace(dir string) (int64, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return 0, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

// remove deletes every copy. A second call does nothing.
func (s *scratch) remove() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	if s.dir != "" {
		err = errors.Join(err, os.RemoveAll(s.dir))
	}
	s.files, s.dir = nil, ""
	return err
}
