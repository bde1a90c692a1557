package etcdstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// What can be wrong with a database file.
var (
	ErrEmpty       = errors.New("the file is empty")
	ErrNotSnapshot = errors.New("not an etcd snapshot")
	ErrTruncated   = errors.New("the file is truncated")
	ErrChecksum    = errors.New("the checksum is wrong")
	ErrDamaged     = errors.New("the database is damaged")
	ErrInUse       = errors.New("a running etcd has the file locked")
)

// File is a saved snapshot, a copy of a member's database, or the history read from another kind of
// database. It is opened read-only and never modified.
type File struct {
	revisions
	// over is the source that a [FileOver] closes.
	over io.Closer
	mappedFile
	path   string
	status Status
	meta   fileMeta
	alarms []MemberAlarm

	// background is the prefetch and the checksum. They read the mapped bytes, so they must end before those are unmapped.
	background sync.WaitGroup
	stop       context.CancelFunc
	// verified is closed once verdict is set. It is nil unless the checksum was started on opening.
	verified chan struct{}
	verdict  error
}

// revisions is the part of a [Source] that reads keys.
type revisions interface {
	View(ctx context.Context, revision int64) (View, error)
	Oldest(ctx context.Context) (int64, error)
}

// OpenOptions are for [OpenWith].
type OpenOptions struct {
	// Name is what errors call the file, if it is an unpacked copy of another.
	Name string
	// WillVerify starts on the checksum at once, while the file is still being read. [File.Verify] gives the result.
	WillVerify bool
}

// OpenFile opens a bare database file and checks its structure. It leaves the checksum to [File.Verify].
func OpenFile(ctx context.Context, path string) (*File, error) {
	return OpenWith(ctx, path, OpenOptions{})
}

// OpenWith is [OpenFile] with options.
func OpenWith(ctx context.Context, path string, options OpenOptions) (*File, error) {
	name := cmp.Or(options.Name, path)
	mapped, err := mapFile(path, name)
	if err != nil {
		return nil, err
	}
	untilClosed, stop := context.WithCancel(context.WithoutCancel(ctx))
	f := &File{mappedFile: mapped, path: path, stop: stop}
	f.background.Go(func() { prefetch(untilClosed, mapped.data) })
	if options.WillVerify {
		f.verified = make(chan struct{})
		f.background.Go(func() {
			f.verdict = f.verify(untilClosed)
			close(f.verified)
		})
	}
	if err := f.named(CatchFault(func() error { return f.load(ctx) })); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// named puts the file's name before an error, or replaces the outcome if the file has changed.
func (f *File) named(err error) error {
	if err != nil {
		err = fmt.Errorf("%s: %w", f.name, err)
	}
	return f.explain(err)
}

// FileOf serves a history that was read from a database other than etcd's. Events are in revision order.
// It has no Path and no checksum.
func FileOf(events []Event, newest, compacted int64, status Status) *File {
	var table eventTable
	for _, e := range events {
		table.add(e)
	}
	return &File{revisions: newEventLog(table, newest, compacted), status: status, stop: func() {}}
}

// FileOver is [FileOf] for a database that is read as it is needed. Closing the file closes source.
func FileOver(ctx context.Context, source Source) (*File, error) {
	status, err := source.Status(ctx)
	if err != nil {
		return nil, err
	}
	return &File{revisions: source, over: source, status: status, stop: func() {}}, nil
}

func (f *File) load(ctx context.Context) error {
	db, err := boltfile.Open(f.data)
	if err != nil {
		return fmt.Errorf("%w: it has no bbolt header", ErrNotSnapshot)
	}
	size := int64(len(f.data))
	if size < db.Size() {
		return fmt.Errorf("%w: it has %d bytes and its header says %d", ErrTruncated, size, db.Size())
	}
	if !endsCleanly(f.data) {
		return fmt.Errorf("%w, or has had bytes added: it ends in neither a whole page nor a whole checksum", ErrTruncated)
	}
	if db.BadMeta {
		return fmt.Errorf("%w: a meta page is unreadable, and the other may be out of date", ErrDamaged)
	}
	f.status.Size = size - size%sectorSize
	err = f.readBuckets(ctx, db)
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case errors.Is(err, boltfile.ErrNoBucket):
		return fmt.Errorf("%w: it is a bbolt database, but has %w", ErrNotSnapshot, err)
	}
	return fmt.Errorf("%w: %w", ErrDamaged, err)
}

func (f *File) readBuckets(ctx context.Context, db *boltfile.DB) error {
	var events eventTable
	var keys keyArena
	var newest int64
	used, err := db.Walk("key", func(key, row []byte) error {
		e, err := keys.parseRow(key, row)
		if err != nil {
			return err
		}
		newest = e.ModRevision
		if e.Key != "" {
			events.add(e)
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	f.status.SizeInUse = used
	if f.meta, err = readMeta(db); err != nil {
		return err
	}
	f.status.Version = f.meta.version
	log := newEventLog(events, newest, f.meta.compacted)
	log.file, f.revisions = &f.mappedFile, log
	_, err = db.Walk("alarm", func(key, _ []byte) error {
		var alarm etcdserverpb.AlarmMember
		if err := proto.Unmarshal(key, &alarm); err != nil {
			return fmt.Errorf("an alarm cannot be read: %w", err)
		}
		f.status.Alarms = addAlarm(f.status.Alarms, alarm.GetAlarm())
		f.alarms = append(f.alarms, MemberAlarm{alarm.GetMemberID(), Alarm(alarm.GetAlarm().String())})
		return nil
	})
	if errors.Is(err, boltfile.ErrNoBucket) {
		return nil
	}
	return err
}

func addAlarm(alarms []Alarm, raised etcdserverpb.AlarmType) []Alarm {
	if alarm := Alarm(raised.String()); raised != etcdserverpb.AlarmType_NONE && !slices.Contains(alarms, alarm) {
		return append(alarms, alarm)
	}
	return alarms
}

// Path is the bare database file, for code in this process that must read it itself. It is empty for a [FileOf].
func (f *File) Path() string { return f.path }

// sectorSize divides every page size. As in etcdutl, the bytes that are left over are the checksum.
const sectorSize = 512

// endsCleanly reports whether a file ends with a whole page or a whole checksum.
func endsCleanly(data []byte) bool {
	extra := len(data) % sectorSize
	return extra == 0 || extra == sha256.Size
}

// HasChecksum reports whether the file ends in a SHA-256. A saved snapshot does; a copy of a member's database does not.
func (f *File) HasChecksum() bool { return len(f.data)%sectorSize == sha256.Size }

// Verify checks the checksum, if the file has one. It may run while views are read.
func (f *File) Verify(ctx context.Context) error {
	if f.verified == nil {
		return f.verify(ctx)
	}
	select {
	case <-f.verified:
		return f.verdict
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *File) verify(ctx context.Context) error {
	if !f.HasChecksum() {
		return nil
	}
	split := len(f.data) - sha256.Size
	sum := sha256.New()
	return f.named(CatchFault(func() error {
		for chunk := range slices.Chunk(f.data[:split], 1<<20) {
			if err := ctx.Err(); err != nil {
				return err
			}
			sum.Write(chunk)
		}
		if !bytes.Equal(sum.Sum(nil), f.data[split:]) {
			return fmt.Errorf("%w: the file has changed since it was saved", ErrChecksum)
		}
		return nil
	}))
}

// CheckUnchanged gives [ErrOverwritten] if the file was written to since it was opened. Every read through a view ends with
// this check. Call it after using [File.Path], or values that were kept from a walk.
func (f *File) CheckUnchanged() error { return f.checkUnchanged() }

// Status describes the database.
func (f *File) Status(context.Context) (Status, error) { return f.status, nil }

// Close releases the file. Values read from it must not be used afterwards.
func (f *File) Close() error {
	if f.over != nil {
		return f.over.Close()
	}
	f.stop()
	f.background.Wait()
	return f.unmap()
}
