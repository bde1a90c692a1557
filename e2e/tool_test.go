//go:build e2e

package e2e

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

var soak = flag.Bool("soak", false, "repeat the tests that depend on timing")

// rounds is how often to repeat a test that depends on timing.
func rounds(whenSoaking int) int {
	if *soak {
		return whenSoaking
	}
	return 1
}

// tool runs the built binary against one etcd, from a shell, as an operator would.
type tool struct {
	*rig.Etcd
	t *testing.T
}

// shell runs a line in the rig's shell, with the binary on PATH and timeouts that suit a loaded machine.
func (u tool) shell(line string) (output string, exitCode int) {
	u.t.Helper()
	return u.Shell("export PATH=" + filepath.Dir(rig.Product(u.t)) + ":$PATH ETCDCTL_DIAL_TIMEOUT=1m; " + line)
}

// paste runs a command line, and wants one of the exit codes.
func (u tool) paste(line string, codes ...int) string {
	u.t.Helper()
	output, code := u.shell(line)
	if !slices.Contains(codes, code) {
		u.t.Fatalf("%s\nexit code %d, want %v:\n%s", line, code, codes, output)
	}
	return output
}

// says runs the tool, and wants the exit code and each of the texts, however the output is wrapped.
func (u tool) says(code int, args string, texts ...string) string {
	u.t.Helper()
	output := u.paste("etcdrescue "+args, code)
	wantOutput(u.t, output, texts...)
	return output
}

func wantOutput(t *testing.T, output string, texts ...string) {
	t.Helper()
	unwrapped := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, text := range texts {
		if !strings.Contains(unwrapped(output), unwrapped(text)) {
			t.Fatalf("%q is missing from:\n%s", text, output)
		}
	}
}

func (u tool) decode(args string, into any, codes ...int) {
	u.t.Helper()
	path := filepath.Join(u.t.TempDir(), "output.json")
	u.paste("etcdrescue "+args+" -o json >"+path, codes...)
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		u.t.Fatalf("etcdrescue %s: %v", args, err)
	}
}

type result struct {
	Operation, Status string
	Changes           []struct{ Action, Key string }
	Objections        []struct{ Guard, Key string }
	Lost, Recovery    []string
	Unmet             []struct{ Key, Why, By string }
}

const confirmed = " --yes --reason test"

// change wants a change to succeed, and then checks its outcome in etcd.
func (u tool) change(args string) (r result) {
	u.t.Helper()
	start := u.get("any").Header.Revision
	u.decode(args+confirmed, &r, successCodes(args)...)
	if r.Status != "incomplete" {
		u.wantOutcome(args, r, start)
	}
	for _, unmet := range r.Unmet {
		if !slices.Contains(r.Lost, unmet.Key) {
			u.t.Fatalf("etcdrescue %s: %+v is unmet, and was not purged", args, unmet)
		}
	}
	return r
}

// refuses wants an objection from the guard, and none of the plan's keys written.
func (u tool) refuses(guard, args string) {
	u.t.Helper()
	before := u.Dump()
	var r result
	u.decode(args+confirmed, &r, 4)
	if !slices.ContainsFunc(r.Objections, func(o struct{ Guard, Key string }) bool { return o.Guard == guard }) {
		u.t.Fatalf("etcdrescue %s: objections %v, want one from %s", args, r.Objections, guard)
	}
	after := u.Dump()
	for _, change := range r.Changes {
		if (before[change.Key] == nil) != (after[change.Key] == nil) {
			u.t.Fatalf("etcdrescue %s was refused, but did %s %s", args, change.Action, change.Key)
		}
	}
}

type finding struct {
	Check, Severity, Key, Summary string
	Evidence, BlockedBy           []string
	Fixes                         []struct{ Via, Command, Risk string }
}

func (u tool) findings(flags ...string) []finding {
	u.t.Helper()
	var report struct{ Findings []finding }
	u.decode("scan --stuck-after 0s "+strings.Join(flags, " "), &report, 0, 3)
	return report.Findings
}

func (u tool) problems(flags ...string) rig.Findings {
	u.t.Helper()
	problems := rig.Findings{}
	for _, f := range u.findings(flags...) {
		if f.Severity == "problem" {
			problems[f.Key] = f.Check
		}
	}
	return problems
}

// finds waits for a problem.
func (u tool) finds(check, key string, flags ...string) finding {
	u.t.Helper()
	return u.reports("problem", check, key, flags...)
}

// reports waits for a finding of that severity.
func (u tool) reports(severity, check, key string, flags ...string) (found finding) {
	u.t.Helper()
	u.Until(check+" on "+key, func() bool {
		findings := u.findings(flags...)
		i := slices.IndexFunc(findings, func(f finding) bool { return f.Check == check && f.Key == key && f.Severity == severity })
		if i >= 0 {
			found = findings[i]
		}
		return i >= 0
	})
	return found
}

// fixes waits for a problem, and clears it.
func (u tool) fixes(check, key, words string) {
	u.t.Helper()
	u.clears(u.finds(check, key), words)
}

// clears pastes the suggested command that holds the words, and waits for the finding to go.
func (u tool) clears(f finding, words string) {
	u.t.Helper()
	check, key := f.Check, f.Key
	i := slices.IndexFunc(f.Fixes, func(fix struct{ Via, Command, Risk string }) bool { return strings.Contains(fix.Command, words) })
	if i < 0 || len(f.Evidence) == 0 || f.Fixes[i].Risk == "" {
		u.t.Fatalf("no fix with %q, a risk and evidence: %+v", words, f)
	}
	command := f.Fixes[i].Command
	if f.Fixes[i].Via == "etcd" {
		command += " --yes"
	}
	u.paste(command, successCodes(command)...)
	u.Until(check+" on "+key+" to clear", func() bool {
		return !slices.ContainsFunc(u.findings(), func(f finding) bool { return f.Check == check && f.Key == key })
	})
}

// keysOf lists the keys that have name as one of their parts.
func (u tool) keysOf(name string) []string {
	u.t.Helper()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(u.Dump())), func(key string) bool {
		return !slices.Contains(strings.Split(key, "/"), name) || strings.Contains(key, "/events/")
	})
}

// write changes a key behind the API server's back. A nil value deletes it.
func (u tool) write(key string, value []byte) {
	u.t.Helper()
	var err error
	if value == nil {
		_, err = u.Client.Delete(u.t.Context(), key)
	} else {
		_, err = u.Client.Put(u.t.Context(), key, string(value))
	}
	if err != nil {
		u.t.Fatal(err)
	}
}

// scenario runs a subtest on a cluster that others share, with a state folder of its own.
func scenario(t *testing.T, cluster *rig.Cluster, name string, run func(t *testing.T, c *rig.Cluster, u tool)) {
	t.Run(name, func(t *testing.T) {
		c := cluster.With(t)
		c.Env = append(c.Env, "ETCDRESCUE_STATE_DIR="+t.TempDir())
		run(t, c, tool{c.Etcd, t})
	})
}

// workingCluster has the live node node-a, whose kubelet the rig plays.
func workingCluster(t *testing.T) *rig.Cluster {
	c := rig.Start(t, rig.Options{})
	c.AddNode("node-a")
	c.PlayKubelet()
	return c
}

func field(c *rig.Cluster, target, path string) string {
	return c.Kubectl(append([]string{"get", "--output=jsonpath=" + path}, strings.Fields(target)...)...)
}

func wantField(t *testing.T, c *rig.Cluster, target, path, want string) {
	t.Helper()
	if got := field(c, target, path); got != want {
		t.Fatalf("%s of %s is %q, want %q", path, target, got, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
