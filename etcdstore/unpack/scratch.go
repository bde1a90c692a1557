package unpack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	temporary "github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// chunkSize is how much is written between two checks of the free space.
const chunkSize = 8 << 20

// scratch holds the private copies, in the temporary folder.
type scratch struct {
	limit, written int64
	// free is nil except in tests.
	free  func(dir string) (int64, error)
	files []io.Closer
	// folder holds the copies that have a name. It is created along with the first of them.
	folder *temporary.Folder
}

// unnamed makes a copy that no crash can leave behind.
// The path is returned even with an error, as the copy then holds what came before it.
func (s *scratch) unnamed(ctx context.Context, content io.Reader, size int64) (string, error) {
	file, err := temporary.NewFile(os.TempDir())
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	s.files = append(s.files, file)
	return file.Path, s.fill(ctx, file.File, content, size)
}

// named makes a copy that SQLite can open, and can find a log beside.
func (s *scratch) named(ctx context.Context, content io.Reader, size int64) (_ string, err error) {
	if s.folder == nil {
		if s.folder, err = temporary.NewFolder("unpack"); err != nil {
			return "", fmt.Errorf("%w: %w", ErrNoRoom, err)
		}
	}
	file, err := os.CreateTemp(s.folder.Path, "db-")
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	s.files = append(s.files, file)
	return file.Name(), s.fill(ctx, file, content, size)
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
	err := room.Disk{Dir: os.TempDir(), Free: s.free}.CheckRest(s.written, more)
	if errors.Is(err, room.ErrReserve) {
		return fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	return err
}

func tooLarge(limit int64) error {
	return fmt.Errorf("%w of %s", ErrTooLarge, amount.Size(limit))
}

// remove deletes every copy. A second call does nothing.
func (s *scratch) remove() (err error) {
	for _, file := range s.files {
		err = errors.Join(err, file.Close())
	}
	if s.folder != nil {
		err = errors.Join(err, s.folder.Close())
	}
	s.files, s.folder = nil, nil
	return err
}
