package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

const armed = `persistentvolumes/disk {spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: shop, name: data, uid: data}}}
	pods/kube-system/proxy {}
	`

func TestAFixThatDestroysDataComesAfterTheStepThatKeepsIt(t *testing.T) {
	const claim = "persistentvolumeclaims/shop/data {metadata: {%s}, spec: {volumeName: disk}}\n"
	deadHook := fmt.Sprintf(admission, hookClient+`, rules: [{operations: ["*"], apiGroups: ["*"], apiVersions: [v1], resources: [persistentvolumeclaims]}]`)
	for _, test := range []struct{ key, fix, cancels, cluster string }{
		{
			"example.com/dbs/shop/main", "/metadata/finalizers/0", "dbs.example.com/main",
			defined + "example.com/dbs/shop/main {apiVersion: example.com/v1, kind: DB, metadata: {$stuck, finalizers: [x/y]}}\n" + fmt.Sprintf(claim, ownedBy("example.com/v1", "DB", "main")),
		},
		{"validatingwebhookconfigurations/policy", "Ignore", "namespace/shop", dyingShop + deadHook + fmt.Sprintf(claim, "")},
		{"pods/shop/p", "--force", "pvc/data", dyingClaim + "pods/shop/p {metadata: {$stuck, deletionGracePeriodSeconds: 30}, spec: {nodeName: alive, " + mounts + "}}\n"},
	} {
		fixes := explain(t, test.cluster+armed, test.key).Fixes
		if first := fixes[0]; first.Role != diagnose.Required || !strings.HasPrefix(first.Command, "kubectl patch pv/disk") {
			t.Errorf("%s: the first fix is %s", test.key, first.Command)
		}
		if !slices.ContainsFunc(fixes, func(fix diagnose.Fix) bool {
			return strings.Contains(fix.Command, test.fix) && strings.Contains(fix.Risk, "destroys the data on pv/disk") &&
				fix.Effects[0].Kind == forecast.DataDestroyed && fix.Effects[0].Key == "/registry/persistentvolumes/disk"
		}) {
			t.Errorf("%s: no fix with %s names the disk: %v", test.key, test.fix, fixes)
		}
		if !slices.ContainsFunc(fixes, func(fix diagnose.Fix) bool {
			return fix.Role == diagnose.Cancel && strings.Contains(fix.Command, "cancel-delete "+test.cancels)
		}) {
			t.Errorf("%s: cancelling the deletion of %s is not offered: %v", test.key, test.cancels, fixes)
		}
	}
}

func TestEveryFixHasAnActionAndEffects(t *testing.T) {
	for name, c := range cases {
		for _, incident := range c.incidents {
			for _, f := range scan(clustertest.Index(t, incident.cluster)).Findings {
				for _, fix := range f.Fixes {
					deletes := strings.Contains(fix.Command, " delete ") && fix.Role != diagnose.Harmless
					if fix.Action == "" || fix.Effects == nil || (deletes && len(fix.Effects) == 0) || fix.Role == diagnose.Required {
						t.Errorf("%s: %s has the action %q, the role %s and the effects %v", name, fix.Command, fix.Action, fix.Role, fix.Effects)
					}
				}
			}
		}
	}
}

func TestOnlySomeNotesAreActionable(t *testing.T) {
	report := scan(clustertest.Index(t, dyingShop+"pods/shop/p {metadata: {$inGrace}, spec: {nodeName: alive}}\nsecrets/kube-system/s raw k8s:enc:aescbc:v1:key1:noise"))
	if kept := report.Actionable().Findings; len(report.Findings) != 2 || len(kept) != 1 || kept[0].Check != "value-locked" {
		t.Errorf("of %v, these are actionable: %v", report.Findings, kept)
	}
}

// BenchmarkScanOfStuckPods has a namespace whose purge waits for each of many pods, so that every fix endangers every volume.
func BenchmarkScanOfStuckPods(b *testing.B) {
	var text strings.Builder
	text.WriteString(dyingShop + clustertest.Lost)
	for i := range 3000 {
		fmt.Fprintf(&text, "pods/shop/p%d {metadata: {$stuck, deletionGracePeriodSeconds: 30, finalizers: [x/y]}, spec: {nodeName: lost}}\n", i)
	}
	for i := range 100 {
		fmt.Fprintf(&text, `persistentvolumeclaims/shop/c%d {spec: {volumeName: v%[1]d}}
			persistentvolumes/v%[1]d {spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: shop, name: c%[1]d, uid: c%[1]d}}}
			`, i)
	}
	index := clustertest.Index(b, text.String())
	for b.Loop() {
		scan(index)
	}
}
