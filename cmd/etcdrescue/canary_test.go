package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/kballard/go-shellquote"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/canarytest"
)

// canaryRig holds every command to the table "Where values are" in docs/state.md.
type canaryRig struct {
	t    *testing.T
	etcd *etcdtest.Etcd
	// root has the working folder, the state folder and TMPDIR. The inputs are elsewhere.
	root   string
	vars   map[string]string
	env    []string
	sealed bool
	ran    map[string]bool
	// checked holds the files that have passed, by path, size and time.
	checked map[string]bool
}

func (r *canaryRig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func newCanaryRig(t *testing.T, sealed bool) *canaryRig {
	r := &canaryRig{t: t, root: t.TempDir(), sealed: sealed, ran: map[string]bool{}, checked: map[string]bool{}}
	inputs := t.TempDir()
	t.Setenv("TMPDIR", inputs) // where the embedded etcd keeps its data
	r.etcd = etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, filepath.Join(fixtures, "demo.db.gz"))})
	member, err := filepath.Glob(filepath.Join(inputs, "etcdrescue-sandbox-*", "data"))
	r.must(err)
	canarytest.Plant(t, r.etcd)
	// These make a copy of the database take long enough to be killed in.
	for i := range 2 {
		r.etcd.Put(fmt.Sprint("/zeros/", i), make([]byte, 1<<20))
	}
	kine := kinetest.Create(t, filepath.Join(inputs, "state.db"))
	for key, value := range r.etcd.Dump() {
		kine.Add(etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, Value: []byte(value), Version: 1}})
	}
	kine.Close()
	database, err := os.ReadFile(filepath.Join(inputs, "state.db"))
	r.must(err)
	identity, err := age.GenerateX25519Identity()
	r.must(err)
	r.vars = map[string]string{
		"MEMBER": member[0], "BACKUP": r.etcd.Save(), "REVISION": fmt.Sprint(r.etcd.Put("/mark", nil)), "GO": "--yes --reason test",
		"KINE": filepath.Join(inputs, "state.db.gz"), "KEY": filepath.Join(inputs, "key"), "OUT": t.TempDir(), "NEW": canarytest.Value("secret"),
	}
	r.must(os.WriteFile(r.vars["KINE"], packtest.Gzip(t, database), 0o600))
	r.must(os.WriteFile(r.vars["KEY"], []byte(identity.String()), 0o600))
	r.must(os.Mkdir(filepath.Join(r.root, "tmp"), 0o700))
	r.env = []string{
		"PATH=" + os.Getenv("PATH"), "TMPDIR=" + filepath.Join(r.root, "tmp"), "ETCDRESCUE_HOST_ROOT=" + t.TempDir(), "ETCDRESCUE_STATE_DIR=state",
		"ETCDRESCUE_SETTLE=0s", "ETCDCTL_DIAL_TIMEOUT=20s", "ETCDCTL_ENDPOINTS=" + r.etcd.Endpoint,
	}
	if sealed {
		r.env = append(r.env, "ETCDRESCUE_RECIPIENT="+identity.Recipient().String())
	}
	return r
}

func (r *canaryRig) command(line string, env ...string) (*exec.Cmd, *bytes.Buffer) {
	args, err := shellquote.Split(os.Expand(line, func(name string) string { return r.vars[name] }))
	r.must(err)
	r.ran[args[0]] = true
	r.ran[strings.Join(args[:min(2, len(args))], " ")] = true
	command := exec.CommandContext(r.t.Context(), "etcdrescue", args...)
	command.Dir = r.root
	command.Env = slices.Concat(r.env, env)
	output := new(bytes.Buffer)
	command.Stdout, command.Stderr = output, output
	return command, output
}

// looked is the exit code of a command that has found something. One that has not passes too.
const looked = int(exit.Found)

// run wants an exit code, and no value in the output but those of some places.
func (r *canaryRig) run(code int, line string, mayShow []string, env ...string) []string {
	r.t.Helper()
	command, output := r.command(line, env...)
	err := command.Run()
	if got := command.ProcessState.ExitCode(); got != code && (code != looked || got != 0) {
		r.t.Errorf("%s: %v, want exit code %d\n%s", line, err, code, output)
	}
	r.checkFiles(line, false)
	return r.checkOutput(line, output.Bytes(), mayShow)
}

func (r *canaryRig) checkOutput(line string, output []byte, mayShow []string) []string {
	r.t.Helper()
	found := canarytest.Find(output)
	if extra := without(found, mayShow); len(extra) > 0 {
		r.t.Errorf("%s prints %v", line, extra)
	}
	return found
}

func without(places, allowed []string) []string {
	return slices.DeleteFunc(slices.Clone(places), func(place string) bool { return slices.Contains(allowed, place) })
}

var (
	keyBackup  = regexp.MustCompile(`^state/operations/[^/]+/backup-\d+\.jsonl`)
	wholeCopy  = regexp.MustCompile(`^(state/(operations/[^/]+/snapshot-\d+\.db$|evidence/|copies/|archive/)|saved-.*\.db$)`)
	runsFolder = regexp.MustCompile(`^tmp/etcdrescue-[a-z]+-\d+\.scratch/`)
	// changed are the places in the keys that the test changes.
	changed = []string{"secret", "applied", "doomed", "config", "binary"}
)

func (r *canaryRig) checkFiles(line string, justKilled bool) {
	r.t.Helper()
	r.must(filepath.Walk(r.root, func(path string, info fs.FileInfo, err error) error {
		name := strings.TrimPrefix(path, r.root+"/")
		if justKilled && runsFolder.MatchString(name+"/") {
			return nil // it may be going at this very moment
		}
		if err != nil {
			return err
		}
		if strings.HasPrefix(name, "tmp/") {
			r.t.Errorf("%s leaves %s", line, name)
		}
		version := fmt.Sprint(name, info.Size(), info.ModTime())
		if info.IsDir() || r.checked[version] || (wholeCopy.MatchString(name) && !r.sealed) {
			return nil
		}
		r.checked[version] = true
		data, err := os.ReadFile(path)
		found := canarytest.Find(data)
		if keyBackup.MatchString(name) {
			found = without(found, changed)
		} else if name == "report.html" {
			found = without(found, []string{"event"})
		}
		if len(found) > 0 {
			r.t.Errorf("after %s, %s holds %v", line, name, found)
		}
		return err
	}))
}

// killServer kills a command that runs until it is stopped, once it has printed its first line.
func (r *canaryRig) killServer(line string) {
	command, output := r.command(line)
	command.Stdout = nil
	stdout, err := command.StdoutPipe()
	r.must(err)
	r.must(command.Start())
	ready := bufio.NewScanner(stdout).Scan()
	r.must(command.Process.Kill())
	if _ = command.Wait(); !ready {
		r.t.Errorf("%s did not start:\n%s", line, output)
	}
	r.checkOutput(line, output.Bytes(), nil)
	r.afterKill(line)
}

// afterKill wants nothing to be left but a run's own folder, and that to be gone after the next run.
func (r *canaryRig) afterKill(line string) {
	r.t.Helper()
	r.checkFiles("a killed "+line, true)
	r.run(0, "audit list", nil)
}

// killAtRandom times one whole run, and kills further ones within that time. prepare is called before each.
func (r *canaryRig) killAtRandom(random *rand.Rand, line string, prepare func()) {
	const kills = 3
	var whole time.Duration
	for round := range kills + 1 {
		r.vars["N"] = fmt.Sprint(random.Uint32())
		prepare()
		command, output := r.command(line)
		started := time.Now()
		r.must(command.Start())
		if round == 0 {
			if err := command.Wait(); err != nil {
				r.t.Fatalf("%s: %v\n%s", line, err, output)
			}
			whole = time.Since(started)
			continue
		}
		// The first part of a run is the program's start.
		timer := time.AfterFunc(whole/3+time.Duration(random.Int64N(int64(whole*2/3))), func() { _ = command.Process.Kill() })
		_ = command.Wait()
		timer.Stop()
		r.checkOutput(line, output.Bytes(), nil)
		r.afterKill(line)
	}
}

func (r *canaryRig) compact() {
	_, err := r.etcd.Client.Compact(r.t.Context(), r.etcd.Put("compact_rev_key", nil))
	r.must(err)
}

func TestNoCanaryIsLeftWhereTheDocsDoNotSay(t *testing.T) {
	for name, sealed := range map[string]bool{"in the clear": false, "sealed": true} {
		t.Run(name, func(t *testing.T) {
			r := newCanaryRig(t, sealed)
			r.write()
			r.change()
			if sealed {
				r.kill()
			} else {
				r.look()
				r.kill()
				r.wantEveryCommandRun()
			}
			if kept, _ := filepath.Glob(filepath.Join(r.root, "state/evidence/*/member-1/wal/*.wal")); len(kept) == 0 {
				t.Error("no evidence was kept, so none was searched")
			}
		})
	}
}

func (r *canaryRig) look() {
	shown, all := canarytest.Shown, slices.Concat(canarytest.Shown, canarytest.Hidden)
	for line, code := range map[string]int{
		"scan --snapshot $BACKUP": looked, "scan -o json --snapshot $KINE": looked, "stats": 0, "keys /": 0, "get secrets,cm,pods,safes -n vault": 0,
		"timeline --from $MEMBER -o json": 0, "audit show last": 0, "audit verify": 0, "completion bash": 0, "help": 0,
		"snapshot list": 0, "snapshot list $BACKUP": 0, "snapshot verify $BACKUP": 0, "describe secrets -n vault": 0,
		"history secret/db -n vault --from $MEMBER": 0, "report --out report.html --snapshot $BACKUP": 0, "status": looked,
		"node --runtime-endpoint $OUT/none.sock": 1, "encode $OUT/none.yaml": 1,
	} {
		r.run(code, line, nil)
	}
	r.run(0, "explain pod/app -n vault --snapshot $BACKUP", shown)
	r.run(looked, "search CANARY --snapshot $BACKUP", shown)
	r.run(looked, "diff $BACKUP@487 $BACKUP", shown)
	r.run(0, "describe pod/app cm/settings -n vault", shown)
	r.must(os.WriteFile(filepath.Join(r.vars["OUT"], "value"), []byte(r.etcd.Dump()[canarytest.Secret]), 0o600))
	for _, line := range []string{"get secret/db -n vault -o yaml", "decode $OUT/value", "history secret/db -n vault --show-secrets --snapshot $BACKUP"} {
		if found := r.run(0, line, all); !slices.Contains(found, "secret") {
			r.t.Errorf("%s is asked for the value, and prints %v", line, found)
		}
	}
	r.run(0, "export ns/vault --out-dir $OUT/export --snapshot $BACKUP", nil)
	r.killServer("serve --snapshot $KINE --kubeconfig-out kubeconfig -o json")
}

// write runs the commands that make whole databases.
func (r *canaryRig) write() {
	r.run(0, "snapshot save saved-live.db", nil)
	r.run(0, "snapshot save saved-then.db --revision $REVISION --from $MEMBER", nil)
	r.run(0, "snapshot salvage $BACKUP saved-salvaged.db", nil)
	r.run(0, "snapshot redact saved-live.db redacted.db --identity $KEY", nil)
	r.run(0, "snapshot restore saved-live.db --identity $KEY --data-dir $OUT/data", nil)
	r.killServer("sandbox --snapshot $KINE")
	r.killRecorder()
	r.run(0, "snapshot verify state/archive --identity $KEY", nil)
}

// killRecorder lets it record a Secret first.
func (r *canaryRig) killRecorder() {
	const line = "record --metrics-file record.prom"
	command, output := r.command(line)
	r.must(command.Start())
	written := fmt.Sprintf("state/archive/*/*/events-*-%012d-*", r.etcd.Put(canarytest.Secret, []byte(r.etcd.Dump()[canarytest.Secret])))
	var files []string
	for deadline := time.Now().Add(time.Minute); len(files) == 0 && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		files, _ = filepath.Glob(filepath.Join(r.root, written))
	}
	r.must(command.Process.Kill())
	if _ = command.Wait(); len(files) == 0 {
		r.t.Errorf("nothing was recorded:\n%s", output)
	}
	r.checkOutput(line, output.Bytes(), nil)
	r.afterKill(line)
}

func (r *canaryRig) change() {
	original := []byte(r.etcd.Dump()[canarytest.Secret])
	r.run(0, `edit secret/db -n vault --patch '{metadata: {finalizers: [example.com/a]}}' --plan-out finalizer.plan`, nil)
	r.run(0, "apply finalizer.plan $GO", nil)
	r.run(0, `edit secret/db -n vault --patch '{data: {password: null}, metadata: {annotations: {note: $NEW}}}' --plan-out value.plan`, nil)
	r.run(0, "apply value.plan --identity $KEY $GO -o json", nil)
	r.run(0, "undo last $GO", nil)
	r.run(4, "edit secret/db -n vault $GO", nil, "EDITOR=sed -i.bak 's/name: db/name: other/'")
	r.run(0, "edit secret/db -n vault $GO", nil, "EDITOR=sed -i.bak 's/Opaque/example.com/'")
	killed, _ := r.command("edit secret/db -n vault $GO", `EDITOR=kill -9 $PPID; true`)
	if err := killed.Run(); killed.ProcessState.ExitCode() != -1 {
		r.t.Errorf("the editor did not kill it: %v", err)
	}
	r.afterKill("edit")
	r.run(0, "remove-finalizer secret/db -n vault --finalizer example.com/a --accept not-stuck $GO", nil)
	r.run(0, "cancel-delete secret/db -n vault $GO", nil)
	r.run(0, "restore secret/db -n vault --from $BACKUP --overwrite --plan-out restore.plan", nil)
	r.run(0, "apply restore.plan $GO", nil)
	r.run(0, "delete cm/settings -n vault --accept not-stuck $GO", nil)
	r.run(0, "undo last $GO", nil)

	r.etcd.Delete(canarytest.Doomed)
	r.compact()
	r.run(4, "undelete secret/doomed -n vault --from $MEMBER --reason test", nil)
	r.run(0, "undelete secret/doomed -n vault --from $MEMBER --plan-out undelete.plan", nil)
	r.run(0, "apply undelete.plan --identity $KEY $GO", nil)
	r.etcd.Put(canarytest.Secret, original)
	r.run(0, "revert secret/db -n vault --since 1h --plan-out revert.plan", nil)
	r.run(0, "free-space $GO", nil)
	r.run(0, "snapshot prune", nil)
}

func (r *canaryRig) kill() {
	random := rand.New(rand.NewPCG(1, 2))
	doomed := []byte(r.etcd.Dump()[canarytest.Doomed])
	for _, line := range []string{
		"snapshot save saved-$N.db", "snapshot save saved-$N.db --snapshot $KINE --revision 290", "snapshot salvage $BACKUP saved-$N.db",
		"snapshot redact $KINE redacted-$N.db", "snapshot restore $KINE --data-dir $OUT/data-$N",
	} {
		r.killAtRandom(random, line, func() {})
	}
	r.killAtRandom(random, "delete secret/doomed -n vault --accept not-stuck $GO", func() { r.etcd.Put(canarytest.Doomed, doomed) })
	r.killAtRandom(random, "undelete secret/doomed -n vault --from $MEMBER $GO", func() {
		r.etcd.Put(canarytest.Doomed, doomed)
		r.etcd.Delete(canarytest.Doomed)
		r.compact()
	})
	r.run(0, "audit verify", nil)
}

// wantEveryCommandRun asks the program for its commands, so that a new one fails here until it has a line above.
func (r *canaryRig) wantEveryCommandRun() {
	const script = `eval "$(etcdrescue completion bash)"; COMP_LINE=$1 COMP_POINT=${#1}; _etcdrescue etcdrescue; echo "${COMPREPLY[*]}"`
	for _, parent := range []string{"", "snapshot ", "audit "} {
		bash := exec.CommandContext(r.t.Context(), "bash", "-c", script, "bash", "etcdrescue "+parent)
		bash.Env = r.env
		names, err := bash.Output()
		if err != nil || len(strings.Fields(string(names))) < 3 {
			r.t.Fatalf("the commands are %q, %v", names, err)
		}
		for name := range strings.FieldsSeq(string(names)) {
			if !r.ran[parent+name] {
				r.t.Errorf("%s%s was not run", parent, name)
			}
		}
	}
}
