//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// The scripts that the pods run.
const (
	polite   = "trap 'exit 0' TERM; while :; do sleep 1 & wait; done"
	stubborn = "trap '' TERM; while :; do sleep 1; done"
	noting   = "trap 'touch /signalled' TERM; while :; do sleep 1; done"
	writer   = "trap 'touch /signalled' TERM; while :; do echo $POD >>/data/log; sleep 1; done"
)

// TestOnceOnARealNode holds what the tool says of kubelets to what one does. To run a part, name it:
//
//	make e2e E2E_FLAGS='-v -run TestOnceOnARealNode/pods/busy_mount'
func TestOnceOnARealNode(t *testing.T) {
	if !rig.Isolate(t) {
		return
	}
	cluster := rig.StartRealNode(t)
	cluster.AddNode("played")
	run := func(t *testing.T, name string, alongside bool, test func(realNode)) {
		scenario(t, cluster, name, func(t *testing.T, c *rig.Cluster, u tool) {
			if alongside {
				t.Parallel()
			}
			n := realNode{u, c, strings.ToLower(strings.ReplaceAll(name, " ", "-"))}
			c.AddNamespace(n.ns)
			test(n)
		})
	}
	run(t, "healthy", false, healthyNode)
	t.Run("pods", func(t *testing.T) {
		run(t, "hanging hook", true, hangingHook)
		run(t, "ignored SIGTERM", true, ignoredSIGTERM)
		run(t, "busy mount", true, busyMount)
		run(t, "busy mount without a record", true, busyMountWithoutRecord)
		run(t, "busy staging mount", true, busyStagingMount)
		run(t, "busy RBD staging mount", true, busyStagingMount)
		run(t, "refused last delete", true, refusedLastDelete)
		run(t, "second writer", true, secondWriter)
		run(t, "leftover folder", true, leftoverFolder)
		run(t, "unconfirmed stop", true, unconfirmedStop)
		run(t, "undo", true, undoneDeletions)
		run(t, "collected pod", true, collectedPod)
	})
	run(t, "dead runtime", false, deadRuntime)
	run(t, "dead kubelet", false, deadKubelet)
	run(t, "configured runtime", false, configuredRuntime)
}

// realNode is one scenario's view of the node, with a namespace of its own.
type realNode struct {
	tool
	c  *rig.Cluster
	ns string
}

func (n realNode) target(pod string) string { return "pod/" + pod + " -n " + n.ns }

func (n realNode) volume() string { return "pv-" + n.ns }

// start runs a pod with an hour of grace. With the claim "data" it gets the scenario's volume.
func (n realNode) start(name, script string, adjust func(*corev1.Pod), claims ...string) *corev1.Pod {
	n.t.Helper()
	for _, claim := range claims {
		n.c.AddVolume(n.ns, claim, n.volume(), corev1.PersistentVolumeReclaimRetain)
	}
	pod := rig.RealPod(n.ns, name, script, claims...)
	if pod.Spec.TerminationGracePeriodSeconds = new(int64(3600)); adjust != nil {
		adjust(pod)
	}
	return n.c.StartPod(pod)
}

func (n realNode) delete(pod string, flags ...string) {
	n.t.Helper()
	n.c.Kubectl(append([]string{"delete", "pod", pod, "-n", n.ns, "--wait=false"}, flags...)...)
}

func (n realNode) awaitGone(pod string) {
	n.t.Helper()
	n.Until(pod+" to go", func() bool { return n.c.Gone("pod", pod, "-n", n.ns) })
}

func (n realNode) report() (report node.Report) {
	n.t.Helper()
	n.decode("node", &report, 0, 3)
	return report
}

// withReport gives the flag for a report that is taken now.
func (n realNode) withReport() string {
	n.t.Helper()
	path := filepath.Join(n.t.TempDir(), "report.json")
	n.paste("etcdrescue node -o json >"+path, 0, 3)
	return " --node-report " + path
}

// onMachine is what the node has of a pod now.
func (n realNode) onMachine(pod *corev1.Pod) node.Pod {
	n.t.Helper()
	pods := n.report().Pods
	if i := slices.IndexFunc(pods, func(p node.Pod) bool { return p.UID == pod.UID }); i >= 0 {
		return pods[i]
	}
	return node.Pod{}
}

// alive reports whether a process runs. It asks the kernel, and not the tool.
func alive(pid int) bool { return syscall.Kill(pid, 0) == nil }

type explanation struct {
	Findings []finding
	Fixes    []struct{ Command string }
}

// diagnoses follows the manual: it explains a target, pastes the printed line that brings in a node report, and repeats
// that until the answer holds the texts. It returns that answer's fixes.
func (n realNode) diagnoses(target string, texts ...string) (commands []string) {
	n.t.Helper()
	line := ""
	n.Until("a fix that asks for a node report", func() bool {
		var e explanation
		n.decode("explain --stuck-after 0s "+target, &e, 0, 3)
		for _, fix := range e.Fixes {
			if strings.HasPrefix(fix.Command, "ssh real etcdrescue node -o json | etcdrescue explain") {
				line = fix.Command
			}
		}
		return line != ""
	})
	return n.awaitAnswer(line, texts...)
}

// awaitAnswer repeats an explain command until it says the texts, and returns its fixes as they are printed.
func (n realNode) awaitAnswer(line string, texts ...string) (commands []string) {
	n.t.Helper()
	var output string
	defer func() { n.t.Logf("%s\n%s", line, output) }()
	n.Until(fmt.Sprintf("%q", texts), func() bool {
		output = n.paste(line+" --all", 0, 3)
		unwrapped := strings.Join(strings.Fields(output), " ")
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(unwrapped, text) })
	})
	for printed := range strings.Lines(strings.ReplaceAll(output, "\\\n", " ")) {
		if printed = strings.TrimSpace(printed); (strings.HasPrefix(printed, "ssh real ") || strings.HasPrefix(printed, "etcdrescue ")) && !slices.Contains(commands, printed) {
			commands = append(commands, printed)
		}
	}
	return commands
}

// pasteAll runs each of the commands that holds the words.
func (n realNode) pasteAll(commands []string, words string) {
	n.t.Helper()
	commands = slices.DeleteFunc(slices.Clone(commands), func(command string) bool { return !strings.Contains(command, words) })
	if len(commands) == 0 {
		n.t.Fatalf("no fix holds %q", words)
	}
	for _, command := range commands {
		if strings.Contains(command, "--reason") {
			command += " --yes"
		}
		n.paste(command, 0)
	}
}

// awaitClear waits until no finding mentions the scenario's namespace or volume.
func (n realNode) awaitClear() {
	n.t.Helper()
	var left []finding
	defer func() {
		if len(left) > 0 {
			n.t.Log(left)
		}
	}()
	n.Until("the findings to clear", func() bool {
		left = slices.DeleteFunc(n.findings(n.withReport()), func(f finding) bool {
			return !strings.Contains(f.Key, "/"+n.ns+"/") && !strings.Contains(fmt.Sprint(f.Evidence), n.volume()+" ")
		})
		return len(left) == 0
	})
}

// mountOf finds in the kernel's table where the scenario's volume is mounted: at a pod's "mount", or in its "globalmount".
func (n realNode) mountOf(kind string) string {
	n.t.Helper()
	return n.c.OnNode(fmt.Sprintf(`awk '$4 ~ /%s$/ && $5 ~ /\/%s(\/vol-[^\/]*)?$/ {print $5}' /proc/1/mountinfo`, n.volume(), kind))
}

// hold starts a process on the node that prepares itself with a command and then sleeps, and returns its PID.
func (n realNode) hold(wrapper, prepare string) int {
	n.t.Helper()
	pid, err := strconv.Atoi(n.c.OnNode(fmt.Sprintf(`setsid %s sh -c '%s && echo $$ && exec sleep 3600 >&- 2>&-' &`, wrapper, prepare)))
	if err != nil {
		n.t.Fatal(err)
	}
	return pid
}

func (n realNode) attachments() []string {
	n.t.Helper()
	return strings.Fields(field(n.c, "volumeattachments", `{.items[?(@.spec.source.persistentVolumeName=="`+n.volume()+`")].spec.nodeName}`))
}

// lastWriters lists the pods that write the next few lines to the scenario's volume.
func (n realNode) lastWriters() []string {
	n.t.Helper()
	lines := func() []string {
		log, _ := os.ReadFile(filepath.Join(rig.Disk(n.volume()), "log")) // it may not exist yet
		return strings.Fields(string(log))
	}
	before := len(lines())
	n.Until("more writes", func() bool { return len(lines()) >= before+8 })
	return slices.Compact(slices.Sorted(slices.Values(lines()[before:])))
}
