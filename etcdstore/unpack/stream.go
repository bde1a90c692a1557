package unpack

import (
	"bufio"
	"compress/bzip2"
	"compress/lzw"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"

	"filippo.io/age"
	"filippo.io/age/armor"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// maxDepth is the most wrappings that are opened. It stops a file that unpacks to itself.
const maxDepth = 6

// layer is where a stream lies within the wrappings.
type layer struct {
	depth int
	// size is the stream's length if its archive states it, or else 0.
	size int64
	// inArchive means that the stream may be one of the other files beside the database.
	inArchive bool
}

func (u *unpacker) fromStream(source io.Reader, at layer) (*Database, error) {
	if at.depth > maxDepth {
		return nil, fmt.Errorf("%w: it is wrapped more than %d times", etcdstore.ErrNotSnapshot, maxDepth)
	}
	stream := &checkedReader{ctx: u.ctx, source: source, read: &u.read[at.depth], limit: u.Limit}
	buffer := headSize
	if at.size > 0 {
		buffer = int(min(at.size, headSize-1)) + 1 // an archive may hold a million small files
	}
	content := bufio.NewReaderSize(stream, buffer)
	head, _ := content.Peek(buffer) // stream gives any error again on the next read
	switch kind := sniff(head); kind {
	case boltFormat, sqliteFormat:
		return u.copyDatabase(content, kind, max(at.size, declaredSize(head)))
	case tarFormat:
		return u.fromTar(content, at)
	case zipFormat:
		return u.fromZipStream(content, at)
	case unknownFormat, sqliteLogFormat:
		switch what := explainUnsupported(head); {
		case u.Damaged && !at.inArchive && errors.Is(what, errUnknown):
			return u.copyDatabase(content, boltFormat, 0)
		case stream.err != nil && !errors.Is(stream.err, io.EOF):
			return nil, stream.err
		default:
			return nil, what
		}
	default:
		inner, err := u.unwrap(kind, content)
		if err != nil {
			return nil, err
		}
		defer func() { _ = inner.Close() }()
		return u.fromStream(inner, layer{depth: at.depth + 1, inArchive: at.inArchive})
	}
}

func (u *unpacker) copyDatabase(content io.Reader, kind format, size int64) (*Database, error) {
	found := &Database{Kine: kind == sqliteFormat}
	var err error
	switch {
	case found.Kine:
		found.Path, err = u.scratch.named(u.ctx, content, size)
	case u.Damaged:
		// What a damaged header says of the size cannot be trusted.
		found.Path, err = u.scratch.unnamed(u.ctx, content, 0)
		if isDamage(err) {
			found.Damage, err = err, nil
		}
	default:
		found.Path, err = u.scratch.unnamed(u.ctx, content, size)
	}
	return found, err
}

func (u *unpacker) unwrap(kind format, content *bufio.Reader) (io.ReadCloser, error) {
	switch kind {
	case gzipFormat:
		inner, err := gzip.NewReader(content)
		return inner, asDamage(err)
	case zlibFormat:
		inner, err := zlib.NewReader(content)
		return inner, asDamage(err)
	case zstdFormat:
		// The decoder enforces the limit on every frame, but with the same error as it has for damage.
		if zstdWindow(content) > MaxZstdWindow {
			return nil, ErrWindow
		}
		decoder, err := zstd.NewReader(content, zstd.WithDecoderMaxWindow(MaxZstdWindow))
		if err != nil {
			return nil, asDamage(err)
		}
		return decoder.IOReadCloser(), nil
	case bzip2Format:
		return io.NopCloser(bzip2.NewReader(content)), nil
	case armoredAgeFormat:
		return io.NopCloser(armor.NewReader(content)), nil
	}
	if len(u.Identities) == 0 {
		return nil, fmt.Errorf("%w, and no identity was given", ErrIdentity)
	}
	inner, err := age.Decrypt(content, u.Identities...)
	if _, unmatched := errors.AsType[*age.NoIdentityMatchError](err); unmatched {
		return nil, fmt.Errorf("%w, for none of the identities given", ErrIdentity)
	}
	return io.NopCloser(inner), asDamage(err)
}

// gardenerLZW matches the name of a snapshot that Gardener has compressed with LZW.
var gardenerLZW = regexp.MustCompile(`(^|/|-)(Full|Incr)-[0-9]+-[0-9]+-[0-9]+\.Z(\.final)?$`)

func isLZW(path string) bool { return gardenerLZW.MatchString(path) }

func withoutLZW(path string, content io.Reader) io.Reader {
	if isLZW(path) {
		return lzw.NewReader(content, lzw.LSB, 8)
	}
	return content
}

// zstdWindow is the memory that the first frame asks for, or 0 if its header cannot be read.
func zstdWindow(content *bufio.Reader) uint64 {
	var header zstd.Header
	start, _ := content.Peek(zstd.HeaderMaxSize)
	if header.Decode(start) != nil {
		return 0
	}
	if header.SingleSegment {
		return header.FrameContentSize
	}
	return header.WindowSize
}

// checkedReader bounds one layer, heeds an interrupt, and puts a decoder's errors in etcdstore's terms.
type checkedReader struct {
	ctx    context.Context
	source io.Reader
	// read may be shared with other readers.
	read  *int64
	limit int64
	err   error
}

func (r *checkedReader) Read(p []byte) (n int, err error) {
	if r.err == nil {
		r.err = r.ctx.Err()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err = r.source.Read(p)
	*r.read += int64(n)
	switch {
	case *r.read > r.limit:
		r.err = tooLarge(r.limit)
	case err == io.EOF: // a wrapped EOF is a decoder's complaint
		r.err = err
	default:
		r.err = asDamage(err)
	}
	return n, r.err
}

func isDamage(err error) bool {
	return errors.Is(err, etcdstore.ErrTruncated) || errors.Is(err, etcdstore.ErrChecksum) || errors.Is(err, etcdstore.ErrDamaged)
}

// isFatal reports whether an error concerns this machine or this run, rather than one file of an archive.
func isFatal(err error) bool {
	_, system := errors.AsType[*fs.PathError](err)
	return system || errors.Is(err, ErrTooLarge) || errors.Is(err, ErrWindow) || errors.Is(err, ErrNoRoom) || errors.Is(err, context.Canceled)
}

func asDamage(err error) error {
	switch {
	case err == nil, isDamage(err), isFatal(err):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("%w: its wrapping ends early", etcdstore.ErrTruncated)
	case errors.Is(err, gzip.ErrChecksum), errors.Is(err, zlib.ErrChecksum), errors.Is(err, zip.ErrChecksum), errors.Is(err, zstd.ErrCRCMismatch):
		return fmt.Errorf("%w: it does not unpack to what was packed", etcdstore.ErrChecksum)
	}
	return fmt.Errorf("%w or truncated: its wrapping cannot be read: %w", etcdstore.ErrDamaged, err)
}
