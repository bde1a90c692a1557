//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

func TestOnceOnKine(t *testing.T) {
	cluster := rig.Start(t, rig.Options{Etcd: rig.EtcdOptions{Version: rig.Kine}})
	cluster.AddNode("node-a")
	cluster.PlayKubelet()
	lost := cluster.LostNode("ledger", "node-d")

	scenario(t, cluster, "a stuck namespace goes, and undo brings back its bytes", func(t *testing.T, c *rig.Cluster, u tool) {
		c.OperatorGone("pay", rig.CRD{Group: "db.example.com", Plural: "clusters", Kind: "Cluster"})
		key := c.Key("db.example.com/clusters/pay/main")
		before := u.Dump()[key]
		u.says(0, "delete ns/pay --dry-run", "kine writes one key at a time")
		u.change("delete ns/pay")
		if left := u.keysOf("pay"); len(left) > 0 || !c.Gone("ns", "pay") {
			t.Fatalf("keys are left: %v", left)
		}
		u.change("undo last")
		if before == nil || !bytes.Equal(before, u.Dump()[key]) {
			t.Fatalf("%s is not as it was", key)
		}
		u.fixes("namespace-stuck", c.Key("namespaces/pay"), "etcdrescue delete")
		u.says(0, "audit verify")
	})

	scenario(t, cluster, "a pod on a lost node is replaced", func(_ *testing.T, c *rig.Cluster, u tool) {
		for key, check := range lost {
			u.finds(check, key)
		}
		u.refuses("node-unfenced", "delete pod/db-0 -n ledger")
		u.fixes("pod-stuck", c.Key("pods/ledger/db-0"), "--fenced node-d")
		c.Until("the replacement", func() bool {
			node, _ := c.TryKubectl("get", "pod", "db-0", "-n", "ledger", "-o", "jsonpath={.spec.nodeName}")
			return node == "node-a"
		})
	})

	scenario(t, cluster, "a namespace returns from a snapshot, and from kine's history", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("shop")
		c.AddConfigMap("shop", "settings")
		c.AddDeployment(rig.Workload{Namespace: "shop", Name: "web", Node: "node-a"})
		before, backup := inventory(c, "shop"), u.snapshot()
		u.paste("etcdutl snapshot status "+backup, 0)
		u.says(0, "snapshot verify --max-age 1h "+backup, "checksum ok")
		for _, command := range []string{"restore ns/shop --from " + backup, "undelete ns/shop"} {
			c.Kubectl("delete", "ns", "shop")
			u.change(command)
			c.Kubectl("rollout", "status", "deploy/web", "-n", "shop")
			c.Until("one pod", func() bool { return len(inventory(c, "shop")) == len(before) })
			wantInventory(t, c, "shop", before, "Pod")
		}
	})

	scenario(t, cluster, "the other commands work, on a discovered socket", func(t *testing.T, c *rig.Cluster, u tool) {
		// kine's folder stands in for k3s's.
		root := kinetest.ShortTempDir(t)
		server := filepath.Join(root, "var/lib/rancher/k3s/server")
		u.paste("mkdir -p "+server+" && ln -s "+c.DataDir+"/kine.sock "+server, 0)
		u.Env = append(u.Env, "ETCDCTL_ENDPOINTS=", "ETCDRESCUE_HOST_ROOT="+root)
		c.AddConfigMap("default", "held", "example.com/keep")
		c.Kubectl("delete", "cm", "held", "--wait=false")
		u.write("/bootstrap/0123456789ab", []byte("sealed"))

		u.says(0, "status", "Found k3s", "kine.sock", "No problems")
		u.says(0, "explain /bootstrap/0123456789ab", "bootstrap data")
		u.change("edit cm/held --patch '{data: {a: edited}}'")
		u.change("cancel-delete cm/held")
		wantField(t, c, "cm held", "{.data.a}{.metadata.deletionTimestamp}", "edited")
		u.says(0, "history cm/held", "edited")
		c.Kubectl("delete", "cm", "held", "--wait=false")
		u.change("remove-finalizer cm/held --finalizer example.com/keep")
		u.says(0, "timeline configmaps --deleted", "held")
		for _, look := range []string{"get cm -A", "describe node/node-a", "keys", "stats"} {
			u.says(0, look)
		}
		if !c.Gone("cm", "held") {
			t.Fatal("the API server still has it")
		}
	})

	if !kinetest.OnPostgres() {
		scenario(t, cluster, "state.db is read while in use, and makes a sandbox", func(t *testing.T, c *rig.Cluster, u tool) {
			database := filepath.Join(c.DataDir, "state.db")
			u.Until("the socket and the file to give the same problems", func() bool {
				live := u.problems()
				return len(live) > 0 && maps.Equal(live, u.problems("--snapshot", database))
			})
			u.says(0, "history cm/held --snapshot "+database, "edited")
			url := rig.UnusedURL(t)
			u.paste("etcdrescue sandbox --from "+database+" --port "+url[strings.LastIndex(url, ":")+1:]+" & "+
				"until etcdrescue get deploy/web -n shop --endpoints "+url+"; do kill -0 $! || exit 1; sleep 0.2; done; kill $!; wait", 0)
		})
	}
}

// kine has no versions, and a snapshot of it has no history. Neither may hide what its own backup holds.
func TestOnceKineUndeletesFromASnapshotAfterCompacting(t *testing.T) {
	t.Parallel()
	u := tool{rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Kine, Flags: []string{"--compact-min-retain=0"}}), t}
	put := func(path, kind, uid, more string) {
		_, namespace, _ := strings.Cut(filepath.Dir(path), "/")
		u.write("/registry/"+path, fmt.Appendf(nil, `{"apiVersion":"v1","kind":%q,"metadata":{"namespace":%q,"name":%q,"uid":%q}%s}`,
			kind, namespace, filepath.Base(path), uid, more))
	}
	put("namespaces/default", "Namespace", "1", "")
	put("secrets/default/db", "Secret", "2", "")
	for n := range 3 {
		put("configmaps/default/busy", "ConfigMap", "3", fmt.Sprintf(`,"data":{"n":"%d"}`, n))
	}
	backup := u.snapshot()
	put("configmaps/default/busy", "ConfigMap", "3", "")
	reply, err := u.Client.Get(t.Context(), "/registry/secrets/default/db")
	if err != nil {
		t.Fatal(err)
	}
	deleted, err := u.Client.Txn(t.Context()).If(clientv3.Compare(clientv3.ModRevision("/registry/secrets/default/db"), "=", reply.Kvs[0].ModRevision)).
		Then(clientv3.OpDelete("/registry/secrets/default/db")).Else(clientv3.OpGet("/registry/secrets/default/db")).Commit()
	if err != nil {
		t.Fatal(err)
	}
	put("configmaps/default/later", "ConfigMap", "4", "")
	u.Ctl("compact", fmt.Sprint(deleted.Header.Revision+1))
	u.says(1, "undelete secret/db --dry-run", "no deletion")
	u.says(0, "undelete secret/db --dry-run --from "+backup, "1 possibly stale, from the backup")
}

func TestOnceKineIsNotCompacting(t *testing.T) {
	t.Parallel()
	e := rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Kine})
	u := tool{e, t}
	u.write("/registry/minions/edge", []byte(`{"apiVersion":"v1","kind":"Node","metadata":{"name":"edge","uid":"2"},"status":{"nodeInfo":{"kubeletVersion":"v1.34.3+k0s"}}}`))
	value := []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"kube-system","uid":"1","annotations":{"a":"` + strings.Repeat("x", 14<<10) + `"}}}`)
	// Nothing asks this kine to compact, and it has no timer of its own.
	for range 10_100 {
		u.write("/registry/namespaces/kube-system", value)
	}
	u.finds("compaction-stalled", "etcd", "--snapshot", e.DataDir)
	u.says(3, "status", "compaction-stalled")
	u.says(3, "scan --check compaction-stalled --snapshot "+e.DataDir, "free-space")

	// On a timer of its own, kine takes the request and does nothing.
	e.Kill()
	e.Variables = []string{"KINE_COMPACT_INTERVAL=1h"}
	e.Start()
	refusal := u.says(1, "free-space --no-snapshot"+confirmed, "a timer of its own", "nothing was changed", "in the environment of k0scontroller")
	e.Kill()
	// k0s takes one prefix off each variable.
	for _, setting := range regexp.MustCompile(`KINE_(KINE_\w+=\w+)`).FindAllStringSubmatch(refusal, -1) {
		e.Variables = append(e.Variables, setting[1])
	}
	e.Start()
	u.fixes("compaction-stalled", "etcd", "free-space")
}

// The releases that k3s, RKE2 and k0s ship. With the older one, keys are read from state.db, and written through the socket.
func TestOnceOnOlderKines(t *testing.T) {
	for _, release := range kinetest.Releases()[1:] {
		t.Run(string(release), func(t *testing.T) {
			c := rig.Start(t, rig.Options{Etcd: rig.EtcdOptions{Version: rig.Kine, Kine: release}})
			u := tool{c.Etcd, t}
			if !kinetest.OnPostgres() {
				root := kinetest.ShortTempDir(t)
				server := filepath.Join(root, "var/lib/rancher/k3s/server")
				u.paste(fmt.Sprintf("mkdir -p %[1]s/db && ln -s %[2]s/kine.sock %[1]s && ln -s %[2]s/state.db %[1]s/db", server, c.DataDir), 0)
				u.Env = append(u.Env, "ETCDCTL_ENDPOINTS=", "ETCDRESCUE_HOST_ROOT="+root)
			}
			c.Kubectl("create", "configmap", "settings", "--from-literal=a="+strings.Repeat("x", 60<<10))
			before := field(c, "cm settings", "{.metadata.uid}{.data.a}")
			c.Kubectl("delete", "cm", "settings")
			for _, source := range []string{"", " --endpoints " + c.URL} {
				u.says(0, "timeline configmaps --deleted"+source, "settings")
				u.says(0, "history cm/settings"+source, "deleted")
			}
			u.says(0, "undelete cm/settings"+confirmed, "is done")
			wantField(t, c, "cm settings", "{.metadata.uid}{.data.a}", before)

			c.AddConfigMap("default", "held", "example.com/keep")
			c.Kubectl("delete", "cm", "held", "--wait=false")
			u.says(0, "delete cm/held --stuck-after 0s"+confirmed, "is done")
			if !c.Gone("cm", "held") {
				t.Fatal("the API server still has it")
			}
			u.says(0, "undo last"+confirmed, "is done")
			wantField(t, c, "cm held", "{.metadata.finalizers[0]}", "example.com/keep")
			u.says(0, "status", "No problems")
		})
	}
}

func TestOnceKineStartsFromASalvagedDatabase(t *testing.T) {
	t.Parallel()
	if kinetest.OnPostgres() {
		return // it has no state.db
	}
	e := rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Kine})
	u := tool{e, t}
	const volume = "/registry/persistentvolumes/data"
	u.write(volume, []byte(`{"apiVersion":"v1","kind":"PersistentVolume","metadata":{"name":"data","uid":"1"},"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`))
	for n := range 60 {
		u.write(fmt.Sprint("/registry/configmaps/default/c", n),
			fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":"c%d","uid":"%[1]d"},"data":{"a":"mark-%[1]d-%[2]s"}}`, n, strings.Repeat("x", 300)))
	}
	before, database := e.Dump(), filepath.Join(e.DataDir, "state.db")
	e.Kill()
	kinetest.Checkpoint(t, database)
	data, err := os.ReadFile(database)
	check(t, err)
	page := bytes.Index(data, []byte("mark-30-")) / 4096 * 4096
	clear(data[page : page+4096])
	check(t, os.WriteFile(database, data, 0o600))
	u.says(1, "get cm --snapshot "+database, "snapshot salvage")

	output := u.says(3, "snapshot salvage "+database+" "+filepath.Join(t.TempDir(), "new.db"), "Lost, unless", "default/c30", "Set to Retain")
	u.paste(printedCommand(t, output, "mkdir"), 0)
	e.Start()
	after := e.Dump()
	for key, value := range before {
		if !strings.Contains(output, "  "+key+"\n") && !etcdstore.IsKineBookkeeping(key) && !bytes.Equal(after[key], value) {
			t.Errorf("%s is neither as it was, nor listed", key)
		}
	}
	if len(after) < 45 || !bytes.Contains(after[volume], []byte("Retain")) {
		t.Fatalf("kine serves %d keys, and the volume %s", len(after), after[volume])
	}
	u.says(0, "edit cm/c1 --patch '{data: {b: written}}' --settle 0s"+confirmed, "is done")
}
