//go:build e2e

package e2e

import (
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

func TestOnceOnARealNode(t *testing.T) {
	if !rig.Isolate(t) {
		return
	}
	c := rig.StartRealNode(t)
	c.AddVolume("default", "data", "pv-data", "Retain")
	c.StartPod(rig.RealPod("default", "w", "trap exit TERM; while :; do sleep 1; done", "data"))
	c.Kubectl("delete", "pod", "w")
}
