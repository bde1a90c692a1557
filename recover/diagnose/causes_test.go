package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/burst"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func TestAStoppedPodGetsACauseThatItsVolumesAllow(t *testing.T) {
	const (
		token   = "{name: t, projected: {}}"
		disk    = token + ", {name: d, emptyDir: {medium: Memory}}"
		mounted = "pods: [{uid: p, mounts: [{path: /m, type: tmpfs}]}]"
		try     = "try the kubelet's request"
		look    = "compare alive with etcd"
	)
	onDelete := hookReady + hookOn("DELETE", "pods", "")
	for name, test := range map[string]struct{ hooks, volumes, report, says, never, next string }{
		"no volume, and a webhook": {onDelete, "", "", "most likely refuses the last DELETE", "unmount", try},
		"a token, and a webhook":   {onDelete, token, "", "most likely refuses the last DELETE", "busy", try},
		"a volume, and a webhook":  {onDelete, disk, "", "either the kubelet on alive cannot unmount a busy volume, or the", "most likely", look},
		"a report clears it":       {onDelete, disk, "{}", "most likely refuses the last DELETE", "busy", try},
		"a report shows a mount":   {onDelete, token, mounted, "has not unmounted its volumes", "refuses", "read the kubelet's log on alive"},
		"no volume":                {"", "", "", "it has no volume, but the kubelet on alive has not confirmed", "unmount", look},
		"a webhook on updates":     {hookReady + hookOn("UPDATE", "pods", ""), token, "", "has not confirmed", "refuses", look},
		"a volume":                 {"", disk, "", "most likely cannot unmount a busy volume", "refuses", look},
	} {
		t.Run(name, func(t *testing.T) {
			pod := "pods/shop/p {metadata: {$stuck, deletionGracePeriodSeconds: 30}, spec: {nodeName: alive, volumes: [" + test.volumes + "]}, status: {phase: Succeeded}}\n"
			index := clustertest.Index(t, clustertest.Booted+test.hooks+pod)
			if test.report != "" {
				index = clustertest.WithReports(t, index, test.report)
			}
			f := findingOn(scan(index), "pods/shop/p")
			if !strings.Contains(f.Summary, test.says) || strings.Contains(f.Summary, test.never) || f.Advice().Next[0].Action != test.next {
				t.Errorf("%s\nnext: %q", f.Summary, actions(f.Advice().Next))
			}
		})
	}
}

func TestOwnersThatWaitForEachOtherAreACycle(t *testing.T) {
	waiting := func(name, owner string) string {
		return fmt.Sprintf("configmaps/shop/%s {metadata: {$stuck, finalizers: [foregroundDeletion], %s}}\n", name, ownedBy("v1", "ConfigMap", owner))
	}
	for text, says := range map[string]string{
		waiting("a", "a"):                                         "it owns itself",
		waiting("a", "b") + waiting("b", "a"):                     "it and configmap/b -n shop own each other",
		waiting("a", "b") + waiting("b", "c") + waiting("c", "a"): "cycle of owners, each of which",
		// a only waits for a cycle.
		"configmaps/shop/a {metadata: {$stuck, finalizers: [foregroundDeletion]}}\n" + waiting("c", "b") +
			strings.Replace(waiting("b", "c"), "}]", "}, {apiVersion: v1, kind: ConfigMap, name: a, uid: a, blockOwnerDeletion: true}]", 1): "held by configmap/b",
		// b does not wait for a, and so is held by its own finalizer.
		strings.Replace(waiting("a", "b"), "blockOwnerDeletion: true", "", 1) + strings.Replace(waiting("b", "a"), "foregroundDeletion", "x/y", 1): "held by configmap/b",
	} {
		f := findingOn(scan(clustertest.Index(t, text)), "configmaps/shop/a")
		if !strings.Contains(f.Summary, says) || strings.Contains(f.Summary, "cycle") == strings.HasPrefix(says, "held") {
			t.Errorf("%s\nsays: %s", text, f.Summary)
		}
	}
	young := strings.ReplaceAll(waiting("a", "b")+waiting("b", "a"), "$stuck", "$justDeleted")
	if note, e := findingOn(scan(clustertest.Index(t, young)), "configmaps/shop/a"), explain(t, young, "configmaps/shop/a"); !strings.Contains(note.Summary, "cycle") || !strings.Contains(e.Summary, "cycle") {
		t.Errorf("before it counts as stuck, scan says %q and explain %q", note.Summary, e.Summary)
	}
}

func TestTheAPIsOwnRemovalIsTheLastResortWhereItExists(t *testing.T) {
	const (
		torn = "ingress/shop/front {}\ningress/shop/front raw torn\n"
		gate = "AllowUnsafeMalformedObjectDeletion"
		want = "kubectl delete --raw '/apis/networking.k8s.io/v1/namespaces/shop/ingresses/front?ignoreStoreReadErrorWithClusterBreakingPotential=true'"
	)
	server := func(node, tag, flag string) string {
		return fmt.Sprintf("pods/kube-system/kube-apiserver-%s {spec: {nodeName: %[1]s, containers: [{image: 'registry.example:5000/kube-apiserver:%s', command: [kube-apiserver, '%s']}]}}\n", node, tag, flag)
	}
	kubelet := func(version string) string {
		return "minions/new {status: {nodeInfo: {kubeletVersion: " + version + "}}}\n"
	}
	for text, offered := range map[string]bool{
		"":                              false,
		kubelet("v1.36.4"):              false,
		kubelet("v1.37.0+k3s1"):         true,
		server("a", "v1.37.1", "--v=2"): true,
		server("a", "v1.34.3", "--v=2"): false,
		server("a", "v1.34.3", "--feature-gates=A=false,"+gate+"=true"):               true,
		server("a", "v1.37.1", "--emulated-version=1.36"):                             false,
		server("a", "v1.37.1", "--v=2") + server("b", "v1.36.0", "--v=2"):             false,
		kubelet("v1.37.0") + server("a", "v1.37.1", "--feature-gates="+gate+"=false"): false,
	} {
		f := findingOn(scan(clustertest.Index(t, text+torn)), "ingress/shop/front")
		last := f.Fixes[len(f.Fixes)-1]
		if (last.Command == want) != offered || (offered && !strings.Contains(last.Risk, "no backup")) || !strings.Contains(f.Advice().Next[0].Command, "etcdrescue restore") {
			t.Errorf("%s\nthe last fix is %s, and the next step %q", text, last.Command, actions(f.Advice().Next))
		}
	}
	if f := findingOn(scan(clustertest.Index(t, kubelet("v1.37.0")+"namespaces/shop raw torn")), "namespaces/shop"); strings.Contains(fmt.Sprint(f.Fixes), "--raw") {
		t.Error("it is offered for a Namespace, whose content it would strand")
	}
}

func TestAFindingSelectsOnlyWhatIsAtFault(t *testing.T) {
	atFault := func(index *cluster.Index, check diagnose.CheckName) (names []string) {
		findings := scan(index).Only(check).Findings
		if len(findings) == 0 {
			t.Fatalf("there is no %s", check)
		}
		for _, o := range cluster.Where(index.Objects(), diagnose.AtFault(findings)) {
			names = append(names, o.Name)
		}
		return names
	}
	full := etcdstore.Status{Alarms: []etcdstore.Alarm{etcdstore.AlarmNoSpace}}
	large := "metadata: {annotations: {a: " + strings.Repeat("x", 2000) + "}}"
	if got := atFault(clustertest.IndexWith(t, full, "secrets/shop/s {"+large+"}"), "space-low"); got != nil {
		t.Errorf("that Secrets are the largest resource selects %q", got)
	}
	pods := fmt.Sprintf(`pods/shop/evicted {%[1]s, status: {phase: Failed}}
		pods/shop/runs {%[1]s, status: {phase: Running}}
		pods/shop/uncertain {%[1]s, status: {phase: Failed, conditions: [{reason: DeletionByPodGC}]}}`, large)
	if got := atFault(clustertest.IndexWith(t, full, pods), "space-low"); !slices.Equal(got, []string{"evicted"}) {
		t.Errorf("among pods it selects %q", got)
	}
	heir := clustertest.WithReports(t, clustertest.Index(t, clustertest.Booted+"pods/shop/db-0 {spec: {nodeName: alive}}"),
		"pods: [{uid: old, namespace: shop, name: db-0, running: [{name: app, pid: 9, started: $old}]}]")
	if got := atFault(heir, "container-orphaned"); got != nil {
		t.Errorf("an orphaned container selects %q", got)
	}
}

// testBurstNote leaves the lookalikes to package burst.
func testBurstNote(t *testing.T) {
	index := clustertest.Index(t, "secrets/shop/s {}\nsecrets/shop/s deleted\nnamespaces/shop deleted")
	found, err := burst.Find(t.Context(), index)
	if err != nil {
		t.Fatal(err)
	}
	report := diagnose.Scan(index, diagnose.Options{Burst: found, Look: "etcdrescue --snapshot=a.db"})
	note := report.InNamespace(index.Store.Layout, "shop").Burst()
	if report.HasProblems() || note == nil || note.Advice().Next[0].Command != "etcdrescue --snapshot=a.db timeline --deleted --since 2030-01-01T11:59:00Z" {
		t.Errorf("want only a note that leads to timeline: %v", report.Findings)
	}
	if other := report.InNamespace(index.Store.Layout, "kube-system").Burst(); other != nil {
		t.Errorf("another namespace has %v", other)
	}
}
