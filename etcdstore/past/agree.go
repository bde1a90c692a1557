package past

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Nothing in a backup names its cluster, and a restore may keep the cluster's ID while it takes the revisions
// down another path. So two records are held to belong together if their content agrees: history is never rewritten.

const (
	unbounded = math.MaxInt64
	// sampleSize is about how many keys of each kind are compared. Each costs live etcd a request.
	sampleSize = 128
)

var errForeign = errors.New("it is of another cluster, or of this one before a restore")

// isHeadFailure reports whether a check failed because the head could not be read or the run was interrupted.
func isHeadFailure(ctx context.Context, err error) bool {
	_, ofHead := errors.AsType[headError](err)
	return ofHead || ctx.Err() != nil
}

// headError is a failure to read the head. It says nothing about the backup or WAL being checked, which must not be left out for it.
type headError struct{ error }

func (e headError) Unwrap() error { return e.error }

// witness is a view that other records are checked against. One without a view agrees with anything.
type witness struct {
	ctx  context.Context
	view etcdstore.View
	read map[string]*etcdstore.KeyValue
}

func newWitness(ctx context.Context, view etcdstore.View) *witness {
	return &witness{ctx: ctx, view: view, read: map[string]*etcdstore.KeyValue{}}
}

func (h *head) witness(ctx context.Context, revision int64) (*witness, error) {
	view, err := h.nearest(ctx, revision)
	if err != nil {
		return nil, headError{err}
	}
	return newWitness(ctx, view), nil
}

func (w *witness) get(key string) (kv *etcdstore.KeyValue, err error) {
	kv, known := w.read[key]
	if !known {
		if kv, err = w.view.Get(w.ctx, key); err != nil {
			return nil, headError{err}
		}
		w.read[key] = kv
	}
	return kv, nil
}

func differs(key string, revision int64) error {
	return fmt.Errorf("%w: they differ on %q at revision %d", errForeign, key, revision)
}

// checkEvent fails if the witness's state of a key cannot have followed an earlier event on that key.
func (w *witness) checkEvent(e etcdstore.Event) error {
	if e.ModRevision > w.view.Revision() {
		return nil
	}
	kv, err := w.get(e.Key)
	agrees := true
	switch {
	case kv == nil, kv.CreateRevision > e.ModRevision:
	case e.Deleted, kv.ModRevision < e.ModRevision:
		agrees = false
	case kv.ModRevision == e.ModRevision:
		agrees = bytes.Equal(kv.Value, e.Value)
	default:
		agrees = (e.CreateRevision == 0 || e.CreateRevision == kv.CreateRevision) && !isOtherHeartbeat(e.KeyValue, *kv)
	}
	if !agrees {
		return differs(e.Key, e.ModRevision)
	}
	return err
}

// isOtherHeartbeat reports whether two states of a control plane's Lease have different UIDs. Every cluster
// has those keys and rewrites them all the time, so their revisions cannot tell two clusters apart.
func isOtherHeartbeat(a, b etcdstore.KeyValue) bool {
	uidOf := func(kv etcdstore.KeyValue) string {
		value, _ := registry.ParseValue(kv.Value) // one that cannot be read has no UID
		meta, _ := value.Meta()
		return string(meta.UID)
	}
	return isHeartbeat(a.Key) && uidOf(a) != "" && uidOf(b) != "" && uidOf(a) != uidOf(b)
}

func (w *witness) checkOutline(outline etcdstore.Outline) error {
	for i := 0; w.view != nil && i < len(outline.First); i++ {
		if err := w.checkEvent(outline.First[i]); err != nil {
			return err
		}
	}
	return nil
}

// firstKeys calls check with a sample from the start of the witness's keys.
func (w *witness) firstKeys(check func(etcdstore.KeyValue) error) error {
	var first []etcdstore.KeyValue
	if err := w.view.Walk(w.ctx, etcdstore.Span{From: "/"}, func(kv etcdstore.KeyValue) error {
		if first = append(first, kv); len(first) == sampleSize {
			return etcdstore.ErrStop
		}
		return nil
	}); err != nil {
		return headError{err}
	}
	for _, kv := range first {
		if err := check(kv); err != nil {
			return err
		}
	}
	return nil
}

// checkDatabase checks that a database agrees with the head or, if there is none, with the WAL.
func (p *Past) checkDatabase(ctx context.Context, d *database) error {
	w, err := p.head.witness(ctx, d.newest.Revision)
	if err != nil {
		return err
	}
	if w.view == nil {
		return p.checkAgainstLogs(ctx, d)
	}
	if p.head.live && d.newest.Revision > p.head.newest {
		return fmt.Errorf("%w: it is at revision %d, and the cluster only at %d", errForeign, d.newest.Revision, p.head.newest)
	}
	own, err := d.file.View(ctx, min(max(w.view.Revision(), d.oldest), d.newest.Revision))
	if err != nil {
		return err
	}
	if own.Revision() > w.view.Revision() {
		return newWitness(ctx, own).checkEarlier(w.view, p.head.oldest)
	}
	return w.checkEarlier(own, d.oldest)
}

func (p *Past) checkAgainstLogs(ctx context.Context, d *database) error {
	for _, s := range p.stretches {
		view, err := d.file.View(ctx, min(max(s.Until, d.oldest), d.newest.Revision))
		if err == nil {
			err = newWitness(ctx, view).checkStretch(s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkEarlier checks an earlier view of a file against the witness. It samples keys from all over
// that view, and its last changes, which is where two histories that forked would differ.
func (w *witness) checkEarlier(earlier etcdstore.View, oldest int64) error {
	keys := 0
	err := earlier.Keys(w.ctx, etcdstore.Span{}, func(string) error {
		keys++
		return nil
	})
	if err != nil {
		return err
	}
	stride, i := keys/sampleSize+1, 0
	if err := earlier.Walk(w.ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		if i++; i%stride != 0 {
			return nil
		}
		return w.checkEvent(etcdstore.Event{KeyValue: kv})
	}); err != nil {
		return err
	}
	if err := earlier.History(w.ctx, etcdstore.Span{}, max(oldest, earlier.Revision()-sampleSize), w.checkEvent); err != nil {
		return err
	}
	return w.firstKeys(func(kv etcdstore.KeyValue) error {
		own, err := earlier.Get(w.ctx, kv.Key)
		if err == nil && kv.ModRevision <= earlier.Revision() && (own == nil || own.ModRevision != kv.ModRevision) {
			return differs(kv.Key, kv.ModRevision)
		}
		return err
	})
}

// checkStretch checks a sample of a stretch's proved changes, on both sides of the witness's revision, against the witness.
func (w *witness) checkStretch(s *stretch) error {
	if w.view == nil {
		return nil
	}
	revision := w.view.Revision()
	split := s.search(revision)
	// Keys are taken one after another near the witness, and ever more sparsely further from it.
	stride := func(taken int) int { return 1 << min(taken/(sampleSize/4), 30) }
	for i := split - 1; i >= 0; i-- {
		if c := &s.Changes[i]; c.Proved && isHeartbeat(c.Key) {
			if err := w.checkEvent(c.Event); err != nil {
				return err
			}
			break
		}
	}
	seen := map[string]bool{}
	for i, taken := split-1, 0; i >= 0; i, taken = i-stride(taken), taken+1 {
		if c := &s.Changes[i]; c.Proved && !seen[c.Key] {
			seen[c.Key] = true
			if err := w.checkEvent(c.Event); err != nil {
				return err
			}
		}
	}
	for i, taken := split, 0; i < len(s.Changes); i, taken = i+stride(taken), taken+1 {
		if c := &s.Changes[i]; c.Proved && c.Previous > 0 && c.Previous <= revision {
			if kv, err := w.get(c.Key); err != nil {
				return err
			} else if kv == nil || kv.ModRevision != c.Previous {
				return differs(c.Key, c.Previous)
			}
		}
	}
	return w.checkNoneMissing(s)
}

// checkNoneMissing fails if a key of the witness was written at a revision for which the stretch has only other changes.
func (w *witness) checkNoneMissing(s *stretch) error {
	return w.firstKeys(func(kv etcdstore.KeyValue) error {
		made := s.Changes[s.search(kv.ModRevision-1):s.search(kv.ModRevision)]
		for _, c := range made {
			if !c.Proved || (c.Key == kv.Key && bytes.Equal(c.Value, kv.Value)) {
				return nil
			}
		}
		if len(made) > 0 {
			return differs(kv.Key, kv.ModRevision)
		}
		return nil
	})
}

func (p *Past) checkAgainstHead(ctx context.Context, s *stretch) error {
	w, err := p.head.witness(ctx, s.Until)
	if err != nil {
		return err
	}
	// The head has just been read again, and a read of live etcd sees all that was committed before it.
	if p.head.live && s.Reached > p.head.newest {
		return fmt.Errorf("%w: it reaches revision %d, and the cluster only %d", errForeign, s.Reached, p.head.newest)
	}
	return w.checkStretch(s)
}
