package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// Newest is a revision that every write which was acknowledged before the call is at or before.
func (l *Live) Newest(ctx context.Context) (int64, error) { return l.member().ping(ctx, 0) }

// LeaseTTL is the time to live in seconds that a lease was granted, or 0 if it has ended.
func (l *Live) LeaseTTL(ctx context.Context, lease int64) (int64, error) {
	m := l.member()
	if m.kine {
		return lease, nil
	}
	reply, err := call(ctx, m, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
		return m.client.TimeToLive(ctx, clientv3.LeaseID(lease))
	})
	if err != nil {
		return 0, err
	}
	return reply.GrantedTTL, nil
}

// Watch gives every change after a revision, in whole revisions up to reached, and returns only with an error.
//
// Unlike etcd's client it never connects again, as the server that answers then may have been restored, and have another history.
func (l *Live) Watch(ctx context.Context, after int64, visit func(events []Event, reached int64) error) error {
	m := l.member()
	if m.database != nil {
		return m.pollDatabase(ctx, after, visit)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	const largestReply = 1<<31 - 1
	stream, err := etcdserverpb.NewWatchClient(m.client.ActiveConnection()).Watch(ctx, grpc.WaitForReady(false), grpc.MaxCallRecvMsgSize(largestReply))
	if err != nil {
		return err
	}
	all := m.onWire(Span{})
	create := &etcdserverpb.WatchCreateRequest{Key: []byte(all.From), RangeEnd: []byte(all.To), StartRevision: after + 1, Fragment: !m.kine}
	// A failure to send shows as one to receive, with its cause.
	_ = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create}})
	var held []Event
	for reached := after; ; {
		reply, err := stream.Recv()
		switch {
		case err != nil:
			return fmt.Errorf("the watch has ended: %w", clientv3.ContextError(ctx, err))
		case reply.CompactRevision != 0:
			return fmt.Errorf("watching from revision %d: %w", after+1, ErrCompacted)
		case reply.Canceled:
			return errors.New("etcd has ended the watch: " + reply.CancelReason)
		}
		for _, e := range reply.Events {
			event := m.eventFromWire(e)
			// kine may skip revisions, and etcd may not.
			if event.ModRevision <= after || event.ModRevision < reached || (!m.kine && event.ModRevision > reached+1) {
				return fmt.Errorf("the watch has sent revision %d after %d", event.ModRevision, reached)
			}
			if reached = event.ModRevision; !m.isBookkeeping(event.Key) {
				held = append(held, event)
			}
		}
		// The next fragment may have more of the last revision.
		whole, count := reached, len(held)
		if reply.Fragment {
			whole--
		}
		for count > 0 && held[count-1].ModRevision > whole {
			count--
		}
		if whole > after {
			if err := visit(held[:count:count], whole); err != nil {
				return err
			}
			after, held = whole, held[count:]
		}
	}
}

func (m *link) eventFromWire(e *mvccpb.Event) Event {
	if e.Type == mvccpb.DELETE {
		return Event{KeyValue: KeyValue{Key: string(e.Kv.Key), ModRevision: e.Kv.ModRevision}, Deleted: true}
	}
	return Event{KeyValue: m.fromWire(e.Kv)}
}

// pollDatabase stands in for the watch of a kine that cannot watch every key.
func (m *link) pollDatabase(ctx context.Context, after int64, visit func([]Event, int64) error) error {
	const interval, mostRevisions = 100 * time.Millisecond, 500
	for {
		newest, err := m.ping(ctx, 0)
		for err == nil && after < newest {
			var view View
			if view, err = m.viewDatabase(ctx, min(newest, after+mostRevisions)); err != nil {
				return err
			}
			var events []Event
			if err := view.History(ctx, Span{}, after, func(e Event) error {
				events = append(events, e)
				return nil
			}); err != nil {
				return err
			}
			after = view.Revision()
			err = visit(events, after)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(interval):
		}
	}
}
