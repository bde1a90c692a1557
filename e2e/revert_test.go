//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// as runs kubectl for a user, who is also the field manager if the command is an apply.
func as(c *rig.Cluster, user, line string) {
	c.Kubectl(append(strings.Fields(line), "--as="+user, "--as-group=system:masters")...)
}

func applyAs(t *testing.T, c *rig.Cluster, user, flags, manifests string) {
	path := filepath.Join(t.TempDir(), "manifests.yaml")
	check(t, os.WriteFile(path, []byte("---\n"+manifests), 0o600))
	as(c, user, "apply --validate=false -f "+path+" "+flags)
}

// now is exact enough for a window that an audit log dates.
func now() string { return time.Now().UTC().Format(time.RFC3339Nano) }

// auditedChanges is the flags that select what a user has done since a time, once the audit log has it all.
func auditedChanges(t *testing.T, c *rig.Cluster, auditLog, user, since string) string {
	// The API server logs a request after it has answered it.
	marker := fmt.Sprint("logged-", time.Now().UnixNano())
	c.AddConfigMap("default", marker)
	c.Until("the audit log to catch up", func() bool {
		logged, err := os.ReadFile(auditLog)
		check(t, err)
		return strings.Contains(string(logged), marker)
	})
	return fmt.Sprintf(" --since %s --by %s --audit-log %s --from %s", since, user, auditLog, c.DataDir)
}

func TestRevert(t *testing.T) {
	cluster, auditLog := auditedCluster(t, rig.EtcdOptions{})
	awaitHeartbeat(cluster)
	run := func(name string, test func(t *testing.T, c *rig.Cluster, u tool, auditLog string)) {
		scenario(t, cluster, name, func(t *testing.T, c *rig.Cluster, u tool) {
			t.Parallel()
			test(t, c, u, auditLog)
		})
	}
	run("the runbook and its undo", revertASync)
	run("what was created goes as kubectl would delete it", revertCreations)
	run("a deletion under way is cancelled", revertDeletionsUnderWay)
	run("one-way changes are named", revertOneWayChanges)
	run("a program's client-side apply", revertAClientSideApply)
	if cluster.Minor() >= 33 {
		run("a Helm upgrade", revertAnUpgrade)
	}
	// 1.20 credits a manager that owns a bare map with all its keys at its next update, so there no twin can have the same owners.
	if cluster.Minor() == 20 {
		return
	}
	for seed := range 4 * rounds(10) {
		run(fmt.Sprint("random users ", seed), func(t *testing.T, c *rig.Cluster, u tool, auditLog string) {
			revertARandomUser(t, c, u, auditLog, uint64(seed))
		})
	}
}

const workload = `---
{apiVersion: apps/v1, kind: %[1]s, metadata: {name: %[2]s}, spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}},
 spec: {terminationGracePeriodSeconds: 2, containers: [{name: app, image: "registry.example/app:%[3]d"}]}}}}
`

func imagesOf(c *rig.Cluster, namespace string) string {
	return field(c, "pods -n "+namespace, "{.items[*].spec.containers[0].image}")
}

func revertASync(t *testing.T, c *rig.Cluster, u tool, auditLog string) {
	const sync = "-n synced --server-side --field-manager=flux"
	manifests := func(version int) string {
		return fmt.Sprintf(workload, "Deployment", "web", version) + fmt.Sprintf(workload, "DaemonSet", "agent", version) +
			fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: secret-%d}}\n", version)
	}
	awaitImages := func(version, pods int) {
		want := strings.TrimSpace(strings.Repeat(fmt.Sprintf("registry.example/app:%d ", version), pods))
		c.Until("the pods to be "+want, func() bool { return imagesOf(c, "synced") == want })
	}
	c.AddNamespace("synced")
	c.AddConfigMap("synced", "pruned")
	applyAs(t, c, "flux", sync, manifests(1))
	awaitImages(1, 2)
	password := field(c, "secret db -n synced", "{.data.password}")

	since := now()
	applyAs(t, c, "flux", sync, manifests(2)+fmt.Sprintf(workload, "Deployment", "extra", 2))
	as(c, "flux", "delete cm pruned -n synced")
	as(c, "alice", "scale deploy/web --replicas=2 -n synced")
	as(c, "alice", "create cm hers -n synced")
	until := now()
	awaitImages(2, 4)
	auditedChanges(t, c, auditLog, "flux", since)

	u.follow("bad-change", t.TempDir(), "02:00", since, "02:10", since, "02:15", until, "/var/lib/etcd", c.DataDir, "/var/log/kubernetes/audit.log", auditLog, "shop", "synced")
	awaitImages(1, 3)
	wantField(t, c, "secret db -n synced", "{.data.password}", password)
	wantField(t, c, "cm pruned hers -n synced", "{.items[*].metadata.name}", "pruned hers")
	wantField(t, c, "deploy -n synced", "{.items[*].metadata.name} {.items[*].spec.replicas}", "web 2")
	u.says(0, "revert"+auditedChanges(t, c, auditLog, "flux", since)+" --until "+until+confirmed, "nothing to do")

	u.change("undo last")
	awaitImages(2, 4)
	if !c.Gone("cm", "pruned", "-n", "synced") {
		t.Fatal("the undo has left what the revert brought back")
	}
}

func revertCreations(t *testing.T, c *rig.Cluster, u tool, auditLog string) {
	c.AddNamespace("made")
	c.Apply(`---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv-made}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce],
  storageClassName: made, persistentVolumeReclaimPolicy: Delete, csi: {driver: disk.csi.example, volumeHandle: made}}}`)
	c.AwaitAvailable("pv-made")
	since := now()
	applyAs(t, c, "maker", "", `
{apiVersion: v1, kind: Namespace, metadata: {name: made-too}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: held, namespace: made, finalizers: [example.com/keep]}, data: {a: b}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: used, namespace: made}, data: {a: b}}
---
{apiVersion: v1, kind: Pod, metadata: {name: bare, namespace: made}, spec: {nodeName: node-a, terminationGracePeriodSeconds: 2, containers: [{name: app, image: app}]}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: made},
 spec: {accessModes: [ReadWriteOnce], storageClassName: made, resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.made.example.com}, spec: {group: made.example.com, scope: Namespaced,
 names: {plural: things, kind: Thing}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`)
	applyAs(t, c, "colleague", "", `{apiVersion: v1, kind: Pod, metadata: {name: reader, namespace: made},
 spec: {nodeName: node-a, containers: [{name: app, image: app, envFrom: [{configMapRef: {name: used}}]}]}}`)
	c.RunPod("made", "bare")
	c.Until("the claim to be bound", func() bool { return field(c, "pvc data -n made", "{.status.phase}") == "Bound" })

	revert := "revert" + auditedChanges(t, c, auditLog, "maker", since)
	u.says(4, revert+confirmed, "configmap/used -n made would be removed, and pod/reader -n made has come to depend on it")
	u.refuses("volume-reclaim", revert+" --accept conflict")
	u.change(revert + " --accept conflict --retain-volumes")
	c.Until("what was made to go", func() bool {
		return c.Gone("ns/made-too", "crd/things.made.example.com") && c.Gone("pod/bare", "pvc/data", "-n", "made")
	})
	wantField(t, c, "pv pv-made", "{.spec.persistentVolumeReclaimPolicy}", string(corev1.PersistentVolumeReclaimRetain))
	wantField(t, c, "cm used -n made", "{.metadata.name}{.metadata.deletionTimestamp}", "used")
	if field(c, "cm held -n made", "{.metadata.deletionTimestamp}") == "" {
		t.Fatal("the ConfigMap is not waiting for its finalizer")
	}

	u.change("undo last")
	wantField(t, c, "cm held -n made", "{.metadata.name}{.metadata.deletionTimestamp}", "held")
	wantField(t, c, "ns made-too", "{.status.phase}", "Active")
	wantField(t, c, "pvc data -n made", "{.spec.volumeName}{.metadata.deletionTimestamp}", "pv-made")
}

func revertDeletionsUnderWay(t *testing.T, c *rig.Cluster, u tool, auditLog string) {
	c.AddNamespace("doomed")
	c.AddConfigMap("doomed", "held", "example.com/keep")
	c.AddConfigMap("doomed", "purged")
	greeting := field(c, "cm held -n doomed", "{.data.greeting}")
	since := now()
	as(c, "deleter", `patch cm held purged -n doomed -p {"data":{"greeting":"changed"}}`)
	as(c, "deleter", "delete ns doomed --wait=false")
	c.Kubectl("wait", "ns/doomed", "--for=condition=NamespaceFinalizersRemaining", "--timeout=2m")

	u.change("revert" + auditedChanges(t, c, auditLog, "deleter", since))
	c.AwaitPurges()
	wantField(t, c, "ns doomed", "{.status.phase}", "Active")
	wantField(t, c, "cm held purged -n doomed", "{.items[*].data.greeting}{.items[*].metadata.deletionTimestamp}", greeting+" "+greeting)
}

func revertOneWayChanges(t *testing.T, c *rig.Cluster, u tool, auditLog string) {
	c.AddNamespace("oneway")
	c.AddConfigMap("oneway", "frozen")
	c.Apply(`---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: growing}, provisioner: kubernetes.io/no-provisioner, allowVolumeExpansion: true}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: pv-growing},
 spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], storageClassName: growing, csi: {driver: disk.csi.example, volumeHandle: growing}}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: databases.oneway.example.com}, spec: {group: oneway.example.com, scope: Namespaced,
 names: {plural: databases, kind: Database}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object,
 properties: {release: {type: integer, x-kubernetes-validations: [{rule: "self >= oldSelf", message: "no downgrade"}]}}}}}}}]}}`)
	c.AwaitAvailable("pv-growing")
	c.Kubectl("wait", "crd/databases.oneway.example.com", "--for=condition=Established")
	c.Apply(`---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: oneway},
 spec: {accessModes: [ReadWriteOnce], storageClassName: growing, resources: {requests: {storage: 1Gi}}}}
---
{apiVersion: oneway.example.com/v1, kind: Database, metadata: {name: main, namespace: oneway}, spec: {release: 15}}`)
	c.Until("the claim to be bound", func() bool { return field(c, "pvc data -n oneway", "{.status.phase}") == "Bound" })

	const patch = `patch %s -n oneway --type=merge -p %s`
	type change struct{ target, key, forth, back string }
	changes := []change{
		{"cm/frozen", "configmaps/oneway/frozen", `{"immutable":true}`, `{"immutable":null}`},
		{"pvc/data", "persistentvolumeclaims/oneway/data", `{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`, `{"spec":{"resources":{"requests":{"storage":"1Gi"}}}}`},
	}
	// Older API servers have no validation rules.
	if c.Minor() >= 25 {
		changes = append(changes, change{"database/main", "oneway.example.com/databases/oneway/main", `{"spec":{"release":16}}`, `{"spec":{"release":15}}`})
	}
	since := now()
	as(c, "upgrader", "label pvc/data -n oneway tier=large")
	for _, one := range changes {
		as(c, "upgrader", fmt.Sprintf(patch, one.target, one.forth))
		if _, err := c.TryKubectl(strings.Fields(fmt.Sprintf(patch, one.target, one.back))...); err == nil {
			t.Fatalf("the API server lets %s go back", one.target)
		}
	}
	var r result
	u.decode("revert"+auditedChanges(t, c, auditLog, "upgrader", since)+confirmed, &r, 6)
	for _, one := range changes {
		if !slices.Contains(r.Unmet, struct{ Key, Why, By string }{Key: c.Key(one.key), Why: "not-applied"}) {
			t.Errorf("%s is not among %+v", one.target, r.Unmet)
		}
	}
	wantField(t, c, "pvc data -n oneway", "{.spec.resources.requests.storage}{.metadata.labels.tier}", "2Gi")
}

func revertAClientSideApply(t *testing.T, c *rig.Cluster, u tool, auditLog string) {
	const program = "system:serviceaccount:applied:deployer"
	apply := func(user, ports string) {
		applyAs(t, c, user, "-n applied", `{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [`+ports+`]}}`)
	}
	c.AddNamespace("applied")
	applyAs(t, c, "alice", "-n applied", fmt.Sprintf(workload, "Deployment", "deployer", 1))
	c.Kubectl("set", "serviceaccount", "deploy/deployer", "deployer", "-n", "applied")
	apply("alice", "{name: http, port: 80}, {name: admin, port: 81}")
	since := now()
	apply(program, "{name: http, port: 80, targetPort: 8080}")
	c.Kubectl("patch", "svc/web", "-n", "applied", "-p", `{"spec": {"ports": [{"name": "metrics", "port": 90}]}}`)

	u.says(0, "revert"+auditedChanges(t, c, auditLog, program, since)+confirmed, "kubectl scale deployment/deployer -n applied --replicas=0")
	wantField(t, c, "svc web -n applied", "{.spec.ports[*].targetPort}", "90 80 81")
	// kubectl prunes a port only if the last manifest had it.
	apply("alice", "{name: http, port: 80}")
	wantField(t, c, "svc web -n applied", "{.spec.ports[?(@.port<90)].name}", "http")
}

// revertAnUpgrade has no audit log, and so goes by Helm's field manager.
func revertAnUpgrade(t *testing.T, c *rig.Cluster, u tool, _ string) {
	c.AddHelm()
	c.AddNamespace("upgraded")
	chart, err := filepath.Abs("testdata/chart")
	check(t, err)
	helm := func(args string) string {
		t.Helper()
		return u.paste("helm -n upgraded "+args, 0)
	}
	helm("install store " + chart)
	password, history := field(c, "secret db -n upgraded", "{.data.password}"), helm("history store -o json")
	since := markTime(c)
	helm("upgrade store " + chart + " --set extra=1")
	c.Kubectl("label", "secret/db", "-n", "upgraded", "team=data")

	u.change("revert -n upgraded --by helm --by Helm --since " + since)
	wantField(t, c, "secret db -n upgraded", "{.data.password} {.metadata.labels.team}", password+" data")
	if now := helm("history store -o json"); now != history || !c.Gone("cm", "extra", "-n", "upgraded") {
		t.Fatalf("the new ConfigMap is left, or the history is\n%s\nand was\n%s", now, history)
	}
	wantOutput(t, helm("upgrade store "+chart+" --set extra=2"), "REVISION: 2")
	wantField(t, c, "cm extra -n upgraded", "{.data.level}", "2")
}
