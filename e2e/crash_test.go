//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

const (
	liftGuards = " --accept not-stuck --accept node-alive --accept volume-in-use --retain-volumes"
	deleteShop = "delete ns/shop" + liftGuards
	shopVolume = "/registry/persistentvolumes/pv-shop-orders"
)

// demoMembers hold the demo cluster, with enough in its namespace shop to need several transactions.
func demoMembers(t *testing.T, n int) []*rig.Etcd {
	members := rig.StartMembers(t, n, rig.EtcdOptions{Version: rig.Etcd37, Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz")})
	values := members[0].Dump()
	for i := range 200 {
		values[fmt.Sprint("/registry/configmaps/shop/c", i)] = fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"c%d","uid":"%[1]d"}}`, i)
	}
	values[shopVolume] = bytes.Replace(values[shopVolume], []byte("\x06Delete"), []byte("\x06Retain"), 1)
	tool{members[0], t}.reset(values)
	for _, member := range members {
		member.Env = append(member.Env, "ETCDRESCUE_SETTLE=0s")
	}
	return members
}

func differingKeys(a, b map[string][]byte) []string {
	all := map[string][]byte{}
	maps.Copy(all, a)
	maps.Copy(all, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool { return bytes.Equal(a[key], b[key]) })
}

func (u tool) wantKeys(when string, want map[string][]byte) {
	u.t.Helper()
	if differing := differingKeys(u.Dump(), want); len(differing) > 0 {
		u.t.Fatalf("%s, %d keys are wrong, such as %s", when, len(differing), differing[0])
	}
}

func (u tool) reset(to map[string][]byte) {
	u.t.Helper()
	u.writeAll(differingKeys(u.Dump(), to), to)
}

// writeAll deletes those of the keys that have no value.
func (u tool) writeAll(keys []string, to map[string][]byte) {
	u.t.Helper()
	for keys := range slices.Chunk(keys, 100) {
		var ops []clientv3.Op
		for _, key := range keys {
			if ops = append(ops, clientv3.OpPut(key, string(to[key]))); to[key] == nil {
				ops[len(ops)-1] = clientv3.OpDelete(key)
			}
		}
		if _, err := u.Client.Txn(u.t.Context()).Then(ops...).Commit(); err != nil {
			u.t.Fatal(err)
		}
	}
}

func (u tool) operations(state string) []result {
	u.t.Helper()
	var list struct{ Operations []result }
	u.decode("audit list --state-dir "+state, &list, 0)
	return list.Operations
}

// running is the binary at work in the background.
type running struct {
	*exec.Cmd
	output bytes.Buffer
	ended  chan struct{}
}

func (u tool) launch(args string) *running {
	u.t.Helper()
	r := &running{Cmd: exec.CommandContext(u.t.Context(), rig.Product(u.t), strings.Fields(args+confirmed+" --dial-timeout 30s")...), ended: make(chan struct{})}
	r.Env, r.Stdout, r.Stderr = []string{"ETCDCTL_ENDPOINTS=" + u.URL}, &r.output, &r.output
	if err := r.Start(); err != nil {
		u.t.Fatal(err)
	}
	go func() {
		_ = r.Wait() // the outcome is in ProcessState
		close(r.ended)
	}()
	return r
}

// reaches waits until a trace has been seen to change that many times. It reports false if the run ends first.
func (r *running) reaches(step int, trace func() string) bool {
	for seen := trace(); step > 0; {
		select {
		case <-r.ended:
			return false
		case <-time.After(200 * time.Microsecond):
		}
		if now := trace(); now != seen {
			seen, step = now, step-1
		}
	}
	return true
}

func filesIn(state string) (names string) {
	_ = filepath.WalkDir(state, func(path string, _ fs.DirEntry, _ error) error {
		names += path
		return nil // files come and go
	})
	return names
}

func (u tool) revision(string) string {
	reply, err := u.Client.Get(u.t.Context(), "any", clientv3.WithSerializable())
	if err != nil {
		u.t.Fatal(err)
	}
	return fmt.Sprint(reply.Header.Revision)
}

// TestKilledMidway stops the real binary at each change to the state folder, and then at each transaction, until a run gets through.
func TestKilledMidway(t *testing.T) {
	u := tool{demoMembers(t, 1)[0], t}
	whole, backup := u.Dump(), u.snapshot()
	for name, prepare := range map[string]func(state string) string{
		"delete": func(string) string { return deleteShop },
		"restore": func(state string) string {
			u.change(deleteShop + " --no-snapshot --state-dir " + state)
			return "restore ns/shop --from " + backup
		},
		"undo": func(state string) string {
			return "undo " + u.change(deleteShop+" --no-snapshot --state-dir "+state).Operation
		},
	} {
		u.reset(whole)
		state := t.TempDir()
		u.change(prepare(state) + " --state-dir " + state)
		done, stopped, midway := u.Dump(), 0, 0
		for round := range 2 * rounds(4) {
			trace := []func(string) string{filesIn, u.revision}[round%2]
			for step, through := 1, false; !through; step++ {
				u.reset(whole)
				state := t.TempDir()
				command := prepare(state) + " --state-dir " + state
				signal, byUndo := []os.Signal{os.Kill, os.Kill, os.Interrupt}[(step+round/2)%3], (step+round/2)%2 == 0
				before, earlier := u.Dump(), len(u.operations(state))
				r := u.launch(command + " --settle 250ms")
				if through = !r.reaches(step, func() string { return trace(state) }); !through {
					_ = r.Process.Signal(signal) // it may just have ended
					stopped++
				}
				<-r.ended
				when := fmt.Sprintf("after %s at step %d of %s\n%s", signal, step, name, &r.output)
				if u.recoverFrom(r, when, command, state, earlier, before, done, byUndo) {
					midway++
				}
			}
		}
		if t.Logf("%s: stopped %d times, %d of them between writes", name, stopped, midway); midway == 0 {
			t.Errorf("%s was never stopped between writes", name)
		}
	}
}

// recoverFrom checks what a stopped run said and left, and then undoes or finishes it. It reports whether it was partly applied.
func (u tool) recoverFrom(r *running, when, command, state string, earlier int, before, done map[string][]byte, byUndo bool) bool {
	u.t.Helper()
	changed, finished := len(differingKeys(u.Dump(), before)) > 0, len(differingKeys(u.Dump(), done)) == 0
	const killed = -1
	if code := r.ProcessState.ExitCode(); code != killed && (code != 0 || !finished) && (code != 130 || changed) && (code != 5 || !changed) {
		u.t.Fatalf("exit code %d, with keys changed: %t, %s", code, changed, when)
	}
	u.says(0, "audit verify --state-dir "+state)
	ours := u.operations(state)[earlier:]
	switch {
	case changed && (len(ours) != 1 || (!finished && ours[0].Status != "unfinished" && ours[0].Status != "partial")):
		u.t.Fatalf("the log has %v %s", ours, when)
	case changed && byUndo:
		u.change("undo " + ours[0].Operation + liftGuards + " --no-snapshot --state-dir " + state)
		u.wantKeys("undone "+when, before)
	case len(ours) == 0 || ours[0].Status != "done":
		if again := u.change(command + " --no-snapshot"); changed && again.Operation != ours[0].Operation {
			u.t.Fatalf("%s was finished as %q %s", ours[0].Operation, again.Operation, when)
		}
		u.wantKeys("run again "+when, done)
	}
	return changed && !finished
}

func TestMembersFailMidway(t *testing.T) {
	members := demoMembers(t, 3)
	var endpoints []string
	for _, member := range members {
		endpoints = append(endpoints, member.URL)
	}
	// The second stage starts only once the stopped binary is continued.
	pauseAfterFirstStage := func(u tool, command string) (r *running) {
		r = u.launch(command + " --settle 5s --command-timeout 5s")
		u.Until("the first stage", func() bool { return u.Dump()["/registry/namespaces/shop"] == nil })
		if err := r.Process.Signal(syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		return r
	}
	goOn := func(r *running) int {
		_ = r.Process.Signal(syscall.SIGCONT)
		select {
		case <-r.ended:
		case <-time.After(3 * time.Minute):
			t.Fatalf("it hangs:\n%s", &r.output)
		}
		return r.ProcessState.ExitCode()
	}
	leaderLast := func() {
		i := slices.IndexFunc(members, (*rig.Etcd).Leads)
		members[i], members[2] = members[2], members[i]
	}
	flags := " --state-dir " + t.TempDir() + " --endpoints " + strings.Join(endpoints, ",")
	before := members[0].Dump()

	leaderLast()
	u := tool{members[0], t}
	r := pauseAfterFirstStage(u, deleteShop+flags)
	members[2].Kill()
	if code := goOn(r); code != 0 || len(u.keysOf("shop")) > 0 {
		t.Fatalf("without its leader: exit code %d\n%s", code, &r.output)
	}
	rig.StartTogether(members[2])
	u.change("undo last" + flags)
	u.wantKeys("after undo", before)

	r = pauseAfterFirstStage(u, deleteShop+flags)
	members[1].Kill()
	members[2].Kill()
	if code := goOn(r); code != 5 {
		t.Fatalf("without its quorum: exit code %d\n%s", code, &r.output)
	}
	rig.StartTogether(members[1:]...)
	if finished := u.change(deleteShop + flags); !strings.Contains(r.output.String(), finished.Operation) || len(u.keysOf("shop")) > 0 {
		t.Fatalf("it was finished as %s\n%s", finished.Operation, &r.output)
	}
	u.change("undo last" + flags)
	u.wantKeys("after undo", before)

	leaderLast()
	var freed struct {
		Members []struct {
			Endpoint      string
			Before, After int64
		}
	}
	u.decode("free-space"+confirmed, &freed, 0)
	if len(freed.Members) != 3 || freed.Members[2].Endpoint != members[2].URL || freed.Members[0].After >= freed.Members[0].Before {
		t.Fatalf("%s leads, and free-space did %+v", members[2].URL, freed.Members)
	}
}

func TestRestoreWithJqAndEtcdctl(t *testing.T) {
	u := tool{demoMembers(t, 1)[0], t}
	u.write("/registry/configmaps/shop/a name with spaces", u.Dump()["/registry/configmaps/shop/settings"])
	before, state := u.Dump(), t.TempDir()
	id := u.change(deleteShop + " --state-dir " + state).Operation
	u.paste("cd "+filepath.Join(state, "operations", id)+"\n"+shellBlocks(t, "formats.md")[0], 0)
	u.wantKeys("after the documented commands", before)
}
