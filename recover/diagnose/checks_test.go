package diagnose_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

const (
	crd       = "apiextensions.k8s.io/customresourcedefinitions/dbs.example.com"
	crdSpec   = `group: example.com, scope: Namespaced, names: {plural: dbs, kind: DB}, versions: [{name: v1, served: true, storage: true}, {name: v2}]`
	defined   = crd + ` {spec: {` + crdSpec + "}}\n"
	converted = crd + ` {spec: {` + crdSpec + `, conversion: {strategy: Webhook, webhook: {clientConfig: {service: {namespace: shop, name: hook}}}}}}` + "\n"
	db        = "example.com/dbs/shop/main {apiVersion: example.com/v1, kind: DB}\n"
	api       = "apiregistration.k8s.io/apiservices/v1.metrics.example.com"
	served    = api + " {spec: {service: {namespace: shop, name: hook}}}\n"
	hook      = "services/specs/shop/hook {}\n"
	hookReady = hook + "endpointslices/shop/hook-1 {metadata: {labels: {kubernetes.io/service-name: hook}}, endpoints: [{conditions: {ready: true}}]}\n"
	bound     = `persistentvolumeclaims/shop/data {spec: {volumeName: disk}}
		persistentvolumes/disk {spec: {claimRef: {namespace: shop, name: data, uid: data}, csi: {driver: d, volumeHandle: h}}}` + "\n"
	dyingClaim = bound + "persistentvolumeclaims/shop/data {metadata: {$stuck, finalizers: [kubernetes.io/pvc-protection]}, spec: {volumeName: disk}}\n"
	mounts     = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
	dyingShop  = "namespaces/shop {metadata: {$stuck}, spec: {finalizers: [kubernetes]}}\n"
	attachment = "volumeattachments/va {metadata: {creationTimestamp: $old}, spec: {nodeName: %s, source: {persistentVolumeName: disk}}, status: {attached: true}}\n"
	listsDisk  = `minions/alive {status: {conditions: [{type: Ready, status: "True"}], volumesAttached: [{name: "kubernetes.io/csi/d^h"}]}}` + "\n"
	admission  = "validatingwebhookconfigurations/policy {webhooks: [{name: p, %s}]}\n"
	hookClient = "clientConfig: {service: {namespace: shop, name: hook}}"
)

func ownedBy(apiVersion, kind, name string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %[3]s, controller: true, blockOwnerDeletion: true}]", apiVersion, kind, name)
}

// deviceClaim is reserved for the pod of the same name.
func deviceClaim(name, result string) string {
	return fmt.Sprintf("resourceclaims/shop/%s {status: {reservedFor: [{uid: %[1]s}], allocation: {devices: {results: [{driver: d, pool: p, %s}]}}}}\n", name, result)
}

type incident struct{ key, says, cluster string }

// cases gives each check its incidents, and the lookalikes in which no check may find a problem.
var cases = map[diagnose.CheckName]struct {
	incidents  []incident
	lookalikes []string
}{
	"namespace-stuck": {
		[]incident{
			{"namespaces/shop", "held by configmap/c", dyingShop + "configmaps/shop/c {metadata: {$stuck, finalizers: [x/y]}}"},
			{"namespaces/shop", "though it is empty. kube-controller-manager is running", dyingShop},
			{"namespaces/shop", "The namespace controller fails with: something new", failingShop("something new")},
			{"namespaces/shop", "held by apiservice/", dyingShop + served},
		},
		[]string{"namespaces/shop {metadata: {$justDeleted}}", dyingShop + "pods/shop/p {metadata: {$inGrace}, spec: {nodeName: alive}}"},
	},
	"namespace-orphaned": {
		[]incident{{"namespaces/shop", "--revision 8", "configmaps/shop/c {}\nnamespaces/shop deleted"}},
		[]string{"events/gone/e {}"},
	},
	"pod-stuck": {
		[]incident{
			{"pods/shop/p", "its node lost is unreachable", clustertest.Lost + "pods/shop/p {metadata: {$stuck, deletionGracePeriodSeconds: 30}, spec: {nodeName: lost}}"},
			{"pods/shop/p", "the finalizer x/y", "pods/shop/p {metadata: {$stuck, finalizers: [x/y]}, spec: {nodeName: alive}}"},
			{"pods/shop/p", "preStop hook of app", "pods/shop/p {metadata: {$stuck}, spec: {nodeName: alive, containers: [{name: app, lifecycle: {preStop: {}}}]}}"},
			{"pods/shop/p", "device is busy", `pods/shop/p {metadata: {$stuck}, spec: {nodeName: alive}}
				events/shop/e {type: Warning, reason: FailedUnMount, message: device is busy, involvedObject: {uid: p}}`},
		},
		[]string{"pods/shop/p {metadata: {$inGrace}, spec: {nodeName: alive}}"},
	},
	"allocated-twice": {
		[]incident{
			{"minions/a", "podCIDR 10.0.1.0/25 is also given to node/b", "minions/b {spec: {podCIDR: 10.0.1.0/24}}\nminions/a {spec: {podCIDR: 10.0.1.0/25}}"},
			{"resourceclaims/shop/b", "device d/p/gpu-0 is also given to", deviceClaim("a", "device: gpu-0") + deviceClaim("b", "device: gpu-0")},
			{"resourceclaims/shop/b", "kubectl delete pod/b", "pods/shop/b {}\n" + deviceClaim("a", "device: gpu-0") + deviceClaim("b", "device: gpu-0")},
		},
		[]string{
			"minions/a {metadata: {creationTimestamp: $now}, spec: {podCIDR: 10.0.1.0/24}}\nminions/b {metadata: {creationTimestamp: $now}, spec: {podCIDR: 10.0.2.0/24}}",
			deviceClaim("a", "device: gpu-0") + deviceClaim("b", "device: gpu-1"),
			deviceClaim("a", "device: gpu-0") + deviceClaim("b", "device: gpu-0, adminAccess: true"),
			deviceClaim("a", "device: nic, shareID: a") + deviceClaim("b", "device: nic, shareID: b"),
		},
	},
	"pod-orphaned": {
		[]incident{
			{"pods/gone/p", "its namespace gone", "pods/gone/p {}"},
			{"pods/shop/p", "its node gone", "pods/shop/p {spec: {nodeName: gone}}"},
			{"pods/shop/p", "now has UID other", "replicasets/shop/web {metadata: {uid: other}}\npods/shop/p {metadata: {" + ownedBy("apps/v1", "ReplicaSet", "web") + "}}"},
		},
		[]string{
			"pods/shop/p {metadata: {" + ownedBy("v1", "Node", "alive") + "}, spec: {nodeName: alive}}",
			"pods/shop/p {metadata: {$inGrace, " + ownedBy("apps/v1", "ReplicaSet", "web") + "}, spec: {nodeName: alive}}",
		},
	},
	"node-unreachable": {
		[]incident{
			{"minions/lost", "pod: pod/p -n shop", clustertest.Lost + "pods/shop/p {spec: {nodeName: lost}}"},
			{"minions/alive", "Ready is True", "leases/kube-node-lease/alive {spec: {renewTime: $old}}"},
		},
		[]string{
			`minions/alive {status: {conditions: [{type: Ready, status: "False"}]}}`,
			`leases/kube-node-lease/alive {spec: {leaseDurationSeconds: 400, renewTime: "2030-01-01T11:58:20.000000Z"}}`,
			"minions/ahead {}\nleases/kube-node-lease/ahead {spec: {renewTime: $later}}",
			`leases/kube-node-lease/alive {metadata: {managedFields: [{time: $now, fieldsV1: {"f:spec": {"f:renewTime": {}}}}]}, spec: {renewTime: $old}}`,
		},
	},
	"runtime-down": {
		[]incident{
			{"minions/alive", "systemctl restart containerd", `minions/alive {status: {conditions: [{type: Ready, status: "False", message: "[container runtime is down]"}]}}`},
			{"minions/alive", "systemctl restart crio", `minions/alive {status: {conditions: [{type: Ready, status: "False", message: "PLEG is not healthy"}], nodeInfo: {containerRuntimeVersion: "cri-o://1.34"}}}`},
		},
		[]string{`minions/alive {status: {conditions: [{type: Ready, status: "False", message: "container runtime network not ready"}]}}`},
	},
	"attachment-stuck": {
		[]incident{
			{"volumeattachments/va", "its node gone is gone", bound + fmt.Sprintf(attachment, "gone")},
			{"volumeattachments/va", "its PV is gone", fmt.Sprintf(attachment, "alive")},
			{"volumeattachments/va", "does not list the volume", bound + fmt.Sprintf(attachment, "alive")},
			{"volumeattachments/va", "has been detaching", "volumeattachments/va {metadata: {$stuck, finalizers: [external-attacher/d]}, spec: {nodeName: alive}}"},
		},
		[]string{bound + listsDisk + fmt.Sprintf(attachment, "alive"), "volumeattachments/va {spec: {nodeName: alive, source: {inlineVolumeSpec: {}}}}"},
	},
	"volume-stuck": {
		[]incident{{"persistentvolumeclaims/shop/data", "used by: pod/p", dyingClaim + "pods/shop/p {spec: {nodeName: alive, " + mounts + "}, status: {phase: Succeeded}}"}},
		[]string{dyingClaim + "pods/shop/p {metadata: {$inGrace}, spec: {nodeName: alive, " + mounts + "}}"},
	},
	"binding-broken": {
		[]incident{
			{"persistentvolumeclaims/shop/data", "which is gone", bound + "persistentvolumes/disk deleted"},
			{"persistentvolumeclaims/shop/data", "an earlier claim", bound + "persistentvolumeclaims/shop/data {metadata: {uid: new}, spec: {volumeName: disk}}"},
			{"persistentvolumeclaims/shop/other", "another claim", bound + "persistentvolumeclaims/shop/other {spec: {volumeName: disk}}"},
		},
		[]string{bound, "persistentvolumeclaims/shop/data {}", bound + "persistentvolumes/disk {spec: {claimRef: {namespace: shop, name: data}}}"},
	},
	"finalizer-stuck": {
		[]incident{
			{"services/specs/shop/lb", "the cloud controller manager", "services/specs/shop/lb {metadata: {$stuck, finalizers: [service.kubernetes.io/load-balancer-cleanup]}}"},
			{"secrets/shop/s", `set by "backup-operator"`, `secrets/shop/s {metadata: {$stuck, finalizers: [x/y], managedFields: [{manager: backup-operator, fieldsV1: {"f:metadata": {"f:finalizers": {"v:\"x/y\"": {}}}}}]}}`},
		},
		[]string{
			"secrets/shop/s {metadata: {finalizers: [x/y]}}",
			"replicasets/shop/web {metadata: {$stuck, finalizers: [foregroundDeletion]}}\npods/shop/p {metadata: {$inGrace, " + ownedBy("apps/v1", "ReplicaSet", "web") + "}, spec: {nodeName: alive}}",
		},
	},
	"owner-missing": {
		[]incident{{"secrets/shop/s", "DB main is gone", defined + "secrets/shop/s {metadata: {" + ownedBy("example.com/v1", "DB", "main") + "}}"}},
		[]string{
			defined + db + "secrets/shop/s {metadata: {" + ownedBy("example.com/v2", "DB", "main") + "}}",
			served + hook + "secrets/shop/s {metadata: {" + ownedBy("metrics.example.com/v1", "Probe", "p") + "}}",
		},
	},
	"apiservice-dead": {
		[]incident{
			{api, "shop/hook is gone", served},
			{api, "FailedDiscoveryCheck", hook + api + ` {spec: {service: {namespace: shop, name: hook}}, status: {conditions: [{type: Available, status: "False", reason: FailedDiscoveryCheck}]}}`},
		},
		[]string{api + " {}", served + hook},
	},
	"webhook-dead": {
		[]incident{
			{crd, "shop/hook is gone", converted},
			{"validatingwebhookconfigurations/policy", "no ready endpoint", hook + fmt.Sprintf(admission, hookClient)},
			{"validatingwebhookconfigurations/policy", "holds no certificate", fmt.Sprintf(admission, `clientConfig: {url: "https://policy.example", caBundle: Cg==}`)},
			{"validatingwebhookconfigurations/policy", "expired at 2029", fmt.Sprintf(admission, `clientConfig: {url: "https://policy.example", caBundle: `+bundle(2028, 2029)+"}")},
			{crd, "expired at 2029", crd + ` {spec: {` + crdSpec + `, conversion: {strategy: Webhook, webhook: {clientConfig: {caBundle: ` + bundle(2029) + `}}}}}`},
		},
		[]string{
			converted + hookReady, fmt.Sprintf(admission, "failurePolicy: Ignore, "+hookClient), fmt.Sprintf(admission, `clientConfig: {url: "https://policy.example"}`),
			fmt.Sprintf(admission, `clientConfig: {url: "https://policy.example", caBundle: `+bundle(2029, 2031)+"}"),
			"services/specs/shop/hook {spec: {type: ExternalName}}\n" + fmt.Sprintf(admission, hookClient),
		},
	},
	"admission-refuses": {
		[]incident{
			{"validatingwebhookconfigurations/policy", "refuses the DELETE of configmap/c", liveHook("DELETE") + refusedShop + "configmaps/shop/c {}"},
			{"validatingwebhookconfigurations/policy", "refuses the UPDATE", liveHook("UPDATE") + `configmaps/shop/c {metadata: {$stuck, finalizers: [x/y]}}
				events/shop/e {type: Warning, lastTimestamp: "2030-01-01T11:30:00Z", message: 'admission webhook "p" denied the request', involvedObject: {uid: c}}`},
			{"validatingadmissionpolicybindings/b", "configmap/limits -n shop, are gone", fmt.Sprintf(policy, "v1, kind: ConfigMap", "name: limits, namespace: shop")},
			{"validatingadmissionpolicybindings/b", "no ConfigMap matches", fmt.Sprintf(policy, "v1, kind: ConfigMap", "selector: {matchLabels: {a: b}}, namespace: shop") + "configmaps/shop/c {}"},
			{"validatingadmissionpolicybindings/b", "DB in example.com/v1, is not served", fmt.Sprintf(policy, "example.com/v1, kind: DB", "name: main")},
		},
		[]string{
			liveHook("DELETE") + "configmaps/shop/c {}",
			fmt.Sprintf(policy, "v1, kind: ConfigMap", "name: limits"),
			fmt.Sprintf(policy, "v1, kind: ConfigMap", "name: limits, namespace: shop, parameterNotFoundAction: Allow"),
			fmt.Sprintf(policy, "v1, kind: ConfigMap", "selector: {matchLabels: {a: b}}, namespace: shop") + "configmaps/shop/c {metadata: {labels: {a: b}}}",
		},
	},
	"object-too-large": {
		[]incident{{"configmaps/shop/large", "request is too large", failingShop("etcdserver: request is too large") +
			"configmaps/shop/small {metadata: {finalizers: [x/y]}}\nconfigmaps/shop/large {metadata: {finalizers: [x/y]}, data: {a: " + strings.Repeat("x", 100_000) + "}}"}},
		[]string{"configmaps/shop/large {metadata: {finalizers: [x/y]}, data: {a: " + strings.Repeat("x", 1_572_500) + "}}"},
	},
	"snapshot-unfinished": {
		[]incident{{snapshot, "keeps its source pvc/data", snapshots + snapshotSource + fmt.Sprintf(snapshotOfData, "error: {message: refused}")}},
		[]string{snapshots + bound + fmt.Sprintf(snapshotOfData, "error: {message: refused}")},
	},
	"owner-unserved": {
		[]incident{{"secrets/shop/s", "example.com/v2, which is not served", defined +
			"example.com/dbs/shop/main {apiVersion: example.com/v1, kind: DB, metadata: {$stuck, finalizers: [foregroundDeletion]}}\n" +
			"secrets/shop/s {metadata: {" + ownedBy("example.com/v2", "DB", "main") + "}}"}},
		[]string{serves("v1.", "v1.apps") + "deployments/shop/web {}\nreplicasets/shop/web {metadata: {" + ownedBy("extensions/v1beta1", "Deployment", "web") + "}}"},
	},
	"field-mistyped": {
		[]incident{
			{"example.com/dbs/shop/main", "spec.size is of the type string", typed + dbWith("size: three")},
			{"example.com/dbs/shop/main", "spec.size is of the type number", typed + dbWith("size: 1.5")},
			{"example.com/dbs/shop/main", "spec.ports[] is of the type boolean", typed + dbWith("ports: [1, http, true]")},
			{"example.com/dbs/shop/main", "spec.weights.a is of the type array", typed + dbWith("weights: {a: [1]}")},
		},
		[]string{
			typed + dbWith("size: 3, ports: [1, http], weights: {a: 1, b: 0.5}, other: x"), typed + dbWith("size: null"),
			strings.Replace(typed, "{name: v2}", "{name: v2, served: true, schema: {openAPIV3Schema: {type: object}}}", 1) + dbWith("size: three"),
		},
	},
	"address-out-of-range": {
		[]incident{{"minions/stray", "10.99.1.0/24 lies outside", stopped + fmt.Sprintf(allocates, "true") + "minions/stray {spec: {podCIDR: 10.99.1.0/24}}"}},
		[]string{
			fmt.Sprintf(allocates, "true") + `minions/alive {spec: {podCIDR: 10.99.1.0/24}, status: {conditions: [{type: Ready, status: "True"}]}}`,
			"servicecidrs/kubernetes {spec: {cidrs: [10.96.0.0/16]}}\nservices/specs/shop/s {spec: {clusterIP: 10.1.0.1}}",
		},
	},
	"admin-locked-out": {
		[]incident{
			{"clusterrolebindings/kubeadm:cluster-admins", "super-admin.conf", fmt.Sprintf(kubeadm, 29)},
			{"clusterroles/cluster-admin", "have no rights", fmt.Sprintf(admins, "ops")},
		},
		[]string{
			fmt.Sprintf(kubeadm, 28), fmt.Sprintf(admins, "system:masters"),
			fmt.Sprintf(kubeadm, 29) + "clusterroles/cluster-admin {}\n" + fmt.Sprintf(admins, "kubeadm:cluster-admins"),
			fmt.Sprintf(kubeadm, 29) + "clusterroles/cluster-admin {}\n" + fmt.Sprintf(admins, "ops"),
		},
	},
	"release-pending": {
		[]incident{{"configmaps/shop/sh.helm.release.v1.app.v1", "pending-install", release("configmaps", 1, "pending-install")}},
		[]string{release("secrets", 1, "pending-upgrade") + release("secrets", 2, "deployed")},
	},
	"release-uninstalling": {
		[]incident{{"secrets/shop/sh.helm.release.v1.app.v1", "has been uninstalling", release("secrets", 1, "uninstalling")}},
		[]string{release("secrets", 1, "uninstalled"), release("secrets", 1, "uninstalling") + release("secrets", 2, "deployed")},
	},
	"quota-stale": {
		[]incident{{"resourcequotas/shop/q", "counts 1 of 1 as used, and there are 0", stopped + fullQuota}},
		[]string{fullQuota},
	},
	"bootstrap-conflict": {
		[]incident{{"/bootstrap/", "different tokens", "/bootstrap/a raw x\n/bootstrap/b raw y"}},
		[]string{"/bootstrap/a raw x"},
	},
	"crd-stuck": {
		[]incident{{crd, "remains: dbs.example.com/main", db + crd + " {metadata: {$stuck, finalizers: [customresourcecleanup.apiextensions.k8s.io]}, spec: {" + crdSpec + "}}"}},
		[]string{db + crd + " {metadata: {$justDeleted}, spec: {" + crdSpec + "}}"},
	},
	"crd-missing": {
		[]incident{{crd, "still holds 1 object", db}},
		[]string{served + hook + "metrics.example.com/probes/shop/p {apiVersion: metrics.example.com/v1, kind: Probe}"},
	},
	"version-dropped": {
		[]incident{
			{"example.com/dbs/shop/main", "stored as v1alpha1", defined + strings.Replace(db, "/v1", "/v1alpha1", 1)},
			{"poddisruptionbudgets/shop/p", "stored as policy/v1,", serves("v1.", "v1beta1.policy") + "poddisruptionbudgets/shop/p {}"},
		},
		[]string{
			defined + strings.Replace(db, "/v1", "/v2", 1),
			serves("v1.", "v1.policy") + `poddisruptionbudgets/shop/p raw {"apiVersion": "policy/v1beta1", "kind": "PodDisruptionBudget", "metadata": {"name": "p", "namespace": "shop"}}`,
		},
	},
	"value-unreadable": {
		[]incident{
			{"configmaps/shop/c", "last good at revision 8", "configmaps/shop/c {}\nconfigmaps/shop/c raw k8s\x00"},
			{"namespaces/shop", "with the 1 object in it", "configmaps/shop/c {}\nnamespaces/shop raw torn"},
			{"configmaps/shop/c", "no good revision", `configmaps/shop/c raw {"apiVersion": "v1", "kind": "ConfigMap", "data": 3}`},
		},
		[]string{"secrets/shop/s raw k8s:enc:aescbc:v1:key1:noise", "ranges/serviceips raw anything", "someone-elses/data raw anything"},
	},
	"key-mismatch": {
		[]incident{{"configmaps/shop/copy", `says "shop/original"`, "configmaps/shop/copy {metadata: {name: original}}"}},
		[]string{`masterleases/192.0.2.1 leased {"apiVersion": "v1", "kind": "Endpoints"}`},
	},
	"masterlease-stale": {
		[]incident{{"masterleases/192.0.2.1", "never expire", "masterleases/192.0.2.1 raw x"}},
		[]string{"masterleases/192.0.2.1 leased x"},
	},
}

func scan(index *cluster.Index) diagnose.Report {
	return diagnose.Scan(index, diagnose.Options{StuckAfter: diagnose.DefaultStuckAfter})
}

func wantProblem(t *testing.T, report diagnose.Report, check diagnose.CheckName, key, says string) {
	t.Helper()
	if !slices.ContainsFunc(report.Findings, func(f diagnose.Finding) bool {
		return f.Check == check && f.Key == clustertest.Key(key) && f.Severity == diagnose.Problem &&
			len(f.Evidence) > 0 && len(f.Fixes) > 0 && strings.Contains(fmt.Sprint(f), says)
	}) {
		t.Errorf("no problem on %s that says %q, with evidence and a fix: %v", key, says, report.Findings)
	}
}

func TestEveryCheckTellsIncidentsFromLookalikes(t *testing.T) {
	for _, check := range diagnose.Checks() {
		if slices.Contains([]diagnose.CheckName{"space-low", "value-locked", "quorum-lost", "member-down", "members-disagree", "compaction-stalled", "control-plane-down", "terminating",
			"certificate-expired", "peer-url-stale", "database-unlinked"}, check.Name) {
			continue // they need more than keys, and have tests of their own
		}
		t.Run(string(check.Name), func(t *testing.T) {
			if _, needsReport := nodeCases[check.Name]; needsReport {
				testNodeCheck(t, check.Name)
				return
			}
			if check.Name == diagnose.DeletionBurst {
				testBurstNote(t)
				return
			}
			if _, onlyNotes := noteCases[check.Name]; onlyNotes {
				testNotes(t, check.Name)
				return
			}
			c := cases[check.Name]
			if len(c.incidents) == 0 || len(c.lookalikes) == 0 {
				t.Fatal("a check needs an incident and a lookalike")
			}
			for _, incident := range c.incidents {
				wantProblem(t, scan(clustertest.Index(t, incident.cluster)), check.Name, incident.key, incident.says)
			}
			for _, lookalike := range c.lookalikes {
				if report := scan(clustertest.Index(t, lookalike)); report.HasProblems() {
					t.Errorf("%s\nhas problems: %v", lookalike, report.Findings)
				}
			}
		})
	}
}

func TestSpaceLow(t *testing.T) {
	var flood strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&flood, "events/shop/e%d raw {\"metadata\": {\"namespace\": \"shop\", \"name\": \"e%[1]d\"}}\n", i)
	}
	wantProblem(t, scan(clustertest.IndexWith(t, etcdstore.Status{Alarms: []etcdstore.Alarm{etcdstore.AlarmNoSpace}}, flood.String())), "space-low", "events/", "NOSPACE")
	wantProblem(t, scan(clustertest.IndexWith(t, etcdstore.Status{Size: 81, Quota: 100}, flood.String())), "space-low", "events/", "81%")
	if report := scan(clustertest.IndexWith(t, etcdstore.Status{Size: 80, Quota: 100}, flood.String())); report.HasProblems() || len(report.Findings) != 1 {
		t.Errorf("a flood alone is one note, not %v", report.Findings)
	}
}

type wrongKey struct{ registry.Cipher }

func (wrongKey) Open(context.Context, registry.Resource, string, []byte) ([]byte, error) {
	return nil, errors.New("no such key")
}

func TestValueLocked(t *testing.T) {
	index := clustertest.Index(t, "secrets/shop/a raw k8s:enc:aescbc:v1:key1:noise\nsecrets/shop/b raw k8s:enc:kms:v2:vault:noise")
	if report := scan(index); report.HasProblems() || len(report.Findings) != 1 || !strings.Contains(fmt.Sprint(report.Caveats), "secrets (2)") {
		t.Errorf("with no configuration there is one note and a caveat, not %v", report)
	}
	index.Store.Cipher = wrongKey{}
	index, err := cluster.Load(t.Context(), index.Store)
	if err != nil {
		t.Fatal(err)
	}
	report := scan(index)
	wantProblem(t, report, "value-locked", "secrets/shop/a", `aescbc key "key1"`)
	if len(report.Findings) != 2 || report.Findings[1].Severity != diagnose.Note {
		t.Errorf("the value under KMS is a note: %v", report.Findings)
	}
}
