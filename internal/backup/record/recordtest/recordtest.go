// Package recordtest runs a real recorder inside a test, at a quick pace.
package recordtest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
)

// patience bounds a wait that only a failing test sees the end of.
const patience = 2 * time.Minute

// Recorder can be started again after it has ended. Its methods fail the test on any error.
type Recorder struct {
	// Config may be changed while it is stopped.
	record.Config
	// Free, unless it is 0, is what the disk says that it has.
	Free atomic.Int64

	t        testing.TB
	endpoint atomic.Value
	dead     atomic.Bool
	stop     context.CancelFunc
	ended    chan error
	mutex    sync.Mutex
	said     []string
}

// New records to a place, with a state folder of its own.
func New(t testing.TB, to string) *Recorder {
	r := &Recorder{t: t}
	r.Config = record.Config{
		To: to, StateDir: t.TempDir(), Disk: disk{r: r}, Note: r.hear, Warn: r.hear, Connect: r.connect,
		Pace: record.Pace{Flush: 20 * time.Millisecond, Merge: 100 * time.Millisecond, MergeAll: 400 * time.Millisecond, Retry: 10 * time.Millisecond},
	}
	t.Cleanup(r.Kill)
	return r
}

// Follow names the etcd of its next session.
func (r *Recorder) Follow(endpoint string) { r.endpoint.Store(endpoint) }

func (r *Recorder) connect(ctx context.Context) (*etcdstore.Live, io.Closer, error) {
	endpoint, _ := r.endpoint.Load().(string)
	live, err := etcdstore.Dial(ctx, etcdstore.Config{Endpoints: []string{endpoint}, DialTimeout: 5 * time.Second, CommandTimeout: patience})
	return live, live, err
}

func (r *Recorder) hear(text string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.said = append(r.said, text)
}

// Said is its notes and warnings since it was started.
func (r *Recorder) Said() []string {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.Clone(r.said)
}

// HasSaid reports whether one of those holds a text.
func (r *Recorder) HasSaid(text string) bool {
	return slices.ContainsFunc(r.Said(), func(said string) bool { return strings.Contains(said, text) })
}

// Await waits until it has said something.
func (r *Recorder) Await(text string) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !r.HasSaid(text); time.Sleep(2 * time.Millisecond) {
		if len(r.ended) > 0 {
			r.stop = nil
			r.t.Fatalf("the recorder has ended with %v, and said %q", <-r.ended, r.Said())
		} else if time.Now().After(deadline) {
			r.t.Fatalf("the recorder has not said %q, but %q", text, r.Said())
		}
	}
}

// Start waits until it records an etcd.
func (r *Recorder) Start(endpoint string) {
	r.t.Helper()
	r.Follow(endpoint)
	r.Launch()
	r.Await("recording to")
}

// Launch does not wait.
func (r *Recorder) Launch() {
	ctx, stop := context.WithCancel(context.WithoutCancel(r.t.Context()))
	r.stop, r.ended, r.said = stop, make(chan error, 1), nil
	r.dead.Store(false)
	go func() { r.ended <- record.Run(ctx, r.Config) }()
}

// Running is true from a start until it is stopped or killed.
func (r *Recorder) Running() bool { return r.stop != nil }

// Stop ends it as a signal does, so that it has every write that was acknowledged.
func (r *Recorder) Stop() {
	r.t.Helper()
	if err := r.end(); err != nil {
		r.t.Fatalf("stopping the recorder: %v; it said %q", err, r.Said())
	}
}

// Kill ends it with no further file written.
func (r *Recorder) Kill() {
	r.dead.Store(true)
	_ = r.end() // it reports the dead disk
}

func (r *Recorder) end() error {
	if r.stop == nil {
		return nil
	}
	r.stop()
	r.stop = nil
	return <-r.ended
}

// disk takes no file once its recorder has been killed.
type disk struct {
	durable.OS
	r *Recorder
}

var errKilled = errors.New("the recorder was killed")

func (d disk) Name(unnamed, path string) error {
	if d.r.dead.Load() {
		return errKilled
	}
	return d.OS.Name(unnamed, path)
}

func (d disk) RenameNew(from, to string) error {
	if d.r.dead.Load() {
		return errKilled
	}
	return d.OS.RenameNew(from, to)
}

func (d disk) Free(dir string) (int64, error) {
	free, err := d.OS.Free(dir)
	return cmp.Or(d.r.Free.Load(), free), err
}
