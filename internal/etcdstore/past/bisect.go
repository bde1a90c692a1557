package past

import (
	"context"
	"errors"
	"slices"
)

// bisect is a binary search for the first database of which later is true, so that few need to be
// unpacked. later may be asked only of a database that is known, and learn makes one known. The search
// assumes that the files' modification times are in order; if that proves wrong, it learns them all.
func (p *Past) bisect(ctx context.Context, known, later func(*database) bool, learn func(*database) error) error {
	if err := p.outline(ctx); err != nil {
		return err
	}
	for first := true; ; first = false {
		low, high := -1, len(p.databases)
		for i, d := range p.databases {
			if !d.admitted || d.leftOut || !known(d) {
				continue
			}
			if later(d) {
				high = min(high, i)
			} else {
				low = i
			}
		}
		var unknown []*database
		for i, d := range p.databases {
			if !d.leftOut && !known(d) && (p.disordered || low > high || (low < i && i < high)) {
				unknown = append(unknown, d)
			}
		}
		if len(unknown) == 0 {
			return nil
		}
		next := unknown[len(unknown)/2]
		if first && high == len(p.databases) {
			next = unknown[len(unknown)-1] // most questions are about the last few hours
		}
		if err := errors.Join(p.releaseUnused(), learn(next)); err != nil {
			return err
		}
	}
}

// releaseUnused removes the temporary copies that were unpacked only to see which revisions they cover.
func (p *Past) releaseUnused() (err error) {
	for _, d := range p.databases {
		if !d.used && !d.named {
			err = errors.Join(err, d.release())
		}
	}
	return err
}

// closest bisects the databases with later, and then opens the best of those that qualify. It gives nil if none does.
func (p *Past) closest(ctx context.Context, later, qualifies func(*database) bool, better func(a, b *database) bool) (*database, error) {
	for {
		err := p.bisect(ctx, func(d *database) bool { return d.oldest != 0 }, later, func(d *database) error {
			_, err := p.open(ctx, d)
			return err
		})
		var best *database
		for _, d := range p.databases {
			if d.oldest != 0 && !d.leftOut && qualifies(d) && (best == nil || better(d, best)) {
				best = d
			}
		}
		if err != nil || best == nil {
			return nil, err
		}
		// Using it may show that less of it is proved than its outline has, and another is then better.
		newest := best.newest
		if usable, err := p.use(ctx, best); (usable && best.newest == newest) || err != nil {
			return best, err
		}
	}
}

func newer(a, b *database) bool { return a.newest.Revision > b.newest.Revision }

// backupBefore is the database that covers a revision, or else the last one before it.
func (p *Past) backupBefore(ctx context.Context, revision int64) (*database, error) {
	return p.closest(ctx, func(d *database) bool { return d.oldest > revision }, func(d *database) bool { return d.oldest <= revision }, newer)
}

// backupAfter is the first database that begins after a revision, if that is before limit.
func (p *Past) backupAfter(ctx context.Context, revision, limit int64) (*database, error) {
	later := func(d *database) bool { return d.oldest > revision }
	return p.closest(ctx, later, func(d *database) bool { return later(d) && d.oldest < limit }, func(a, b *database) bool { return a.oldest < b.oldest })
}

// lastBackup is the newest database that is proved beyond a revision, or nil. Revisions alone order nothing, as a restore uses them again.
func (p *Past) lastBackup(ctx context.Context, revision int64) (*database, error) {
	var passed []*database
	for {
		ahead := func(d *database) bool { return d.newest.Revision > revision && !slices.Contains(passed, d) }
		d, err := p.closest(ctx, func(*database) bool { return false }, ahead, newer)
		if d == nil || err != nil || p.options.Unproved || d.lineage.covers(d.newest.Revision) {
			return d, err
		}
		passed = append(passed, d)
	}
}
