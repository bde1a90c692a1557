package diagnose_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func TestWorkGrowsInStepWithTheFindings(t *testing.T) {
	for check, c := range map[diagnose.CheckName]struct{ common, each string }{
		"value-locked":    {"", "secrets/shop/s# raw k8s:enc:aescbc:v1:key1:noise\n"},
		"version-dropped": {defined, "example.com/dbs/shop/d# {apiVersion: example.com/v0, kind: DB}\n"},
	} {
		t.Run(string(check), func(t *testing.T) {
			clustertest.RequireLinear(t, func(n int) func() {
				var text strings.Builder
				for i := range n {
					text.WriteString(strings.ReplaceAll(c.each, "#", fmt.Sprint(i)))
				}
				store := clustertest.Index(t, c.common+text.String()).Store
				store.Cipher = wrongKey{}
				index, err := cluster.Load(t.Context(), store)
				if err != nil {
					t.Fatal(err)
				}
				return func() {
					if causes := scan(index).Only(check).Causes(); len(causes) != n {
						t.Fatalf("%d causes, want %d", len(causes), n)
					}
				}
			})
		})
	}
}

func TestASharedVolumeIsJudgedNodeByNode(t *testing.T) {
	const shared = "persistentvolumes/disk {spec: {accessModes: [ReadWriteMany], claimRef: {namespace: shop, name: data, uid: data}, csi: {driver: d, volumeHandle: h}}}\n"
	usedElsewhere := bound + shared + diskInUse + fmt.Sprintf(attachment, "alive") + waitingPod
	if report := scanWith(t, usedElsewhere); report.HasProblems() || len(report.Only("attachment-stuck").Findings) != 1 {
		t.Errorf("no pod on its node uses it and none waits for it, so it is one note: %v", report.Findings)
	}
	for _, user := range []string{recorded, "pods/shop/p raw k8s:enc:aescbc:v1:key1:noise"} {
		if findings := scanWith(t, usedElsewhere+user).Only("attachment-stuck").Findings; len(findings) > 0 {
			t.Errorf("%s may use it: %v", user, findings)
		}
	}
}
