package walfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// lengthSize is the size of the length field before each record.
const lengthSize = 8

// record is a record that has passed its CRC check, or a place where the file is damaged.
type record struct {
	// start and end are those of its frame in the file.
	start, end int64
	// kind is one of package wal's record types, or a kind of damage.
	kind int64
}

// The kinds of damage are negative, to keep them apart from etcd's record types.
const (
	zeros = -1 - iota
	tornTail
	badCRC
	unframed
	unreadable
)

func (r record) problem(name string) string {
	return fmt.Sprintf(map[int64]string{
		zeros:      "%s has zeros at byte %d, where records should be",
		tornTail:   "%s ends in a torn record at byte %d, as after a crash or in the middle of a write; it is left out",
		badCRC:     "%s has a record with a bad CRC at byte %d, which is left out",
		unframed:   "%s is damaged at byte %d, and the records there are left out",
		unreadable: "%s has a record at byte %d that cannot be read, and is left out",
	}[r.kind], name, r.start)
}

// decodedFile is a file whose records etcd's decoder has checked. Each file can be checked by itself.
type decodedFile struct {
	File
	mapping []byte
	records []record
	// firstCRC and lastCRC are the running checksum at its ends, or 0 where that is not known.
	firstCRC, lastCRC uint32
	// hasRoom means that its records end in room that was never written, as those of a member's newest file do.
	hasRoom bool
	// err is why it could not be read to its end.
	err  error
	done chan struct{}
}

// mappedFile feeds etcd's decoder.
type mappedFile struct {
	*bytes.Reader
	info fs.FileInfo
}

func (m mappedFile) FileInfo() (fs.FileInfo, error) { return m.info, nil }

func (f *decodedFile) decode(ctx context.Context, last bool) error {
	file, err := os.OpenFile(f.Path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() == 0 {
		return etcdstore.ErrEmpty
	}
	if f.mapping, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		return err
	}
	return etcdstore.CatchFault(func() error {
		for from, more := (place{}), true; more && ctx.Err() == nil; {
			stop, cause := f.decodeFrom(ctx, from, info)
			f.Data = f.mapping[:stop.offset]
			from, more = f.goOnFrom(stop, cause, last, writtenSize(file, info.Size()))
		}
		return ctx.Err()
	})
}

// place is where a record starts, with the running checksum just before it.
type place struct {
	offset int64
	crc    uint32
}

// decodeFrom adds records up to the first that does not decode.
func (f *decodedFile) decodeFrom(ctx context.Context, from place, info fs.FileInfo) (stop place, cause error) {
	decoder := wal.NewDecoder(mappedFile{bytes.NewReader(f.mapping[from.offset:]), info})
	decoder.UpdateCRC(from.crc)
	var decoded walpb.Record
	for stop = from; ctx.Err() == nil; {
		if err := decoder.Decode(&decoded); err != nil {
			return stop, err
		}
		end := from.offset + decoder.LastOffset()
		// A record's type is outside its checksum, and only a file's first record sets the checksum.
		switch isFirst := stop.offset == 0; {
		case (decoded.GetType() == wal.CrcType) != isFirst:
			return stop, errMalformed
		case isFirst:
			f.firstCRC = decoded.GetCrc()
			decoder.UpdateCRC(f.firstCRC)
		default:
			f.records = append(f.records, record{stop.offset, end, max(decoded.GetType(), 0)})
		}
		stop = place{end, decoder.LastCRC()}
	}
	return stop, ctx.Err()
}

// goOnFrom records what stopped the decoder, unless that is the file's end, and finds the next record that can be checked.
func (f *decodedFile) goOnFrom(stop place, cause error, last bool, written int64) (next place, found bool) {
	if isBlank(f.mapping[stop.offset:max(stop.offset, written)]) {
		f.lastCRC, f.hasRoom = stop.crc, stop.offset < int64(len(f.mapping))
		return place{}, false
	}
	next, found = nextCheckable(f.mapping[:written], stop.offset)
	if !errors.Is(cause, errMalformed) && stop.offset > 0 && passesAt(f.mapping, stop) {
		// A running member has finished that record since the decoder came by.
		f.lastCRC, f.hasRoom = stop.crc, true
		return place{}, false
	}
	kind := int64(unframed)
	switch {
	case errors.Is(cause, io.EOF):
		kind = zeros
	case errors.Is(cause, io.ErrUnexpectedEOF) && last && !found:
		kind = tornTail
	case errors.Is(cause, walpb.ErrCRCMismatch):
		kind = badCRC
	}
	f.records = append(f.records, record{start: stop.offset, kind: kind})
	return next, found
}

// writtenSize leaves out the room at a file's end that the file system knows was never written. Reading it would take longer than the records.
func writtenSize(file *os.File, size int64) (written int64) {
	for written < size {
		data, err := file.Seek(written, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return written
		}
		if err == nil {
			written, err = file.Seek(data, unix.SEEK_HOLE)
		}
		if err != nil {
			break
		}
	}
	return size
}

func isBlank(data []byte) bool {
	var blank [4096]byte
	for block := range slices.Chunk(data, len(blank)) {
		if !bytes.Equal(block, blank[:len(block)]) {
			return false
		}
	}
	return true
}
