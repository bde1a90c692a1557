package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// ErrNoRoom means that a snapshot would leave the disk, which may be etcd's own, too full.
var ErrNoRoom = errors.New("not enough room for a snapshot")

// SnapshotInfo describes a snapshot that has been verified.
type SnapshotInfo struct {
	Revision int64 `json:"revision"`
	// Oldest is the revision at which its history begins.
	Oldest int64 `json:"oldestRevision"`
	// Keys counts the keys that exist at Revision, not the rows of history.
	Keys int   `json:"keys"`
	Size int64 `json:"size"`
	// Checksum is false for a file that has none, such as a copy of a member's database.
	Checksum bool `json:"checksum"`
	// Sealed is set if it was just written through age.
	Sealed   bool `json:"sealed,omitempty"`
	Redacted bool `json:"redacted,omitempty"`
}

// SaveSnapshot writes all of etcd to a new file, as [CreateSnapshot] does.
func SaveSnapshot(ctx context.Context, disk durable.FS, server etcdstore.Server, path string, progress func(done, total int64), recipients ...age.Recipient) (SnapshotInfo, error) {
	if err := durable.Absent(path); err != nil {
		return SnapshotInfo{}, err
	}
	status, err := server.Status(ctx)
	if err != nil {
		return SnapshotInfo{}, err
	}
	return CreateSnapshot(ctx, disk, path, Draft{Size: status.Size, Write: func(w io.Writer, _ string) error {
		stream, err := server.Snapshot(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		_, err = io.Copy(&meter{w: w, total: status.Size, report: progress}, stream)
		return err
	}}, recipients...)
}

// SaveRebuilt is [SaveSnapshot] for a cluster as it was at an earlier revision, such as package past rebuilds.
func SaveRebuilt(ctx context.Context, disk durable.FS, rebuilt *etcdstore.Rebuilt, path string, recipients ...age.Recipient) (SnapshotInfo, error) {
	return CreateSnapshot(ctx, disk, path, Draft{
		Size: rebuilt.Size(), Built: true,
		Write: func(w io.Writer, dir string) error { return rebuilt.WriteSnapshot(ctx, w, dir) },
		Check: func(info SnapshotInfo) error { return info.Expect(rebuilt.Keys, rebuilt.Revision) },
	}, recipients...)
}

// Expect fails unless the snapshot has that many keys, at that revision.
func (info SnapshotInfo) Expect(keys int, revision int64) error {
	if info.Keys != keys || info.Revision != revision {
		return fmt.Errorf("it has %d keys at revision %d, and should have %d at %d", info.Keys, info.Revision, keys, revision)
	}
	return nil
}

// Draft is a snapshot that is yet to be written.
type Draft struct {
	// Size is about how large it will be. Built means that Write first builds as much again, in a temporary file in dir.
	Size  int64
	Built bool
	Write func(w io.Writer, dir string) error
	// Check may refuse what was written. It may be nil.
	Check func(SnapshotInfo) error
}

// CreateSnapshot writes a new file, and gives it its name only once it has been verified. On failure it leaves no file.
// What etcd needs must stay free on the disk. With recipients the file is sealed, and its content has no name in the clear.
func CreateSnapshot(ctx context.Context, disk durable.FS, path string, draft Draft, recipients ...age.Recipient) (info SnapshotInfo, err error) {
	if len(recipients) > 0 {
		info, err = draft.createSealed(ctx, disk, path, recipients)
	} else {
		info, err = draft.create(ctx, disk, path)
	}
	switch {
	case errors.Is(err, room.ErrReserve):
		return SnapshotInfo{}, fmt.Errorf("%w: %w", ErrNoRoom, err)
	case err != nil:
		return SnapshotInfo{}, fmt.Errorf("saving a snapshot: %w", err)
	}
	return info, nil
}

func (d Draft) create(ctx context.Context, disk durable.FS, path string) (info SnapshotInfo, err error) {
	dir := filepath.Dir(path)
	if err := d.diskOf(disk, dir).Check(d.peakSize()); err != nil {
		return info, err
	}
	err = durable.Create(disk, path, func(w io.Writer) error { return d.write(w, dir) }, func(temporary string) (err error) {
		info, err = d.verify(ctx, temporary, path)
		return err
	})
	return info, err
}

// createSealed verifies a copy in the clear, as nothing here can open the sealed file. That copy stays off the file's disk,
// which may be a share or be taken away. Both are written in one pass: to seal the copy afterwards takes a fifth longer.
func (d Draft) createSealed(ctx context.Context, disk durable.FS, path string, recipients seal.Recipients) (info SnapshotInfo, err error) {
	target, temporary := d.diskOf(disk, filepath.Dir(path)), d.diskOf(disk, os.TempDir())
	if err := errors.Join(durable.Absent(path), target.Check(d.Size)); err != nil {
		return info, err
	}
	needed := d.peakSize()
	if temporary.IsSameAs(target) {
		needed += d.Size
	}
	if err := temporary.Check(needed); err != nil {
		return info, fmt.Errorf("a sealed one needs a copy in TMPDIR, to be verified: %w", err)
	}
	plain, err := scratch.NewFile(temporary.Dir)
	if err != nil {
		return info, err
	}
	defer func() { err = errors.Join(err, plain.Close()) }()
	err = recipients.Create(disk, path, func(sealed io.Writer) (err error) {
		if err := d.write(io.MultiWriter(temporary.Writer(plain), sealed), temporary.Dir); err != nil {
			return err
		}
		info, err = d.verify(ctx, plain.Path, path)
		return err
	})
	info.Sealed = true
	return info, err
}

func (d Draft) diskOf(disk durable.FS, dir string) room.Disk {
	return room.Disk{Dir: dir, Database: d.Size, Free: disk.Free}
}

func (d Draft) peakSize() int64 {
	if d.Built {
		return 2 * d.Size
	}
	return d.Size
}

func (d Draft) write(w io.Writer, dir string) error {
	return etcdstore.CatchFault(func() error { return d.Write(w, dir) })
}

func (d Draft) verify(ctx context.Context, temporary, name string) (SnapshotInfo, error) {
	file, err := etcdstore.OpenWith(ctx, temporary, etcdstore.OpenOptions{Name: name, WillVerify: true})
	if err != nil {
		return SnapshotInfo{}, err
	}
	info, err := VerifySnapshot(ctx, file)
	if err == nil && !info.Checksum {
		err = fmt.Errorf("%w: the stream ended before its checksum", etcdstore.ErrTruncated)
	} else if err == nil && d.Check != nil {
		err = d.Check(info)
	}
	return info, errors.Join(err, file.Close())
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
	info := SnapshotInfo{Revision: view.Revision(), Size: status.Size, Checksum: file.HasChecksum(), Redacted: file.IsRedacted()}
	if info.Oldest, err = file.Oldest(ctx); err != nil {
		return SnapshotInfo{}, err
	}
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
