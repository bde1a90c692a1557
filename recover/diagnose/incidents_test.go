package diagnose_test

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

const (
	stopped = "leases/kube-system/kube-controller-manager {spec: {renewTime: $old}}\nleases/kube-system/kube-scheduler {spec: {renewTime: $now}}\n"
	policy  = `validatingadmissionpolicies/p {spec: {paramKind: {apiVersion: %s}}}
		validatingadmissionpolicybindings/b {spec: {policyName: p, validationActions: [Deny], paramRef: {%s}}}` + "\n"
	snapshots = "apiextensions.k8s.io/customresourcedefinitions/volumesnapshots.snapshot.storage.k8s.io " +
		"{spec: {group: snapshot.storage.k8s.io, names: {plural: volumesnapshots, kind: VolumeSnapshot}, versions: [{name: v1, served: true, storage: true}]}}\n"
	snapshot       = "snapshot.storage.k8s.io/volumesnapshots/shop/nightly"
	snapshotOfData = snapshot + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, spec: {source: {persistentVolumeClaimName: data}}, status: {%s}}\n"
	snapshotSource = "persistentvolumeclaims/shop/data {metadata: {$stuck, finalizers: [snapshot.storage.kubernetes.io/pvc-as-source-protection]}}\n"
	typed          = crd + ` {spec: {` + crdSpec + `, validation: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {size: {type: integer}, ` +
		`ports: {type: array, items: {x-kubernetes-int-or-string: true}}, weights: {type: object, additionalProperties: {type: number}}}}}}}}}` + "\n"
	allocates = "pods/kube-system/kube-controller-manager-alive {spec: {nodeName: alive, containers: " +
		"[{command: [kube-controller-manager, --v=2, --allocate-node-cidrs=%s, --cluster-cidr, 10.40.0.0/16]}]}}\n"
	kubeadm   = `configmaps/kube-system/kubeadm-config {data: {ClusterConfiguration: "kubernetesVersion: v1.%d.1"}}` + "\n"
	admins    = `clusterrolebindings/admins {roleRef: {name: cluster-admin}, subjects: [{kind: Group, name: "%s"}]}` + "\n"
	fullQuota = `resourcequotas/shop/q {status: {hard: {pods: "1"}, used: {pods: "1"}}}` + "\n"
	address   = "ipaddresses/10.96.0.9 {metadata: {creationTimestamp: $old, labels: {ipaddress.kubernetes.io/managed-by: ipallocator.k8s.io}}, " +
		"spec: {parentRef: {resource: services, namespace: shop, name: s}}}\n"
	// The bits of the first and the ninth of a range are set.
	bitmap = `ranges/%s raw {"apiVersion": "v1", "kind": "RangeAllocation", "range": "%s", "data": "AQE="}` + "\n"
)

var refusedShop = failingShop(`admission webhook "p" denied the request`)

func failingShop(message string) string {
	return `namespaces/shop {metadata: {$stuck}, spec: {finalizers: [kubernetes]}, status: {conditions: [{type: NamespaceDeletionContentFailure, status: "True", message: '` + message + "'}]}}\n"
}

func hookOn(operation, resource, more string) string {
	return fmt.Sprintf(admission, fmt.Sprintf(`%s, rules: [{operations: [%s], apiGroups: ["*"], apiVersions: [v1], resources: ["%s"]}], %s`, hookClient, operation, resource, more))
}

func liveHook(operation string) string {
	return hookReady + hookOn(operation, "configmaps", "")
}

func dbWith(spec string) string {
	return "example.com/dbs/shop/main {apiVersion: example.com/v1, kind: DB, spec: {" + spec + "}}\n"
}

func serves(names ...string) (text string) {
	for _, name := range names {
		text += "apiregistration.k8s.io/apiservices/" + name + " {}\n"
	}
	return text
}

func release(resource string, revision int, status string) string {
	return fmt.Sprintf(`%s/shop/sh.helm.release.v1.app.v%d {metadata: {creationTimestamp: "2029-01-01T00:00:00Z", labels: {owner: helm, name: app, version: "%[2]d", status: %s}}}`+"\n",
		resource, revision, status)
}

// bundle is a caBundle of certificates that expire in those years.
func bundle(years ...int) string {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	var text []byte
	for _, year := range years {
		template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Date(year, 6, 1, 0, 0, 0, 0, time.UTC)}
		certificate, err := x509.CreateCertificate(nil, template, template, key.Public(), key)
		if err != nil {
			panic(err)
		}
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	}
	return base64.StdEncoding.EncodeToString(text)
}

// noteCases are for the checks that only ever give notes. In a lookalike the check says nothing.
var noteCases = map[diagnose.CheckName]struct {
	incidents  []incident
	lookalikes []string
}{
	"address-leaked": {
		[]incident{
			{"ipaddresses/10.96.0.9", "shop/s, which is gone", address},
			{"ipaddresses/10.96.0.9", "which has another", address + "services/specs/shop/s {spec: {clusterIP: 10.96.0.1}}"},
			{"ranges/serviceips", "1 address that no Service has, such as 10.96.0.9", fmt.Sprintf(bitmap, "serviceips", "10.96.0.0/16") + "services/specs/shop/s {spec: {clusterIP: 10.96.0.1}}"},
			{"ranges/servicenodeports", "30000 30008", fmt.Sprintf(bitmap, "servicenodeports", "30000-32767")},
		},
		[]string{
			address + "services/specs/shop/s {spec: {clusterIP: 10.96.0.9}}",
			fmt.Sprintf(bitmap, "serviceips", "10.96.0.0/16") + "servicecidrs/kubernetes {spec: {cidrs: [10.96.0.0/16]}}",
			fmt.Sprintf(bitmap, "servicenodeports", "30000-32767") + "services/specs/shop/s raw k8s:enc:aescbc:v1:key1:noise",
		},
	},
	"events-kept": {
		[]incident{{"events/", "1 have no etcd lease", `events/shop/e {lastTimestamp: "2029-12-30T00:00:00Z"}`}},
		[]string{`events/shop/e {metadata: {creationTimestamp: "2029-01-01T00:00:00Z"}, series: {lastObservedTime: $old}}`},
	},
	"stored-versions-stale": {
		[]incident{{crd, "lists v2, which no object", crd + " {spec: {" + crdSpec + "}, status: {storedVersions: [v2, v1]}}\n" + db}},
		[]string{
			crd + " {spec: {" + crdSpec + "}, status: {storedVersions: [v2, v1]}}\n" + strings.Replace(db, "/v1", "/v2", 1),
			crd + " {spec: {" + crdSpec + "}, status: {storedVersions: [v2, v1]}}\nexample.com/dbs/shop/main raw k8s:enc:aescbc:v1:key1:noise",
		},
	},
}

func testNotes(t *testing.T, check diagnose.CheckName) {
	for _, incident := range noteCases[check].incidents {
		report := scan(clustertest.Index(t, incident.cluster))
		if f := findingOn(report.Only(check), incident.key); report.HasProblems() || !strings.Contains(fmt.Sprint(f), incident.says) || len(f.Fixes) == 0 {
			t.Errorf("want only a note on %s that says %q, with a fix: %v", incident.key, incident.says, report.Findings)
		}
	}
	for _, lookalike := range noteCases[check].lookalikes {
		if findings := scan(clustertest.Index(t, lookalike)).Only(check).Findings; len(findings) > 0 {
			t.Errorf("%s\nhas %v", lookalike, findings)
		}
	}
}

func findingOn(report diagnose.Report, path string) diagnose.Finding {
	for _, f := range report.Findings {
		if f.Key == clustertest.Key(path) {
			return f
		}
	}
	return diagnose.Finding{}
}

func TestOnlyAHookThatMatchesTheRequestHoldsAnObject(t *testing.T) {
	const held = "configmaps/shop/c {metadata: {$stuck, finalizers: [x/y], labels: {a: b}}, data: {k: v}}\n"
	type verdict struct{ holds, suspect bool }
	for hook, want := range map[string]verdict{
		hookOn("UPDATE", "configmaps", ""):                                                                  {holds: true},
		hookOn(`"*"`, "*/*", ""):                                                                            {holds: true},
		hookOn("DELETE", "configmaps", ""):                                                                  {},
		hookOn("UPDATE", "configmaps/status", ""):                                                           {},
		strings.Replace(hookOn("UPDATE", "*", ""), "[v1]", "[v2]", 1):                                       {},
		hookOn("UPDATE", "*", "objectSelector: {matchLabels: {a: b}}"):                                      {holds: true},
		hookOn("UPDATE", "*", "objectSelector: {matchLabels: {a: c}}"):                                      {},
		hookOn("UPDATE", "*", "namespaceSelector: {matchLabels: {a: b}}"):                                   {},
		hookOn("UPDATE", "*", `matchConditions: [{expression: "object.data.k == 'v'"}]`):                    {holds: true},
		hookOn("UPDATE", "*", `matchConditions: [{expression: "!has(object.metadata.deletionTimestamp)"}]`): {},
		hookOn("UPDATE", "*", `matchConditions: [{expression: "request.userInfo.username != 'x'"}]`):        {suspect: true},
		hookOn("UPDATE", "*", "failurePolicy: Ignore"):                                                      {suspect: true},
		liveHook("UPDATE"): {suspect: true},
	} {
		f := findingOn(scan(clustertest.Index(t, held+hook)), "configmaps/shop/c")
		if got := (verdict{len(f.BlockedBy) > 0, strings.Contains(fmt.Sprint(f.Evidence), "suspect")}); got != want {
			t.Errorf("%s: %+v, want %+v", hook, got, want)
		}
	}
	f := findingOn(scan(clustertest.Index(t, dyingShop+hookOn("UPDATE", "namespaces/finalize", ""))), "namespaces/shop")
	if !slices.Equal(f.BlockedBy, []string{"/registry/validatingwebhookconfigurations/policy"}) {
		t.Errorf("a dead webhook on the finalize subresource does not hold the namespace: %v", f)
	}
}

func TestFinalizersLeadToTheirHolders(t *testing.T) {
	const dyingRange = "servicecidrs/extra {metadata: {$stuck, finalizers: [networking.k8s.io/service-cidr-finalizer]}, spec: {cidrs: [10.96.0.0/24]}}\n"
	for _, c := range []struct{ held, holder, cluster string }{
		{"persistentvolumeclaims/shop/data", snapshot, snapshots + snapshotSource + fmt.Sprintf(snapshotOfData, "")},
		{"persistentvolumeclaims/shop/data", "", snapshots + snapshotSource + fmt.Sprintf(snapshotOfData, "readyToUse: true")},
		{"persistentvolumeclaims/shop/data", "persistentvolumeclaims/shop/copy", `
			persistentvolumeclaims/shop/data {metadata: {$stuck, finalizers: [provisioner.storage.kubernetes.io/cloning-protection]}}
			persistentvolumeclaims/shop/copy {spec: {dataSource: {kind: PersistentVolumeClaim, name: data}}, status: {phase: Pending}}`},
		{snapshot, "persistentvolumeclaims/shop/copy", snapshots + snapshot +
			` {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {$stuck, finalizers: [snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection]}}
			persistentvolumeclaims/shop/copy {spec: {dataSource: {kind: VolumeSnapshot, name: nightly}}, status: {phase: Pending}}`},
		{"resourceclaims/shop/gpu", "pods/shop/p", `pods/shop/p {spec: {nodeName: alive}}
			resourceclaims/shop/gpu {metadata: {$stuck, finalizers: [resource.kubernetes.io/delete-protection]}, status: {reservedFor: [{uid: p}]}}`},
		{"servicecidrs/extra", "ipaddresses/10.96.0.9", dyingRange + address},
		{"servicecidrs/extra", "", dyingRange + address + "servicecidrs/wide {spec: {cidrs: [10.96.0.0/16]}}"},
	} {
		f := findingOn(scan(clustertest.Index(t, c.cluster)), c.held)
		if got := strings.TrimPrefix(strings.Join(f.BlockedBy, " "), "/registry/"); f.Key == "" || got != c.holder {
			t.Errorf("%s is held by %q, want %q: %v", c.held, got, c.holder, f)
		}
	}
}

func TestWaitingIsOfferedOnlyWhereSomethingMoves(t *testing.T) {
	cycle := func(when string) string {
		return "configmaps/shop/a {metadata: {" + when + ", finalizers: [foregroundDeletion], " + ownedBy("v1", "ConfigMap", "b") + "}}\n" +
			"configmaps/shop/b {metadata: {" + when + ", finalizers: [foregroundDeletion], " + ownedBy("v1", "ConfigMap", "a") + "}}\n"
	}
	for _, c := range []struct {
		key, cluster string
		waits        bool
	}{
		{"configmaps/shop/a", cycle("$stuck"), false},
		{"configmaps/shop/a", cycle("$justDeleted"), false},
		{"namespaces/shop", dyingShop + served, false},
		{"namespaces/shop", stopped + "namespaces/shop {metadata: {$justDeleted}, spec: {finalizers: [kubernetes]}}", false},
		{"persistentvolumeclaims/shop/data", dyingClaim + "pods/shop/p {spec: {nodeName: alive, " + mounts + "}}", false},
		{"persistentvolumeclaims/shop/data", dyingClaim + "pods/shop/p {metadata: {$inGrace}, spec: {nodeName: alive, " + mounts + "}}", true},
		{"namespaces/shop", "namespaces/shop {metadata: {$justDeleted}, spec: {finalizers: [kubernetes]}}", true},
	} {
		index := clustertest.Index(t, c.cluster)
		subject, err := index.CloseUp(t.Context(), clustertest.Key(c.key))
		if err != nil {
			t.Fatal(err)
		}
		explanation, _ := diagnose.Explain(index, subject, diagnose.Options{StuckAfter: diagnose.DefaultStuckAfter})
		fixes := fmt.Sprint(explanation.Fixes)
		if waits := strings.Contains(fixes, "kubectl wait") || strings.Contains(fixes, "by itself"); waits != c.waits || len(explanation.Fixes) == 0 {
			t.Errorf("%s\nwaiting is offered: %t, want %t: %s", c.cluster, waits, c.waits, fixes)
		}
	}
}

func TestAddressesOutsideTheirRangesAreNotes(t *testing.T) {
	const (
		ranged = `minions/alive {spec: {podCIDR: 10.40.1.0/24}, status: {conditions: [{type: Ready, status: "True"}]}}` + "\n"
		inside = "pods/shop/a {spec: {nodeName: alive}, status: {podIP: 10.40.1.5}}\n"
		stray  = "pods/shop/b {spec: {nodeName: alive}, status: {podIP: 10.40.2.5}}\n"
	)
	for text, want := range map[string]string{
		ranged + inside + stray: "pods/shop/b",
		ranged + stray:          "",
		ranged + inside + strings.Replace(stray, "alive", "alive, hostNetwork: true", 1):                                   "",
		"servicecidrs/kubernetes {spec: {cidrs: [10.96.0.0/16]}}\nservices/specs/shop/s {spec: {clusterIP: 10.1.0.1}}":     "services/specs/shop/s",
		fmt.Sprintf(bitmap, "servicenodeports", "30000-32767") + "services/specs/shop/s {spec: {ports: [{nodePort: 80}]}}": "services/specs/shop/s",
	} {
		var got string
		report := scan(clustertest.Index(t, text))
		for _, f := range report.Only("address-out-of-range").Findings {
			got += strings.TrimPrefix(f.Key, "/registry/")
		}
		if got != want || report.HasProblems() {
			t.Errorf("%s\nhas a note on %q, want %q and no problem: %v", text, got, want, report.Findings)
		}
	}
}
