//go:build e2e

package simulation

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// salvage is one run, on damaged copies of some of the members' folders.
type salvage struct {
	*cluster
	member  *member
	folders []*folder
	report  inspect.MemberSalvage
	got     state
}

// checkSalvage does no damage in round 0. Round 1 takes one folder, with a hole if it is not behind. Round 2 removes
// the raft snapshots. The others damage at random.
func (w *world) checkSalvage(round int) {
	s := &salvage{cluster: w.own}
	members := slices.Clone(s.members)
	w.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	if round > 0 {
		members = members[:max(1+w.IntN(len(members)), 1+w.IntN(len(members)))]
	}
	if round == 1 {
		members = []*member{cmp.Or(s.behind, members[0])}
	}
	s.member = members[0]
	for i, m := range members {
		f := w.copyOf(m)
		w.step("round %d: %s is a copy of %s", round, filepath.Base(f.dir), m.name)
		if round == 1 && s.behind == nil {
			w.punchHole(f)
		}
		if round == 2 || (round > 2 && w.IntN(6) == 0) {
			w.removeSnapFiles(f)
		}
		if harm := 1 + w.IntN(3); round > 2 && (i == 0 || w.IntN(4) == 0) {
			if harm&1 != 0 {
				w.damage(f, true)
			}
			if harm&2 != 0 {
				w.damage(f, false)
			}
		}
		s.folders = append(s.folders, f)
	}
	if s.run(round) {
		s.checkValues()
		s.checkExactness(round)
		s.checkVolume()
		s.checkDamageIsNamed()
	}
	for _, f := range s.folders {
		w.must(os.RemoveAll(f.dir))
	}
}

func (s *salvage) run(round int) (wrote bool) {
	request := inspect.SalvageRequest{Folder: filepath.Join(s.folders[0].dir, "member"), Path: s.newPath("salvaged")}
	for _, f := range s.folders[1:] {
		request.From = append(request.From, f.dir)
	}
	if backups, _ := os.ReadDir(s.backups()); len(backups) > 0 && (round == 0 || s.IntN(4) > 0) {
		request.From = append(request.From, s.backups())
	}
	// A folder from before a rollback or a forced new cluster has the same cluster ID. With no WAL of its own, a member has nothing to tell it by.
	for _, other := range s.others {
		if other.members[0].name != "staging" && other.isEarlierLifeOf(s.cluster) && !s.folders[0].wal && s.IntN(2) == 0 {
			request.From = append(request.From, other.members[0].dir)
		}
	}
	var err error
	s.report, err = inspect.SalvageMember(s.t.Context(), durable.OS{}, request)
	s.step("from %q: revision %d, doubts %q, notes %q, broken %v", request.From, s.report.Revision, s.report.Doubts, s.report.Notes, s.report.Members)
	if own := s.folders[0]; errors.Is(err, past.ErrNoState) && own.database && own.wal {
		return false
	} else if err != nil && strings.Contains(err.Error(), "are not of one cluster") && len(request.From) >= len(s.folders) {
		return false
	}
	s.must(err)
	file, err := etcdstore.OpenFile(s.t.Context(), request.Path)
	s.must(err)
	view, err := file.View(s.t.Context(), 0)
	s.must(err)
	s.got = s.stateOf(view)
	s.must(errors.Join(file.Close(), os.Remove(request.Path)))
	return true
}

func (c *cluster) isEarlierLifeOf(later *cluster) bool {
	return len(c.writes) > 0 && c.writes[0] == later.writes[0]
}

func (w *world) stateOf(view etcdstore.View) state {
	s := state{}
	w.must(view.Walk(w.t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		s[kv.Key] = write{key: kv.Key, value: string(kv.Value), revision: kv.ModRevision}
		return nil
	}))
	return s
}

func (s *salvage) any(is func(*folder) bool) bool { return slices.ContainsFunc(s.folders, is) }

// unknowable reports whether nothing could show that a key is wrong: a bit was flipped in a database, and no WAL goes back to its write.
func (s *salvage) unknowable(key string) bool {
	said := s.report.Unchecked > 0 || !s.report.Exact
	notLogged := s.lastChange(key) <= s.logged || s.any(func(f *folder) bool { return f.wal })
	return said && notLogged && s.any(func(f *folder) bool { return f.altered })
}

func (s *salvage) checkValues() {
	for key, got := range s.got {
		edited := slices.Contains(s.report.Retained, key)
		doubted := slices.Contains(s.report.Stale, key) && s.any(func(f *folder) bool { return f.database })
		foreign := slices.ContainsFunc(s.others, func(other *cluster) bool { return other.wrote(got.value) })
		if !s.wrote(got.value) && (foreign || (!edited && !doubted && !s.unknowable(key))) {
			s.t.Errorf("%s has a value that no client of this cluster wrote (of another history: %t): %.200s", key, foreign, got.value)
		}
	}
}

func (s *salvage) checkExactness(round int) {
	wrong := slices.DeleteFunc(s.differences(s.got, s.revision), func(key string) bool {
		return s.unknowable(key) || slices.Contains(s.report.Retained, key)
	})
	if s.report.Exact && (len(wrong) > 0 || (s.inexact && round == 0)) {
		s.t.Errorf("it is called exact, and these keys are wrong: %q", wrong)
	}
	needed := (len(s.members) + 1) / 2
	soundLogs := len(slices.DeleteFunc(slices.Clone(s.folders), func(f *folder) bool { return f.wal }))
	// What the WAL holds is used, whatever else is missing. A block of it has about twenty writes.
	recent := slices.DeleteFunc(wrong, func(key string) bool { return s.lastChange(key) <= s.logged })
	switch own := s.folders[0]; {
	case s.disputed:
	case soundLogs >= needed && !own.wal && len(recent) > 0:
		s.t.Errorf("the WAL is sound, and these keys of it are wrong: %q", recent)
	case len(s.members) == 1 && own.hole && len(recent) > 25:
		s.t.Errorf("one block of the WAL is damaged, and %d keys of it are wrong", len(recent))
	}
	hasBase := !s.any(func(f *folder) bool { return f.database }) || (!s.restored && !s.purged)
	s.score.salvages.count(s.report.Exact)
	if soundLogs == len(s.folders) && soundLogs >= needed && hasBase && !s.inexact && !s.undecidable {
		s.score.exactSalvages.count(s.report.Exact)
		if round == 0 && !s.report.Exact && !s.disputed {
			s.t.Errorf("nothing is damaged, and it is not exact")
		}
	}
}

func (s *salvage) checkVolume() {
	_, claimed := s.got[claimKey]
	if !claimed && strings.Contains(s.got[volumeKey].value, `"Delete"`) && !s.unknowable(claimKey) {
		s.t.Errorf("the volume would be erased, as its claim is missing")
	}
	if s.report.Fragment && s.report.Exact {
		s.t.Errorf("a fragment is called exact")
	}
}

// checkDamageIsNamed starts a real etcd on a folder in which salvage has found no damage.
func (s *salvage) checkDamageIsNamed() {
	own, named := s.folders[0], len(s.report.Members[0].Broken) > 0
	harmed := own.database || own.wal || own.other
	if named && !s.any(func(f *folder) bool { return f.database || f.wal || f.other }) {
		s.t.Errorf("a sound folder is called broken")
	}
	if named || !harmed || len(s.members) > 1 {
		return
	}
	m := *s.member
	m.dir = own.dir
	s.launch(&m)
	defer kill(&m)
	if err := m.await(s.t.Context()); err != nil {
		s.t.Errorf("no damage was found, and etcd does not start: %v", err)
	}
}
