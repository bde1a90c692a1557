package etcdstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// MaxWatchRevisions is the most revisions of live etcd's history that should be read through [View.History]. etcd sends a
// watcher a thousand at a time, and for each thousand loads all that remain: a long history costs it gigabytes and many minutes.
const MaxWatchRevisions = 10_000

type liveView struct {
	member   *link
	revision int64
}

func (v liveView) Revision() int64 { return v.revision }

func (v liveView) Get(ctx context.Context, key string) (*KeyValue, error) {
	reply, err := v.member.get(ctx, key, clientv3.WithRev(v.revision))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	if len(reply.Kvs) == 0 {
		return nil, nil
	}
	return new(v.member.fromWire(reply.Kvs[0])), nil
}

func (v liveView) Walk(ctx context.Context, span Span, visit func(KeyValue) error) error {
	return IgnoreStop(v.pages(ctx, span, visit))
}

func (v liveView) Keys(ctx context.Context, span Span, visit func(string) error) error {
	return IgnoreStop(v.pages(ctx, span, func(kv KeyValue) error { return visit(kv.Key) }, clientv3.WithKeysOnly()))
}

// History watches every key rather than just span. Only then is an event at the view's own revision sure to arrive and mark the end.
// It asks for no fragments: etcd measures a fragment anew for each event that it adds, which for 100,000 deletions takes it half a minute.
func (v liveView) History(ctx context.Context, span Span, after int64, visit func(Event) error) error {
	after = max(after, 1)
	if after >= v.revision {
		return nil
	}
	if newest, err := v.member.ping(ctx, after); err != nil {
		return fmt.Errorf("reading the changes since revision %d: %w", after, err)
	} else if v.member.kine && newest-after > maxKineWatch {
		return fmt.Errorf("kine would send %d revisions of history in one reply, which could exhaust its memory: read its state.db as a file", newest-after)
	}
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(v.member.timeout, cancel)
	defer stalled.Stop()
	all := v.member.onWire(Span{})
	for reply := range v.member.client.Watch(watchCtx, all.From, clientv3.WithRange(all.To), clientv3.WithRev(after+1)) {
		if reply.CompactRevision != 0 {
			return fmt.Errorf("reading the changes since revision %d: %w", after, ErrCompacted)
		}
		if err := reply.Err(); err != nil {
			return fmt.Errorf("reading the changes since revision %d: %w", after, err)
		}
		if len(reply.Events) == 0 {
			continue // a sign of life is no progress
		}
		stalled.Stop()
		var reached int64
		for _, e := range reply.Events {
			event := v.member.eventFromWire(e)
			if reached = event.ModRevision; reached <= v.revision && span.Contains(event.Key) && !v.member.isBookkeeping(event.Key) {
				if err := visit(event); err != nil {
					return IgnoreStop(err)
				}
			}
		}
		if reached >= v.revision {
			return nil
		}
		stalled.Reset(v.member.timeout)
	}
	return cmp.Or(ctx.Err(), errors.New("etcd stopped sending history"))
}

// onWire gives the bounds to send for a span. To etcd, a zero byte stands for either end of the key space. An SQL server
// takes only text, and kine 0.16.3 and 0.16.4 match nothing in a watch up to a zero byte.
func (m *link) onWire(span Span) Span {
	if m.kine {
		return textSpan(span)
	}
	return Span{From: cmp.Or(span.From, "\x00"), To: cmp.Or(span.To, "\x00")}
}

func (m *link) fromWire(kv *mvccpb.KeyValue) KeyValue {
	version := kv.Version
	if m.kine {
		// kine does not count a key's versions, so this is the lowest that its version can be.
		version = 1 + min(kv.ModRevision-kv.CreateRevision, 1)
	}
	return KeyValue{Key: string(kv.Key), Value: kv.Value, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: version, Lease: kv.Lease}
}
