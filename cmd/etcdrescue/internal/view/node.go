package view

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// Node prints a node report.
func Node(out *terminal.Terminal, report *node.Report, invocation Invocation) {
	out.Printf("Node %s at %s", report.Node, moment.Format(report.Taken))
	if report.Kubelet != nil {
		out.Printf("Kubelet: %s", report.Kubelet)
	}
	for _, runtime := range report.Runtimes {
		out.PrintProse("Runtime: %s at %s", cmp.Or(runtime.Version, "one that did not give its name"), runtime.Socket)
	}
	var rows [][]string
	for _, pod := range report.Pods {
		var running []string
		for _, container := range pod.Running {
			running = append(running, fmt.Sprintf("%s(%d)", container.Name, container.PID))
		}
		// A sandbox's record lingers harmlessly after its pod has gone.
		if !pod.Idle() || pod.Folder != "" || len(pod.Mounts) > 0 {
			rows = append(rows, []string{pod.Label(), string(pod.UID), strconv.Itoa(len(pod.Mounts)), cmp.Or(strings.Join(running, ","), "<none>")})
		}
	}
	slices.SortFunc(rows, slices.Compare)
	if len(rows) > 0 {
		out.Printf("")
		out.PrintTable([]string{"POD", "UID", "MOUNTS", "RUNNING(PID)"}, rows)
	}
	out.PrintList("Problems", report.Problems())
	out.PrintList("Could not be read", report.Gaps)
	out.Printf("")
	if len(report.Problems())+len(report.Gaps) == 0 {
		out.Printf("Nothing is plainly wrong here.")
	}
	out.PrintProse("To compare it with etcd, run this on a machine that can reach etcd:")
	out.PrintCommand("  ", node.Feed(report.Node, invocation.Tool+" scan"))
}
