package timeline

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// An audit log has no revisions, and does not say whether a request changed anything. But each write of a key happened while its
// request was under way, the writes are in order, and a request makes one of them at most. A request counts as a write's if some
// pairing of all the key's writes keeps to that. If none does, the log lacks a request, and those writes get no user.

// align names the users behind one key's writes, which are oldest first. r may be nil.
func (r *Requests) align(writes []*attribution) {
	if r == nil {
		return
	}
	var run []pairing
	var runEnds time.Time
	for i, w := range writes {
		candidates := r.candidates(w, writes[i+1:])
		if len(candidates) == 0 {
			continue
		}
		// Writes whose requests lie apart say nothing of one another.
		if candidates[0].from.After(runEnds) {
			r.settle(run)
			run = nil
		}
		run = append(run, pairing{w, candidates})
		runEnds = later(runEnds, slices.MaxFunc(candidates, func(a, b *request) int { return a.to.Compare(b.to) }).to.Add(r.skew))
	}
	r.settle(run)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// pairing is a write with the requests that may have made it, in the order of their arrival.
type pairing struct {
	write      *attribution
	candidates []*request
}

// candidates are the requests that fit a write, taken by itself.
func (r *Requests) candidates(w *attribution, following []*attribution) []*request {
	earliest, latest := widen(w.Moment)
	if !w.second.IsZero() {
		earliest, latest = w.Moment.Earliest, w.Moment.Latest // the API server's own clock needs no slack
	}
	if w.direct || (earliest.IsZero() && latest.IsZero()) {
		return nil
	}
	named := r.during(w.ref, earliest, latest)
	collective := r.during(registry.Ref{Resource: w.ref.Resource, Namespace: w.ref.Namespace}, earliest, latest)
	putBack := len(following) > 0 && following[0].direct
	candidates := slices.DeleteFunc(slices.Concat(named, collective), func(sent *request) bool {
		return !w.mayComeFrom(sent) || (w.removes && !putBack && r.existedAfter(sent, named))
	})
	slices.SortStableFunc(candidates, func(a, b *request) int { return a.from.Compare(b.from) })
	return candidates
}

// during lists the requests for an object that were under way between two times. A zero time is no bound.
func (r *Requests) during(ref registry.Ref, earliest, latest time.Time) (found []*request) {
	all := r.byObject[ref]
	first := sort.Search(len(all), func(i int) bool { return !all[i].from.Add(r.longest).Before(earliest) })
	for _, sent := range all[first:] {
		if !latest.IsZero() && sent.from.After(latest) {
			break
		}
		if !sent.to.Before(earliest) {
			found = append(found, sent)
		}
	}
	return found
}

func (w *attribution) mayComeFrom(sent *request) bool {
	switch {
	case w.Manager != "" && w.Manager != sent.Manager:
		return false
	case sent.collective && sent.kind == creates:
		return w.generatedName
	case w.finishes:
		return sent.kind != creates // an update that removes the last finalizer also removes the key
	case w.Manager != "" && (w.kind == updates || w.kind == updatesStatus):
		// A write of the status may change annotations too, and any other may change nothing but managedFields.
		return sent.kind == updates || sent.kind == updatesStatus
	}
	return sent.kind == w.kind
}

// existedAfter reports whether a later request found the object still there. That gives away a deletion which was a dry run: the
// Metadata level logs it like any other.
func (r *Requests) existedAfter(deletion *request, named []*request) bool {
	for _, next := range named {
		switch {
		case next.kind == creates && !next.to.Add(r.skew).Before(deletion.from):
			return false
		case next.from.After(deletion.to.Add(r.skew)):
			return true
		}
	}
	return false
}

// maxMoves bounds the work on one run of writes. Past it, each write keeps all its candidates.
const maxMoves = 1 << 20

// progress is where some pairing of the first writes of a run has got to.
type progress struct {
	// at is the earliest time of its last write, and spent the requests that it has used and that were then still under way.
	at    time.Time
	spent []*request
	// moves lead here.
	moves []move
}

type move struct {
	from *progress
	by   *request
}

// settle keeps, for each write, the candidates that some pairing of the whole run gives it.
func (r *Requests) settle(run []pairing) {
	reached, tried := []*progress{{}}, 0
	for _, p := range run {
		if tried += len(reached) * len(p.candidates); tried > maxMoves {
			for _, p := range run {
				p.write.credit(p.candidates)
			}
			return
		}
		reached = r.advance(reached, p)
	}
	for _, p := range slices.Backward(run) {
		earlier, used := sets.New[*progress](), sets.New[*request]()
		for _, end := range reached {
			for _, m := range end.moves {
				earlier.Insert(m.from)
				used.Insert(m.by)
			}
		}
		p.write.credit(slices.DeleteFunc(p.candidates, func(sent *request) bool { return !used.Has(sent) }))
		reached = earlier.UnsortedList()
	}
}

// advance pairs one more write in every way that is left.
func (r *Requests) advance(reached []*progress, p pairing) (next []*progress) {
	known := map[string]*progress{}
	for _, from := range reached {
		for _, sent := range p.candidates {
			// A pod that can go at once is marked and removed by one request.
			isSpent := slices.Contains(from.spent, sent) && !p.write.finishes
			if isSpent || r.endedBefore(sent, from.at) {
				continue
			}
			to := &progress{at: later(from.at, sent.from), spent: slices.Clone(from.spent)}
			if !sent.collective && !slices.Contains(to.spent, sent) {
				to.spent = append(to.spent, sent)
			}
			to.spent = slices.DeleteFunc(to.spent, func(used *request) bool { return r.endedBefore(used, to.at) })
			slices.SortFunc(to.spent, func(a, b *request) int { return a.from.Compare(b.from) })
			name := fmt.Sprint(to.at.UnixNano())
			for _, used := range to.spent {
				name += fmt.Sprintf(" %p", used)
			}
			if known[name] == nil {
				known[name] = to
				next = append(next, to)
			}
			known[name].moves = append(known[name].moves, move{from, sent})
		}
	}
	return next
}

func (r *Requests) endedBefore(sent *request, t time.Time) bool { return sent.to.Add(r.skew).Before(t) }

func (w *attribution) credit(requests []*request) {
	for _, sent := range requests {
		if !slices.Contains(w.Users, sent.User) {
			w.Users = append(w.Users, sent.User)
		}
	}
	if len(requests) == 1 {
		w.Moment = past.Moment{Earliest: requests[0].from, Latest: requests[0].to}
	}
}
