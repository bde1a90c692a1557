package unpack

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"

	"filippo.io/age/armor"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// headSize reaches bbolt's second meta page at the largest page size.
const headSize = 128 << 10

type format int

const (
	unknownFormat format = iota
	boltFormat
	sqliteFormat
	sqliteLogFormat
	gzipFormat
	zlibFormat
	zstdFormat
	bzip2Format
	ageFormat
	armoredAgeFormat
	zipFormat
	tarFormat
)

// wrapsOneStream reports whether the format is compression or encryption, rather than an archive or a database.
func (f format) wrapsOneStream() bool {
	return slices.Contains([]format{gzipFormat, zlibFormat, zstdFormat, bzip2Format, ageFormat, armoredAgeFormat}, f)
}

const sqliteMagic = "SQLite format 3\x00"

func startsWith(head []byte, starts ...string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return bytes.HasPrefix(head, []byte(start)) })
}

func sniff(head []byte) format {
	switch {
	// First, because a tar starts with a file name, which can be anything.
	case len(head) > 257 && startsWith(head[257:], "ustar\x00", "ustar "):
		return tarFormat
	case startsWith(head, sqliteMagic):
		return sqliteFormat
	case startsWith(head, "\x37\x7f\x06\x82", "\x37\x7f\x06\x83"):
		return sqliteLogFormat
	case startsWith(head, "\x1f\x8b"):
		return gzipFormat
	case startsWith(head, "\x78\x01", "\x78\x5e", "\x78\x9c", "\x78\xda"):
		return zlibFormat
	// The second is the skippable frame that pzstd starts with.
	case startsWith(head, "\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"):
		return zstdFormat
	case startsWith(head, "BZh"):
		return bzip2Format
	case startsWith(head, "age-encryption.org/"):
		return ageFormat
	case startsWith(bytes.TrimSpace(head), armor.Header):
		return armoredAgeFormat
	case startsWith(head, "PK\x03\x04", "PK\x05\x06"):
		return zipFormat
	}
	if _, err := boltfile.Open(head); err == nil {
		return boltFormat
	}
	return unknownFormat
}

// declaredSize is how long a database's own header says that it is, or 0.
func declaredSize(head []byte) int64 {
	if startsWith(head, sqliteMagic) && len(head) >= 32 {
		pageSize := int64(binary.BigEndian.Uint16(head[16:]))
		if pageSize == 1 {
			pageSize = 1 << 16
		}
		return pageSize * int64(binary.BigEndian.Uint32(head[28:]))
	}
	if db, err := boltfile.Open(head); err == nil {
		return db.Size()
	}
	return 0
}

var (
	errUnknown    = fmt.Errorf("%w: it has no bbolt header", etcdstore.ErrNotSnapshot)
	gardenerDelta = regexp.MustCompile(`^\s*\[\s*\{\s*"etcdEvent"`)
)

// explainUnsupported says what content is, if it is neither a database nor a wrapping that can be opened.
func explainUnsupported(head []byte) error {
	const lz4Magic, raftFormat = "\x04\x22\x4d\x18", "\x01\x00\x00\x00\x00\x00\x00\x00"
	start := head[:min(len(head), 512)]
	switch {
	case len(head) == 0:
		return etcdstore.ErrEmpty
	case gardenerDelta.Match(start):
		return ErrDelta
	// dqlite's snapshots, perhaps compressed, and its log segments name the database "k8s" near their start.
	case startsWith(head, lz4Magic, raftFormat) && (bytes.Contains(start, []byte("k8s\x00")) || bytes.Contains(start, []byte("SQLite format"))):
		return ErrDqlite
	case startsWith(head, lz4Magic):
		return fmt.Errorf("%w: it is compressed with LZ4, so pipe it through `lz4 -dc` and give - as the file", etcdstore.ErrNotSnapshot)
	case startsWith(head, "\xfd7zXZ\x00"):
		return fmt.Errorf("%w: it is compressed with xz, so pipe it through `xz -dc` and give - as the file", etcdstore.ErrNotSnapshot)
	case sniff(head) == sqliteLogFormat:
		return fmt.Errorf("%w: it is SQLite's write-ahead log, so give the database beside it", etcdstore.ErrNotSnapshot)
	}
	return errUnknown
}
