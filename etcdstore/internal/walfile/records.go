package walfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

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
		zeros:      "%s has zeros at byte %d, and what follows them is left out",
		tornTail:   "%s ends in a torn record at byte %d, as after a crash or in the middle of a write; it is left out",
		badCRC:     "%s has a record with a bad CRC at byte %d, which is left out",
		unframed:   "%s is damaged at byte %d, and the rest of it is left out",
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
	decoder := wal.NewDecoderAdvanced(true, mappedFile{bytes.NewReader(f.mapping), info})
	err = etcdstore.CatchFault(func() error { return f.decodeRecords(ctx, decoder, last) })
	f.Data = f.mapping[:min(decoder.LastOffset(), info.Size())]
	return err
}

func (f *decodedFile) decodeRecords(ctx context.Context, decoder wal.Decoder, last bool) error {
	var decoded walpb.Record
	for ctx.Err() == nil {
		start := decoder.LastOffset()
		err := decoder.Decode(&decoded)
		end := decoder.LastOffset()
		add := func(kind int64) { f.records = append(f.records, record{start, end, kind}) }
		switch rest := f.mapping[end:]; {
		case err == nil && decoded.GetType() == wal.CrcType:
			if decoder.UpdateCRC(decoded.GetCrc()); start == 0 {
				f.firstCRC = decoded.GetCrc()
			}
		case err == nil:
			add(max(decoded.GetType(), 0))
		case errors.Is(err, io.EOF):
			// If a record has appeared here since, a running member has just written it, which is no sign of damage.
			if !isBlank(rest) && isBlank(rest[:min(lengthSize, len(rest))]) {
				add(zeros)
			} else {
				f.lastCRC = decoder.LastCRC()
			}
			return nil
		case last && errors.Is(err, io.ErrUnexpectedEOF) && (end == start || isBlank(rest)):
			add(tornTail)
			return nil
		case end > start:
			// Each record holds the running checksum, so those after a bad one can still be checked.
			decoder.UpdateCRC(decoded.GetCrc())
			add(badCRC)
		default:
			add(unframed)
			return nil
		}
	}
	return ctx.Err()
}

// isBlank looks only at the start of what may be 64 MB of room that was never written.
func isBlank(data []byte) bool {
	data = data[:min(len(data), 1<<20)]
	return bytes.Count(data, []byte{0}) == len(data)
}
