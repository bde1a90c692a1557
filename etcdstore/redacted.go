package etcdstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// ErrRedacted means that a snapshot was made for a stranger. Its objects would come back without their content.
var ErrRedacted = errors.New("it is a redacted snapshot, and nothing can be restored from one")

// redactedMark is a row of the bucket "meta", which etcd carries over into every snapshot that is saved from such a database.
// Its value is the version of the format.
const redactedMark = "etcdrescueRedacted"

// IsRedacted reports whether the database was written by a [Redaction].
func (f *File) IsRedacted() (marked bool) {
	// Opening the file has read this bucket, so an error can only mean that the file has changed, which the next read reports.
	_ = f.walkBucket("meta", func(key, _ []byte) error {
		marked = marked || string(key) == redactedMark
		return nil
	})
	return marked
}

// IsRedacted is [File.IsRedacted] from a few pages of a bare database file. It is false for any other file.
func IsRedacted(path string) bool {
	mapped, err := mapFile(path, path)
	if err != nil {
		return false
	}
	defer func() { _ = mapped.unmap() }()
	return (&File{mappedFile: mapped}).IsRedacted()
}

// Redaction is a source's whole history, ready to be written with other keys and values. Of all else that a database holds, it has
// only the leases, the alarms, the compaction point and the storage version.
type Redaction struct {
	Revision int64
	view     View
	rows     []Event
	buckets  map[string][]boltfile.Row
}

// NewRedaction gathers the history of a source that was read from file. Both must stay open until the snapshot is written.
func NewRedaction(ctx context.Context, source Source, file *File) (*Redaction, error) {
	newest, err := source.View(ctx, 0)
	if err != nil {
		return nil, err
	}
	r := &Redaction{Revision: newest.Revision(), view: newest, buckets: map[string][]boltfile.Row{}}
	oldest, err := file.Oldest(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.gatherRows(ctx, source, oldest); err != nil {
		return nil, err
	}
	r.add("meta", []byte(redactedMark), []byte("1"))
	r.add("meta", []byte("consistent_index"), make([]byte, 8))
	if oldest > 1 {
		r.add("meta", []byte("scheduledCompactRev"), rowKey(oldest, 0))
		r.add("meta", []byte("finishedCompactRev"), rowKey(oldest, 0))
	}
	return r, errors.Join(r.gatherSettings(file), r.gatherLeases(file))
}

func (r *Redaction) add(bucket string, key, value []byte) {
	r.buckets[bucket] = append(r.buckets[bucket], boltfile.Row{Key: key, Value: value})
}

func (r *Redaction) gatherRows(ctx context.Context, source Source, oldest int64) error {
	base, err := source.View(ctx, oldest)
	if err != nil {
		return err
	}
	if err := base.Walk(ctx, Span{}, func(kv KeyValue) error {
		r.rows = append(r.rows, Event{KeyValue: kv})
		return nil
	}); err != nil {
		return err
	}
	slices.SortStableFunc(r.rows, func(a, b Event) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	return r.view.History(ctx, Span{}, oldest, func(e Event) error {
		r.rows = append(r.rows, e)
		return nil
	})
}

func (r *Redaction) gatherSettings(file *File) error {
	// etcd refuses a storage version that comes without the other two, which hold only numbers.
	kept := []string{"storageVersion", "term", "confState"}
	metaErr := file.walkBucket("meta", func(key, value []byte) error {
		if slices.Contains(kept, string(key)) {
			r.add("meta", key, value)
		}
		return nil
	})
	return errors.Join(metaErr, file.walkBucket("alarm", func(key, _ []byte) error {
		r.add("alarm", key, nil)
		return nil
	}))
}

func (r *Redaction) gatherLeases(file *File) error {
	ttls, err := file.Leases()
	if err != nil {
		return err
	}
	for _, row := range r.rows {
		if file.status.Kine && row.Lease != 0 {
			ttls[row.Lease] = row.Lease // kine's ID is the time to live
		}
	}
	for id, ttl := range ttls {
		lease, err := proto.Marshal(&leasepb.Lease{ID: id, TTL: ttl})
		if err != nil {
			return err
		}
		r.add("lease", binary.BigEndian.AppendUint64(nil, uint64(id)), lease)
	}
	return nil
}

// Size is about how large the snapshot will be, if its values keep their sizes.
func (r *Redaction) Size() int64 { return (&Rebuilt{rows: r.rows}).Size() }

// WriteSnapshot writes a marked database with its checksum, and builds it in a temporary file in dir. replace is called for each event
// in order, and gives its key and value in the new file. The value need last only until the next call.
func (r *Redaction) WriteSnapshot(ctx context.Context, w io.Writer, dir string, replace func(Event) (key string, value []byte, _ error)) error {
	rows := len(r.rows)
	// etcdutl reports the last row's revision as the snapshot's. As after a restore, a row without a key stands for one that has none.
	if r.Revision > 1 && (rows == 0 || r.rows[rows-1].ModRevision < r.Revision) {
		rows++
	}
	var position int64
	err := writeDatabase(ctx, w, dir, r.buckets, rows, func(i int) (_, _ []byte, err error) {
		if i == len(r.rows) {
			return rowKey(r.Revision, 0), []byte{}, nil
		}
		row := r.rows[i]
		position++
		if i == 0 || r.rows[i-1].ModRevision != row.ModRevision {
			position = 0
		}
		if row.Key, row.Value, err = replace(row); err != nil {
			return nil, nil, fmt.Errorf("revision %d: %w", row.ModRevision, err)
		}
		return encodeRow(row, position)
	})
	if changed := r.view.Keys(ctx, Span{}, func(string) error { return ErrStop }); errors.Is(changed, ErrOverwritten) {
		return changed
	}
	return err
}

func encodeRow(row Event, position int64) (key, value []byte, err error) {
	key = rowKey(row.ModRevision, position)
	if row.Deleted {
		value, err = proto.Marshal(&mvccpb.KeyValue{Key: []byte(row.Key)})
		return append(key, 't'), value, err
	}
	value, err = proto.Marshal(&mvccpb.KeyValue{
		Key: []byte(row.Key), Value: row.Value, CreateRevision: row.CreateRevision, ModRevision: row.ModRevision, Version: row.Version, Lease: row.Lease,
	})
	return key, value, err
}
