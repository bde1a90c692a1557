package clustertest

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Booted gives the nodes alive and lost the boot ID that reports have by default.
const Booted = `
minions/alive {status: {conditions: [{type: Ready, status: "True"}], nodeInfo: {bootID: boot, machineID: machine}}}
minions/lost {status: {conditions: [{type: Ready, status: Unknown}], nodeInfo: {bootID: boot}}}
leases/kube-node-lease/lost {spec: {renewTime: $old}}
`

// WithReports adds node reports to an index. Each is the YAML of what differs from a new report of the empty node alive.
func WithReports(t testing.TB, index *cluster.Index, texts ...string) *cluster.Index {
	t.Helper()
	var reports []*node.Report
	for _, text := range texts {
		report := &node.Report{Version: node.Version, Node: "alive", BootID: "boot", Taken: index.Clock.Now, Kubelet: &node.Process{PID: 2}}
		check(t, yaml.UnmarshalStrict([]byte(shorthand.Replace(text)), report))
		reports = append(reports, report)
	}
	matched, err := index.MatchReports(t.Context(), reports)
	check(t, err)
	return index.WithReports(matched)
}
