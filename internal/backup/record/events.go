package record

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

// A sealed file cannot be read back to be merged. So each event is packed twice: for the small file that makes it safe, and for the
// larger ones that replace those.

const (
	// flushBlocks and the two below bound the memory that a burst takes.
	flushBlocks  = 8
	mergedBlocks = archive.MaxBlocks - flushBlocks
	mergedBytes  = 16 << 20
	// ledgerInterval is how much further back than the mark a WAL must reach to fill a gap.
	ledgerInterval = time.Minute
)

// ErrSpoolFull means that a bucket has been out of reach for too long.
var ErrSpoolFull = errors.New("the spool is full")

// events is the part of a session that writes them.
type events struct {
	quick, lasting *archive.Packer
	// inMerged counts the lasting blocks that are in a merged file already.
	inMerged   int
	merge, all merging
	// ttls are the leases' times to live, or 0 where etcd did not tell. unknown are yet to be looked up.
	ttls        map[int64]int64
	unknown     []int64
	ledgerSaved time.Time
	// failed is the error of a write. The session's events then no longer follow from the mark.
	failed error
}

// merging counts the files that the next merge would replace.
type merging struct {
	files int
	since time.Time
}

func (s *session) startEvents(ledger *archive.Ledger) {
	s.ledger, s.ttls = ledger, map[int64]int64{}
	s.quick, s.lasting = archive.NewPacker(ledger.Revision, false), archive.NewPacker(ledger.Revision, true)
	s.merge.since, s.all.since = time.Now(), time.Now()
}

func (s *session) add(ctx context.Context, batch archive.Batch) error {
	batch.Earliest = s.clock.seen
	if s.failed = errors.Join(s.quick.Add(batch), s.lasting.Add(batch)); s.failed != nil {
		return s.failed
	}
	for _, e := range batch.Events {
		s.ledger.Apply(e)
		s.noteDigest()
		if _, known := s.ttls[e.Lease]; !known && e.Lease != 0 {
			s.ttls[e.Lease] = 0
			s.unknown = append(s.unknown, e.Lease)
		}
	}
	s.ledger.Revision = batch.Revision
	s.clock.reach(batch.Revision)
	if len(s.quick.Blocks) >= flushBlocks {
		return s.flush(ctx, false)
	}
	return nil
}

// lookUpLeases gives up on those that it has no time for. A snapshot that is made from the archive gives them a short life.
func (s *session) lookUpLeases(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pingInterval)
	defer cancel()
	for _, lease := range s.unknown {
		var err error
		if s.ttls[lease], err = s.live.LeaseTTL(ctx, lease); err != nil {
			delete(s.ttls, lease) // its next key asks again
		}
	}
	s.unknown = nil
}

// flush makes all that was received safe. last means that nothing will follow, so that all is merged.
func (s *session) flush(ctx context.Context, last bool) error {
	s.lookUpLeases(ctx)
	s.failed = s.writeReceived(ctx, last)
	if s.failed == nil {
		s.failed = s.mergeFiles(ctx, last)
	}
	select {
	case s.written <- struct{}{}:
	default:
	}
	return s.failed
}

func (s *session) writeReceived(ctx context.Context, last bool) error {
	s.quick.Cut()
	if len(s.quick.Blocks) > 0 {
		if err := s.writeEvents(ctx, s.quick.Blocks); err != nil {
			return err
		}
		s.quick.Blocks = nil
		s.merge.files++
		s.all.files++
	}
	// The changes in a new base's own history come before the mark.
	if s.ledger.Revision < s.mark.Revision {
		return nil
	}
	if s.runWritten {
		s.mark.Run, s.mark.Revision, s.mark.Digest = s.runName, s.ledger.Revision, s.ledger.Digest
	}
	s.mark.Seen = s.clock.seen
	if err := s.saveMark(s.mark); err != nil {
		return err
	}
	s.progress.setWritten(s.mark, !s.isSpooled())
	if (last || time.Since(s.ledgerSaved) > ledgerInterval) && !s.live.IsKine() && lastPut(s.ledger) != "" {
		s.ledgerSaved = time.Now()
		return s.saveLedger(s.ledger)
	}
	return nil
}

func (s *session) mergeFiles(ctx context.Context, last bool) error {
	var size int
	for _, block := range s.lasting.Blocks {
		size += block.Size()
	}
	switch {
	case last, time.Since(s.all.since) >= s.Pace.MergeAll, len(s.lasting.Blocks) >= mergedBlocks, size >= mergedBytes:
		if s.lasting.Cut(); s.all.files > 1 {
			if err := s.writeEvents(ctx, s.lasting.Blocks); err != nil {
				return err
			}
		}
		s.lasting.Blocks, s.all = nil, merging{since: time.Now()}
		clear(s.ttls)
	case time.Since(s.merge.since) >= s.Pace.Merge:
		if s.lasting.Cut(); s.merge.files > 1 {
			if err := s.writeEvents(ctx, s.lasting.Blocks[s.inMerged:]); err != nil {
				return err
			}
			s.all.files -= s.merge.files - 1
		}
	default:
		return nil
	}
	s.inMerged, s.merge = len(s.lasting.Blocks), merging{since: time.Now()}
	return nil
}

func (s *session) writeEvents(ctx context.Context, all []*archive.Block) error {
	for blocks := range slices.Chunk(all, archive.MaxBlocks) {
		var content bytes.Buffer
		if err := s.Recipients.Write(&content, func(w io.Writer) error {
			return archive.WriteEvents(w, s.runName, blocks, func(lease int64) int64 { return s.ttls[lease] })
		}); err != nil {
			return err
		}
		if err := s.checkRoom(ctx, int64(content.Len())); err != nil {
			return err
		}
		if err := s.writeRun(); err != nil {
			return err
		}
		file := archive.EventsFile(blocks)
		file.Sum = archive.SumOf(sha256.Sum256(content.Bytes()))
		if _, err := s.writeFile(file, &content); err != nil {
			return err
		}
	}
	return nil
}

// writeRun makes the run's folder, once. A session that has nothing to write leaves none.
func (s *session) writeRun() error {
	if s.runWritten {
		return nil
	}
	description, err := json.MarshalIndent(s.run, "", "  ")
	if err != nil {
		return err
	}
	if err := durable.MkdirAll(s.Disk, filepath.Join(s.folder, s.runName)); err != nil {
		return err
	}
	err = s.create(archive.RunFile, bytes.NewReader(append(description, '\n')))
	s.runWritten = err == nil
	return err
}

// writeFile takes content that is sealed already, if it is to be.
func (s *session) writeFile(file archive.File, content io.Reader) (archive.File, error) {
	file.Sealed = len(s.Recipients) > 0
	file.Path = filepath.Join(s.folder, s.runName, file.Name())
	return file, s.create(file.Name(), content)
}

func (s *session) create(name string, content io.Reader) error {
	return seal.Recipients(nil).Create(s.Disk, filepath.Join(s.folder, s.runName, name), func(w io.Writer) error {
		_, err := io.Copy(w, content)
		return err
	})
}

func (s *session) disk() room.Disk {
	return room.Disk{Dir: s.folder, Database: s.databaseSize, Free: s.Disk.Free}
}

// checkRoom holds small files to etcd's reserve too, as there is no end to them.
func (s *session) checkRoom(ctx context.Context, size int64) error {
	if err := s.disk().CheckRest(room.Small, size); err != nil || !s.isSpooled() {
		return err
	}
	waiting, err := s.spooled(ctx)
	if err == nil && waiting.eventBytes >= s.Pace.Spool {
		err = fmt.Errorf("%w: %s wait for %s", ErrSpoolFull, amount.Size(waiting.eventBytes), s.To)
	}
	return err
}
