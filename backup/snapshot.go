package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

// ErrNoRoom means that a snapshot would leave the disk, which may be etcd's own, too full.
var ErrNoRoom = errors.New("not enough room for a snapshot")

// SnapshotInfo describes a snapshot that has been verified.
type SnapshotInfo struct {
	Revision int64 `json:"revision"`
	// Keys counts the keys that exist at Revision, not the rows of history.
	Keys int   `json:"keys"`
	Size int64 `json:"size"`
	// Checksum is false for a file that has none, such as a copy of a member's database.
	Checksum bool `json:"checksum"`
}

// SaveSnapshot writes all of etcd to a new file and verifies it. On failure it leaves no file.
// As much as the database's size must stay free afterwards, since etcd needs that to defragment.
func SaveSnapshot(ctx context.Context, disk durable.FS, server etcdstore.Server, path string, progress func(done, total int64)) (SnapshotInfo, error) {
	var info SnapshotInfo
	if err := durable.Absent(path); err != nil {
		return info, err
	}
	status, err := server.Status(ctx)
	if err != nil {
		return info, err
	}
	if err := needRoom(disk, path, status.Size, 2); err != nil {
		return info, err
	}
	return createSnapshot(ctx, disk, path, func(w io.Writer) error {
		stream, err := server.Snapshot(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		_, err = io.Copy(&meter{w: w, total: status.Size, report: progress}, stream)
		return err
	}, func(SnapshotInfo) error { return nil })
}

// SaveRebuilt is [SaveSnapshot] for a cluster as it was at an earlier revision, such as package past rebuilds.
func SaveRebuilt(ctx context.Context, disk durable.FS, rebuilt *etcdstore.Rebuilt, path string) (SnapshotInfo, error) {
	// Room is needed for the database that is built, for its copy with the checksum, and for as much again to stay free.
	if err := needRoom(disk, path, rebuilt.Size(), 3); err != nil {
		return SnapshotInfo{}, err
	}
	return createSnapshot(ctx, disk, path, func(w io.Writer) error {
		return etcdstore.CatchFault(func() error { return rebuilt.WriteSnapshot(ctx, w, filepath.Dir(path)) })
	}, func(info SnapshotInfo) error {
		if info.Keys != rebuilt.Keys || info.Revision != rebuilt.Revision {
			return fmt.Errorf("it has %d keys at revision %d, and should have %d at %d", info.Keys, info.Revision, rebuilt.Keys, rebuilt.Revision)
		}
		return nil
	})
}

func needRoom(disk durable.FS, path string, size, times int64) error {
	free, err := disk.Free(filepath.Dir(path))
	if err == nil && free < times*size {
		err = fmt.Errorf("%w: %s has %s free, and a database of %s needs %d times that", ErrNoRoom,
			filepath.Dir(path), amount.Size(free), amount.Size(size), times)
	}
	return err
}

// createSnapshot gives the file its name only once it has been read back, verified and passed by check.
func createSnapshot(ctx context.Context, disk durable.FS, path string, fill func(io.Writer) error, check func(SnapshotInfo) error) (SnapshotInfo, error) {
	var info SnapshotInfo
	err := durable.Create(disk, path, fill, func(temporary string) error {
		file, err := etcdstore.OpenFile(ctx, temporary)
		if err != nil {
			return err
		}
		if info, err = VerifySnapshot(ctx, file); err == nil && !info.Checksum {
			err = fmt.Errorf("%w: the stream ended before its checksum", etcdstore.ErrTruncated)
		} else if err == nil {
			err = check(info)
		}
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return SnapshotInfo{}, fmt.Errorf("saving a snapshot: %w", err)
	}
	return info, nil
}

// VerifySnapshot checks the checksum of an open file, and that etcd can load it.
func VerifySnapshot(ctx context.Context, file *etcdstore.File) (SnapshotInfo, error) {
	if err := file.Verify(ctx); err != nil {
		return SnapshotInfo{}, err
	}
	if err := file.CheckLoadable(ctx); err != nil {
		return SnapshotInfo{}, err
	}
	status, err := file.Status(ctx)
	if err != nil {
		return SnapshotInfo{}, err
	}
	view, err := file.View(ctx, 0)
	if err != nil {
		return SnapshotInfo{}, err
	}
	info := SnapshotInfo{Revision: view.Revision(), Size: status.Size, Checksum: file.HasChecksum()}
	err = view.Keys(ctx, etcdstore.Span{}, func(string) error {
		info.Keys++
		return nil
	})
	return info, err
}

type meter struct {
	w           io.Writer
	done, total int64
	report      func(done, total int64)
}

func (m *meter) Write(p []byte) (int, error) {
	n, err := m.w.Write(p)
	if m.done += int64(n); m.report != nil {
		m.report(m.done, m.total)
	}
	return n, err
}
