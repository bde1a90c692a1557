package record

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// snapshot is a verified copy of etcd, in a temporary file that has no name.
type snapshot struct {
	*etcdstore.File
	view   etcdstore.View
	oldest int64
	taken  time.Time
	closer io.Closer
}

func takeSnapshot(ctx context.Context, live *etcdstore.Live) (*snapshot, error) {
	file, closer, err := unpack.TemporarySnapshot(ctx, live, math.MaxInt64)
	if err != nil {
		return nil, fmt.Errorf("taking a snapshot: %w", err)
	}
	s := &snapshot{File: file, closer: closer, taken: time.Now()}
	if s.view, err = file.View(ctx, 0); err == nil {
		s.oldest, err = file.Oldest(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close may be called on nil.
func (s *snapshot) Close() error {
	if s == nil {
		return nil
	}
	return s.closer.Close()
}

// writeBase packs a snapshot before it names the file, as the name holds its sum. It may run beside the session.
func (s *session) writeBase(ctx context.Context, copied *snapshot) (_ archive.File, err error) {
	database, err := os.Open(copied.Path())
	if err != nil {
		return archive.File{}, err
	}
	defer func() { _ = database.Close() }()
	defer context.AfterFunc(ctx, func() { _ = database.Close() })()
	packed, err := scratch.NewFile(filepath.Join(s.folder, s.runName))
	if err != nil {
		return archive.File{}, err
	}
	defer func() { err = errors.Join(err, packed.Close()) }()
	sum := sha256.New()
	if err := s.Recipients.Write(io.MultiWriter(s.disk().Writer(packed), sum), func(w io.Writer) error {
		packing, err := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
		if err == nil {
			_, err = io.Copy(packing, database)
			err = errors.Join(err, packing.Close())
		}
		return err
	}); err != nil {
		return archive.File{}, errors.Join(ctx.Err(), err)
	}
	size, err := packed.Seek(0, io.SeekCurrent)
	if err == nil {
		err = s.disk().Check(size)
	}
	if err != nil {
		return archive.File{}, err
	}
	base := archive.File{Kind: archive.Base, First: copied.oldest, Last: copied.view.Revision(), Sum: archive.SumOf([sha256.Size]byte(sum.Sum(nil)))}
	base.Time = copied.taken.Add(time.Millisecond).Truncate(time.Millisecond)
	return s.writeFile(base, io.NewSectionReader(packed, 0, size))
}

// renewal is the part of a session that takes the next base, while the watch goes on. It has three steps: the snapshot is taken,
// the watch reaches its revision and must have led to the same state, and the base is written.
type renewal struct {
	// working gives the result of the first or the last step. It is nil while neither runs.
	working chan renewalStep
	cancel  context.CancelFunc
	// waiting is the result of the first step.
	waiting renewalStep
	// trail has the digest after each event since the first step began, or is nil.
	trail     []digestAt
	notBefore time.Time
}

type renewalStep struct {
	copied *snapshot
	digest archive.Digest
	base   archive.File
	err    error
}

type digestAt struct {
	revision int64
	digest   archive.Digest
}

func (s *session) noteDigest() {
	if s.trail != nil {
		s.trail = append(s.trail, digestAt{s.ledger.Revision, s.ledger.Digest})
	}
}

// renewBase takes the next step, if that is due. It is called when all that was received has been written.
func (s *session) renewBase(ctx context.Context) error {
	select {
	case step := <-s.working:
		s.cancel()
		s.working = nil
		s.finishStep(step)
	default:
	}
	switch {
	case s.working != nil:
	case s.waiting.copied != nil:
		return s.writeIfReached(ctx)
	case s.isBaseDue(ctx):
		s.trail = []digestAt{{s.ledger.Revision, s.ledger.Digest}}
		s.startStep(ctx, func(ctx context.Context) (step renewalStep) {
			if step.copied, step.err = takeSnapshot(ctx, s.live); step.err == nil {
				var ledger *archive.Ledger
				ledger, step.err = archive.LedgerOf(ctx, step.copied.view)
				step.digest = ledger.Digest
			}
			return step
		})
	}
	return nil
}

func (s *session) isBaseDue(ctx context.Context) bool {
	long := s.ledger.Revision-s.mark.BaseRevision >= max(s.Pace.BaseRevisions, 10*int64(len(s.ledger.Keys)))
	if due := long || time.Since(s.mark.BaseTime) >= s.Pace.Base || s.progress.isBaseWanted(); !due || time.Now().Before(s.notBefore) {
		return false
	}
	if !s.isSpooled() {
		return true
	}
	waiting, err := s.spooled(ctx)
	return err == nil && len(waiting.bases) == 0
}

func (s *session) startStep(ctx context.Context, work func(context.Context) renewalStep) {
	ctx, s.cancel = context.WithCancel(ctx)
	result := make(chan renewalStep, 1)
	s.working = result
	go func() { result <- work(ctx) }()
}

func (s *session) finishStep(step renewalStep) {
	const retries = 300
	switch {
	case step.err != nil:
		s.Warn(fmt.Sprintf("no new base could be taken, and the events go on from the last: %v", errors.Join(step.err, step.copied.Close())))
		s.trail, s.notBefore = nil, time.Now().Add(retries*s.Pace.Retry)
	case step.copied != nil:
		s.waiting = step
	default:
		s.mark.BaseRevision, s.mark.BaseTime = step.base.Last, step.base.Time
		s.progress.setBase(step.base)
		s.Note(fmt.Sprintf("took a base at revision %d", step.base.Last))
	}
}

func (s *session) writeIfReached(ctx context.Context) error {
	copied := s.waiting.copied
	revision := copied.view.Revision()
	if s.ledger.Revision < revision {
		return nil
	}
	upTo := slices.DeleteFunc(s.trail, func(d digestAt) bool { return d.revision > revision })
	agrees := len(upTo) > 0 && upTo[len(upTo)-1].digest == s.waiting.digest
	s.waiting, s.trail = renewalStep{}, nil
	if len(upTo) == 0 {
		return copied.Close() // it is of a member that lags, so another is taken
	} else if !agrees {
		return errors.Join(fmt.Errorf("the watch's events do not lead to etcd's own state at revision %d", revision), copied.Close())
	}
	if err := s.writeRun(); err != nil {
		return errors.Join(err, copied.Close())
	}
	s.startStep(ctx, func(ctx context.Context) (step renewalStep) {
		step.base, step.err = s.writeBase(ctx, copied)
		step.err = errors.Join(step.err, copied.Close())
		return step
	})
	return nil
}

// abandonBase ends the step that runs, and removes the snapshot.
func (s *session) abandonBase() {
	if s.working != nil {
		s.cancel()
		_ = (<-s.working).copied.Close() // a file with no name goes with the process at the latest
	}
	_ = s.waiting.copied.Close()
}
