package archive

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// CheckSums compares each file that is in use with the sum in its name, which needs no identity. Those that differ go to [Reader.Lost].
func (r *Reader) CheckSums(ctx context.Context, recordings []*Recording) error {
	checked := map[string]bool{}
	for _, recording := range recordings {
		if err := recording.read(ctx, func(reel *Reel) error {
			for _, f := range reel.Files() {
				if !checked[f.Path] {
					if err := blame(ctx, f, r.checkSum(ctx, f)); err != nil {
						return err
					}
				}
				checked[f.Path] = true
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) checkSum(ctx context.Context, f File) error {
	content, err := r.options.Access.Open(ctx, f.Path, 0)
	if err != nil {
		return err
	}
	defer func() { _ = content.Close() }()
	sum := sha256.New()
	if _, err := io.Copy(sum, content); err != nil {
		return err
	}
	if SumOf([sha256.Size]byte(sum.Sum(nil))) != f.Sum {
		return fmt.Errorf("%w: it is not the one in its name", etcdstore.ErrChecksum)
	}
	return nil
}

// ErrReplay means that the events after one base do not lead to the next.
var ErrReplay = errors.New("the events do not lead from one base to the next")

// Replay applies the events after each base, and compares the result with the next base. It counts the comparisons, and the keys at the end.
func (r *Recording) Replay(ctx context.Context) (compared, keys int, _ error) {
	var state *Ledger
	var reached File
	err := r.read(ctx, func(reel *Reel) error {
		for _, base := range reel.Bases {
			if base.Last < reached.Last || (base.Last == reached.Last && !base.Time.After(reached.Time)) {
				continue
			}
			next, err := r.ledgerOf(ctx, base)
			if err != nil {
				return err
			}
			whole, err := r.advance(ctx, state, base.Last)
			if err != nil {
				return err
			}
			if whole {
				if key := state.FirstDifference(next); key != "" {
					return fmt.Errorf("%w: %s differs on %q", ErrReplay, base.Path, key)
				}
				compared++
			}
			state, reached = next, base
		}
		// No base follows the last events, but they can at least be read.
		stretches := reel.Stretches()
		if i := slices.IndexFunc(stretches, func(s Stretch) bool { return s.Until >= reached.Last }); i >= 0 {
			_, err := r.advance(ctx, state, stretches[i].Until)
			return err
		}
		return nil
	})
	if state != nil {
		keys = len(state.Keys)
	}
	return compared, keys, err
}

func (r *Recording) ledgerOf(ctx context.Context, base File) (ledger *Ledger, _ error) {
	err := r.reader.withBase(ctx, base, false, func(file *etcdstore.File) error {
		if err := file.CheckLoadable(ctx); err != nil {
			return blame(ctx, base, err)
		}
		view, err := file.View(ctx, 0)
		if err == nil {
			ledger, err = LedgerOf(ctx, view)
		}
		return err
	})
	return ledger, err
}

// advance reports whether it had every event that it needed. state may be nil.
func (r *Recording) advance(ctx context.Context, state *Ledger, until int64) (whole bool, _ error) {
	if state == nil {
		return false, nil
	}
	err := r.Changes(ctx, etcdstore.Span{}, state.Revision, until, nil, func(e etcdstore.Event) error {
		state.Apply(e)
		return nil
	})
	if errors.Is(err, ErrMissing) {
		return false, nil
	}
	return err == nil, err
}
