package plan_test

import (
	"fmt"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestNodeReportsOverruleHeartbeatsAndFlags(t *testing.T) {
	const (
		pod      = "pods/shop/p {metadata: {%s}, spec: {nodeName: %s, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}, status: {%s}}\n"
		running  = "pods: [{uid: p, running: [{name: app}]}]"
		mounted  = "pods: [{uid: p, mounts: [{path: /m, driver: d, handle: h}]}]"
		disk     = "persistentvolumes/disk {spec: {csi: {driver: d, volumeHandle: h}}}\n"
		goesOn   = "delete pods/shop/p"
		stillUp  = "phase: Failed, containerStatuses: [{state: {running: {}}}]"
		reaped   = "phase: Failed, conditions: [{type: DisruptionTarget, reason: DeletionByPodGC}]"
		longLife = `leases/kube-node-lease/alive {spec: {leaseDurationSeconds: 400, renewTime: "2030-01-01T11:58:20.000000Z"}}` + "\n"
	)
	onAlive, onLost := fmt.Sprintf(pod, "$stuck", "alive", ""), fmt.Sprintf(pod, "$stuck", "lost", "")
	accept, fence := accepting(plan.NodeAlive, ""), plan.Options{Fenced: []string{"lost"}}
	for name, c := range map[string]struct {
		cluster, report, target string
		options                 plan.Options
		want                    string
	}{
		"no report":                        {cluster: onAlive, want: "node-alive"},
		"stopped and unmounted":            {cluster: onAlive, report: "{}", want: goesOn},
		"mounted":                          {cluster: onAlive, report: "{" + mounted + "}", want: "node-alive"},
		"mounted, and accepted":            {cluster: onAlive, report: "{" + mounted + "}", options: accept, want: goesOn},
		"running, and accepted":            {cluster: onAlive, report: "{" + running + "}", options: accept, want: "node-alive"},
		"stale":                            {cluster: onAlive, report: "{taken: $old}", want: "node-alive"},
		"of another node":                  {cluster: onAlive, report: "{node: lost}", want: "node-alive"},
		"incomplete":                       {cluster: onAlive, report: "{gaps: [the mounts]}", want: "node-alive"},
		"blind to the kubelet":             {cluster: onAlive, report: "{kubelet: null}", want: "node-alive"},
		"taken before the deletion":        {cluster: fmt.Sprintf(pod, "$justDeleted", "alive", ""), report: `{taken: "2030-01-01T11:58:00Z"}`, want: "node-alive"},
		"of a pod that may yet start":      {cluster: fmt.Sprintf(pod, "", "alive", ""), report: "{}", options: accepting(plan.NotStuck, ""), want: "node-alive"},
		"fenced":                           {cluster: onLost, options: fence, want: goesOn},
		"fenced, and running":              {cluster: onLost, report: "{node: lost, " + running + "}", options: fence, want: "node-alive"},
		"stopped, on a node that is lost":  {cluster: onLost, report: "{node: lost}", want: "node-unfenced"},
		"fenced, with its disk mounted":    {cluster: disk + fmt.Sprintf(attach, "lost"), report: "{node: lost, " + mounted + "}", target: "volumeattachments/va", options: fence, want: "node-unfenced"},
		"failed by the kubelet":            {cluster: fmt.Sprintf(pod, "$stuck", "alive", "phase: Failed"), want: goesOn},
		"failed, with a running container": {cluster: fmt.Sprintf(pod, "$stuck", "alive", stillUp), want: "node-alive"},
		"failed by the collector":          {cluster: fmt.Sprintf(pod, "$stuck", "alive", reaped), want: "node-alive"},
		"within a long lease":              {cluster: longLife + "pods/shop/p {metadata: {$stuck}, spec: {nodeName: alive}}", want: "node-alive"},
	} {
		t.Run(name, func(t *testing.T) {
			index := clustertest.Index(t, clustertest.Booted+c.cluster)
			if c.report != "" {
				index = clustertest.WithReports(t, index, c.report)
			}
			if c.target == "" {
				c.target = "pods/shop/p"
			}
			if got := outcome(t, index, deleting(c.target), c.options); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
