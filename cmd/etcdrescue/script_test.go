package main

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// fixtures holds snapshots of real clusters, as NAME.db.gz.
const fixtures = "../../e2e/testdata"

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"etcdrescue": main})
}

func TestScripts(t *testing.T) { runScripts(t, "testdata/script", outputCommands) }

// runScripts runs each transcript in dir, with these commands and any others given:
//
//	fixture NAME FILE    unpack a snapshot of a real cluster; $FIXTURES is their folder
//	etcd [FILE]          start etcd, empty or from a snapshot, and set ETCDCTL_ENDPOINTS
//	put KEY FILE         write to etcd behind the tool's back; so does del KEY
//	has KEY...           the keys exist; with "!", none does
//	mark, unchanged      remember every key and value; check that they are the same again
//	exits CODE ARGS...   run a program, and expect that exit code
//	expected NAME        the last output is a scan with the findings in NAME.expected.json
func runScripts(t *testing.T, dir string, extra map[string]func(*testscript.TestScript, bool, []string)) {
	t.Helper()
	fixtureDir, err := filepath.Abs(fixtures)
	if err != nil {
		t.Fatal(err)
	}
	testdata, err := filepath.Abs("testdata")
	if err != nil {
		t.Fatal(err)
	}
	commands := map[string]func(*testscript.TestScript, bool, []string){
		"fixture": func(ts *testscript.TestScript, _ bool, args []string) {
			data, err := os.ReadFile(etcdtest.Gunzip(stateOf(ts).t, filepath.Join(fixtureDir, args[0]+".db.gz")))
			ts.Check(err)
			ts.Check(os.WriteFile(ts.MkAbs(args[1]), data, 0o600))
		},
		"etcd": startEtcd,
		"put": func(ts *testscript.TestScript, _ bool, args []string) {
			stateOf(ts).etcd.Put(args[0], []byte(ts.ReadFile(args[1])))
		},
		"del":       func(ts *testscript.TestScript, _ bool, args []string) { stateOf(ts).etcd.Delete(args[0]) },
		"has":       hasKeys,
		"mark":      func(ts *testscript.TestScript, _ bool, _ []string) { stateOf(ts).marked = stateOf(ts).etcd.Dump() },
		"unchanged": unchanged,
		"exits":     exits,
		"expected":  expectedFindings,
	}
	maps.Copy(commands, extra)
	testscript.Run(t, testscript.Params{
		Dir: dir, Cmds: commands, RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			tb, ok := env.T().(testing.TB)
			if !ok {
				return errors.New("the script has no test of its own")
			}
			env.Values[scriptStateKey{}] = &scriptState{t: tb}
			env.Setenv("FIXTURES", fixtureDir)
			env.Setenv("TESTDATA", testdata)
			// A script that names no source must never find a cluster on the machine that runs it.
			env.Setenv("ETCDRESCUE_HOST_ROOT", env.WorkDir)
			env.Setenv("ETCDRESCUE_STATE_DIR", filepath.Join(env.WorkDir, "state"))
			// No controllers run here, so nothing needs time to settle; and a loaded machine connects slowly.
			env.Setenv("ETCDRESCUE_SETTLE", "0s")
			env.Setenv("ETCDCTL_DIAL_TIMEOUT", "20s")
			return nil
		},
	})
}

type scriptStateKey struct{}

type scriptState struct {
	t      testing.TB
	etcd   *etcdtest.Etcd
	marked map[string]string
}

func stateOf(ts *testscript.TestScript) *scriptState {
	state, _ := ts.Value(scriptStateKey{}).(*scriptState)
	return state
}

func startEtcd(ts *testscript.TestScript, _ bool, args []string) {
	var options embedded.Options
	if len(args) > 0 {
		options.Snapshot = ts.MkAbs(args[0])
	}
	state := stateOf(ts)
	state.etcd = etcdtest.Start(state.t, options)
	ts.Setenv("ETCDCTL_ENDPOINTS", state.etcd.Endpoint)
}

func hasKeys(ts *testscript.TestScript, negated bool, keys []string) {
	values := stateOf(ts).etcd.Dump()
	for _, key := range keys {
		if _, exists := values[key]; exists == negated {
			ts.Fatalf("%s exists: %t", key, exists)
		}
	}
}

func unchanged(ts *testscript.TestScript, negated bool, _ []string) {
	before, now := stateOf(ts).marked, stateOf(ts).etcd.Dump()
	if before == nil {
		ts.Fatalf("nothing was marked")
	}
	differing := maps.Clone(before)
	maps.Copy(differing, now)
	maps.DeleteFunc(differing, func(key, _ string) bool {
		old, was := before[key]
		value, is := now[key]
		return was == is && old == value
	})
	if (len(differing) == 0) == negated {
		ts.Fatalf("keys that differ: [%s]", strings.Join(slices.Sorted(maps.Keys(differing)), " "))
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got := 0
	err = ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if got != want {
		ts.Fatalf("exit code %d, want %d", got, want)
	}
}
