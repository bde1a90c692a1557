//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

type etcdStatus struct {
	Members []struct {
		Name, State                string
		Reachable, Leader, Learner bool
		Revision, Quota            int64
		Agrees                     *bool
	}
	Findings []finding
	Caveats  []string
}

// status leaves out the control plane, which the demo's keys tell of and no test here runs.
func (u tool) status(flags ...string) (s etcdStatus, problems []string) {
	u.t.Helper()
	u.decode("status "+strings.Join(flags, " "), &s, 0, 3)
	for _, f := range s.Findings {
		if f.Severity == "problem" && f.Check != "control-plane-down" {
			problems = append(problems, f.Check+" "+f.Key)
		}
	}
	return s, problems
}

func (u tool) awaitStatus(want ...string) (s etcdStatus) {
	u.t.Helper()
	u.Until(fmt.Sprint("the problems ", want), func() bool {
		var problems []string
		s, problems = u.status()
		return slices.Equal(problems, want)
	})
	return s
}

// awaitNoLeader waits out the election timeout, during which a member still names the leader that it has lost.
func (u tool) awaitNoLeader() {
	u.Until("the leader to be missed", func() bool {
		status, err := u.Client.Status(u.t.Context(), u.URL)
		return err == nil && status.Leader == 0
	})
}

func urls(members ...*rig.Etcd) string {
	var all []string
	for _, m := range members {
		all = append(all, m.URL)
	}
	return strings.Join(all, ",")
}

// forkedSnapshots are two of the demo cluster that give one key different values. The second has further writes to that key.
func forkedSnapshots(t *testing.T, key string, further int) (good, odd string) {
	save := func(text string, writes int) string {
		e := rig.StartEtcd(t, rig.EtcdOptions{Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz"), Version: rig.Etcd37})
		for range writes {
			tool{e, t}.write(key, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"forked","uid":"1"},"data":{"from":%q}}`, text))
		}
		path := filepath.Join(t.TempDir(), "seed.db")
		e.Save(path)
		e.Kill()
		return path
	}
	return save("the majority", 1), save("the odd one", 1+further)
}

func TestOnceMembersDisagree(t *testing.T) {
	t.Parallel()
	const key = "/registry/configmaps/shop/forked"
	for name, further := range map[string]int{"at the same revision": 0, "at another revision": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			good, odd := forkedSnapshots(t, key, further)
			seed := func(path string) rig.EtcdOptions { return rig.EtcdOptions{Snapshot: path, Version: rig.Etcd37} }
			members := rig.StartUnlikeMembers(t, seed(good), seed(good), seed(odd))
			u := tool{members[0], t}
			u.Env = append(u.Env, "ETCDRESCUE_SETTLE=0s")
			for range 4 {
				u.says(0, "get cm/forked -n shop -o yaml --endpoints "+urls(members...), "the majority")
			}

			// One endpoint is enough to find the rest.
			s := u.awaitStatus("members-disagree etcd/m2")
			if f := u.finds("members-disagree", "etcd/m2"); !slices.Contains(f.Evidence, "differs: "+key) || !*s.Members[0].Agrees || *s.Members[2].Agrees {
				t.Fatalf("scan found %+v, and status %+v", f, s.Members)
			}
			u.says(3, "status", "NO", key)
			for _, through := range members {
				u.refuses("members-disagree", "delete cm/forked -n shop --accept not-stuck --accept members-disagree --endpoints "+through.URL)
			}
			u.says(0, "delete cm/settings -n shop --accept not-stuck --dry-run")

			// etcd refuses to remove a member until it has been connected to the others for this long.
			time.Sleep(etcdserver.HealthInterval)
			dir := t.TempDir()
			u.follow("members-disagree", dir, "https://10.0.0.1:2379", members[0].URL, "https://10.0.0.3:2379", members[2].URL,
				"8e9e05c52164694d", memberID(t, members[2]))
			members[2].Kill()
			joined := members[0].Join("m2", false, rig.EtcdOptions{Version: rig.Etcd37})
			if s := u.awaitStatus(); len(s.Members) != 3 || !bytes.Contains(joined.Dump()[key], []byte("the majority")) {
				t.Fatalf("after the runbook: %+v", s)
			}
			u.change("delete cm/forked -n shop --accept not-stuck")
		})
	}
}

func memberID(t *testing.T, member *rig.Etcd) string {
	status, err := member.Client.Status(t.Context(), member.URL)
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%x", status.Header.MemberId)
}

type freedSpace struct {
	Members []struct {
		Name          string
		Before, After int64
	}
	Notes []string
}

// wasteSpace leaves history that a compaction and a defragmentation give back.
func (u tool) wasteSpace() {
	for range 20 {
		u.write("/waste", bytes.Repeat([]byte("x"), 200<<10))
	}
}

func (u tool) freesSpace(flags string, members ...*rig.Etcd) (freed freedSpace) {
	u.t.Helper()
	u.wasteSpace()
	u.decode("free-space "+flags+confirmed, &freed, 0)
	if len(freed.Members) != len(members) {
		u.t.Fatalf("want %d members defragmented: %+v", len(members), freed)
	}
	for _, member := range members {
		if status, err := member.Client.Status(u.t.Context(), member.URL); err != nil || status.DbSize > 2<<20 {
			u.t.Fatalf("%s was not defragmented: %v, %v; free-space says %+v", member.URL, status, err, freed)
		}
	}
	return freed
}

func TestMembersAway(t *testing.T) {
	t.Parallel()
	// m2 advertises an address that leads nowhere from here, as behind a firewall.
	options := rig.EtcdOptions{Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz")}
	hidden := options
	hidden.Flags = []string{"--advertise-client-urls=" + rig.UnusedURL(t)}
	members := rig.StartUnlikeMembers(t, options, options, hidden)
	u := tool{members[0], t}

	u.Until("m2 to be seen by the others", func() bool {
		s, problems := u.status()
		return len(problems) == 0 && s.Members[2].State == "unreachable" && s.Members[0].Quota > 0 && strings.Contains(fmt.Sprint(s.Caveats), "m2 runs, but cannot be reached")
	})
	if freed := u.freesSpace("", members[:2]...); !strings.Contains(fmt.Sprint(freed.Notes), "run free-space on its machine too") {
		t.Fatalf("nothing is said of m2: %+v", freed)
	}
	u.freesSpace("--endpoints "+rig.Balance(t, members...), members...)

	members[0].Join("m3", true, rig.EtcdOptions{})
	u.RaiseNoSpace()
	u.says(3, "status", "learner", "Alarms: NOSPACE")
	u.says(0, "free-space --endpoints "+urls(members...)+confirmed, "The learner m3 is left as it is")
	u.write("/written-again", []byte("yes"))

	members[2].Kill()
	u.awaitStatus("member-down etcd/m2")
	u.says(3, "scan", "member-down", "One more failure would cost the quorum")
	u.says(1, "free-space"+confirmed, "m2 is down")
	members[1].Kill()
	u.awaitNoLeader()
	u.awaitStatus("quorum-lost etcd", "member-down etcd/m1", "member-down etcd/m2")
	u.says(3, "scan", "quorum-lost")
}

func TestOnceALoginTokenExpiresMidway(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Etcd34, Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz"), Flags: []string{"--auth-token-ttl=2", "--bcrypt-cost=4"}})
	e.Ctl("user", "add", "root:secret")
	e.Ctl("auth", "enable")
	u := tool{e, t}
	// Tokens run out between the stages.
	u.says(0, deleteShop+" --user root:secret --settle 5s"+confirmed, "is done")
	u.says(1, "get ns/shop --user root:secret", "not found")
}
