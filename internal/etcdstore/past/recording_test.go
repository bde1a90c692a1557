package past_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/record/recordtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/membertest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func endpointOf(m *membertest.Member) string { return m.Client.Endpoints()[0] }

// live is some seconds of a control plane.
func (w *workload) live(rounds int) {
	for range rounds {
		w.write(15)
		w.renew()
	}
	w.catchUp(w.members[0])
}

func (w *workload) recorded(t *testing.T) *recordtest.Recorder {
	r := recordtest.New(t, t.TempDir())
	r.Start(endpointOf(w.members[0]))
	return r
}

func reelsIn(t *testing.T, place string) []*archive.Reel {
	t.Helper()
	catalog, err := archive.List(t.Context(), nil, filepath.Join(place, archive.Folder))
	must(t, err)
	return catalog.Reels()
}

func TestAnArchiveHasEveryRevision(t *testing.T) {
	t.Parallel()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	for name, sealed := range map[string]bool{"in the clear": false, "sealed": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, r := newWorkload(t, 201, 1, 30), recordtest.New(t, t.TempDir())
			m := w.members[0]
			if r.Pace.Base = 200 * time.Millisecond; sealed {
				r.Recipients = []age.Recipient{identity.Recipient()}
			}
			w.live(2)
			r.Start(endpointOf(m))
			w.live(8)
			r.Await("took a base")
			// One revision that is larger than a block, and a fragment of the watch.
			for i := range 3 {
				w.change("/large", []byte(strings.Repeat(fmt.Sprint(i), 1<<20)))
			}
			w.change("/large", nil)
			w.live(8)
			r.Kill()
			w.live(2)
			r.Start(endpointOf(m))
			w.live(4)
			r.Stop()
			w.forget(m)

			for _, head := range []etcdstore.Source{m.Live, nil} {
				p, err := past.Open(t.Context(), past.Options{Head: head, From: []string{r.To}, Unpack: unpack.Options{Identities: []age.Identity{identity}}})
				must(t, err)
				w.checkExact(t, p, 1)
				if n := w.checkHonest(t, p); n.stale+n.lost+n.unproved > 0 || len(p.Notes()) > 0 {
					t.Errorf("%+v, with the notes %v", n, p.Notes())
				}
				must(t, p.Close())
			}
			if sealed {
				if _, err := open(t, nil, r.To).View(t.Context(), 0); !errors.Is(err, unpack.ErrIdentity) {
					t.Errorf("with no identity it gives %v", err)
				}
				p := open(t, m.Live, r.To)
				w.checkHonest(t, p)
				wantNote(t, p, true, "no identity was given")
			}
		})
	}
}

func TestTheRecordersClockDatesEveryRevision(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 202, 1, 0)
	r := w.recorded(t)
	type made struct {
		revision      int64
		before, after time.Time
	}
	var writes []made
	for i := range 8 {
		before := time.Now()
		revision := w.change("/no/time/in/it", fmt.Append(nil, i))
		writes = append(writes, made{revision, before, time.Now()})
		time.Sleep(150 * time.Millisecond)
	}
	r.Stop()
	p := open(t, nil, r.To)
	for _, write := range writes[1:] {
		moment, err := p.TimeOf(t.Context(), write.revision)
		if err != nil || moment.Earliest.IsZero() || moment.Earliest.After(write.after) || moment.Latest.Before(write.before) {
			t.Errorf("%+v is dated %+v, %v", write, moment, err)
		}
		atLeast, atMost, err := p.RevisionAt(t.Context(), write.before)
		if err != nil || atLeast >= write.revision || atMost < write.revision-1 {
			t.Errorf("just before %+v it was at %d to %d, %v", write, atLeast, atMost, err)
		}
		if atLeast, _, err := p.RevisionAt(t.Context(), moment.Latest); err != nil || atLeast < write.revision {
			t.Errorf("at the end of its own moment, revision %d is not reached: %d, %v", write.revision, atLeast, err)
		}
	}
	if _, _, err := p.RevisionAt(t.Context(), writes[0].before.Add(-time.Hour)); !errors.Is(err, past.ErrBeforeRecord) {
		t.Errorf("an hour before it gives %v", err)
	}
}

func TestWhatWasCompactedWhileTheRecorderWasDown(t *testing.T) {
	t.Parallel()
	for name, withWAL := range map[string]bool{"comes from the WAL": true, "is a gap without one": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkload(t, 203, 1, 0)
			m := w.members[0]
			w.live(20)
			r := w.recorded(t)
			w.live(5)
			r.Stop()
			stopped := w.newest
			w.live(20)
			w.forget(m)
			compacted := w.newest
			w.live(2)
			if withWAL {
				wal, _ := m.CopyWAL(1)
				r.WALs = []string{wal}
			}
			r.Start(endpointOf(m))
			w.live(3)
			r.Stop()
			w.forget(m)

			for _, p := range []*past.Past{open(t, m.Live, r.To), open(t, nil, r.To)} {
				n := w.checkHonest(t, p)
				if withWAL {
					w.checkExact(t, p, 1)
					continue
				}
				w.checkExact(t, p, compacted)
				if !slices.Equal(n.gaps, []past.Gap{{After: stopped, Until: compacted}}) || !r.HasSaid("there is a gap after") {
					t.Errorf("the gaps are %v, and the recorder said %q", n.gaps, r.Said())
				}
				if view, err := p.View(t.Context(), stopped); err != nil || past.DoubtAbout(view) != nil {
					t.Errorf("the revision before the gap is not proved: %v, %v", err, p.Notes())
				}
			}
		})
	}
}

func TestARestoreBeginsAnotherHistory(t *testing.T) {
	t.Parallel()
	for name, bump := range map[string]uint64{"no bump": 0, "bump": 1_000_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorkload(t, 204, 1, 0)
			old, r := w.members[0], w.recorded(t)
			w.live(6)
			w.forget(old)
			backup, shared := old.Save(filepath.Join(t.TempDir(), "backup.db")), *w.truth
			w.live(6)
			abandoned := *w.truth
			r.Stop()
			old.Stop()

			w.members[0] = old.Restored(backup, bump)
			w.truth = &truth{t: t, events: slices.Clone(shared.events), newest: shared.newest + int64(bump)}
			w.live(9)
			r.Start(endpointOf(w.members[0]))
			r.Await("a new history begins")
			w.live(3)
			r.Stop()
			w.forget(w.members[0])

			for _, p := range []*past.Past{open(t, w.members[0].Live, r.To), open(t, nil, r.To)} {
				shared.checkExact(t, p, 1)
				w.checkExact(t, p, shared.newest+int64(bump))
				wantNote(t, p, false, "are left out: it is of another cluster, a clone, or a history that a restore abandoned")
			}
			abandoned.checkExact(t, open(t, nil, reelsIn(t, r.To)[1].Path), 1)
		})
	}
}

func TestACloneThatRecordsToTheSamePlace(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 205, 1, 0)
	m, r := w.members[0], w.recorded(t)
	w.live(4)
	r.Stop()
	// The clone has the node's whole disk, and so the recorder's state too.
	clone, cloned := newWorkload(t, 206, 1, 0), recordtest.New(t, r.To)
	clone.members[0] = m.Restored(m.Save(filepath.Join(t.TempDir(), "backup.db")), 0)
	must(t, os.CopyFS(cloned.StateDir, os.DirFS(r.StateDir)))
	r.Start(endpointOf(m))
	cloned.Start(endpointOf(clone.members[0]))
	for range 3 {
		w.live(2)
		clone.live(3)
		time.Sleep(2 * r.Pace.Flush)
	}
	r.Stop()
	clone.live(1)
	cloned.Stop()
	w.forget(m)

	w.checkExact(t, open(t, m.Live, r.To), 1)
	if _, err := open(t, nil, r.To).View(t.Context(), 0); !errors.Is(err, past.ErrSeveralHistories) {
		t.Errorf("with no cluster to ask, it gives %v", err)
	}
}

func TestRecordersOnEachMemberMakeUpForEachOther(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 207, 3, 0)
	first := w.recorded(t)
	second := recordtest.New(t, first.To)
	w.live(3)
	w.forget(w.members[0])
	second.Start(endpointOf(w.members[1]))
	w.live(3)
	first.Stop()
	w.live(3)
	second.Stop()
	w.forget(w.members[0])
	for _, p := range []*past.Past{open(t, w.members[0].Live, first.To), open(t, nil, first.To)} {
		if w.checkExact(t, p, 1); len(p.Notes()) > 0 {
			t.Error(p.Notes())
		}
	}
}

// inFiles records a history with a file of events for each of some steps.
func (w *workload) inFiles(t *testing.T, steps int) (*recordtest.Recorder, []archive.File) {
	r := recordtest.New(t, t.TempDir())
	for range steps {
		r.Start(endpointOf(w.members[0]))
		w.live(2)
		r.Stop()
	}
	w.forget(w.members[0])
	return r, reelsIn(t, r.To)[0].Files()
}

func TestALostOrDamagedFileIsAGap(t *testing.T) {
	t.Parallel()
	harms := map[string]func(t *testing.T, path string){
		"lost": func(t *testing.T, path string) { must(t, os.Remove(path)) },
		"truncated": func(t *testing.T, path string) {
			rewrite(t, path, func(data []byte) []byte { return data[:len(data)/2] })
		},
		"flipped": func(t *testing.T, path string) {
			rewrite(t, path, func(data []byte) []byte {
				data[len(data)/4] ^= 1
				return data
			})
		},
	}
	for name, harm := range harms {
		for what, pick := range map[string]int{"base": 0, "events": 3} {
			t.Run(what+" "+name, func(t *testing.T) {
				t.Parallel()
				w := newWorkload(t, 208, 1, 0)
				w.live(1)
				w.forget(w.members[0])
				r, files := w.inFiles(t, 5)
				// What a merged file has replaced would stand in for it.
				catalog, err := archive.List(t.Context(), nil, filepath.Join(r.To, archive.Folder))
				must(t, err)
				for _, replaced := range catalog.Unneeded(time.Time{}) {
					must(t, os.Remove(replaced.Path))
				}
				harm(t, files[pick].Path)
				p := open(t, w.members[0].Live, r.To)
				n := w.checkHonest(t, p)
				if gap := (past.Gap{After: files[pick].First - 1, Until: files[pick].Last}); pick > 0 && !slices.Contains(n.gaps, gap) {
					t.Errorf("the gaps are %v, without %v", n.gaps, gap)
				}
				if name != "lost" {
					wantNote(t, p, true, files[pick].Path)
				}
				if n.exact == 0 {
					t.Error("what is intact is not used")
				}
			})
		}
	}
}

func TestOnlyTheBlocksThatAQuestionNeedsAreRead(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 209, 1, 0)
	r := w.recorded(t)
	created := w.change("/rare", []byte("first"))
	r.Stop()
	for range 4 {
		r.Start(endpointOf(w.members[0]))
		w.live(2)
		r.Stop()
	}
	// A block that is read gives itself away by a note.
	for _, file := range reelsIn(t, r.To)[0].Files() {
		if file.Kind == archive.Base || file.First > created {
			rewrite(t, file.Path, func(data []byte) []byte { return append(make([]byte, 8), data[8:]...) })
		}
	}
	p := open(t, nil, r.To)
	var revisions []int64
	gaps, err := p.Changes(t.Context(), past.Query{Span: etcdstore.Only("/rare")}, func(c past.Change) error {
		revisions = append(revisions, c.ModRevision)
		return nil
	})
	must(t, err)
	found, err := p.Copy(t.Context(), "/rare", w.newest)
	must(t, err)
	if !slices.Equal(revisions, []int64{created}) || found.Certainty != past.Exact || len(gaps)+len(p.Notes()) > 0 {
		t.Errorf("its history is %v, and its copy %+v, with the gaps %v and the notes %v", revisions, found, gaps, p.Notes())
	}
}

func TestASalvageGoesOnFromTheArchiveThroughTheWAL(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, 210, 1, 0)
	m, r := w.members[0], w.recorded(t)
	w.live(25)
	r.Stop()
	w.live(5)
	_, err := m.Client.AlarmList(t.Context())
	must(t, err)
	m.Stop()
	must(t, errors.Join(os.Remove(m.WALFiles()[0]), os.Remove(filepath.Join(m.Dir, "member", "snap", "db"))))
	member, err := past.Examine(t.Context(), filepath.Join(m.Dir, "member"))
	must(t, err)
	salvaged, err := past.Salvage(t.Context(), past.SalvageOptions{Members: []past.Member{member}, From: []string{r.To}})
	must(t, err)
	defer func() { must(t, salvaged.Close()) }()
	if salvaged.State.Revision() != w.newest || salvaged.MayLackKeys || salvaged.Unchecked > 0 {
		t.Fatalf("it is at revision %d of %d: %q, %v", salvaged.State.Revision(), w.newest, salvaged.Doubts, salvaged.Notes())
	}
	w.checkView(t, salvaged.State)
}
