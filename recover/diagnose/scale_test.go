package diagnose_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/internal/clustertest"
)

// Allocated bytes stand in for time, which varies too much on a busy machine.
func TestWorkGrowsInStepWithTheFindings(t *testing.T) {
	for check, c := range map[diagnose.CheckName]struct{ common, each string }{
		"value-locked":    {"", "secrets/shop/s# raw k8s:enc:aescbc:v1:key1:noise\n"},
		"version-dropped": {defined, "example.com/dbs/shop/d# {apiVersion: example.com/v0, kind: DB}\n"},
	} {
		allocated := func(n int) uint64 {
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
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			causes := scan(index).Only(check).Causes()
			runtime.ReadMemStats(&after)
			if len(causes) != n {
				t.Fatalf("%s: %d causes, want %d", check, len(causes), n)
			}
			return after.TotalAlloc - before.TotalAlloc
		}
		if few, many := allocated(500), allocated(2000); many > 6*few {
			t.Errorf("%s: four times the findings take %d bytes, up from %d", check, many, few)
		}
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
