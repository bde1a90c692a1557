package etcdstore_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// propertyWorkload writes at random to few keys, so that they are often deleted and made again.
type propertyWorkload struct {
	t                   *testing.T
	etcd                *etcdtest.Etcd
	random              *rand.Rand
	keys                int
	lease               clientv3.LeaseID
	revision, compacted int64
}

func newPropertyWorkload(t *testing.T, seed uint64, keys int) *propertyWorkload {
	w := &propertyWorkload{t: t, etcd: etcdtest.Start(t, embedded.Options{}), random: rand.New(rand.NewPCG(seed, 0)), keys: keys, revision: 1}
	lease, err := w.etcd.Client.Grant(t.Context(), 3600)
	propertyCheck(t, err)
	w.lease = lease.ID
	return w
}

func propertyCheck(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *propertyWorkload) key() string {
	n := w.random.IntN(w.keys)
	return fmt.Sprintf("/%c/%d", 'a'+n%3, n)
}

func (w *propertyWorkload) value() string {
	sizes := []int{0, 1, 20, 20, 100, 100, 100, 100, 2000}
	return strings.Repeat(fmt.Sprintf("%04d ", w.revision), sizes[w.random.IntN(len(sizes))])
}

func (w *propertyWorkload) write(times int) {
	for range times {
		var ops []clientv3.Op
		switch key, roll := w.key(), w.random.IntN(20); {
		case roll < 10:
			ops = append(ops, clientv3.OpPut(key, w.value()))
		case roll < 12:
			ops = append(ops, clientv3.OpPut(key, w.value(), clientv3.WithLease(w.lease)))
		case roll < 17:
			ops = append(ops, clientv3.OpDelete(key))
		case roll < 18:
			ops = append(ops, clientv3.OpDelete(key[:4], clientv3.WithPrefix()))
		default:
			ops = append(ops, clientv3.OpPut(key, w.value()), clientv3.OpPut(key+"\xff", w.value()), clientv3.OpDelete(w.key()+"\xff\xff"))
		}
		reply, err := w.etcd.Client.Txn(w.t.Context()).Then(ops...).Commit()
		propertyCheck(w.t, err)
		w.revision = reply.Header.Revision
	}
}

func (w *propertyWorkload) compact(revision int64, options ...clientv3.CompactOption) {
	if revision > w.compacted {
		_, err := w.etcd.Client.Compact(w.t.Context(), revision, options...)
		propertyCheck(w.t, err)
		w.compacted = revision
	}
}

func TestPropertySnapshotEqualsEtcdAtEveryRevision(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newPropertyWorkload(t, seed, 20)
			for round := range 6 {
				w.write(40)
				switch target := w.compacted + w.random.Int64N(w.revision-w.compacted+1); round {
				case 1, 4:
					w.compact(target) // the snapshot may catch it half done
				case 2:
					w.compact(target, clientv3.WithCompactPhysical())
				case 5:
					w.etcd.Put("/last", nil)
					w.revision = w.etcd.Delete("/last")
					w.compact(w.revision, clientv3.WithCompactPhysical())
				}
				w.compare(etcdtest.Open(t, w.etcd.Save()))
			}
		})
	}
}

func (w *propertyWorkload) compare(file *etcdstore.File) {
	t, ctx := w.t, w.t.Context()
	for revision := int64(1); revision <= w.revision+1; revision++ {
		reply, wantErr := w.etcd.Client.Get(ctx, "/", clientv3.WithPrefix(), clientv3.WithRev(revision))
		view, err := file.View(ctx, revision)
		if errors.Is(wantErr, rpctypes.ErrCompacted) && errors.Is(err, etcdstore.ErrCompacted) ||
			errors.Is(wantErr, rpctypes.ErrFutureRev) && errors.Is(err, etcdstore.ErrFutureRevision) {
			continue
		}
		if err != nil || wantErr != nil {
			t.Fatalf("revision %d: the file says %v, and etcd says %v", revision, err, wantErr)
		}
		var want, got []etcdstore.KeyValue
		for _, kv := range reply.Kvs {
			want = append(want, etcdstore.KeyValue{
				Key: string(kv.Key), Value: kv.Value, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: kv.Version, Lease: kv.Lease,
			})
		}
		propertyCheck(t, view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
			got = append(got, kv)
			return nil
		}))
		if diff := cmp.Diff(want, got, propertyBytes); diff != "" {
			t.Fatalf("revision %d (-etcd +file):\n%s", revision, diff)
		}
	}
	if diff := cmp.Diff(propertyHistory(t, w.etcd.Live), propertyHistory(t, file), propertyBytes); diff != "" {
		t.Fatalf("history (-etcd +file):\n%s", diff)
	}
}

var propertyBytes = cmp.Comparer(bytes.Equal)

func propertyHistory(t *testing.T, source etcdstore.Source) (events []etcdstore.Event) {
	oldest, err := source.Oldest(t.Context())
	propertyCheck(t, err)
	view, err := source.View(t.Context(), 0)
	propertyCheck(t, err)
	propertyCheck(t, view.History(t.Context(), etcdstore.Span{}, oldest, func(e etcdstore.Event) error {
		events = append(events, e)
		return nil
	}))
	return events
}
