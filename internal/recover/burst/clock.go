package burst

import (
	"cmp"
	"context"
	"sort"
	"time"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// clock dates revisions by a Lease of the control plane, which is renewed every few seconds.
type clock struct {
	index *cluster.Index
	// lease is nil if the control plane has none.
	lease *cluster.Object
}

// newClock takes the oldest Lease that is still renewed or, if all have stopped, the oldest of those.
func newClock(index *cluster.Index) clock {
	c := clock{index: index}
	running := false
	for _, beat := range index.Heartbeats() {
		lease := index.Get(beat.Key)
		startsRunning := !beat.Stopped && !running
		isOlder := c.lease == nil || lease.CreateRevision < c.lease.CreateRevision
		if startsRunning || (isOlder && beat.Stopped != running) {
			c.lease = lease
			running = !beat.Stopped
		}
	}
	return c
}

// timeAt is when the Lease had last been renewed at a revision. It is zero if it did not exist yet.
func (c clock) timeAt(ctx context.Context, revision int64) (time.Time, error) {
	if c.lease == nil {
		return time.Time{}, nil
	}
	then, err := readAt(ctx, c.index.Store, c.lease.Key, revision)
	return then.Renewed().UTC(), err
}

// revisionAt is the newest revision that is known to be from before a moment, or else oldest.
func (c clock) revisionAt(ctx context.Context, moment time.Time, oldest int64) (_ int64, err error) {
	if c.lease == nil || c.lease.Created().After(moment) {
		return oldest, nil
	}
	// What came after the last renewal cannot be dated, and so may be recent.
	first := max(oldest, c.lease.CreateRevision)
	earlier := sort.Search(int(max(0, c.lease.ModRevision-first)), func(n int) bool {
		at, failure := c.timeAt(ctx, first+int64(n)+1)
		err = cmp.Or(err, failure)
		return err != nil || at.After(moment)
	})
	return first + int64(earlier), err
}
