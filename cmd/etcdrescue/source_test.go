package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/testscript"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
)

// TestSources adds these commands:
//
//	wrap FILE FOLDER             write FILE in every wrapping, and the age identity as FOLDER.key
//	datadir FILE FOLDER          restore FILE as a member's data folder, with its revision bumped
//	kine FILE NEW                copy FILE's keys into a kine database that stays open
//	reprefix FILE PREFIX         copy FILE's keys into the running etcd, under PREFIX instead of /registry
//	damage cut|flip|page FILE    halve FILE, change a byte of its checksum, or wipe the pages that hold pods
//	leasedamage NEW              write a database with a zeroed page of leases
//	lock FILE                    hold the lock that a running member does
//	expand FILE                  replace the $VARIABLES in FILE
//	notepad FILE                 give FILE a BOM and CRLF
//	findings ARGS...             scan; every use in a script must give the same findings as the first
//	recorded NAME ARGS...        get gives the objects that kubectl recorded with the fixture NAME
func TestSources(t *testing.T) {
	runScripts(t, "testdata/sources", map[string]func(*testscript.TestScript, bool, []string){
		"wrap": wrapEveryWay, "datadir": restoreBumped, "kine": copyToKine, "reprefix": copyUnderPrefix,
		"damage": damageSource, "leasedamage": zeroLeasePage, "lock": lockAsMember, "findings": wantSameFindings, "recorded": wantRecordedObjects,
		"notepad": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte("\ufeff"+strings.ReplaceAll(ts.ReadFile(args[0]), "\n", "\r\n")), 0o600))
		},
		"expand": func(ts *testscript.TestScript, _ bool, args []string) {
			ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
		},
	})
}

func wrapEveryWay(ts *testscript.TestScript, _ bool, args []string) {
	identity, err := age.GenerateX25519Identity()
	ts.Check(err)
	dir := ts.MkAbs(args[1])
	ts.Check(errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(dir+".key", []byte("# created today\r\n"+identity.String()+"\r\n"), 0o600)))
	for name, content := range packtest.Every(stateOf(ts).t, []byte(ts.ReadFile(args[0])), identity.Recipient()) {
		ts.Check(os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
}

func restoreBumped(ts *testscript.TestScript, _ bool, args []string) {
	const peer = "http://127.0.0.1:0"
	ts.Check(snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: ts.MkAbs(args[0]), OutputDataDir: ts.MkAbs(args[1]), RevisionBump: 1_000_000, MarkCompacted: true,
		Name: "only", PeerURLs: []string{peer}, InitialCluster: "only=" + peer,
	}))
}

func eachKeyOf(ts *testscript.TestScript, path string, visit func(etcdstore.KeyValue)) {
	t := stateOf(ts).t
	view, err := etcdtest.Open(t, ts.MkAbs(path)).View(t.Context(), 0)
	ts.Check(err)
	ts.Check(view.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		visit(kv)
		return nil
	}))
}

func copyToKine(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.MkdirAll(filepath.Dir(ts.MkAbs(args[1])), 0o700))
	db := kinetest.Create(stateOf(ts).t, ts.MkAbs(args[1]))
	eachKeyOf(ts, args[0], func(kv etcdstore.KeyValue) { db.Add(etcdstore.Event{KeyValue: kv}) })
}

func copyUnderPrefix(ts *testscript.TestScript, _ bool, args []string) {
	eachKeyOf(ts, args[0], func(kv etcdstore.KeyValue) {
		stateOf(ts).etcd.Put(strings.Replace(kv.Key, "/registry", args[1], 1), kv.Value)
	})
}

func damageSource(ts *testscript.TestScript, _ bool, args []string) {
	data := []byte(ts.ReadFile(args[1]))
	switch args[0] {
	case "cut":
		data = data[:len(data)/2]
	case "flip":
		data[len(data)-1]++
	case "page":
		const pageSize = 4096
		for start := 2 * pageSize; start+pageSize <= len(data); start += pageSize {
			if page := data[start : start+pageSize]; strings.Contains(string(page), "/registry/pods/") {
				clear(page)
			}
		}
	default:
		ts.Fatalf("no damage called %q", args[0])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), data, 0o600))
}

func lockAsMember(ts *testscript.TestScript, _ bool, args []string) {
	file, err := os.Open(ts.MkAbs(args[0]))
	ts.Check(err)
	ts.Defer(func() { _ = file.Close() })
	ts.Check(unix.Flock(int(file.Fd()), unix.LOCK_EX))
}

func wantSameFindings(ts *testscript.TestScript, _ bool, args []string) {
	exits(ts, false, append([]string{"3", "etcdrescue", "scan", "--stuck-after=5s", "-o=json"}, args...))
	var report struct {
		Findings []struct{ Check, Severity, Key string }
	}
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &report))
	got, err := json.MarshalIndent(report, "", " ")
	ts.Check(err)
	if ts.Getenv("FINDINGS") == "" {
		ts.Setenv("FINDINGS", string(got))
	}
	if diff := cmp.Diff(ts.Getenv("FINDINGS"), string(got)); diff != "" {
		ts.Fatalf("-first +now:\n%s", diff)
	}
}

func wantRecordedObjects(ts *testscript.TestScript, _ bool, args []string) {
	var recorded struct{ Objects map[string][]map[string]any }
	recording := etcdtest.Gunzip(stateOf(ts).t, filepath.Join(ts.Getenv("FIXTURES"), args[0]+".kubectl.json.gz"))
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(recording)), &recorded))
	if len(recorded.Objects) == 0 {
		ts.Fatalf("nothing was recorded")
	}
	for resource, want := range recorded.Objects {
		ts.Check(ts.Exec("etcdrescue", append([]string{"get", resource, "-A", "-o=json"}, args[1:]...)...))
		var got struct{ Items []map[string]any }
		ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &got))
		if diff := cmp.Diff(want, got.Items); diff != "" {
			ts.Fatalf("%s, -kubectl +etcdrescue:\n%s", resource, diff)
		}
	}
}
