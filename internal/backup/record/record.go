// Package record keeps every revision of a cluster in an archive, for as long as it runs. docs/archive.md describes it.
//
// A session lasts as long as one watch. It begins by proving that the cluster is still in the history that was recorded, and catches
// up; failing that, it starts a new history with a base. For a bucket, files are written to a spool and shipped from there.
package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

// Config says what to record, and where.
type Config struct {
	// Connect is called for each session, so that certificates which were renewed are read again.
	Connect func(context.Context) (*etcdstore.Live, io.Closer, error)
	// WALs are folders in which a member's WAL may be.
	WALs []string

	// To is a folder, or s3://BUCKET/PREFIX.
	To         string
	Access     *place.Access
	Recipients seal.Recipients
	// Keep is how far back the archive must reach, or 0 for ever.
	Keep time.Duration
	// StateDir is where the recorder keeps how far it has got, and its spool.
	StateDir string
	// MetricsFile may be empty.
	MetricsFile string
	Disk        durable.FS
	Pace        Pace
	// Note and Warn must be safe for concurrent use.
	Note, Warn func(string)
}

// Pace says how often things are done. What is zero has its default.
type Pace struct {
	// Flush is how often events are written. Those files are merged every Merge, and those again every MergeAll.
	Flush, Merge, MergeAll time.Duration
	// A base is taken every Base, or after BaseRevisions if there are ten times as many of those as keys.
	Base          time.Duration
	BaseRevisions int64
	// Retry is the first wait after a failure.
	Retry time.Duration
	// Spool is the most bytes of events that wait for a bucket.
	Spool int64
}

func (c Config) pace() Pace {
	flush, merge, base := time.Second, time.Minute, 24*time.Hour
	if place.IsBucket(c.To) {
		flush, merge = 10*time.Second, 5*time.Minute
	}
	if c.Keep > 0 {
		base = min(base, max(c.Keep, time.Minute))
	}
	p := c.Pace
	return Pace{
		Flush: cmp.Or(p.Flush, flush), Merge: cmp.Or(p.Merge, merge), MergeAll: cmp.Or(p.MergeAll, time.Hour),
		Base: cmp.Or(p.Base, base), BaseRevisions: cmp.Or(p.BaseRevisions, 1_000_000),
		Retry: cmp.Or(p.Retry, time.Second), Spool: cmp.Or(p.Spool, 1<<30),
	}
}

// recorder is one call of [Run].
type recorder struct {
	Config
	*home
	// root is the archive's. folder is where files are written: root, or the spool.
	root, folder string
	// isFirst means that nothing had ever been recorded to this place from here. A failure is then likely a mistake in the settings.
	isFirst bool
	// mark belongs to the session.
	mark     mark
	progress progress
	// written wakes the shipper.
	written chan struct{}
}

// Run records until ctx ends. Once it has recorded anything, it reports each failure and tries again.
func Run(ctx context.Context, config Config) (err error) {
	config.Pace = config.pace()
	r := &recorder{Config: config, root: place.Join(config.To, archive.Folder), written: make(chan struct{}, 1)}
	if r.home, err = openHome(config.Disk, config.StateDir, config.To); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.Close()) }()
	r.mark = r.loadMark()
	r.isFirst = r.mark.Run == ""
	r.progress.start(r.mark)
	if err := r.preparePlace(ctx); err != nil {
		return err
	}
	if err := r.writeMetrics(); err != nil {
		return err
	}

	sessions, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var helpers sync.WaitGroup
	helpers.Go(func() { r.keepTidy(sessions) })
	helpers.Go(func() { r.keepMetrics(sessions) })
	if r.isSpooled() {
		helpers.Go(func() { r.keepShipping(sessions, stop) })
	}
	err = r.keepRecording(sessions)
	stop(nil)
	helpers.Wait()
	if ctx.Err() == nil {
		err = cmp.Or(err, context.Cause(sessions))
	} else if r.isSpooled() {
		err = errors.Join(err, r.shipTheRest(ctx))
	}
	return errors.Join(err, r.writeMetrics())
}

func (r *recorder) isSpooled() bool { return r.folder != r.root }

func (r *recorder) preparePlace(ctx context.Context) error {
	r.folder = r.root
	if place.IsBucket(r.To) {
		r.folder = r.spool()
	}
	if r.isSpooled() && r.isFirst {
		// Credentials that may only write cannot list.
		if _, err := r.Access.Stat(ctx, r.root); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, place.ErrDenied) {
			return err
		}
	}
	return durable.MkdirAll(r.Disk, r.folder)
}

// keepRecording waits longer after each session that ends early, as every one begins with a snapshot.
func (r *recorder) keepRecording(ctx context.Context) error {
	const longestWait = 60
	failures := complaint{warn: r.Warn}
	wait := r.Pace.Retry
	for {
		began := time.Now()
		connected, err := r.runSession(ctx)
		r.progress.setWatching(false)
		switch {
		case ctx.Err() != nil && errors.Is(err, context.Canceled):
			return nil
		case ctx.Err() != nil, r.mark.Run == "":
			return err
		case !connected, time.Since(began) > longestWait*r.Pace.Retry:
			wait = r.Pace.Retry
		default:
			wait = min(2*wait, longestWait*r.Pace.Retry)
		}
		if connected {
			failures.last = ""
		}
		failures.report(fmt.Errorf("nothing after revision %d is recorded yet: %w; trying again", r.mark.Revision, err))
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// complaint repeats a failure that lasts once a minute.
type complaint struct {
	warn func(string)
	last string
	at   time.Time
}

func (c *complaint) report(err error) {
	if text := err.Error(); text != c.last || time.Since(c.at) > time.Minute {
		c.warn(text)
		c.last, c.at = text, time.Now()
	}
}

// replaceFile is for a file that is written often, and that a power failure may cost: it is not synced.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	if err := os.WriteFile(path+".tmp", content, mode); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path)
}
