package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
)

// ErrSeveralHistories means that nothing says which of an archive's histories is meant.
var ErrSeveralHistories = errors.New("it has several histories that went on at the same time, as of a cluster and its clone")

// recording is one history in an archive.
type recording struct {
	*archive.Recording
	path    string
	lineage *lineage
	// judged means that it has been compared with the head, and pursued that it has been with all else that could prove it.
	judged, pursued bool
	// fork says how it contradicts the cluster. It is then used only as far as it is proved.
	fork error
	// fault is why it was left out.
	fault error
	used  bool
	// sampled has the chunks of revisions whose stamps have been gathered.
	sampled map[int64]bool
}

func (r *recording) origin() Origin { return Origin{Kind: Archive, Path: r.path} }

func (r *recording) provenance() provenance {
	return provenance{origin: r.origin(), lineage: r.lineage}
}

// losses are the files of archives that turned out to be damaged. Views are read without the Past's mutex, so these have their own.
type losses struct {
	sync.Mutex
	notes []Note
}

func (s *surveyor) addArchive(at archive.Location) error {
	if s.seen["archive "+at.Root] || s.seen["archive "+at.Root+at.Run] {
		s.found++
		return nil
	}
	s.seen["archive "+at.Root+at.Run] = true
	reader, err := archive.Open(s.ctx, at.Root, s.options.Unpack)
	if err != nil {
		return err
	}
	s.closers = append(s.closers, reader)
	reader.Lost = s.noteLoss
	for _, problem := range reader.Catalog().Problems {
		s.note(Note{Path: at.Root, Text: problem})
	}
	for _, found := range reader.Recordings(at.Run) {
		s.found++
		s.recordings = append(s.recordings, &recording{Recording: found, path: found.Reel().Path, lineage: &lineage{}, sampled: map[int64]bool{}})
	}
	slices.SortStableFunc(s.recordings, func(a, b *recording) int { return b.Reel().Time().Compare(a.Reel().Time()) })
	return nil
}

func (p *Past) noteLoss(path string, why error) {
	note := Note{Path: path, Text: strings.TrimPrefix(why.Error(), path+": "), LeftOut: true}
	p.losses.Lock()
	defer p.losses.Unlock()
	if p.losses.notes = append(p.losses.notes, note); p.options.Note != nil {
		p.options.Note(note)
	}
}

// leaveOutRecording passes on an error that is not the recording's fault. cause may be nil.
func (p *Past) leaveOutRecording(ctx context.Context, r *recording, cause error) error {
	if cause == nil || isHeadFailure(ctx, cause) {
		return cause
	}
	r.fault = cause
	r.CutAfter(0)
	p.note(Note{Path: r.path, Text: cause.Error(), LeftOut: true})
	return nil
}

// adoptRecording lets the recording that was written to last say what "this cluster" means, as nothing else does.
func (p *Past) adoptRecording(ctx context.Context) error {
	if len(p.recordings) == 0 {
		return nil
	}
	own := p.recordings[0]
	// An identity that does not open it should be the error, and not a gap.
	if _, _, err := own.TickOf(ctx, own.Reel().Bounds().Until); err != nil {
		return err
	}
	p.head.lineage, p.onKine = own.lineage, p.onKine || own.Reel().Kine
	own.lineage.proved = unbounded
	own.judged, own.pursued = true, true
	for _, other := range p.recordings[1:] {
		whole := other.Reel()
		if !whole.Time().After(own.Reel().Began()) {
			break
		}
		if err := p.proveRecording(ctx, other, whole.Bounds().Until); err != nil {
			return err
		}
		// After a restore the abandoned history has ended before the new one begins.
		if other.fork != nil && whole.Time().After(own.Reel().TimeOf(other.lineage.proved+1)) {
			return fmt.Errorf("%w: name the one you mean, %s or %s", ErrSeveralHistories, own.path, other.path)
		}
	}
	return nil
}

// recordingWith gives a recording of which has is true, and prefers one that is proved up to a revision. It may give nil.
func (p *Past) recordingWith(ctx context.Context, revision int64, has func(*archive.Reel, int64) bool) (best *recording, _ error) {
	for _, r := range p.recordings {
		if !has(r.Reel(), revision) {
			continue
		}
		if err := p.proveRecording(ctx, r, revision); err != nil {
			return nil, err
		}
		if !has(r.Reel(), revision) {
			continue
		} else if r.lineage.covers(revision) {
			return r, nil
		}
		best = cmp.Or(best, r)
	}
	return best, nil
}

func (r *recording) viewAt(revision int64) *exactView {
	r.used = true
	base, _ := r.Reel().BaseFor(revision)
	return &exactView{r.View(revision), r.provenance(), revision, base.First}
}

// findRecorded gives nil if no archive can view a revision.
func (p *Past) findRecorded(ctx context.Context, revision int64) (*exactView, error) {
	r, err := p.recordingWith(ctx, revision, (*archive.Reel).CanView)
	if r == nil {
		return nil, err
	}
	return r.viewAt(revision), nil
}

// nearestRecorded views the revision that pick chooses from what the archives can view. pick gives 0 for none.
func (p *Past) nearestRecorded(ctx context.Context, pick func(best int64, viewable archive.Stretch) int64) (*exactView, error) {
	for {
		var best int64
		for _, r := range p.recordings {
			for _, viewable := range r.Reel().Viewable() {
				best = pick(best, viewable)
			}
		}
		if best == 0 {
			return nil, nil
		}
		// Judging a recording may cut it short, and another revision is then the nearest.
		if found, err := p.findRecorded(ctx, best); found != nil || err != nil {
			return found, err
		}
	}
}

func (p *Past) lastRecordedBefore(ctx context.Context, revision int64) (*exactView, error) {
	return p.nearestRecorded(ctx, func(best int64, viewable archive.Stretch) int64 {
		if viewable.After > revision {
			return best
		}
		return max(best, min(viewable.Until, revision))
	})
}

func (p *Past) firstRecordedAfter(ctx context.Context, revision, limit int64) (*exactView, error) {
	return p.nearestRecorded(ctx, func(best int64, viewable archive.Stretch) int64 {
		if revision < viewable.After && viewable.After < cmp.Or(best, limit) {
			return viewable.After
		}
		return best
	})
}

// stretchAround is the run of its changes that has a revision's.
func (r *recording) stretchAround(revision int64) archive.Stretch {
	for _, s := range r.Reel().Stretches() {
		if s.After < revision && revision <= s.Until {
			return s
		}
	}
	return archive.Stretch{After: revision, Until: revision}
}

func (r *recording) pieceAfter(revision, until int64) piece {
	r.used = true
	return piece{until: min(r.stretchAround(revision+1).Until, until), recording: r.Recording, from: r.provenance()}
}

// recordedCopy looks for a key's last change in events that have lost their base. settled means that the result is the answer, even if it is nil.
func (p *Past) recordedCopy(ctx context.Context, key string, revision int64) (_ *Copy, settled bool, _ error) {
	r, err := p.recordingWith(ctx, revision, (*archive.Reel).Has)
	if r == nil {
		return nil, false, err
	}
	last, err := r.LastChange(ctx, key, r.stretchAround(revision).After, revision)
	if last == nil || last.Deleted {
		return nil, last != nil && r.lineage.covers(revision), err
	}
	r.used = true
	return newCopy(last.KeyValue, r.provenance(), revision, r.lineage.covers(revision)), true, nil
}

// newestRecorded is the last revision, after one, that an archive is proved to have of this cluster.
func (p *Past) newestRecorded(ctx context.Context, newest int64) (int64, error) {
	for _, r := range p.recordings {
		if until := r.Reel().Bounds().Until; until > newest {
			if err := p.proveRecording(ctx, r, until); err != nil {
				return 0, err
			}
		}
		until := r.Reel().Bounds().Until
		if !p.options.Unproved {
			until = min(until, r.lineage.proved)
		}
		newest = max(newest, until)
	}
	return newest, nil
}
