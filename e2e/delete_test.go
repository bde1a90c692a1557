//go:build e2e

package e2e

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

func TestDelete(t *testing.T) {
	cluster := workingCluster(t)

	scenario(t, cluster, "a stuck namespace goes whole, and its namesakes stay", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("pay-prod")
		c.Kubectl("create", "clusterrole", "pay", "--verb=get", "--resource=pods")
		d := rig.CRD{Group: "db.example.com", Plural: "clusters", Kind: "Cluster"}
		namesakes := rig.CRD{Group: "db.example.com", Plural: "pools", Kind: "Pool", ClusterScoped: true}
		c.AddCRD(namesakes)
		c.AddCustomResource(namesakes, "", "pay")
		c.OperatorGone("pay", d)
		before, neighbours := u.Dump(), u.keysOf("pay-prod")

		deleted := u.change("delete ns/pay")
		if left, want := u.keysOf("pay"), []string{c.Key("clusterroles/pay"), c.Key("db.example.com/pools/pay")}; !slices.Equal(left, want) || !c.Gone("ns", "pay") {
			t.Fatalf("keys %v are left, want %v", left, want)
		}
		if !slices.Equal(u.keysOf("pay-prod"), neighbours) {
			t.Fatalf("pay-prod had %v, and has %v", neighbours, u.keysOf("pay-prod"))
		}

		u.change("undo last")
		c.AwaitControllers()
		c.AwaitPurges()
		after := u.Dump()
		for _, change := range deleted.Changes {
			// The namespace controller goes on reporting on the namespace itself.
			if !bytes.Equal(before[change.Key], after[change.Key]) && (after[change.Key] == nil || change.Key != c.Key("namespaces/pay")) {
				t.Errorf("%s is not as it was", change.Key)
			}
		}

		u.fixes("namespace-stuck", c.Key("namespaces/pay"), "etcdrescue delete")
		c.AddNamespace("pay")
		c.AddCustomResource(d, "pay", "main")
		u.refuses("conflict", "undo last")
		u.says(0, "audit verify")
	})

	scenario(t, cluster, "a working namespace goes and comes back with the controllers running", func(t *testing.T, c *rig.Cluster, u tool) {
		c.HealthyApp("shop", "node-a")
		before := inventory(c, "shop")
		for _, guard := range []string{"not-stuck", "node-alive", "volume-in-use", "volume-reclaim"} {
			u.refuses(guard, "delete ns/shop")
		}
		u.change("delete ns/shop --accept not-stuck --accept node-alive --accept volume-in-use --retain-volumes")
		if left := u.keysOf("shop"); len(left) > 0 {
			t.Fatalf("keys are left: %v", left)
		}
		u.change("undo last")
		awaitReactions(c, "shop")
		wantInventory(t, c, "shop", before)
		c.Until("the volume to bind again", func() bool {
			return field(c, "pv pv-shop-orders", "{.status.phase} {.spec.persistentVolumeReclaimPolicy}") == "Bound Retain"
		})
	})

	scenario(t, cluster, "an owner goes with its dependents, or leaves them", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("blog")
		c.AddDeployment(rig.Workload{Namespace: "blog", Name: "web", Node: "node-a"})
		before := inventory(c, "blog")
		if deleted := u.change("delete deploy/web -n blog --accept not-stuck --accept node-alive"); len(deleted.Changes) < 3 {
			t.Fatalf("the Deployment went without its ReplicaSet and pod: %v", deleted.Changes)
		}
		u.change("undo last")
		u.change("delete deploy/web -n blog --accept not-stuck --cascade=orphan")
		awaitReactions(c, "blog")
		wantField(t, c, "rs -n blog", "{.items[*].status.replicas}{.items[*].metadata.ownerReferences}", "1")
		u.change("undo last")
		awaitReactions(c, "blog")
		// In a namespace that exists, an owner's controller is quicker than the next stage.
		wantInventory(t, c, "blog", before, "ReplicaSet", "Pod")
		wantField(t, c, "rs -n blog", "{.items[*].metadata.ownerReferences[*].name}", "web")
	})

	scenario(t, cluster, "a claim never takes its data along unasked", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("files")
		c.AddVolume("files", "data", "pv-files", corev1.PersistentVolumeReclaimDelete)
		c.Kubectl("patch", "pvc", "data", "-n", "files", "-p", `{"metadata": {"finalizers": ["example.com/backup"]}}`)
		c.Kubectl("delete", "pvc", "data", "-n", "files", "--wait=false")
		c.Until("its protection to be lifted", func() bool { return field(c, "pvc data -n files", "{.metadata.finalizers[*]}") == "example.com/backup" })
		u.refuses("volume-reclaim", "remove-finalizer pvc/data -n files --finalizer example.com/backup")
		u.change("remove-finalizer pvc/data -n files --finalizer example.com/backup --retain-volumes")
		c.Until("the volume to be released", func() bool {
			return field(c, "pv pv-files", "{.status.phase} {.spec.persistentVolumeReclaimPolicy}") == "Released Retain"
		})
	})

	scenario(t, cluster, "a flood is cleared while its producer runs", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("flood")
		produce := func() error {
			_, err := c.Kube.CoreV1().ConfigMaps("flood").Create(t.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{GenerateName: "report-", Labels: map[string]string{"made-by": "scanner"}},
			}, metav1.CreateOptions{})
			return err
		}
		stop, stopped := make(chan struct{}), make(chan error)
		go func() {
			for {
				select {
				case <-stop:
					stopped <- nil
					return
				case <-time.After(5 * time.Millisecond):
					if err := produce(); err != nil {
						stopped <- err
						return
					}
				}
			}
		}()
		c.Until("a flood", func() bool { return len(u.keysOf("flood")) > 300 })
		before := u.keysOf("flood")
		u.says(0, "delete cm -l made-by=scanner -n flood --accept not-stuck"+confirmed, "more matched after the keys were fixed, and were left")
		close(stop)
		if err := <-stopped; err != nil {
			t.Fatal(err)
		}
		now := u.keysOf("flood")
		for _, key := range before {
			if slices.Contains(now, key) == strings.Contains(key, "/report-") {
				t.Fatalf("%s exists: %t", key, slices.Contains(now, key))
			}
		}
	})

	scenario(t, cluster, "a StatefulSet's pod on a lost node needs a fence", func(_ *testing.T, c *rig.Cluster, u tool) {
		for key, check := range c.LostNode("ledger", "node-d") {
			u.finds(check, key)
		}
		uid := field(c, "pod db-0 -n ledger", "{.metadata.uid}")
		u.refuses("node-unfenced", "delete pod/db-0 -n ledger --accept node-unfenced")
		u.refuses("node-alive", "delete pod/db-0 -n ledger --fenced node-d --fenced node-a")
		u.fixes("pod-stuck", c.Key("pods/ledger/db-0"), "--fenced node-d")
		c.Until("the replacement to run on node-a", func() bool {
			now, _ := c.TryKubectl("get", "pod", "db-0", "-n", "ledger", "-o", "jsonpath={.spec.nodeName} {.status.phase} {.metadata.uid}")
			return strings.HasPrefix(now, "node-a Running ") && !strings.HasSuffix(now, uid)
		})
		u.refuses("conflict", "undo last")
		u.fixes("node-unreachable", c.Key("minions/node-d"), "etcdrescue delete")
		c.Attach("pv-ledger-db", "node-a")
	})
}

// awaitReactions waits until controllers have seen what was written, and the pods that they stopped in a namespace have gone.
func awaitReactions(c *rig.Cluster, namespace string) {
	c.AwaitControllers()
	c.Until("the stopped pods to go", func() bool { return field(c, "pods -n "+namespace, "{.items[*].metadata.deletionTimestamp}") == "" })
}

// inventory lists a namespace's objects as "KIND NAME UID". A line for one that is being deleted is longer.
func inventory(c *rig.Cluster, namespace string, kinds ...string) []string {
	all := append([]string{"deployments,replicasets,statefulsets,controllerrevisions,pods,services,secrets,configmaps,serviceaccounts,pvc"}, kinds...)
	return strings.Split(field(c, strings.Join(all, ",")+" -n "+namespace,
		`{range .items[*]}{.kind} {.metadata.name} {.metadata.uid}{.metadata.deletionTimestamp}{"\n"}{end}`), "\n")
}

// wantInventory wants the very same objects, except that those of the remade kinds are only counted.
func wantInventory(t *testing.T, c *rig.Cluster, namespace string, want []string, remade ...string) {
	t.Helper()
	wantSameObjects(t, inventory(c, namespace), want, remade...)
}

func wantSameObjects(t *testing.T, got, want []string, remade ...string) {
	t.Helper()
	comparable := func(lines []string) []string {
		lines = slices.Clone(lines)
		for i, line := range lines {
			if kind, _, _ := strings.Cut(line, " "); slices.Contains(remade, kind) {
				lines[i] = kind
			}
		}
		return lines
	}
	if !slices.Equal(comparable(got), comparable(want)) {
		t.Fatalf("it holds\n%s\nand held\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}
