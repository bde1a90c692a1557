//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

func (u tool) snapshot() string {
	u.t.Helper()
	path := filepath.Join(u.t.TempDir(), "backup.db")
	u.says(0, "snapshot save "+path)
	return path
}

func TestRestoreNamespace(t *testing.T) {
	cluster := workingCluster(t)
	d := rig.CRD{Group: "db.example.com", Plural: "clusters", Kind: "Cluster"}
	cluster.AddCRD(d)
	// The garbage collector must know the kind, or it would spare the operator's dependents anyway.
	cluster.StopControllers()
	cluster.StartControllers()
	for run := range rounds(20) {
		scenario(t, cluster, fmt.Sprint(run), func(t *testing.T, c *rig.Cluster, u tool) {
			name := fmt.Sprintf("shop-%d", run)
			volume := "pv-" + name + "-orders"
			c.HealthyApp(name, "node-a")
			c.Kubectl("patch", "pv", volume, "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
			c.Kubectl("patch", "cm", "settings", "-n", name, "-p", `{"metadata": {"finalizers": null}}`)
			c.AddPod(rig.NewPod(name, "standalone", "node-a"))
			c.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "main-credentials", "namespace": %q,
				"ownerReferences": [{"apiVersion": "db.example.com/v1", "kind": "Cluster", "name": "main", "uid": %q, "controller": true}]}}`,
				name, c.AddCustomResource(d, name, "main").GetUID()))
			before, backup := inventory(c, name, d.Name()), u.snapshot()

			c.Kubectl("delete", "ns", name)
			u.change("restore ns/" + name + " --from " + backup)
			// A workload returns with its old status. Its controller could make no pod until the Namespace was back, and may still be backing off.
			c.Until("the pods to be made again", func() bool { return len(inventory(c, name, d.Name())) >= len(before) })
			c.Until("the volume to bind, and the pods to serve", func() bool {
				return field(c, "pv "+volume, "{.status.phase}") == "Bound" &&
					field(c, "deploy/web sts/orders -n "+name, "{.items[*].status.readyReplicas}") == "1 1" &&
					field(c, "endpoints -n "+name, `{.items[?(@.metadata.name=="web")].subsets[*].addresses[*].ip}`) != ""
			})
			c.AwaitPurges()
			awaitReactions(c, name)

			wantSameObjects(t, inventory(c, name, d.Name()), before, "Pod")
			wantField(t, c, "pv "+volume, "{.status.phase}", "Bound")
			wantField(t, c, "deploy/web sts/orders -n "+name, "{.items[*].status.readyReplicas}", "1 1")
			wantField(t, c, "endpoints web -n "+name, "{.subsets[*].ports[*].port}", "80")
			if problems := u.problems(); len(problems) > 0 {
				t.Fatalf("problems: %v", problems)
			}
		})
	}
}

func TestRestore(t *testing.T) {
	cluster := workingCluster(t)

	scenario(t, cluster, "a reused ClusterIP is refused", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddService("default", "first")
		ip, backup := field(c, "svc first", "{.spec.clusterIP}"), u.snapshot()
		c.Kubectl("delete", "svc", "first")
		c.Kubectl("create", "service", "clusterip", "second", "--tcp=80", "--clusterip="+ip)
		u.refuses("conflict", "restore svc/first --overwrite --from "+backup)
		c.Kubectl("delete", "svc", "second")
		u.change("restore svc/first --from " + backup)
		wantField(t, c, "svc first", "{.spec.clusterIP}", ip)
	})

	scenario(t, cluster, "a rebound volume is refused", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.AddVolume("default", "first", "pv-shared", corev1.PersistentVolumeReclaimRetain)
		backup := u.snapshot()
		c.Kubectl("delete", "pvc", "first")
		c.Apply(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "second", "namespace": "default"},
			"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "volumeName": "pv-shared", "resources": {"requests": {"storage": "1Gi"}}}}`)
		c.Kubectl("patch", "pv", "pv-shared", "-p", `{"spec": {"claimRef": null}}`)
		c.Until("the volume to be rebound", func() bool { return field(c, "pv pv-shared", "{.spec.claimRef.name}") == "second" })
		u.refuses("conflict", "restore pvc/first --overwrite --from "+backup)
	})

	scenario(t, cluster, "another cluster's snapshot is refused", func(_ *testing.T, _ *rig.Cluster, u tool) {
		u.refuses("other-cluster", "restore cm/settings -n shop --from testdata/demo.db.gz")
	})

	scenario(t, cluster, "history brings back what has no backup, and undo takes it away again", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddConfigMap("default", "precious")
		uid, revision := field(c, "cm precious", "{.metadata.uid}"), field(c, "cm precious", "{.metadata.resourceVersion}")
		c.Kubectl("delete", "cm", "precious")
		u.change("restore cm/precious --revision " + revision)
		wantField(t, c, "cm precious", "{.metadata.uid}", uid)
		u.change("edit cm/precious --patch '{data: {greeting: hello}}'")
		wantField(t, c, "cm precious", "{.data.greeting}", "hello")
		u.change("undo last")
		wantField(t, c, "cm precious", "{.data.greeting}", "grüß dich, 世界")
	})

	scenario(t, cluster, "the undo of a restore leaves running pods to be stopped gracefully", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("brief")
		c.AddDeployment(rig.Workload{Namespace: "brief", Name: "web", Node: "node-a"})
		backup := u.snapshot()
		c.Kubectl("delete", "deploy", "web", "-n", "brief")
		c.Until("the pod to go", func() bool { return c.Gone("pods", "-n", "brief") })
		u.change("restore deploy/web -n brief --from " + backup)
		c.Until("a pod to run", func() bool { return field(c, "pods -n brief", "{.items[*].status.phase}") == "Running" })
		for _, change := range u.change("undo last").Changes {
			if strings.Contains(change.Key, "/pods/") {
				t.Errorf("%s was removed by force", change.Key)
			}
		}
		c.Until("the pod to be stopped", func() bool { return c.Gone("pods", "-n", "brief") })
	})

	scenario(t, cluster, "a cancelled purge says what it lost, and the printed command restores it", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("oops")
		c.AddConfigMap("oops", "held", "example.com/keep")
		c.AddConfigMap("oops", "purged")
		c.AddDeployment(rig.Workload{Namespace: "oops", Name: "web", Node: "node-a"})
		before := inventory(c, "oops")
		c.Kubectl("delete", "ns", "oops", "--wait=false")
		c.Until("the purge", func() bool { return c.Gone("cm", "purged", "-n", "oops") })

		r := u.change("cancel-delete ns/oops")
		wantField(t, c, "ns oops", "{.status.phase} {.spec.finalizers[*]}{.metadata.deletionTimestamp}{.status.conditions}", "Active kubernetes")
		wantField(t, c, "cm held -n oops", "{.metadata.name}{.metadata.deletionTimestamp}", "held")
		if r.Status != "incomplete" || !slices.Contains(r.Lost, c.Key("configmaps/oops/purged")) || slices.Contains(r.Lost, c.Key("configmaps/oops/held")) {
			t.Fatalf("it says that it lost %v", r.Lost)
		}
		u.paste(r.Recovery[0]+" --yes", 0)
		c.AwaitPurges()
		awaitReactions(c, "oops")
		// Controllers make a namespace's default objects again as soon as it is active.
		named := func(lines []string) []string {
			return slices.DeleteFunc(lines, func(line string) bool {
				return strings.Contains(line, " default") || strings.Contains(line, "kube-root-ca")
			})
		}
		wantSameObjects(t, named(inventory(c, "oops")), named(before), "ReplicaSet", "Pod")
	})

	scenario(t, cluster, "a purge that is cancelled while it runs is watched to its end", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("big")
		c.AddConfigMap("big", "held", "example.com/keep") // so that there is a namespace to keep, however the race goes
		for i := range 600 {
			c.AddConfigMap("big", fmt.Sprint("c", i))
		}
		before := u.keysOf("big")
		c.Kubectl("delete", "ns", "big", "--wait=false")
		c.Until("the purge to begin", func() bool { return len(u.keysOf("big")) < len(before) })
		r := u.change("cancel-delete ns/big --no-snapshot")
		c.AwaitPurges()
		now := u.keysOf("big")
		for _, key := range before {
			if !slices.Contains(now, key) && !slices.Contains(r.Lost, key) {
				t.Fatalf("%s has gone, and is not among the %d keys that it says it lost", key, len(r.Lost))
			}
		}
		wantField(t, c, "ns big", "{.status.phase} {.spec.finalizers[*]}", "Active kubernetes")
	})

	scenario(t, cluster, "a CRD returns with its resources, from a snapshot and by undo", func(_ *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "mq.example.com", Plural: "queues", Kind: "Queue"}
		c.AddCRD(d)
		uid := string(c.AddCustomResource(d, "default", "jobs").GetUID())
		backup := u.snapshot()
		served := func() bool {
			object, _ := c.TryKubectl("get", "--raw", "/apis/mq.example.com/v1/namespaces/default/queues/jobs")
			return strings.Contains(object, uid)
		}
		c.Kubectl("delete", "crd", d.Name())
		u.change("restore crd/" + d.Name() + " --from " + backup)
		c.Until("the restored object to be served", served)
		u.change("delete crd/" + d.Name() + " --accept not-stuck")
		c.Until("the object to go", func() bool { return !served() })
		u.change("undo last")
		c.Until("the object to be served again", served)
	})

	scenario(t, cluster, "a foreground deletion is cancelled with its dependents", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddConfigMap("default", "parent")
		c.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "child", "namespace": "default", "finalizers": ["example.com/keep"],
			"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": %q, "blockOwnerDeletion": true}]}}`, field(c, "cm parent", "{.metadata.uid}")))
		c.Kubectl("delete", "cm", "parent", "--cascade=foreground", "--wait=false")
		c.Until("the child to be marked", func() bool { return field(c, "cm child", "{.metadata.deletionTimestamp}") != "" })
		u.refuses("conflict", "cancel-delete cm/child")
		u.change("cancel-delete cm/parent")
		c.AwaitControllers()
		wantField(t, c, "cm parent child", "{.items[*].metadata.finalizers[*]}{.items[*].metadata.deletionTimestamp}", "example.com/keep")
	})
}

func TestSnapshotRestoreStartsEtcd(t *testing.T) {
	etcd := rig.StartEtcd(t, rig.EtcdOptions{})
	u := tool{etcd, t}
	u.write("/registry/health", []byte("kept"))
	backup := u.snapshot()
	u.write("/registry/health", []byte("later"))
	etcd.Stop()
	u.says(1, "snapshot restore "+backup+" --data-dir "+etcd.DataDir, "is not empty")
	u.paste("rm -r "+etcd.DataDir, 0)
	u.says(0, "snapshot restore "+backup+" --data-dir "+etcd.DataDir, "revision 1000000002")
	etcd.Start()
	reply, err := etcd.Client.Get(t.Context(), "/registry/health")
	if err != nil || string(reply.Kvs[0].Value) != "kept" || reply.Header.Revision != 1_000_000_002 {
		t.Fatalf("etcd answers %v, %v", reply, err)
	}
	if output := u.paste("etcdctl get /registry/health --rev 2", 1); !strings.Contains(output, "compacted") {
		t.Fatalf("the old revisions are not marked compacted: %s", output)
	}
}

// appendToObject adds wire fields to the object in a protobuf value.
func appendToObject(t *testing.T, value, fields []byte) []byte {
	t.Helper()
	magic := []byte("k8s\x00")
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(bytes.TrimPrefix(value, magic)); err != nil {
		t.Fatal(err)
	}
	envelope.Raw = append(envelope.Raw, fields...)
	data, err := envelope.Marshal()
	if err != nil {
		t.Fatal(err)
	}
	return append(magic, data...)
}
