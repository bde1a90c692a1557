// Package unpack finds the database in a backup, whatever it is wrapped in.
//
// A format is recognised by its content, and by the file's name only for Gardener's LZW, which has no header. Wrappings may nest: a tar inside zstd
// inside age. A bare database is used where it lies. Anything else is copied to a private temporary file.
//
// [Find] takes a file or a data folder, and gives a [Database]. [Database.Open] reads that as a source of keys, be it etcd's or
// kine's. Close the opened file first and the Database last, which removes the temporary copy.
package unpack

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// DefaultLimit is twice the largest database that etcd recommends.
const DefaultLimit = 16 << 30

// MaxZstdWindow is the most that zstd itself decompresses without being told to. The whole window is held in memory.
const MaxZstdWindow = 128 << 20

// Why a backup cannot be unpacked, besides the errors of package etcdstore.
var (
	ErrTooLarge = errors.New("it unpacks to more than the limit")
	ErrWindow   = errors.New("its zstd window is over the limit of 128 MiB")
	ErrNoRoom   = errors.New("not enough room to unpack it")
	ErrIdentity = errors.New("it is encrypted with age")
	ErrSeveral  = errors.New("it holds several databases")
	ErrDelta    = errors.New("it is a Gardener delta snapshot, a list of changes rather than a database")
	ErrDqlite   = errors.New("it is dqlite data, as MicroK8s keeps, rather than an etcd database")
)

// Options adjust [Find]. The zero value is ready to use.
type Options struct {
	// Identities open a file that is encrypted with age.
	Identities []age.Identity
	// Limit is the most bytes to unpack, for all the files of an archive together; 0 means [DefaultLimit].
	Limit int64
	// Stdin is read if the path is "-".
	Stdin io.Reader
	// Access reaches buckets. It may be nil.
	Access *place.Access
	// Damaged is for salvage. It keeps whatever can be unpacked from a wrapping that breaks off, even without a database header.
	Damaged bool
}

// Database is a bare database file.
type Database struct {
	// Path is valid in this process alone, until Close.
	Path string
	// Name is what a person knows it by, such as "backup.zip (etcd/snapshot)".
	Name string
	// Kine means SQLite rather than etcd's bbolt.
	Kine bool
	// Damage is why the copy is incomplete. It is set only under [Options.Damaged].
	Damage error
	// WillVerify may be set before Open, to start on the checksum early.
	WillVerify bool

	scratch *scratch
}

// Find locates the one database in a file, a folder, an object at s3://BUCKET/KEY, or standard input.
func Find(ctx context.Context, path string, options Options) (*Database, error) {
	return newUnpacker(ctx, options).find(path)
}

func newUnpacker(ctx context.Context, options Options) *unpacker {
	options.Limit = cmp.Or(options.Limit, DefaultLimit)
	return &unpacker{ctx: ctx, Options: options, scratch: &scratch{limit: options.Limit}}
}

// Open reads the database. Close the file before the database.
func (d *Database) Open(ctx context.Context) (*etcdstore.File, error) {
	if !d.Kine {
		return etcdstore.OpenWith(ctx, d.Path, etcdstore.OpenOptions{Name: d.Name, WillVerify: d.WillVerify})
	}
	file, err := kine.Read(ctx, d.Path, d.Name)
	// SQLite's copy needs a name, and so would outlive a crash. It is removed now, while SQLite holds it open.
	return file, errors.Join(err, d.Close())
}

// Close removes whatever was unpacked.
func (d *Database) Close() error { return d.scratch.remove() }

type unpacker struct {
	Options
	ctx     context.Context
	scratch *scratch
	// wal collects the WAL files of an archive, unless it is nil.
	wal *[]WALFile
	// read and stated count, for each depth of wrapping, the bytes that were unpacked and those that archives say they hold.
	// All streams of one depth share the limit, so many small archives inside one get no more than a single large one.
	read, stated [maxDepth + 1]int64
}

func (u *unpacker) find(path string) (*Database, error) {
	name := path
	var found *Database
	var err error
	switch {
	case path == "-":
		name = "standard input"
		found, err = u.fromPipe(u.Stdin)
	case place.IsRemote(path):
		found, err = u.fromRemote(path)
	default:
		found, err = u.fromPath(path)
	}
	if err != nil {
		if _, namesItself := err.(*os.PathError); !namesItself { //nolint:errorlint // a wrapped one names some other file
			err = fmt.Errorf("%s: %w", name, err)
		}
		return nil, errors.Join(cmp.Or(u.ctx.Err(), err), u.scratch.remove())
	}
	if found.Name != "" {
		name += " (" + found.Name + ")"
	}
	found.Name, found.scratch = name, u.scratch
	return found, nil
}

func (u *unpacker) fromPath(path string) (found *Database, err error) {
	// O_NONBLOCK keeps a named pipe without a writer from blocking the open.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return u.fromFolder(path)
	case !info.Mode().IsRegular():
		return u.fromPipe(file)
	}
	content := bufio.NewReaderSize(file, headSize)
	head, _ := content.Peek(headSize) // a failure shows again on the next read
	switch kind := sniff(head); {
	case kind == boltFormat, kind == unknownFormat && u.Damaged && !isLZW(path):
		return &Database{Path: path}, nil
	case kind == sqliteFormat:
		return u.fromSQLite(path, info.Size(), head)
	case kind == zipFormat:
		found, err = u.fromZip(file, info.Size(), layer{})
	default:
		found, err = u.fromStream(withoutLZW(path, content), layer{})
	}
	// A tar has no checksum that would show a mix of two files.
	if now, statErr := file.Stat(); statErr == nil && (now.Size() != info.Size() || !now.ModTime().Equal(info.ModTime())) {
		return nil, etcdstore.ErrOverwritten
	}
	return found, err
}

func (u *unpacker) fromRemote(path string) (*Database, error) {
	entry, err := u.Access.Stat(u.ctx, path)
	if err != nil {
		return nil, err
	} else if entry.Folder {
		return nil, fmt.Errorf("%w: it is a folder, so name one of the backups that `etcdrescue snapshot list` shows in it", etcdstore.ErrNotSnapshot)
	}
	content, err := u.Access.Open(u.ctx, path, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	return u.fromStream(withoutLZW(path, content), layer{})
}

// fromPipe lets an interrupt end a read that cannot itself be cancelled.
func (u *unpacker) fromPipe(source io.Reader) (*Database, error) {
	reader, writer := io.Pipe()
	defer func() { _ = reader.Close() }()
	defer context.AfterFunc(u.ctx, func() { _ = reader.Close() })()
	go func() {
		_, err := io.Copy(writer, source)
		_ = writer.CloseWithError(err)
	}()
	return u.fromStream(reader, layer{})
}

// fromSQLite copies a database only if reading it in place would leave a file beside it.
func (u *unpacker) fromSQLite(path string, size int64, head []byte) (*Database, error) {
	path, err := filepath.EvalSymlinks(path) // the log lies beside the real file
	if err != nil {
		return nil, err
	}
	log, err := os.Open(path + "-wal")
	if errors.Is(err, os.ErrNotExist) {
		if declared := declaredSize(head); size < declared && !u.Damaged {
			return nil, fmt.Errorf("%w: it has %d bytes and its header says %d", kine.ErrDamaged, size, declared)
		}
		return &Database{Path: path, Kine: true}, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	if _, err := os.Stat(path + "-shm"); err == nil {
		return &Database{Path: path, Kine: true}, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	found, err := u.fromStream(file, layer{size: size})
	if err != nil {
		return nil, err
	}
	logCopy, err := u.scratch.named(u.ctx, log, 0)
	if err != nil {
		return nil, err
	}
	return found, os.Rename(logCopy, found.Path+"-wal")
}
