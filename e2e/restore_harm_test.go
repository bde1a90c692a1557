//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// encryptSecrets writes a configuration whose one key is called key1, as in most guides.
func encryptSecrets(t *testing.T, secret string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "encryption.yaml")
	text := fmt.Sprintf("apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"+
		"- {resources: [secrets], providers: [{aescbc: {keys: [{name: key1, secret: %q}]}}]}\n", encryptionKey(secret))
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const movingShop = `---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: vital}, value: 1000}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: node-reader}, rules: [{apiGroups: [""], resources: [nodes], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: shop-reads-nodes},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-reader}, subjects: [{kind: ServiceAccount, namespace: shop, name: default}]}
---
{apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, stringData: {a: b}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {selector: {matchLabels: {app: web}},
 template: {metadata: {labels: {app: web}}, spec: {priorityClassName: vital, containers: [{name: app, image: app}]}}}}`

// TestWhatARestoreSetsOff uses one cluster, and then restores from its backup into another.
func TestWhatARestoreSetsOff(t *testing.T) {
	oldKeys, newKeys, backup := encryptSecrets(t, "old"), encryptSecrets(t, "new"), filepath.Join(t.TempDir(), "old.db")

	t.Run("in its own cluster", func(t *testing.T) {
		cluster := rig.Start(t, rig.Options{APIFlags: []string{"--encryption-provider-config=" + oldKeys}})
		var running sync.WaitGroup
		for name, run := range map[string]func(*testing.T, *rig.Cluster, tool){
			"a version that the CRD has dropped": restoreADroppedVersion,
			"an owner that is gone":              restoreWithoutOwner,
			"an owner whose kind is not served":  restoreUnderAnUnservedOwner,
			"the generation":                     overwriteASpec,
			"a volume that survived":             rebindADeleteVolume,
		} {
			running.Go(func() { scenario(t, cluster, name, run) })
		}
		running.Wait()
		cluster.AddNamespace("shop")
		cluster.AddService("shop", "web")
		cluster.Apply(movingShop)
		cluster.Save(backup)
	})

	t.Run("in a new cluster", func(t *testing.T) {
		c := rig.Start(t, rig.Options{APIFlags: []string{"--encryption-provider-config=" + newKeys, "--service-cluster-ip-range=127.97.0.0/16"}})
		u := tool{c.Etcd, t}
		c.Kubectl("create", "secret", "generic", "own", "--from-literal=a=b")
		restore := "restore ns/shop --accept other-cluster --from " + backup
		u.refuses("unverifiable", restore)
		u.refuses("unverifiable", restore+" --encryption-config "+newKeys)
		u.says(1, restore+confirmed+" --encryption-config "+oldKeys, "is not the one that this cluster uses")

		var r struct {
			Consequences []string
			Missing      []struct{ Key, Command string }
		}
		u.decode(restore+confirmed+" --encryption-config "+oldKeys+" --encryption-config "+newKeys, &r, 0)
		wantField(t, c, "secret password -n shop", "{.data.a}", "Yg==")
		c.Kubectl("get", "secrets", "-A")
		wantOutput(t, strings.Join(r.Consequences, " "), "outside this cluster's service range, 127.97.0.0/16", "needs priorityclass/vital")
		var missing []string
		for _, m := range r.Missing {
			missing = append(missing, strings.TrimPrefix(m.Key, "/registry/"))
		}
		if !slices.Equal(missing, []string{"clusterrolebindings/shop-reads-nodes", "clusterroles/node-reader", "priorityclasses/vital"}) {
			t.Fatalf("it says that these are missing: %v", missing)
		}
		c.Until("the pod to be refused", func() bool {
			return strings.Contains(field(c, "rs -n shop", "{.items[*].status.conditions[*].message}"), "no PriorityClass")
		})
		u.paste(r.Missing[0].Command+" --yes", 0)
		c.Until("a pod", func() bool { return !c.Gone("pods", "-n", "shop") })
		c.Kubectl("auth", "can-i", "list", "nodes", "--as=system:serviceaccount:shop:default")
	})
}

func restoreADroppedVersion(t *testing.T, c *rig.Cluster, u tool) {
	d := rig.CRD{Group: "old.example.com", Plural: "widgets", Kind: "Widget", Versions: []string{"v1alpha1", "v1"}}
	c.AddCRD(d)
	c.AddCustomResource(d, "default", "first")
	backup := u.snapshot()
	deleted := u.change("delete widget/first --accept not-stuck").Operation
	c.Kubectl("patch", "crd", d.Name(), "--type=json", "-p",
		`[{"op": "replace", "path": "/spec/versions/0/storage", "value": false}, {"op": "replace", "path": "/spec/versions/1/storage", "value": true}]`)
	u.paste(`kubectl get crd `+d.Name()+` -o json | jq '.status.storedVersions = ["v1"]' | kubectl replace --validate=false --raw /apis/apiextensions.k8s.io/v1/customresourcedefinitions/`+d.Name()+`/status -f -`, 0)
	c.Kubectl("patch", "crd", d.Name(), "--type=json", "-p", `[{"op": "remove", "path": "/spec/versions/0"}]`)
	lists := func() bool {
		_, err := c.TryKubectl("get", "--raw", "/apis/old.example.com/v1/widgets?timeoutSeconds=5", "--request-timeout=10s")
		return err == nil
	}
	c.Until("the new version to be listed", lists)

	u.refuses("new-problem", "restore widget/first --from "+backup)
	u.refuses("new-problem", "undo "+deleted)
	u.change("restore widget/first --accept new-problem --from " + backup)
	c.Until("lists to fail, as the guard said", func() bool { return !lists() })
	u.change("delete widget/first")
	wantOutput(t, u.paste("etcdrescue undo last --dry-run", 0), "puts back the problem version-dropped")
}

func ownedConfigMap(name, apiVersion, kind, owner, uid string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %q}]}}`,
		name, apiVersion, kind, owner, uid)
}

func restoreWithoutOwner(t *testing.T, c *rig.Cluster, u tool) {
	c.AddConfigMap("default", "parent")
	c.Apply("---\n" + ownedConfigMap("child", "v1", "ConfigMap", "parent", field(c, "cm parent", "{.metadata.uid}")))
	backup := u.snapshot()
	c.Kubectl("delete", "cm", "parent")
	c.Until("the child to be collected", func() bool { return c.Gone("cm", "child") })
	u.says(4, "restore cm/child --from "+backup+confirmed, "--drop-owners")
	u.change("restore cm/child --drop-owners --from " + backup)
	c.AwaitControllers()
	wantField(t, c, "cm child", "{.metadata.name}{.metadata.ownerReferences}", "child")
}

func restoreUnderAnUnservedOwner(t *testing.T, c *rig.Cluster, u tool) {
	c.Apply("---\n" + ownedConfigMap("leftover", "gone.example.com/v1", "Operator", "main", "1"))
	backup := u.snapshot()
	c.Kubectl("delete", "cm", "leftover")
	u.says(0, "restore cm/leftover --from "+backup+confirmed, "is not served")
	c.AwaitControllers()
	wantField(t, c, "cm leftover", "{.metadata.ownerReferences[0].kind}", "Operator")
}

func overwriteASpec(_ *testing.T, c *rig.Cluster, u tool) {
	const state = "{.spec.replicas} {.metadata.generation} {.status.observedGeneration}"
	observed := func(want string) {
		c.Until(want, func() bool { return field(c, "rs counted", state) == want })
	}
	c.Apply(`---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: counted, namespace: default}, spec: {replicas: 0, selector: {matchLabels: {app: counted}},
 template: {metadata: {labels: {app: counted}}, spec: {containers: [{name: app, image: app}]}}}}`)
	observed("0 1 1")
	backup := u.snapshot()
	u.change("edit rs/counted --patch '{metadata: {labels: {a: b}}}'")
	observed("0 1 1")
	u.change("edit rs/counted --patch '{spec: {replicas: 1}}'")
	observed("1 2 2")
	u.change("restore rs/counted --overwrite --from " + backup)
	observed("0 3 3")
}

func rebindADeleteVolume(t *testing.T, c *rig.Cluster, u tool) {
	c.AddVolume("default", "ledger", "pv-ledger", corev1.PersistentVolumeReclaimDelete)
	backup := u.snapshot()
	c.Kubectl("delete", "pvc", "ledger")
	c.Until("the volume to be released", func() bool { return field(c, "pv pv-ledger", "{.status.phase}") != "Bound" })
	u.says(0, "restore pvc/ledger --retain-volumes --from "+backup+confirmed, "pv/pv-ledger", "may already have been erased")
	c.Until("the volume to be bound again", func() bool { return field(c, "pv pv-ledger", "{.status.phase}") == "Bound" })
	wantField(t, c, "pv pv-ledger", "{.spec.persistentVolumeReclaimPolicy}", "Retain")
}
