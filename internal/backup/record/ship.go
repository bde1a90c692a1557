package record

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/pause"
)

// waiting is what lies in the spool. Each list is in the order in which it is shipped.
type waiting struct {
	// small are the runs' descriptions, and then the events.
	small, bases      []string
	eventBytes, bytes int64
}

func (r *recorder) spooled(ctx context.Context) (w waiting, _ error) {
	entries, err := r.Access.List(ctx, r.folder)
	for _, entry := range entries {
		switch file, _ := archive.FileAt(entry.Path); {
		case file.Kind == archive.Base:
			w.bases = append(w.bases, entry.Path)
		case file.Kind == archive.Events:
			w.small = append(w.small, entry.Path)
			w.eventBytes += entry.Size
		case filepath.Base(entry.Path) == archive.RunFile:
			w.small = slices.Insert(w.small, 0, entry.Path)
		}
		w.bytes += entry.Size
	}
	return w, err
}

// keepShipping ships bases apart from events, so that a large upload holds up no revision. stop ends the recorder.
func (r *recorder) keepShipping(ctx context.Context, stop context.CancelCauseFunc) {
	var bases sync.WaitGroup
	defer bases.Wait()
	bases.Go(func() {
		failures := complaint{warn: r.Warn}
		for pause.For(ctx, r.Pace.Retry) {
			if err := r.shipBases(ctx); err != nil && ctx.Err() == nil {
				failures.report(fmt.Errorf("a base waits in the spool: %w", cause(err)))
			}
		}
	})
	failures := complaint{warn: r.Warn}
	for shipped := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-r.written:
		case <-time.After(r.Pace.Retry):
		}
		count, err := r.shipEvents(ctx)
		shipped = shipped || count > 0
		switch {
		case ctx.Err() != nil:
		case err == nil && failures.last != "":
			r.Note(r.To + " takes files again")
			failures.last = ""
		case r.isFirst && !shipped && (errors.Is(err, place.ErrDenied) || errors.Is(err, place.ErrBadCredentials)):
			stop(err)
		case err != nil:
			failures.report(fmt.Errorf("%s takes no files, so they wait in %s: %w", r.To, r.folder, cause(err)))
		}
	}
}

// cause leaves out the file's name, so that one outage is one complaint.
func cause(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok && place.IsBucket(failure.Path) {
		return failure.Err
	}
	return err
}

func (r *recorder) shipEvents(ctx context.Context) (count int, _ error) {
	written := r.progress.snapshot()
	// What has been merged meanwhile need not be shipped at all.
	if _, err := Prune(ctx, r.Access, r.folder, Pruning{}); err != nil {
		return 0, err
	}
	w, err := r.spooled(ctx)
	r.progress.setSpooled(w.bytes)
	if err != nil {
		return 0, err
	}
	for _, path := range w.small {
		if err := r.ship(ctx, path); err != nil {
			return count, err
		}
		count++
	}
	if !slices.Contains(w.bases, written.firstBase) {
		r.progress.setStored(written.written)
	}
	// A folder is removed only if it is empty, and a later run has taken over.
	runs, _ := os.ReadDir(r.folder)
	for _, run := range runs {
		if run.Name() < written.written.Run {
			_ = os.Remove(filepath.Join(r.folder, run.Name()))
		}
	}
	return count, nil
}

func (r *recorder) shipBases(ctx context.Context) error {
	w, err := r.spooled(ctx)
	for i := 0; err == nil && i < len(w.bases); i++ {
		err = r.ship(ctx, w.bases[i])
	}
	return err
}

// ship moves a file to the bucket. One that is there already has the same content, as every name is unique to that.
func (r *recorder) ship(ctx context.Context, path string) error {
	err := r.Access.Upload(ctx, place.Join(r.root, strings.TrimPrefix(path, r.folder)), path)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Remove(path)
}

// shipTheRest is for a recorder that was asked to stop.
func (r *recorder) shipTheRest(ctx context.Context) error {
	const limit = 30 * time.Second
	unlimited := context.WithoutCancel(ctx)
	ctx, cancel := context.WithTimeout(unlimited, limit)
	defer cancel()
	_, err := r.shipEvents(ctx)
	if err == nil {
		err = r.shipBases(ctx)
	}
	w, _ := r.spooled(unlimited) // the size is only for people
	r.progress.setSpooled(w.bytes)
	if err != nil {
		return fmt.Errorf("%s wait in %s, and are shipped at the next start: %w", amount.Size(w.bytes), r.folder, err)
	}
	r.progress.setStored(r.mark)
	return nil
}
