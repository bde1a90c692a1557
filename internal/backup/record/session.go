package record

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

const (
	// pingInterval is how exactly a revision is dated.
	pingInterval = 250 * time.Millisecond
	// patience is how long etcd may fail to answer, or the watch to move while there is more.
	patience = 20 * time.Second
	// furthestBehind is where a watch begins to cost etcd more than a snapshot does.
	furthestBehind = 5 * etcdstore.MaxWatchRevisions
	// lastWords is how long a recorder that is asked to stop waits for the writes from before that.
	lastWords = 2 * time.Second
)

// session is one connection to etcd, with the run that it writes.
type session struct {
	*recorder
	live *etcdstore.Live
	// databaseSize is how much room etcd needs to defragment.
	databaseSize int64
	run          archive.Run
	runName      string
	runWritten   bool
	// ledger is the state after the last batch.
	ledger *archive.Ledger
	clock  clock
	events
	renewal
}

// runSession ends with an error, unless ctx has ended. connected means that it got as far as to read from etcd.
func (r *recorder) runSession(ctx context.Context) (connected bool, err error) {
	s := &session{recorder: r, clock: clock{seen: r.mark.Seen}}
	live, closer, err := r.Connect(ctx)
	if err != nil {
		return false, err
	}
	defer func() { _ = closer.Close() }()
	if s.live = live; live.NoQuorum() {
		return false, errors.New("etcd has no quorum")
	}
	status, err := live.Status(ctx)
	if err != nil {
		return false, err
	}
	s.databaseSize = status.Size
	if err := s.checkRoom(ctx, 1); err != nil {
		return false, err
	}
	if err := s.begin(ctx); err != nil {
		return true, err
	}
	err = s.follow(ctx)
	// What has been received is kept, whatever ended the watch.
	if s.failed == nil {
		err = errors.Join(err, s.flush(context.WithoutCancel(ctx), true))
	}
	return true, err
}

// ping says that etcd was at a revision at some moment after a time.
type ping struct {
	revision int64
	sent     time.Time
}

func (s *session) ping(ctx context.Context) (ping, error) {
	sent := time.Now()
	revision, err := s.live.Newest(ctx)
	return ping{revision, sent}, err
}

// clock tells how early a revision can have been made.
type clock struct {
	// seen is the last time at which etcd is known to have had no revision that is yet to be received.
	seen time.Time
	// ahead are the pings that showed such a revision, in order.
	ahead []ping
}

func (c *clock) reach(revision int64) {
	for ; len(c.ahead) > 0 && c.ahead[0].revision <= revision; c.ahead = c.ahead[1:] {
		c.seen = c.ahead[0].sent
	}
}

// feeds are what a session waits for.
type feeds struct {
	batches chan archive.Batch
	pings   chan ping
	// failure has the watch's error once batches is closed, and silence has that of the pings.
	failure, silence chan error
}

func (s *session) startFeeds(ctx context.Context, running *sync.WaitGroup) feeds {
	// A batch may be as large as etcd's largest request.
	const mostWaiting = 32
	f := feeds{batches: make(chan archive.Batch, mostWaiting), pings: make(chan ping, 1), failure: make(chan error, 1), silence: make(chan error, 1)}
	after := s.ledger.Revision
	running.Go(func() {
		defer close(f.batches)
		f.failure <- s.live.Watch(ctx, after, func(events []etcdstore.Event, reached int64) error {
			return send(ctx, f.batches, archive.Batch{Events: events, Tick: archive.Tick{Revision: reached, Latest: time.Now()}})
		})
	})
	running.Go(func() {
		for answered := time.Now(); pause.For(ctx, pingInterval); {
			if p, err := s.ping(ctx); err == nil && send(ctx, f.pings, p) == nil {
				answered = time.Now()
			} else if time.Since(answered) > patience {
				f.silence <- fmt.Errorf("etcd serves no current read: %w", err)
				return
			}
		}
	})
	return f
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// follow takes the watch's events until that fails or ctx ends.
func (s *session) follow(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer s.abandonBase()
	f := s.startFeeds(work, &running)
	flushes := time.NewTicker(s.Pace.Flush)
	defer flushes.Stop()
	s.progress.setWatching(true)
	for moved := time.Now(); ; {
		var err error
		select {
		case batch, open := <-f.batches:
			if !open {
				return <-f.failure
			}
			moved = time.Now()
			err = s.add(work, batch)
		case p := <-f.pings:
			s.notePing(p)
			s.lookUpLeases(work)
			err = s.checkKeepingUp(moved)
		case err = <-f.silence:
		case <-flushes.C:
			if err = s.flush(work, false); err == nil {
				err = s.renewBase(work)
			}
		case <-ctx.Done():
			return s.drain(work, f)
		}
		if err != nil {
			return err
		}
	}
}

func (s *session) notePing(p ping) {
	s.clock.ahead = append(s.clock.ahead, p)
	s.clock.reach(s.ledger.Revision)
	s.progress.setNewest(p.revision)
}

func (s *session) checkKeepingUp(moved time.Time) error {
	if len(s.clock.ahead) == 0 {
		return nil
	}
	behind := s.clock.ahead[len(s.clock.ahead)-1].revision - s.ledger.Revision
	switch {
	case behind > furthestBehind && !s.live.IsKine():
		return fmt.Errorf("the watch is %d revisions behind, so a snapshot is read instead", behind)
	case time.Since(moved) > patience && time.Since(s.clock.ahead[0].sent) > patience:
		return fmt.Errorf("the watch has sent nothing for %s, though it is %d revisions behind", patience, behind)
	}
	return nil
}

// drain takes what etcd had acknowledged when the recorder was asked to stop.
func (s *session) drain(ctx context.Context, f feeds) error {
	limited, cancel := context.WithTimeout(ctx, lastWords)
	defer cancel()
	last, err := s.ping(limited)
	if err != nil {
		return nil // what has been received is all that there is
	}
	for s.notePing(last); s.ledger.Revision < last.revision; {
		select {
		case batch, open := <-f.batches:
			if !open {
				return nil
			} else if err := s.add(ctx, batch); err != nil {
				return err
			}
		case <-limited.Done():
			return nil
		}
	}
	return nil
}
