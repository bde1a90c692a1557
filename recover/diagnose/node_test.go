package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

const (
	named      = "uid: u-1, namespace: shop, name: p, "
	running    = "running: [{name: app, pid: 40, started: $old}]"
	diskMount  = "path: /k/mount, driver: d, handle: h"
	heldMount  = "[{" + diskMount + ", holders: [{pid: 50, command: tail, use: fd}]}]"
	strayRuns  = "{pods: [{" + named + running + ", mounts: [{" + diskMount + "}]}]}"
	recorded   = "pods/shop/p {metadata: {uid: u-1}, spec: {nodeName: alive, " + mounts + "}, status: {phase: Running}}\n"
	diskInUse  = `minions/alive {status: {conditions: [{type: Ready, status: "True"}], nodeInfo: {bootID: boot}, volumesInUse: ["kubernetes.io/csi/d^h"], volumesAttached: [{name: "kubernetes.io/csi/d^h"}]}}` + "\n"
	waitingPod = "pods/shop/next {metadata: {creationTimestamp: $old}, spec: {nodeName: other, " + mounts + "}}\nminions/other {}\nleases/kube-node-lease/other {spec: {renewTime: $now}}\n"
)

func scanWith(t *testing.T, text string, reports ...string) diagnose.Report {
	t.Helper()
	return scan(clustertest.WithReports(t, clustertest.Index(t, clustertest.Booted+"minions/lost deleted\n"+text), reports...))
}

type nodeCase struct{ cluster, report string }

// nodeCases are those of the checks that need a node report.
var nodeCases = map[diagnose.CheckName]struct {
	incidents  map[nodeCase][2]string // the key, and what the finding says
	lookalikes []nodeCase
}{
	"container-orphaned": {
		map[nodeCase][2]string{
			{"", strayRuns}: {"pods/shop/p", "kill -KILL 40"},
			{bound + recorded + "pods/shop/p deleted", strayRuns}:                               {"pods/shop/p", "still runs on alive"},
			{bound + strings.Replace(recorded, "u-1", "u-2", 1), strayRuns}:                     {"pods/shop/p", "It is a second writer, beside pod/p"},
			{bound + waitingPod, strayRuns}:                                                     {"pods/shop/p", "as soon as this starts: pod/next"},
			{bound + "minions/alive deleted", strayRuns}:                                        {"pods/shop/p", "No working kubelet"},
			{"", "{node: host.example, machineID: machine, pods: [{" + named + running + "}]}"}: {"pods/shop/p", "ssh alive"},
		},
		[]nodeCase{
			{bound + recorded, strayRuns},
			{"", "{pods: [{static: true, " + named + running + "}]}"},
			{"", "{pods: [{" + named + "ran: true}]}"},
			{"", "{pods: [{" + named + "running: [{name: app, started: $later}]}]}"},
			{"pods/shop/p raw k8s:enc:aescbc:v1:key1:noise", strayRuns},
			{strings.Replace(recorded, "Running", "Succeeded", 1) + "pods/shop/p deleted", strayRuns},
		},
	},
	"mount-busy": {
		map[nodeCase][2]string{
			{"", "{pods: [{" + named + "mounts: " + heldMount + "}]}"}:                                                                   {"pods/shop/p", "process 50 (tail) holds it"},
			{"", "{pods: [{uid: u-1, mounts: [{path: /k/mount, submounts: [/k/mount/a]}]}]}"}:                                            {"minions/alive", "umount /k/mount/a"},
			{"pods/shop/p {metadata: {uid: u-1, $inGrace}, spec: {nodeName: alive}}", "{pods: [{uid: u-1, mounts: " + heldMount + "}]}"}: {"pods/shop/p", "'kill 50'"},
			{bound, "{staged: " + heldMount + "}"}:                                                                                       {"minions/alive", "pv/disk cannot be unmounted"},
		},
		[]nodeCase{
			{bound + recorded, "{pods: [{" + named + "mounts: " + heldMount + "}]}"},
			{bound + recorded, "{staged: " + heldMount + "}"},
		},
	},
	"pod-dir-orphaned": {
		map[nodeCase][2]string{
			{"", "{pods: [{uid: u-1, folder: /k/pods/u-1, mounts: [{" + diskMount + "}]}]}"}: {"minions/alive", "umount /k/mount"},
		},
		[]nodeCase{
			{"", "{pods: [{uid: u-1, folder: /k/pods/u-1}]}"},
			{"pods/shop/p raw k8s:enc:aescbc:v1:key1:noise", "{pods: [{uid: u-1, folder: /k/pods/u-1, mounts: [{" + diskMount + "}]}]}"},
			{bound + recorded, "{pods: [{uid: u-1, folder: /k/pods/u-1, mounts: [{" + diskMount + "}]}]}"},
		},
	},
}

func testNodeCheck(t *testing.T, check diagnose.CheckName) {
	for c, want := range nodeCases[check].incidents {
		wantProblem(t, scanWith(t, c.cluster, c.report), check, want[0], want[1])
	}
	for _, c := range nodeCases[check].lookalikes {
		if report := scanWith(t, c.cluster, c.report); report.HasProblems() {
			t.Errorf("%v\nhas problems: %v", c, report.Findings)
		}
	}
}

func TestAReportThatProvesNothingIsIgnoredAndNamed(t *testing.T) {
	for differs, why := range map[string]string{
		"taken: $old":   "60m from the cluster's time",
		"taken: $later": "60m from the cluster's time",
		"bootID: other": "its boot ID is not that of the Node",
		`bootID: ""`:    "its boot ID is not that of the Node",
		"node: foreign": "this cluster has no such Node",
	} {
		report := scanWith(t, "", "{"+differs+", "+strayRuns[1:])
		if report.HasProblems() || !strings.Contains(fmt.Sprint(report.Caveats), why) {
			t.Errorf("with %s: %v", differs, report)
		}
	}
}

func TestAReportsAgeAllowsForTheNodesClock(t *testing.T) {
	const behind = `leases/kube-node-lease/alive {metadata: {managedFields: [{time: $now, fieldsV1: {"f:spec": {"f:renewTime": {}}}}]}, spec: {renewTime: $old}}`
	wantProblem(t, scanWith(t, behind, "{taken: $old, pods: [{"+named+`running: [{started: "2030-01-01T10:00:00Z"}]}]}`), "container-orphaned", "pods/shop/p", "taken at 2030-01-01T12:00:00Z")
	const ahead = `leases/kube-node-lease/alive {metadata: {managedFields: [{time: $now, fieldsV1: {"f:spec": {"f:renewTime": {}}}}]}, spec: {renewTime: $later}}`
	if report := scanWith(t, ahead, strayRuns); report.HasProblems() {
		t.Errorf("by the node's clock the report is an hour old: %v", report)
	}
}

func TestAnAttachmentThatOutlivesItsPod(t *testing.T) {
	left := bound + diskInUse + fmt.Sprintf(attachment, "alive")
	if report := scanWith(t, left); report.HasProblems() || len(report.Findings) != 1 {
		t.Errorf("alone it is one note, as its pod may just have gone: %v", report.Findings)
	}
	if report := scanWith(t, left+recorded); len(report.Findings) > 0 {
		t.Errorf("a volume in use has findings: %v", report.Findings)
	}
	wantProblem(t, scanWith(t, left+waitingPod), "attachment-stuck", "volumeattachments/va", "keeps pod/next -n shop from starting")
	groups := scanWith(t, left, "{staged: "+heldMount+"}").Groups()
	if len(groups) != 1 || groups[0].Cause.Check != "mount-busy" || len(groups[0].Symptoms) != 1 {
		t.Errorf("the busy mount is its cause: %v", groups)
	}
}

func TestAMachineThatIsUpIsNotOfferedAsFenced(t *testing.T) {
	index := clustertest.Index(t, clustertest.Booted+bound+fmt.Sprintf(attachment, "lost")+"pods/shop/p {metadata: {uid: u-1, $stuck}, spec: {nodeName: lost, "+mounts+"}}")
	findings := scan(clustertest.WithReports(t, index, "{node: lost, kubelet: null, "+strayRuns[1:])).Findings
	if text := fmt.Sprint(findings); len(findings) != 3 || strings.Contains(text, "--fenced") || !strings.Contains(text, "systemctl restart kubelet") {
		t.Errorf("got %s", text)
	}
}

func TestNoFixHarmsWhatAReportCannotVouchFor(t *testing.T) {
	for report, harmful := range map[string]string{
		"{gaps: [the mounts], pods: [{uid: u-1, folder: /k/pods/u-1}]}":                           "mv ",
		"{gaps: [the containers], pods: [{uid: u-1, folder: /k/pods/u-1, mounts: [{path: /m}]}]}": "umount",
		"{pods: [{uid: u-1, mounts: [{path: /m, holders: [{pid: 1, command: systemd}]}]}]}":       "kill",
		"{pods: [{" + named + "running: [{name: app, started: $old}]}]}":                          "kill",
	} {
		findings := scanWith(t, "", report).Findings
		if len(findings) != 1 || slices.ContainsFunc(findings[0].Fixes, func(fix diagnose.Fix) bool { return strings.Contains(fix.Command, harmful) }) {
			t.Errorf("%s gives %v", report, findings)
		}
	}
}
