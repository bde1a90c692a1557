// Package walfile reads the requests in an etcd member's write-ahead log.
//
// etcd's own decoder frames the records and checks their CRCs. Unlike etcd, this reader takes no lock, so
// the member may be running, and it goes on past damage. Values stay in the mapped files.
package walfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"golang.org/x/sync/errgroup"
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
	ClusterID, MemberID uint64
	Files               []File
	// Snapshots are the raft snapshots that it names, oldest first. etcd expects its database to have reached the last.
	Snapshots []Snapshot
	// Commit is the highest index that it calls committed.
	Commit uint64
	// EndsWhole means that no record can be missing at its end, as far as the files can show.
	EndsWhole bool
	// Overwrites are the runs of entries that later ones replaced.
	Overwrites []Overwrite
	// Problems says in a sentence each what was wrong with the files.
	Problems []string

	// runs are in order. There is more than one only where entries are missing.
	runs        []*run
	restored    bool
	endsDamaged bool
	mappings    [][]byte
}

// Snapshot is the place of a raft snapshot. Before 3.5, etcd does not record its Voters in the WAL.
type Snapshot struct {
	Mark
	Voters []uint64
}

// Read reads the files, which may come in any order, and numbers their keys in keys. Damage is no error: see [Log.Problems].
func Read(ctx context.Context, keys *Keys, files []File) (*Log, error) {
	decoded := make([]*decodedFile, len(files))
	for i, file := range files {
		decoded[i] = &decodedFile{File: file, done: make(chan struct{})}
	}
	slices.SortFunc(decoded, func(a, b *decodedFile) int { return strings.Compare(a.Name, b.Name) })
	go func() {
		var decoders errgroup.Group
		decoders.SetLimit(runtime.GOMAXPROCS(0))
		for i, file := range decoded {
			decoders.Go(func() error {
				file.err = file.decode(ctx, i == len(decoded)-1)
				close(file.done)
				return nil
			})
		}
	}()
	r := &reader{Log: &Log{}, keys: keys}
	var failure error
	for i, file := range decoded {
		<-file.done
		if file.mapping != nil {
			r.mappings = append(r.mappings, file.mapping)
			r.add(file, len(decoded)-i)
		}
		switch {
		case errors.Is(file.err, fs.ErrNotExist) && len(r.Files) == 0:
			// A running member has purged it since its folder was listed.
		case ctx.Err() != nil, errors.Is(file.err, fs.ErrPermission):
			failure = cmp.Or(ctx.Err(), file.err)
		case file.err != nil:
			r.damage(fmt.Sprintf("%s cannot be read: %v", file.Name, file.err))
		}
	}
	if failure != nil {
		return nil, errors.Join(failure, r.Close())
	}
	r.entries.cut()
	r.runs, r.Overwrites, r.restored, r.endsDamaged = r.entries.done, r.entries.overwrites, r.entries.restored, r.entries.damaged
	r.EndsWhole = len(decoded) > 0 && decoded[len(decoded)-1].hasRoom && !r.endsDamaged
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
	keys    *Keys
	entries assembler
	// crc is the running checksum at the end of the file before, or 0 if that is not known.
	crc uint32
}

func (r *reader) damage(problem string) {
	const shown = 10
	r.entries.damaged, r.crc = true, 0
	if len(r.Problems) < shown {
		r.Problems = append(r.Problems, problem)
	} else if len(r.Problems) == shown {
		r.Problems = append(r.Problems, "there is more damage than is listed")
	}
}

// add takes a file's records. filesLeft is the number of files still to add, including this one.
func (r *reader) add(file *decodedFile, filesLeft int) {
	if n := len(r.Files); n > 0 {
		before, _ := Sequence(r.Files[n-1].Name)
		if own, _ := Sequence(file.Name); own > before+1 {
			r.damage(fmt.Sprintf("a file is missing between %s and %s", r.Files[n-1].Name, file.Name))
		} else if r.crc != 0 && file.firstCRC != 0 && r.crc != file.firstCRC {
			r.damage(file.Name + " does not follow on from the file before it")
		}
	}
	r.Files = append(r.Files, file.File)
	// Files are much alike, so room for the entries of all is made at once.
	entries := 0
	for _, record := range file.records {
		if record.kind == wal.EntryType {
			entries++
		}
	}
	if len(r.entries.entries)+entries > cap(r.entries.entries) {
		r.entries.entries = slices.Grow(r.entries.entries, entries*filesLeft)
	}
	file.err = cmp.Or(etcdstore.CatchFault(func() error {
		for i, record := range file.records {
			// A record's type is outside its checksum, and only a file's first has the metadata.
			if record.kind >= 0 && (record.kind == wal.MetadataType) != (i == 0) {
				record.kind = unreadable
			}
			if record.kind >= 0 {
				if err := r.addRecord(record.kind, recordData(file.mapping[record.start+lengthSize:record.end])); errors.Is(err, errOtherCluster) {
					return err
				} else if err != nil {
					record.kind = unreadable
				}
			}
			if record.kind < 0 {
				r.damage(record.problem(file.Name))
			}
		}
		return nil
	}), file.err)
	r.crc, file.records = file.lastCRC, nil
}

var errOtherCluster = errors.New("it is of another cluster than the files before it")

func (r *reader) addRecord(kind int64, data []byte) error {
	var broken bool
	switch m := (message{rest: data, broken: &broken}); kind {
	case wal.EntryType:
		index, entry, err := r.keys.parseEntry(data)
		if err == nil {
			r.entries.add(index, entry)
		}
		return err
	case wal.StateType:
		commit := uint64(m.integerAt(3))
		// An entry that is mistaken for a state has its type where the term should be, and a fourth field.
		if broken = broken || m.integerAt(1) == 0 || m.bytesAt(4) != nil; !broken {
			r.Commit = max(r.Commit, commit)
			r.entries.commit(commit)
		}
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		if broken = proto.Unmarshal(data, &snapshot) != nil; !broken {
			r.Snapshots = append(r.Snapshots, Snapshot{Mark{snapshot.GetTerm(), snapshot.GetIndex()}, snapshot.GetConfState().GetVoters()})
			r.entries.snapshot(snapshot.GetIndex(), snapshot.GetTerm())
		}
	case wal.MetadataType:
		cluster := uint64(m.integerAt(2))
		if r.ClusterID != 0 && r.ClusterID != cluster {
			return errOtherCluster
		}
		r.ClusterID, r.MemberID = cluster, uint64(m.integerAt(1))
	default:
		broken = true
	}
	if broken {
		return errMalformed
	}
	return nil
}
