package archive

import (
	"cmp"
	"slices"
	"sort"
	"time"
)

// Reel is the files of one history: a run, and those that it goes on from.
type Reel struct {
	// Path is the folder of its last run.
	Path    string
	Cluster string
	Kine    bool
	// Why says why its first run does not go on from another.
	Why string
	// Bases are in order.
	Bases []File

	tip string
	// runs start with the last.
	runs []*listedRun
	// parts are in order, and do not overlap.
	parts []part
}

// part is the revisions that are read from one file of events.
type part struct {
	File
	Stretch
}

// Stretch is the revisions after one, up to and including another.
type Stretch struct {
	After int64 `json:"after"`
	Until int64 `json:"until"`
}

// take adds what files hold up to a revision.
func (r *Reel) take(files []File, until int64) {
	for _, f := range files {
		switch {
		case f.Kind == Base && f.Last <= until:
			r.Bases = append(r.Bases, f)
		case f.Kind == Events && f.First <= until:
			r.parts = append(r.parts, part{f, Stretch{f.First - 1, min(f.Last, until)}})
		}
	}
}

// arrange keeps the longest files, as those are the merged ones.
func (r *Reel) arrange() {
	slices.SortFunc(r.Bases, func(a, b File) int { return cmp.Or(cmp.Compare(a.Last, b.Last), a.Time.Compare(b.Time)) })
	slices.SortFunc(r.parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(a.After, b.After), cmp.Compare(b.Until, a.Until), cmp.Compare(a.Path, b.Path))
	})
	var reached int64
	kept := r.parts[:0]
	for _, p := range r.parts {
		if p.Until > reached {
			p.After = max(p.After, reached)
			kept, reached = append(kept, p), p.Until
		}
	}
	r.parts = kept
}

// Files are the bases, and then the events in order.
func (r *Reel) Files() []File {
	files := slices.Clone(r.Bases)
	for _, p := range r.parts {
		files = append(files, p.File)
	}
	return files
}

// Time is when it was last written to.
func (r *Reel) Time() (newest time.Time) {
	for _, f := range r.Files() {
		if f.Time.After(newest) {
			newest = f.Time
		}
	}
	return newest
}

// Began is the time of its oldest file.
func (r *Reel) Began() (oldest time.Time) {
	for _, f := range r.Files() {
		if oldest.IsZero() || f.Time.Before(oldest) {
			oldest = f.Time
		}
	}
	return oldest
}

// Stretches are the runs of revisions of which it has every change, in order. A base that no events reach is one with none.
func (r *Reel) Stretches() (stretches []Stretch) {
	all := make([]Stretch, 0, len(r.parts)+len(r.Bases))
	for _, p := range r.parts {
		all = append(all, p.Stretch)
	}
	for _, base := range r.Bases {
		all = append(all, Stretch{base.Last, base.Last})
	}
	slices.SortStableFunc(all, func(a, b Stretch) int { return cmp.Compare(a.After, b.After) })
	for _, s := range all {
		if n := len(stretches) - 1; n >= 0 && s.After <= stretches[n].Until {
			stretches[n].Until = max(stretches[n].Until, s.Until)
		} else {
			stretches = append(stretches, s)
		}
	}
	return stretches
}

// Bounds are the ends of its first and last stretch.
func (r *Reel) Bounds() Stretch {
	stretches := r.Stretches()
	if len(stretches) == 0 {
		return Stretch{}
	}
	return Stretch{stretches[0].After, stretches[len(stretches)-1].Until}
}

// partsOf have the revisions after one, up to another. whole means that none of those is missing.
func (r *Reel) partsOf(after, until int64) (parts []part, whole bool) {
	parts = r.parts[sort.Search(len(r.parts), func(i int) bool { return r.parts[i].Until > after }):]
	parts = parts[:sort.Search(len(parts), func(i int) bool { return parts[i].After >= until })]
	if after >= until {
		return nil, true
	}
	for _, p := range parts {
		if p.After > after {
			return parts, false
		}
		after = p.Until
	}
	return parts, after >= until
}

// BaseFor is the last base from which a revision can be reached.
func (r *Reel) BaseFor(revision int64) (_ File, ok bool) {
	for _, base := range slices.Backward(r.Bases) {
		if base.First <= revision {
			if _, whole := r.partsOf(base.Last, revision); whole {
				return base, true
			}
		}
	}
	return File{}, false
}

// Viewable are the runs of revisions at which the whole cluster can be viewed, in order. Each includes its After.
func (r *Reel) Viewable() (viewable []Stretch) {
	stretches := r.Stretches()
	var all []Stretch
	for _, base := range r.Bases {
		i := slices.IndexFunc(stretches, func(s Stretch) bool { return s.Until >= base.Last })
		all = append(all, Stretch{base.First, stretches[i].Until})
	}
	slices.SortFunc(all, func(a, b Stretch) int { return cmp.Compare(a.After, b.After) })
	for _, s := range all {
		if n := len(viewable) - 1; n >= 0 && s.After <= viewable[n].Until+1 {
			viewable[n].Until = max(viewable[n].Until, s.Until)
		} else {
			viewable = append(viewable, s)
		}
	}
	return viewable
}

// neededFrom are the last base up to a time, and all that follows it.
func (r *Reel) neededFrom(cutoff time.Time) []File {
	var start File
	for _, base := range r.Bases {
		if base.Time.Before(cutoff) {
			start = base
		}
	}
	return slices.DeleteFunc(r.Files(), func(f File) bool {
		return f.Path != start.Path && f.Last <= start.Last && f.Time.Before(cutoff)
	})
}

// Has reports whether it has the events of a revision.
func (r *Reel) Has(revision int64) bool {
	_, whole := r.partsOf(revision-1, revision)
	return whole
}

// CanView reports whether it has the whole cluster at a revision.
func (r *Reel) CanView(revision int64) bool {
	_, ok := r.BaseFor(revision)
	return ok
}

// TimeOf is the time of the first file that reaches a revision, by when that had been written.
func (r *Reel) TimeOf(revision int64) (first time.Time) {
	for _, f := range r.Files() {
		if f.Last >= revision && (first.IsZero() || f.Time.Before(first)) {
			first = f.Time
		}
	}
	return first
}
