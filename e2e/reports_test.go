//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

var (
	orders    = rig.CRD{Group: "cert.example.com", Plural: "orders", Kind: "Order"}
	databases = rig.CRD{Group: "sql.example.com", Plural: "databases", Kind: "Database"}
)

// TestOnceReportedIncidents stages kinds of incidents that operators have reported in public, and runs the fix that scan prints.
func TestOnceReportedIncidents(t *testing.T) {
	cluster := workingCluster(t)
	// The garbage collector learns of new kinds every 30 seconds, so these come first and their scenarios late.
	cluster.AddCRD(orders)
	cluster.AddCRD(databases)
	admissionIncidents(t, cluster)
	holderIncidents(t, cluster)
	leftoverIncidents(t, cluster)
	versionIncidents(t, cluster)
	scenario(t, cluster, "a podCIDR stops the controllers", stoppedControllers)
}

// wantSaid wants each of the words in a finding's summary or evidence.
func wantSaid(t *testing.T, f finding, words ...string) {
	t.Helper()
	wantOutput(t, f.Summary+"\n"+strings.Join(f.Evidence, "\n"), words...)
}

func wantNoFix(t *testing.T, f finding, words ...string) {
	t.Helper()
	for _, fix := range f.Fixes {
		if slices.ContainsFunc(words, func(word string) bool { return strings.Contains(fix.Command, word) }) {
			t.Fatalf("%s offers %s", f.Key, fix.Command)
		}
	}
}

func wantBlocker(t *testing.T, f finding, key string) {
	t.Helper()
	if !slices.Contains(f.BlockedBy, key) {
		t.Fatalf("%s is blocked by %v, want %s", f.Key, f.BlockedBy, key)
	}
}

// storeChanged stores a changed copy as JSON, which the API server also reads: a state that an older release left.
func (u tool) storeChanged(c *rig.Cluster, target, key string, change func(*unstructured.Unstructured)) {
	u.t.Helper()
	var object unstructured.Unstructured
	check(u.t, object.UnmarshalJSON([]byte(c.Kubectl(append([]string{"get", "-o", "json"}, strings.Fields(target)...)...))))
	object.SetResourceVersion("")
	change(&object)
	value, err := json.Marshal(object.Object)
	check(u.t, err)
	u.write(key, value)
}

// putMany writes n keys, a hundred at a time.
func (u tool) putMany(n int, put func(i int) clientv3.Op) {
	u.t.Helper()
	for start := 0; start < n; start += 100 {
		var ops []clientv3.Op
		for i := start; i < min(n, start+100); i++ {
			ops = append(ops, put(i))
		}
		_, err := u.Client.Txn(u.t.Context()).Then(ops...).Commit()
		check(u.t, err)
	}
}

func blockingOwner(owner *unstructured.Unstructured, apiVersion string) string {
	return fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "name": %q, "uid": %q, "blockOwnerDeletion": true}`, apiVersion, owner.GetKind(), owner.GetName(), owner.GetUID())
}

func holderIncidents(t *testing.T, cluster *rig.Cluster) {
	scenario(t, cluster, "a failed snapshot holds a claim", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddCRD(rig.CRD{Group: "snapshot.storage.k8s.io", Plural: "volumesnapshots", Kind: "VolumeSnapshot"})
		c.AddNamespace("archive")
		c.AddVolume("archive", "files", "pv-archive-files", corev1.PersistentVolumeReclaimDelete)
		// No snapshot controller runs here, so the test sets what it would.
		c.Apply(`{"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshot", "metadata": {"name": "nightly", "namespace": "archive"},
			"spec": {"source": {"persistentVolumeClaimName": "files"}}, "status": {"readyToUse": false, "error": {"message": "the backend refused"}}}`)
		c.Kubectl("patch", "pvc", "files", "-n", "archive", "-p", `{"metadata": {"finalizers": ["snapshot.storage.kubernetes.io/pvc-as-source-protection"]}}`)
		c.Kubectl("delete", "pvc", "files", "-n", "archive", "--wait=false")
		f := u.finds("snapshot-unfinished", c.Key("snapshot.storage.k8s.io/volumesnapshots/archive/nightly"))
		wantSaid(t, f, "pvc/files", "the backend refused")
		wantOutput(t, fmt.Sprint(f.Fixes), "destroys the data on pv/pv-archive-files")
		claim := u.finds("volume-stuck", c.Key("persistentvolumeclaims/archive/files"))
		wantBlocker(t, claim, f.Key)
		wantNoFix(t, claim, "kubectl wait", "pvc-as-source-protection")
		u.clears(f, "kubectl delete")
		u.fixes("volume-stuck", claim.Key, "pvc-as-source-protection")
	})

	scenario(t, cluster, "a Service holds its range", func(t *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "networking.k8s.io/v1", "kind": "ServiceCIDR", "metadata": {"name": "extra"}, "spec": {"cidrs": ["127.97.0.0/24"]}}`)
		c.Until("the range to be in use", func() bool {
			_, err := c.TryKubectl("create", "service", "clusterip", "legacy", "--tcp=80", "--clusterip=127.97.0.9")
			return err == nil
		})
		c.Until("its finalizer", func() bool { return field(c, "servicecidr extra", "{.metadata.finalizers}") != "" })
		c.Kubectl("delete", "servicecidr", "extra", "--wait=false")
		f := u.finds("finalizer-stuck", c.Key("servicecidrs/extra"))
		wantSaid(t, f, "service/legacy")
		wantNoFix(t, f, "kubectl wait", "service-cidr-finalizer")
		u.clears(f, "kubectl delete service/legacy")
	})

	scenario(t, cluster, "a claim holds its attributes class", func(t *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttributesClass", "metadata": {"name": "fast"}, "driverName": "disk.csi.example", "parameters": {"iops": "9"}}`)
		c.Apply(`{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "tuned", "namespace": "default"},
			"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "7Gi"}}, "volumeAttributesClassName": "fast"}}`)
		c.Kubectl("delete", "volumeattributesclass", "fast", "--wait=false")
		f := u.finds("finalizer-stuck", c.Key("volumeattributesclasses/fast"))
		wantBlocker(t, f, c.Key("persistentvolumeclaims/default/tuned"))
		u.clears(f, "kubectl delete pvc/tuned")
	})

	scenario(t, cluster, "an object is too large to be marked", func(t *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "trial.example.com", Plural: "trials", Kind: "Trial"}
		c.AddCRD(d)
		c.AddNamespace("trials")
		c.AddCustomResource(d, "trials", "long", "trial.example.com/records")
		for low, high := 1_565_000, 1_575_000; high-low > 8; {
			middle := (low + high) / 2
			patch := fmt.Appendf(nil, `{"status": {"log": %q}}`, strings.Repeat("x", middle))
			if _, err := c.Dynamic.Resource(d.Resource()).Namespace("trials").Patch(t.Context(), "long", types.MergePatchType, patch, metav1.PatchOptions{}); err == nil {
				low = middle
			} else {
				high = middle
			}
		}
		key := c.Key("trial.example.com/trials/trials/long")
		u.reports("note", "object-too-large", key)
		c.Kubectl("delete", "ns", "trials", "--wait=false")
		f := u.finds("object-too-large", key)
		wantSaid(t, f, "request is too large")
		wantBlocker(t, u.finds("namespace-stuck", c.Key("namespaces/trials")), key)
		u.clears(f, "etcdrescue delete")
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "trials") })
	})

	scenario(t, cluster, "a grace period is negative", func(t *testing.T, c *rig.Cluster, u tool) {
		pod := rig.NewPod("default", "minus", "node-a")
		pod.Annotations = map[string]string{rig.HoldAnnotation: "yes"}
		c.AddPod(pod)
		u.storeChanged(c, "pod minus", c.Key("pods/default/minus"), func(o *unstructured.Unstructured) {
			o.SetDeletionTimestamp(new(metav1.Now()))
			o.SetDeletionGracePeriodSeconds(new(int64(-1)))
		})
		f := u.finds("pod-stuck", c.Key("pods/default/minus"))
		wantSaid(t, f, "negative")
		u.clears(f, "--force")
	})

	scenario(t, cluster, "an operator's object was deleted by mistake", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("sql")
		db := c.AddCustomResource(databases, "sql", "main", "sql.example.com/in-use")
		c.AddVolume("sql", "tables", "pv-sql-tables", corev1.PersistentVolumeReclaimDelete)
		c.Kubectl("patch", "pvc", "tables", "-n", "sql", "-p", `{"metadata": {"ownerReferences": [`+blockingOwner(db, db.GetAPIVersion())+`]}}`)
		c.Kubectl("delete", "databases", "main", "-n", "sql", "--wait=false")
		f := u.finds("finalizer-stuck", c.Key("sql.example.com/databases/sql/main"))
		wantSaid(t, f, "pvc/tables")
		wantOutput(t, fmt.Sprint(f.Fixes), "destroys the data on pv/pv-sql-tables")
		u.clears(f, "cancel-delete")
		wantField(t, c, "pvc tables -n sql", "{.status.phase}{.metadata.deletionTimestamp}", "Bound")
	})

	scenario(t, cluster, "a copy was collected", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddConfigMap("default", "parent")
		c.Apply(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "child", "namespace": "default",
			"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": "11111111-2222-3333-4444-555555555555"}]}, "stringData": {"a": "b"}}`)
		c.Until("its collection", func() bool { return c.Gone("secret", "child") })
		u.says(0, "get secrets --deleted", "child")
		u.says(4, "undelete secret/child"+confirmed, "--drop-owners")
		u.change("undelete secret/child --drop-owners")
		wantField(t, c, "secret child", "{.data.a}{.metadata.ownerReferences}", "Yg==")
	})
}

func leftoverIncidents(t *testing.T, cluster *rig.Cluster) {
	scenario(t, cluster, "an address and a port have leaked", func(t *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "edge", "namespace": "default"},
			"spec": {"type": "NodePort", "clusterIP": "127.96.7.7", "ports": [{"port": 80, "nodePort": 30777}]}}`)
		if slices.ContainsFunc(u.findings(), func(f finding) bool { return strings.HasPrefix(f.Check, "address-") }) {
			t.Fatalf("addresses are reported while their Service exists: %v", u.findings())
		}
		u.write(c.Key("services/specs/default/edge"), nil)
		wantSaid(t, u.reports("note", "address-leaked", c.Key("ranges/servicenodeports")), "1 node port", "30777")
		f := u.reports("note", "address-leaked", c.Key("ipaddresses/127.96.7.7"))
		wantSaid(t, f, "default/edge")
		u.clears(f, "kubectl delete")
	})

	scenario(t, cluster, "Events do not expire", func(t *testing.T, c *rig.Cluster, u tool) {
		year, err := c.Client.Grant(t.Context(), 365*24*3600)
		check(t, err)
		old := time.Now().AddDate(0, -11, 0).UTC().Format(time.RFC3339)
		u.putMany(300, func(i int) clientv3.Op {
			return clientv3.OpPut(c.Key(fmt.Sprintf("events/default/tick.%d", i)), fmt.Sprintf(`{"apiVersion": "v1", "kind": "Event", "lastTimestamp": %q,
				"metadata": {"name": "tick.%d", "namespace": "default", "uid": "e-%[2]d", "creationTimestamp": %[1]q}}`, old, i), clientv3.WithLease(year.ID*clientv3.LeaseID(i%2)))
		})
		f := u.reports("note", "events-kept", c.Key("events")+"/")
		wantSaid(t, f, "300 Events did not expire", "150 have no etcd lease")
		u.clears(f, "etcdrescue delete")
		if c.Kubectl("get", "events", "-A", "-o", "name") == "" {
			t.Fatal("the new Events went too")
		}
	})

	scenario(t, cluster, "one kind floods a namespace", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddCRD(rig.CRD{Group: "audit.example.com", Plural: "slips", Kind: "Slip"})
		c.AddNamespace("flood")
		u.putMany(12000, func(i int) clientv3.Op {
			return clientv3.OpPut(c.Key(fmt.Sprintf("audit.example.com/slips/flood/s%d", i)),
				fmt.Sprintf(`{"apiVersion": "audit.example.com/v1", "kind": "Slip", "metadata": {"name": "s%d", "namespace": "flood", "uid": "s-%[1]d"}}`, i))
		})
		f := u.reports("note", "space-low", c.Key("audit.example.com/slips")+"/")
		if last := f.Fixes[len(f.Fixes)-1].Command; !strings.Contains(last, "etcdrescue free-space") {
			t.Fatalf("the last fix is %s, where free-space should follow the delete", last)
		}
		u.clears(f, "etcdrescue delete")
	})

	scenario(t, cluster, "there are two bootstrap keys", func(t *testing.T, _ *rig.Cluster, u tool) {
		for _, name := range []string{"0a1b2c3d4e5f", "f5e4d3c2b1a0"} {
			u.write("/bootstrap/"+name, []byte("00ff00ff:bm90LXJlYWwtZGF0YQ=="))
			defer u.write("/bootstrap/"+name, nil)
		}
		f := u.finds("bootstrap-conflict", "/bootstrap/")
		wantSaid(t, f, "token")
		wantNoFix(t, f, "delete")
		u.refuses("protected", "delete /bootstrap/0a1b2c3d4e5f")
	})

	scenario(t, cluster, "the administrators' binding is gone", func(t *testing.T, c *rig.Cluster, u tool) {
		c.Kubectl("create", "clusterrolebinding", "kubeadm:cluster-admins", "--clusterrole=cluster-admin", "--group=kubeadm:cluster-admins")
		c.Kubectl("create", "configmap", "kubeadm-config", "-n", "kube-system", "--from-literal=ClusterConfiguration=kubernetesVersion: v1.34.3")
		admitted := func() bool {
			_, err := c.TryKubectl("get", "nodes", "--as=kubernetes-admin", "--as-group=kubeadm:cluster-admins")
			return err == nil
		}
		c.Until("the administrator to be admitted", admitted)
		c.Kubectl("delete", "clusterrolebinding", "kubeadm:cluster-admins", "cluster-admin")
		c.Until("the lock-out", func() bool { return !admitted() })
		f := u.finds("admin-locked-out", c.Key("clusterrolebindings/kubeadm:cluster-admins"))
		wantSaid(t, f, "cluster-admin")
		u.clears(f, "etcdrescue undelete")
		c.Until("the administrator to be admitted again", admitted)
	})

	scenario(t, cluster, "a Helm release was left pending", func(t *testing.T, c *rig.Cluster, u tool) {
		for i, status := range []string{"deployed", "pending-upgrade"} {
			c.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "type": "helm.sh/release.v1", "metadata": {"name": "sh.helm.release.v1.portal.v%d", "namespace": "default",
				"labels": {"owner": "helm", "name": "portal", "version": "%[1]d", "status": %q}}}`, i+1, status))
		}
		key := c.Key("secrets/default/sh.helm.release.v1.portal.v2")
		u.reports("note", "release-pending", key)
		u.storeChanged(c, "secret sh.helm.release.v1.portal.v2", key, func(o *unstructured.Unstructured) {
			o.SetCreationTimestamp(metav1.NewTime(time.Now().AddDate(0, 0, -24)))
		})
		f := u.finds("release-pending", key)
		wantSaid(t, f, "pending-upgrade")
		wantOutput(t, fmt.Sprint(f.Fixes), "helm rollback -n default -- portal 1")
		u.clears(f, "kubectl delete")
	})
}

func versionIncidents(t *testing.T, cluster *rig.Cluster) {
	scenario(t, cluster, "a field has the wrong type", func(t *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "flow.example.com", Plural: "runs", Kind: "Run"}
		c.AddCRD(d)
		for name, retries := range map[string]string{"good": `3`, "odd": `"three"`} {
			c.Apply(fmt.Sprintf(`{"apiVersion": "flow.example.com/v1", "kind": "Run", "metadata": {"name": %q, "namespace": "default"}, "spec": {"retries": %s}}`, name, retries))
		}
		c.Kubectl("patch", "crd", d.Name(), "--type=json", "-p", `[{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema",
			"value": {"type": "object", "properties": {"spec": {"type": "object", "properties": {"retries": {"type": "integer"}}}}}}]`)
		f := u.finds("field-mistyped", c.Key("flow.example.com/runs/default/odd"))
		wantSaid(t, f, "spec.retries")
		if check := u.problems()[c.Key("flow.example.com/runs/default/good")]; check != "" {
			t.Fatalf("the good object has the problem %s", check)
		}
		u.clears(f, "kubectl patch")
	})

	scenario(t, cluster, "storedVersions is stale", func(t *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "fleet.example.com", Plural: "groups", Kind: "Group", Versions: []string{"v1beta1", "v1"}, ClusterScoped: true}
		c.AddCRD(d)
		c.AddCustomResource(d, "", "main")
		c.Kubectl("patch", "crd", d.Name(), "--type=json", "-p",
			`[{"op": "replace", "path": "/spec/versions/0/storage", "value": false}, {"op": "replace", "path": "/spec/versions/1/storage", "value": true}]`)
		if slices.ContainsFunc(u.findings(), func(f finding) bool { return f.Check == "stored-versions-stale" }) {
			t.Fatal("trimming is called safe while an object is stored in the old version")
		}
		c.Until("the object to be stored anew", func() bool {
			c.Kubectl("annotate", d.Name(), "main", "--overwrite", "touched="+time.Now().String())
			return strings.HasPrefix(string(u.Dump()[c.Key("fleet.example.com/groups/main")]), `{"apiVersion":"fleet.example.com/v1",`)
		})
		upgrade := []string{"patch", "crd", d.Name(), "--type=json", "-p", `[{"op": "remove", "path": "/spec/versions/0"}]`}
		if _, err := c.TryKubectl(upgrade...); err == nil {
			t.Fatal("the API server dropped a version that storedVersions lists")
		}
		f := u.reports("note", "stored-versions-stale", c.Key(definitions, d.Name()))
		wantSaid(t, f, "storedVersions", "v1beta1")
		u.clears(f, "kubectl patch")
		c.Kubectl(upgrade...)
	})

	scenario(t, cluster, "an owner's version is not served", func(t *testing.T, c *rig.Cluster, u tool) {
		for _, name := range []string{"gone", "waiting"} {
			owner := blockingOwner(c.AddCustomResource(orders, "default", name), "cert.example.com/v1alpha2")
			c.Apply(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "of-` + name + `", "namespace": "default", "ownerReferences": [` + owner + `]}}`)
		}
		// This one goes only if the collector has learnt of the kind, and has then looked at the others too.
		witness := c.AddCustomResource(orders, "default", "witness")
		u.reports("note", "owner-unserved", c.Key("configmaps/default/of-waiting"))
		c.Kubectl("delete", "orders", "gone")
		c.Kubectl("delete", "orders", "waiting", "--cascade=foreground", "--wait=false")
		c.Kubectl("delete", "orders", witness.GetName(), "--cascade=foreground")
		gone, waiting := u.finds("owner-missing", c.Key("configmaps/default/of-gone")), u.finds("owner-unserved", c.Key("configmaps/default/of-waiting"))
		wantSaid(t, gone, "v1alpha2")
		wantSaid(t, waiting, "v1alpha2")
		wantNoFix(t, u.finds("finalizer-stuck", c.Key("cert.example.com/orders/default/waiting")), "kubectl wait")
		u.clears(gone, "kubectl delete")
		u.clears(waiting, "kubectl patch")
		c.Until("the owner and its dependent to go", func() bool { return c.Gone("orders", "waiting") && c.Gone("cm", "of-waiting") })
	})

	scenario(t, cluster, "a built-in version was removed", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("upgraded")
		c.Kubectl("create", "pdb", "web", "-n", "upgraded", "--selector=app=web", "--min-available=1")
		c.Apply(`{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "accel"}, "spec": {}}`)
		c.Until("the budget's status", func() bool { return field(c, "pdb web -n upgraded", "{.status.observedGeneration}") == "1" })
		for _, old := range []struct{ key, version, get string }{
			{"poddisruptionbudgets/upgraded/web", "policy/v1alpha1", "/apis/policy/v1/namespaces/upgraded/poddisruptionbudgets/web"},
			{"deviceclasses/accel", "resource.k8s.io/v1alpha3", "/apis/resource.k8s.io/v1/deviceclasses/accel"},
		} {
			var envelope runtime.Unknown
			check(t, envelope.Unmarshal(u.Dump()[c.Key(old.key)][4:]))
			envelope.APIVersion = old.version
			value, err := envelope.Marshal()
			check(t, err)
			u.write(c.Key(old.key), append([]byte("k8s\x00"), value...))
			if _, err := c.TryKubectl("get", "--raw", old.get); err == nil {
				t.Fatalf("the API server still reads %s", old.version)
			}
			f := u.finds("version-dropped", c.Key(old.key))
			wantSaid(t, f, old.version)
			u.paste(f.Fixes[0].Command, 0)
			u.clears(f, "etcdrescue delete")
		}
	})
}

func stoppedControllers(t *testing.T, c *rig.Cluster, u tool) {
	c.AddNamespace("capped")
	c.AddNamespace("leaving")
	c.Kubectl("create", "quota", "pods", "-n", "capped", "--hard=pods=1")
	c.Until("the quota's status", func() bool { return field(c, "quota pods -n capped", "{.status.used.pods}") == "0" })
	c.AddPod(rig.NewPod("capped", "one", "node-a"))

	flags := []string{"--allocate-node-cidrs=true", "--cluster-cidr=10.40.0.0/16"}
	mirror := rig.NewPod("kube-system", "kube-controller-manager-node-a", "node-a")
	mirror.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	mirror.Spec.Containers[0].Command = append([]string{"kube-controller-manager", "--leader-elect=true"}, flags...)
	c.AddPod(mirror)
	c.AddNode("node-z")
	c.Kubectl("patch", "node", "node-z", "-p", `{"spec": {"podCIDR": "10.99.1.0/24", "podCIDRs": ["10.99.1.0/24"]}}`)
	u.reports("note", "address-out-of-range", c.Key("minions/node-z"))

	c.StopControllers()
	wantOutput(t, c.CrashControllers(append(flags, "--leader-elect-lease-duration=60s", "--leader-elect-renew-deadline=50s")...), "10.99.1.0/24")
	c.Kubectl("delete", "pod", "one", "-n", "capped", "--grace-period=0", "--force")
	c.Kubectl("delete", "ns", "leaving", "--wait=false")
	if early := u.finds("namespace-stuck", c.Key("namespaces/leaving")); strings.Contains(early.Summary, "has stopped") {
		t.Fatalf("the Lease has not expired, and yet: %s", early.Summary)
	}

	lease := u.finds("control-plane-down", c.Key("leases/kube-system/kube-controller-manager"))
	node, quota := u.finds("address-out-of-range", c.Key("minions/node-z")), u.finds("quota-stale", c.Key("resourcequotas/capped/pods"))
	namespace := u.finds("namespace-stuck", c.Key("namespaces/leaving"))
	wantSaid(t, node, "podCIDR")
	wantSaid(t, quota, "1 of 1 as used")
	wantSaid(t, namespace, "kube-controller-manager has stopped")
	wantBlocker(t, lease, node.Key)
	wantBlocker(t, quota, lease.Key)
	wantBlocker(t, namespace, lease.Key)
	wantNoFix(t, namespace, "kubectl wait", "/finalize", "etcdrescue delete")
	u.clears(node, "etcdrescue edit")

	c.StartControllers(flags...)
	c.Until("all of it to clear", func() bool {
		problems := u.problems()
		return problems[lease.Key] == "" && problems[quota.Key] == "" && c.Gone("ns", "leaving") && field(c, "quota pods -n capped", "{.status.used.pods}") == "0"
	})
	c.Until("the node's new range", func() bool { return strings.HasPrefix(field(c, "node node-z", "{.spec.podCIDR}"), "10.40.") })
}
