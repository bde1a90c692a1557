// Package walfile reads the requests in an etcd member's write-ahead log.
//
// etcd's own decoder frames the records and checks their CRCs. Unlike etcd, this reader takes no lock, so
// the member may be running, and it goes on past damage. Values stay in the mapped files.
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

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// File is one file of a log.
type File struct {
	// Name is the one that etcd gave it, which says where it belongs. Path is where it can be read.
	Name, Path string
	// Data is set by [Read]: the file as far as it had been written.
	Data []byte
}

// Sequence is a file's number in its log. ok is false if etcd gives no WAL file such a name.
func Sequence(name string) (sequence uint64, ok bool) {
	var index uint64
	_, err := fmt.Sscanf(name, "%016x-%016x.wal", &sequence, &index)
	return sequence, err == nil && name == fmt.Sprintf("%016x-%016x.wal", sequence, index)
}

// Log is what could be read of one member's WAL.
type Log struct {
	ClusterID uint64
	Files     []File
	// Segments are in order. There is more than one only where entries are missing.
	Segments []*Segment
	Keys     *Keys
	// SnapshotIndex is the entry of the last raft snapshot, which etcd expects its database to have reached.
	SnapshotIndex uint64
	// Problems says in a sentence each what was wrong with the files.
	Problems []string

	mappings [][]byte
}

// Read reads the files, which may come in any order. Damage is no error: see [Log.Problems].
func Read(ctx context.Context, files []File) (*Log, error) {
	r := &reader{Log: &Log{Keys: NewKeys()}}
	files = slices.SortedFunc(slices.Values(files), func(a, b File) int { return bytes.Compare([]byte(a.Name), []byte(b.Name)) })
	for i, file := range files {
		err := r.readFile(ctx, file, i == len(files)-1)
		switch {
		case errors.Is(err, fs.ErrNotExist) && len(r.Files) == 0:
			// A running member has purged it since its folder was listed.
		case ctx.Err() != nil, errors.Is(err, fs.ErrPermission):
			return nil, errors.Join(err, r.Close())
		case err != nil:
			r.damagef("%s cannot be read: %v", file.Name, err)
		}
	}
	r.Segments = r.entries.finish()
	return r.Log, nil
}

// Close releases the files. Values read from them must not be used afterwards.
func (l *Log) Close() (err error) {
	for _, data := range l.mappings {
		err = errors.Join(err, unix.Munmap(data))
	}
	l.mappings = nil
	return err
}

type reader struct {
	*Log
	entries assembler
	// crc is the running checksum at the end of the file before, or 0 if that is not known.
	crc uint32
}

func (r *reader) damagef(format string, args ...any) {
	const shown = 10
	r.entries.damaged, r.crc = true, 0
	if len(r.Problems) < shown {
		r.Problems = append(r.Problems, fmt.Sprintf(format, args...))
	} else if len(r.Problems) == shown {
		r.Problems = append(r.Problems, "there is more damage than is listed")
	}
}

// mappedFile feeds etcd's decoder.
type mappedFile struct {
	*bytes.Reader
	info fs.FileInfo
}

func (m mappedFile) FileInfo() (fs.FileInfo, error) { return m.info, nil }

func (r *reader) mapFile(path string) (data []byte, _ fs.FileInfo, _ error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if info.Size() == 0 {
		return nil, nil, etcdstore.ErrEmpty
	}
	if data, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED); err == nil {
		r.mappings = append(r.mappings, data)
	}
	return data, info, err
}

func (r *reader) readFile(ctx context.Context, file File, last bool) error {
	data, info, err := r.mapFile(file.Path)
	if err != nil {
		return err
	}
	if n := len(r.Files); n > 0 {
		before, _ := Sequence(r.Files[n-1].Name)
		if own, _ := Sequence(file.Name); own > before+1 {
			r.damagef("a file is missing between %s and %s", r.Files[n-1].Name, file.Name)
		}
	}
	decoder := wal.NewDecoderAdvanced(true, mappedFile{bytes.NewReader(data), info})
	err = etcdstore.CatchFault(func() error { return r.readRecords(ctx, decoder, file.Name, data, last) })
	file.Data = data[:min(decoder.LastOffset(), int64(len(data)))]
	r.Files = append(r.Files, file)
	return err
}

func (r *reader) readRecords(ctx context.Context, decoder wal.Decoder, name string, data []byte, last bool) error {
	const lengthSize = 8
	var record walpb.Record
	for ctx.Err() == nil {
		start := decoder.LastOffset()
		err := decoder.Decode(&record)
		end := decoder.LastOffset()
		switch {
		case err == nil:
			if err := r.add(decoder, &record, data[start+lengthSize:end], name); errors.Is(err, errOtherCluster) {
				return err
			} else if err != nil {
				r.damagef("%s has a record at byte %d that cannot be read, and is left out", name, start)
			}
		case errors.Is(err, io.EOF):
			// Records that appear here now are a running member's newest, and no sign of damage.
			if r.crc = decoder.LastCRC(); !isBlank(data[end:]) && isBlank(data[end:min(end+lengthSize, int64(len(data)))]) {
				r.damagef("%s has zeros at byte %d, and what follows them is left out", name, end)
			}
			return nil
		case last && errors.Is(err, io.ErrUnexpectedEOF) && (end == start || isBlank(data[end:])):
			r.damagef("%s ends in a torn record at byte %d, as after a crash or in the middle of a write; it is left out", name, start)
			return nil
		case end > start:
			// Each record holds the running checksum, so those after a bad one can still be checked.
			decoder.UpdateCRC(record.GetCrc())
			r.damagef("%s has a record with a bad CRC at byte %d, which is left out", name, start)
		default:
			r.damagef("%s is damaged at byte %d, and the rest of it is left out", name, start)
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

var errOtherCluster = errors.New("it is of another cluster than the files before it")

// add takes a record that has passed its check. frame is the same record where it lies in the file.
func (r *reader) add(decoder wal.Decoder, record *walpb.Record, frame []byte, name string) error {
	switch record.GetType() {
	case wal.EntryType:
		index, entry, err := r.Keys.parseEntry(recordData(frame))
		if err == nil {
			r.entries.add(index, entry)
		}
		return err
	case wal.StateType:
		var state raftpb.HardState
		err := proto.Unmarshal(record.GetData(), &state)
		if err == nil {
			r.entries.commit(state.GetCommit())
		}
		return err
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		err := proto.Unmarshal(record.GetData(), &snapshot)
		if err == nil {
			r.SnapshotIndex = max(r.SnapshotIndex, snapshot.GetIndex())
			r.entries.snapshot(snapshot.GetIndex(), snapshot.GetTerm())
		}
		return err
	case wal.CrcType:
		if r.crc != 0 && r.crc != record.GetCrc() {
			r.damagef("%s does not follow on from the file before it", name)
		}
		decoder.UpdateCRC(record.GetCrc())
		return nil
	case wal.MetadataType:
		var member etcdserverpb.Metadata
		if err := proto.Unmarshal(record.GetData(), &member); err != nil {
			return err
		}
		if r.ClusterID != 0 && r.ClusterID != member.GetClusterID() {
			return errOtherCluster
		}
		r.ClusterID = member.GetClusterID()
		return nil
	}
	return errMalformed
}
