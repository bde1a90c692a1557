package etcdstore

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// Rebuilt is a database that holds one view and no history, ready to be written as a snapshot.
type Rebuilt struct {
	Revision int64
	// Keys is how many exist.
	Keys    int
	view    View
	rows    []Event
	buckets map[string][]boltfile.Row
}

// Rebuild gathers a view. Users, roles and the storage version come from settings, which may be nil;
// ttl gives each lease's time to live in seconds. The view's source must stay open until the snapshot is written.
func Rebuild(ctx context.Context, view View, settings *File, ttl func(lease int64) int64) (*Rebuilt, error) {
	r := &Rebuilt{view: view, Revision: view.Revision(), buckets: map[string][]boltfile.Row{}}
	add := func(bucket string, key, value []byte) {
		r.buckets[bucket] = append(r.buckets[bucket], boltfile.Row{Key: key, Value: value})
	}
	for _, name := range []string{"meta", "cluster", "members", "members_removed", "auth", "authUsers", "authRoles"} {
		if settings == nil {
			break
		}
		if err := settings.walkBucket(name, func(key, value []byte) error {
			add(name, key, value)
			return nil
		}); err != nil {
			return nil, err
		}
	}
	// These rows are added last, so they replace any of the same name from settings. The index is reset
	// because this file is not the result of any Raft entry.
	add("meta", []byte("consistent_index"), make([]byte, 8))
	add("meta", []byte("scheduledCompactRev"), rowKey(view.Revision(), 0))
	add("meta", []byte("finishedCompactRev"), rowKey(view.Revision(), 0))
	leases := map[int64]bool{0: true}
	err := view.Walk(ctx, Span{}, func(kv KeyValue) error {
		if r.rows = append(r.rows, Event{KeyValue: kv}); leases[kv.Lease] {
			return nil
		}
		leases[kv.Lease] = true
		lease, err := proto.Marshal(&leasepb.Lease{ID: kv.Lease, TTL: ttl(kv.Lease)})
		add("lease", binary.BigEndian.AppendUint64(nil, uint64(kv.Lease)), lease)
		return err
	})
	r.Keys = len(r.rows)
	slices.SortStableFunc(r.rows, func(a, b Event) int { return cmp.Compare(a.ModRevision, b.ModRevision) })
	// etcdutl reports the last row's revision as the snapshot's. If the view's revision was a deletion, no
	// key has it, so a tombstone for a key that does not exist is added at that revision.
	if view.Revision() > 1 && (r.Keys == 0 || r.rows[r.Keys-1].ModRevision < view.Revision()) {
		absent := "deleted"
		for slices.ContainsFunc(r.rows, func(row Event) bool { return row.Key == absent }) {
			absent += "-"
		}
		r.rows = append(r.rows, Event{KeyValue: KeyValue{Key: absent, ModRevision: view.Revision()}, Deleted: true})
	}
	return r, err
}

// Size is about how large the snapshot will be.
func (r *Rebuilt) Size() (size int64) {
	for _, row := range r.rows {
		size += int64(revisionKeySize + len(row.Key) + len(row.Value))
	}
	return size + size/4
}

// WriteSnapshot writes the database with its checksum. It builds it in a temporary file in dir.
func (r *Rebuilt) WriteSnapshot(ctx context.Context, w io.Writer, dir string) error {
	var position int64
	err := writeDatabase(ctx, w, dir, r.buckets, len(r.rows), func(i int) (key, value []byte, err error) {
		row := r.rows[i]
		if position++; i == 0 || r.rows[i-1].ModRevision != row.ModRevision {
			position = 0
		}
		return encodeRow(row, position)
	})
	// The values lie in the view's file, if it has one, and any read of the view checks that this is unchanged.
	if changed := r.view.Keys(ctx, Span{}, func(string) error { return ErrStop }); errors.Is(changed, ErrOverwritten) {
		return changed
	}
	return err
}
