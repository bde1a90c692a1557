package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func explain(t *testing.T, text, key string) diagnose.Explanation {
	t.Helper()
	index := clustertest.Index(t, text)
	subject, err := index.CloseUp(t.Context(), "/registry/"+key)
	explanation, found := diagnose.Explain(index, subject, diagnose.Options{StuckAfter: diagnose.DefaultStuckAfter})
	if err != nil || !found {
		t.Fatalf("found: %t, %v", found, err)
	}
	return explanation
}

func draw(link diagnose.Link) string {
	text := strings.TrimPrefix(link.Key, "/registry/")
	for _, holder := range link.BlockedBy {
		text += " <(" + draw(holder) + ")"
	}
	return text
}

func TestChainLeadsToTheRootCause(t *testing.T) {
	e := explain(t, clustertest.Lost+dyingShop+dyingClaim+"pods/shop/p {metadata: {$stuck}, spec: {nodeName: lost, "+mounts+"}}", "namespaces/shop")
	const want = "namespaces/shop <(persistentvolumeclaims/shop/data <(pods/shop/p <(minions/lost))) <(pods/shop/p)"
	if got := draw(e.Chain); got != want || e.Findings[0].Check != "node-unreachable" {
		t.Errorf("chain %s, root cause %s", got, e.Findings[0].Check)
	}
	if first, last := e.Fixes[0], e.Fixes[len(e.Fixes)-1]; first.Via != diagnose.ViaNode || !strings.HasPrefix(last.Command, "etcdrescue delete namespace/shop") {
		t.Errorf("the fixes run from %v to %v", first, last)
	}
}

func TestChainSurvivesACycle(t *testing.T) {
	const dying = "configmaps/shop/%s {metadata: {$stuck, finalizers: [foregroundDeletion], %s}}\n"
	e := explain(t, fmt.Sprintf(dying, "a", ownedBy("v1", "ConfigMap", "b"))+fmt.Sprintf(dying, "b", ownedBy("v1", "ConfigMap", "a")), "configmaps/shop/a")
	if got := draw(e.Chain); got != "configmaps/shop/a <(configmaps/shop/b <(configmaps/shop/a))" || !strings.Contains(fmt.Sprint(e.Fixes), "remove-finalizer") {
		t.Errorf("chain %s, fixes %v", got, e.Fixes)
	}
}

func TestAPodsWholeStory(t *testing.T) {
	e := explain(t, defined+db+bound+listsDisk+fmt.Sprintf(attachment, "alive")+`
		statefulsets/shop/db {metadata: {`+ownedBy("example.com/v1", "DB", "main")+`}}
		events/shop/e {type: Warning, reason: Unhealthy, message: "Liveness probe failed", involvedObject: {uid: db-0}}
		endpointslices/shop/db-1 {metadata: {labels: {kubernetes.io/service-name: db}}, endpoints: [{conditions: {ready: false, serving: true}, targetRef: {kind: Pod, name: db-0}}]}
		pods/shop/db-0 {metadata: {$inGrace, `+ownedBy("apps/v1", "StatefulSet", "db")+`}, spec: {nodeName: alive, `+mounts+
		`, initContainers: [{name: init}], containers: [{name: app}]}, status: {phase: Unknown, initContainerStatuses: [{name: init, state: {terminated: {reason: Completed}}}],`+
		` containerStatuses: [{name: app, restartCount: 7, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}]}}`,
		"pods/shop/db-0")
	for _, want := range []string{
		"phase Unknown on alive", "init container init: exited with code 0", "waiting (CrashLoopBackOff), 7 restarts, last exited with code 137 (OOMKilled)",
		"Liveness probe failed", "ends at 2030-01-01T13:00:00Z", "only while it has no ready endpoint", "SIGTERM", "the top owner, DB main",
		"claim pvc/data", "volume pv/disk", "attachment volumeattachment/va to alive", "at most one pod per identity",
	} {
		if !strings.Contains(fmt.Sprint(e.Sections), want) {
			t.Errorf("it does not say %q: %v", want, e.Sections)
		}
	}
	if e.HasProblems() || e.Fixes[0].Command != "kubectl wait pod/db-0 -n shop --for=delete --timeout=70m" ||
		slices.ContainsFunc(e.Fixes, func(fix diagnose.Fix) bool { return fix.Role != diagnose.Harmless }) {
		t.Errorf("a pod inside its grace period only needs waiting for: %v", e.Fixes)
	}
}

func TestFortySymptomsAreOneThingToFix(t *testing.T) {
	text := served
	for i := range 40 {
		text += strings.Replace(dyingShop, "shop", fmt.Sprint("team-", i), 1)
	}
	if groups := scan(clustertest.Index(t, text)).Groups(); len(groups) != 1 || groups[0].Cause.Check != "apiservice-dead" || len(groups[0].Symptoms) != 40 {
		t.Errorf("groups: %v", groups)
	}
}

func TestWhoSetAFinalizerIsToldBeforeAnyDeletion(t *testing.T) {
	e := explain(t, `secrets/shop/s {metadata: {finalizers: [x/y], managedFields: [{manager: vault, fieldsV1: {"f:metadata": {"f:finalizers": {"v:\"x/y\"": {}}}}}]}}`, "secrets/shop/s")
	if !strings.Contains(fmt.Sprint(e.Sections), `was set by "vault"`) {
		t.Errorf("sections: %v", e.Sections)
	}
}

func actions(fixes []diagnose.Fix) (all []string) {
	for _, fix := range fixes {
		all = append(all, fix.Action)
	}
	return all
}

func TestEveryCauseHasItsNextSteps(t *testing.T) {
	text := served + dyingShop + "configmaps/shop/two {metadata: {$stuck, finalizers: [x/first, x/second]}}\n"
	for i := range 4 {
		text += fmt.Sprintf("secrets/shop/s%d {metadata: {$stuck, finalizers: [x/y]}}\n", i)
	}
	e := explain(t, text, "namespaces/shop")
	if len(e.Causes) != 6 {
		t.Fatalf("%d causes, want the APIService and five objects", len(e.Causes))
	}
	for _, cause := range e.Causes {
		for _, step := range cause.Next {
			if step.Role != diagnose.Remedy || step.Via != diagnose.ViaAPI || !slices.Contains(actions(e.Fixes), step.Action) {
				t.Errorf("%s: %q should be a remedy through the API, and among the fixes", cause.Cause.Key, step.Action)
			}
		}
		want := 1
		if strings.HasSuffix(cause.Cause.Key, "/two") {
			want = 2
		}
		if len(cause.Next) != want || len(cause.Next)+len(cause.Others)+len(cause.Cancel) != len(cause.Cause.Fixes) {
			t.Errorf("%s: next %q, others %q", cause.Cause.Key, actions(cause.Next), actions(cause.Others))
		}
	}
}

func TestAFinalizerBehindAnotherBlockerIsACauseToo(t *testing.T) {
	const pod = "pods/shop/p {metadata: {$stuck, deletionGracePeriodSeconds: 30, finalizers: [%s]}, spec: {nodeName: lost}}"
	e := explain(t, clustertest.Lost+fmt.Sprintf(pod, "x/y, batch.kubernetes.io/job-tracking"), "pods/shop/p")
	if len(e.Causes) != 2 || e.Causes[0].Behind || !e.Causes[1].Behind ||
		!slices.Equal(actions(e.Causes[1].Next), []string{"remove the finalizer x/y from pod/p -n shop"}) {
		t.Fatalf("causes: %v", e.Causes)
	}
	if got := actions(e.Causes[0].Next); !slices.Equal(got, []string{"check the kubelet on lost", "mark lost as out of service"}) {
		t.Errorf("for the node: %q", got)
	}
	if e := explain(t, clustertest.Lost+fmt.Sprintf(pod, "batch.kubernetes.io/job-tracking"), "pods/shop/p"); len(e.Causes) != 1 {
		t.Errorf("Kubernetes removes that finalizer itself: %v", e.Causes)
	}
}

func TestAPodOnALiveNodeIsLookedAtBeforeItIsForced(t *testing.T) {
	e := explain(t, "pods/shop/p {metadata: {$stuck}, spec: {nodeName: alive}}", "pods/shop/p")
	if got := actions(e.Causes[0].Next); !slices.Equal(got, []string{"compare alive with etcd"}) {
		t.Errorf("next: %q", got)
	}
}

func TestWhatIsNotStuckYetIsOnlyANote(t *testing.T) {
	const held = "configmaps/shop/c {metadata: {$justDeleted, finalizers: [x/y]}}\n"
	report := scan(clustertest.Index(t, held))
	if len(report.Findings) != 1 || report.HasProblems() || report.Findings[0].Check != "terminating" || !strings.Contains(report.Findings[0].Summary, "x/y") {
		t.Fatalf("findings: %v", report.Findings)
	}
	if actionable := report.Actionable().Findings; len(actionable) > 0 {
		t.Errorf("it would let delete pass the not-stuck guard: %v", actionable)
	}
	report = scan(clustertest.Index(t, held+"namespaces/shop {metadata: {$justDeleted}, spec: {finalizers: [kubernetes]}}"))
	if len(report.Findings) != 1 || report.Findings[0].Key != "/registry/namespaces/shop" {
		t.Errorf("a namespace speaks for its content: %v", report.Findings)
	}
}
