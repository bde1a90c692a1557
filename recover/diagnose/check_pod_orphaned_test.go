package diagnose_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
)

func TestADeletedNodeIsOfferedBackWhileItsKubeletMayRun(t *testing.T) {
	const (
		pod   = "pods/shop/p {metadata: {%s}, spec: {nodeName: gone}, status: {phase: Running}}\n"
		lease = "leases/kube-node-lease/gone {spec: {renewTime: %s}}\n"
	)
	for name, test := range map[string]struct {
		cluster string
		offered bool
	}{
		"its Lease is renewed":          {fmt.Sprintf(pod, "") + fmt.Sprintf(lease, "$now"), true},
		"its Lease has been collected":  {fmt.Sprintf(pod, ""), true},
		"its Lease has long run out":    {fmt.Sprintf(pod, "") + fmt.Sprintf(lease, "$old"), false},
		"the pod has been given up too": {fmt.Sprintf(pod, "$stuck"), false},
	} {
		t.Run(name, func(t *testing.T) {
			f := findingOn(scan(clustertest.Index(t, test.cluster)).Only("pod-orphaned"), "pods/shop/p")
			for _, first := range []string{f.Fixes[0].Command, f.Advice().Next[0].Command} {
				if strings.HasPrefix(first, "etcdrescue undelete node/gone ") != test.offered {
					t.Errorf("the first step is %s", first)
				}
			}
		})
	}
}
