package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func nodeWithRange(name, cidr string) string {
	return fmt.Sprintf("minions/%s {spec: {podCIDRs: [%q]}}\n", name, cidr)
}

func TestWhatReturnsTakesNoRangeOrDeviceFromAnother(t *testing.T) {
	const oldNode, oldClaim = "minions/old", "resourceclaims/shop/old"
	holding := func(name, result string) string {
		return fmt.Sprintf("resourceclaims/shop/%s {status: {allocation: {devices: {results: [{driver: d, pool: p, %s}]}}}}\n", name, result)
	}
	node, gpu := nodeWithRange("old", "10.0.1.0/24"), holding("old", "device: gpu-0")
	for name, test := range map[string]struct{ past, now, target, want string }{
		"the same range":           {node, nodeWithRange("new", "10.0.1.0/24"), oldNode, "conflict"},
		"a wider range":            {node, nodeWithRange("new", "10.0.0.0/23"), oldNode, "conflict"},
		"a narrower range":         {node, nodeWithRange("new", "10.0.1.128/25"), oldNode, "conflict"},
		"an IPv6 range":            {nodeWithRange("old", "fd00:1::/64"), nodeWithRange("new", "fd00:1::/64"), oldNode, "conflict"},
		"the next range":           {node, nodeWithRange("new", "10.0.2.0/24"), oldNode, "create " + oldNode},
		"an unreadable Node":       {node, "minions/new raw torn", oldNode, "unverifiable"},
		"the same device":          {gpu, holding("new", "device: gpu-0"), oldClaim, "conflict"},
		"another device":           {gpu, holding("new", "device: gpu-1"), oldClaim, "create " + oldClaim},
		"an administrator's claim": {gpu, holding("new", "device: gpu-0, adminAccess: true"), oldClaim, "create " + oldClaim},
		"shares of a device":       {holding("old", "device: nic, shareID: a"), holding("new", "device: nic, shareID: b"), oldClaim, "create " + oldClaim},
	} {
		t.Run(name, func(t *testing.T) {
			request := plan.Restore{From: clustertest.Index(t, test.past), File: "past.db", Targets: key(test.target)}
			if got := outcome(t, clustertest.Index(t, test.now), request, plan.Options{}); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestOfTwoThatReturnWithOneRangeTheLaterKeepsIt(t *testing.T) {
	past := clustertest.Index(t, nodeWithRange("a", "10.0.1.0/24")+nodeWithRange("b", "10.0.1.0/24"))
	request := plan.Restore{From: past, File: "past.db", Targets: slices.Concat(key("minions/a"), key("minions/b"))}
	if got := outcome(t, clustertest.Index(t, ""), request, accepting(plan.Conflict, "")); got != "create minions/b" {
		t.Errorf("got %s", got)
	}
}
