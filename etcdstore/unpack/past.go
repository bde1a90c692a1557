package unpack

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
)

// WALFile is a file of a member's write-ahead log that was found in an archive.
type WALFile struct {
	// Name is its path in the archive. Path is valid as a [Database]'s is.
	Name, Path string
}

// FindWithWAL is [Find], and also unpacks the WAL files of an archive. If that has no database, the result has no Path.
func FindWithWAL(ctx context.Context, path string, options Options) (*Database, []WALFile, error) {
	var wal []WALFile
	u := newUnpacker(ctx, options)
	u.wal = &wal
	database, err := u.find(path)
	return database, wal, err
}

// IsSealed reports whether a file is encrypted with age.
func IsSealed(path string) bool {
	kind, _ := sniffFile(path) // reading the file fails for the same reason
	return kind == ageFormat || kind == armoredAgeFormat
}

// Unseal copies the content of a file that [IsSealed], whatever that is. The result is valid as a [Database]'s Path is, until the closer is closed.
func Unseal(ctx context.Context, path string, options Options) (_ string, _ io.Closer, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", nil, err
	}
	defer func() { _ = file.Close() }()
	u := newUnpacker(ctx, options)
	content, err := u.unwrap(ageFormat, bufio.NewReader(file))
	if err != nil {
		return "", nil, err
	}
	copied := &Database{scratch: u.scratch}
	copied.Path, err = u.scratch.unnamed(ctx, &checkedReader{ctx: ctx, source: content, read: new(int64), limit: u.Limit}, 0)
	if err != nil {
		return "", nil, errors.Join(err, copied.Close())
	}
	return copied.Path, copied, nil
}

// Kind is what the first bytes of a file say that it is.
type Kind int

// The kinds of file.
const (
	// Other is no backup.
	Other Kind = iota
	// Bare is etcd's database as it is.
	Bare
	// Packed needs [Find], and may turn out to hold no database.
	Packed
)

// KindOf reads only the start of a file.
func KindOf(path string) (Kind, error) {
	if isLZW(path) {
		return Packed, nil
	}
	switch kind, err := sniffFile(path); kind {
	case unknownFormat, sqliteLogFormat:
		return Other, err
	case boltFormat:
		return Bare, err
	default:
		return Packed, err
	}
}

// ReadAll gives the content of a file that may be compressed or encrypted, but is no archive.
func ReadAll(ctx context.Context, path string, options Options) (_ []byte, err error) {
	file, err := options.Access.Open(ctx, path, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	return newUnpacker(ctx, options).readAll(withoutLZW(path, file), 0)
}

func (u *unpacker) readAll(source io.Reader, depth int) ([]byte, error) {
	content := bufio.NewReaderSize(&checkedReader{ctx: u.ctx, source: source, read: new(int64), limit: u.Limit}, headSize)
	head, _ := content.Peek(headSize) // the reader gives any error again on the next read
	kind := sniff(head)
	if !kind.wrapsOneStream() || depth > maxDepth {
		return io.ReadAll(content)
	}
	inner, err := u.unwrap(kind, content)
	if err != nil {
		return nil, err
	}
	defer func() { _ = inner.Close() }()
	return u.readAll(inner, depth+1)
}
