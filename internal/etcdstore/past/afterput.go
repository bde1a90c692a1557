package past

import (
	"bytes"
	"context"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// A watch does not tell raft's index. So a WAL is replayed from a recorded state by finding the put that made that state.

// anyOp reports whether test is true of a request, or of an operation in it.
func anyOp(op *walfile.Op, test func(*walfile.Op) bool) bool {
	if test(op) {
		return true
	}
	if op.Txn == nil {
		return false
	}
	for _, branch := range [][]walfile.Op{op.Txn.Then, op.Txn.Else} {
		for i := range branch {
			if anyOp(&branch[i], test) {
				return true
			}
		}
	}
	return false
}

// splitsAfter counts the entries up to each one that asks for a put, the last first. The log does not say which of them succeeded.
func splitsAfter(keys *walfile.Keys, entries []walfile.Entry, key string, isValue func([]byte) bool) (splits []int) {
	const most = 8
	for i := len(entries); i > 0 && len(splits) < most; i-- {
		if anyOp(&entries[i-1].Op, func(op *walfile.Op) bool {
			return op.Kind == walfile.Put && keys.Name(op.Key) == key && isValue(op.Value)
		}) {
			splits = append(splits, i)
		}
	}
	return splits
}

// afterPut is etcd just after a put, when it can have had no alarm.
type afterPut struct {
	view    etcdstore.View
	entries []walfile.Entry
	split   int
}

func (s afterPut) View(context.Context, int64) (etcdstore.View, error) { return s.view, nil }
func (afterPut) Status(context.Context) (etcdstore.Status, error)      { return etcdstore.Status{}, nil }
func (afterPut) MemberAlarms() []etcdstore.MemberAlarm                 { return nil }

// Oldest is the last compaction that the log asks for before the put.
func (s afterPut) Oldest(context.Context) (oldest int64, _ error) {
	for i := range s.entries[:s.split] {
		if entry := &s.entries[i]; entry.Kind == walfile.Compact && entry.Number <= s.view.Revision() {
			oldest = max(oldest, entry.Number)
		}
	}
	return max(oldest, 1), nil
}

// Leases are those that the log uses, and does not show to be absent at the put. A wrong guess shifts the revisions, which is noticed.
func (s afterPut) Leases() (map[int64]int64, error) {
	exists := map[int64]bool{}
	for i := range s.entries {
		anyOp(&s.entries[i].Op, func(op *walfile.Op) bool {
			_, known := exists[op.Number]
			switch {
			case i < s.split && (op.Kind == walfile.Grant || op.Kind == walfile.Revoke):
				exists[op.Number] = op.Kind == walfile.Grant
			case i >= s.split && !known && (op.Kind == walfile.Grant || op.Kind == walfile.Revoke || op.Kind == walfile.Put):
				exists[op.Number] = op.Kind != walfile.Grant
			}
			return false
		})
	}
	leases := map[int64]int64{}
	for lease, there := range exists {
		if there && lease != 0 {
			leases[lease] = 0
		}
	}
	return leases, nil
}

// fromRecording replays from the last state that an archive shares with the segment. It gives nil if there is none.
func (r *segmentReader) fromRecording(inferred *stretch) ([]*stretch, error) {
	for _, recorded := range r.recordings {
		put, err := r.lastSharedPut(recorded, inferred)
		if err := r.leaveOutRecording(r.ctx, recorded, err); err != nil {
			return nil, err
		} else if put == nil {
			continue
		}
		for _, split := range splitsAfter(r.keys, r.segment.Entries, put.Key, func(value []byte) bool { return bytes.Equal(value, put.Value) }) {
			state := afterPut{recorded.View(put.ModRevision), r.segment.Entries, split}
			index := r.segment.First + uint64(split) - 1
			stretches, err := r.fromBase(base{file: state, origin: recorded.origin(), lineage: recorded.lineage, index: index})
			if !isMisfit(err) {
				recorded.used = true
				return stretches, err
			}
		}
	}
	return nil, nil
}

// lastSharedPut is the last write that could not have been made twice, and that a recording can view. It may be nil.
func (r *segmentReader) lastSharedPut(recorded *recording, inferred *stretch) (*etcdstore.KeyValue, error) {
	reel := recorded.Reel()
	claims := slices.DeleteFunc(claimsOfStretch(inferred, reel), func(cl claim) bool { return !reel.CanView(cl.revision) })
	c := r.newComparison(r.ctx)
	if err := c.claims(r.ctx, recorded, claims); err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(claims, func(cl claim) bool { return cl.revision == c.same }); i >= 0 {
		return &claims[i].kv, nil
	}
	return nil, nil
}

// Bridge works out what etcd did after a ledger's revision from the WALs in some folders, with no value from before. The ledger's last
// write must be a put of lastKey. accept is given each way in which a WAL may have gone on, until it takes one.
func Bridge(ctx context.Context, folders []string, from *archive.Ledger, lastKey string, accept func([]etcdstore.Event) (bool, error)) (accepted bool, _ error) {
	p := newPast(Options{Found: folders})
	defer func() { _ = p.Close() }()
	if err := p.survey(ctx); err != nil {
		return false, err
	}
	start, err := viewOfLedger(ctx, from)
	if err != nil {
		return false, err
	}
	isValue := func(value []byte) bool {
		return archive.DigestOf(etcdstore.KeyValue{Key: lastKey, Value: value, ModRevision: from.Revision}) == from.Keys[lastKey].Digest
	}
	keys := walfile.NewKeys()
	logs, err := p.readFolders(ctx, keys)
	if err != nil {
		return false, err
	}
	err = etcdstore.CatchFault(func() error {
		for _, log := range logs {
			for _, segment := range walfile.Join(log.copies()...) {
				for _, split := range splitsAfter(keys, segment.Entries, lastKey, isValue) {
					events, err := afterPut{start, segment.Entries, split}.replayWithoutValues(ctx, keys)
					if err == nil && len(events) > 0 {
						accepted, err = accept(events)
					}
					if accepted || err != nil {
						return err
					}
				}
			}
		}
		return nil
	})
	return accepted, err
}

func viewOfLedger(ctx context.Context, ledger *archive.Ledger) (etcdstore.View, error) {
	events := make([]etcdstore.Event, 0, len(ledger.Keys))
	for key, e := range ledger.Keys {
		kv := etcdstore.KeyValue{Key: key, CreateRevision: e.CreateRevision, ModRevision: e.ModRevision, Version: e.Version, Lease: e.Lease}
		events = append(events, etcdstore.Event{KeyValue: kv})
	}
	slices.SortFunc(events, func(a, b etcdstore.Event) int { return int(a.ModRevision - b.ModRevision) })
	return etcdstore.FileOf(events, ledger.Revision, 0, etcdstore.Status{}).View(ctx, 0)
}

// replayWithoutValues gives nothing if the entries do not fit, or if what they did depends on an earlier value.
func (s afterPut) replayWithoutValues(ctx context.Context, keys *walfile.Keys) (events []etcdstore.Event, _ error) {
	after := s.entries[s.split:]
	for i := range after {
		if anyOp(&after[i].Op, readsValue) {
			return nil, nil
		}
	}
	start := &replay.Base{View: s.view}
	start.Compacted, _ = s.Oldest(ctx) // neither can fail
	start.Leases, _ = s.Leases()
	result, err := replay.Exact(ctx, keys, after, start, nil)
	if isMisfit(err) || (err == nil && result.Disputed) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	for i := range result.Changes {
		events = append(events, result.Changes[i].Event)
	}
	return events, nil
}

func readsValue(op *walfile.Op) bool {
	comparesValue := func(c walfile.Compare) bool { return c.Target == etcdserverpb.Compare_VALUE }
	return op.KeepValue || (op.Txn != nil && slices.ContainsFunc(op.Txn.Compares, comparesValue))
}
