package plan_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestWhereACopyMayGo(t *testing.T) {
	past := clustertest.Index(t, "configmaps/shop/c {data: {a: old}}")
	const marked = "namespaces/look {metadata: {annotations: {etcdrescue/copy-of: shop}}}\n"
	for name, test := range map[string]struct {
		now     string
		options plan.Options
		want    string
	}{
		"a new namespace":       {now: "", want: "create configmaps/look/c | create namespaces/look"},
		"an earlier copy":       {now: marked, want: "create configmaps/look/c"},
		"a copy of another":     {now: "namespaces/look {metadata: {annotations: {etcdrescue/copy-of: blog}}}", options: accepting(plan.Conflict, ""), want: "conflict"},
		"a copy that is purged": {now: "namespaces/look {metadata: {$stuck, annotations: {etcdrescue/copy-of: shop}}}", want: "conflict"},
		"over a changed copy":   {now: marked + "configmaps/look/c {data: {a: new}}", want: "conflict"},
		"with --overwrite":      {now: marked + "configmaps/look/c {data: {a: new}}", options: plan.Options{Overwrite: true}, want: "update configmaps/look/c"},
	} {
		request := plan.Restore{From: past, Targets: key("namespaces/shop"), ToNamespace: "look"}
		if got := outcome(t, clustertest.Index(t, test.now), request, test.options); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestACopySaysWhatItsPodsWouldShare(t *testing.T) {
	past := clustertest.Index(t, "deployments/shop/web {spec: {template: {spec: {hostNetwork: true, volumes: [{name: media, nfs: {server: s}}, {name: tmp, emptyDir: {}}]}}}}")
	p, err := plan.Make(t.Context(), past, plan.Restore{From: past, Targets: key("namespaces/shop"), ToNamespace: "look"}, plan.Options{}, plan.Progress{})
	const want = "deployment/web -n look would share with the original: ports on the node, the nfs volume media."
	if err != nil || !strings.Contains(strings.Join(p.Consequences, "\n"), want) {
		t.Fatalf("%v, %+v", err, p)
	}
}

func TestAFieldMeetsTheGuards(t *testing.T) {
	const retained = "persistentvolumes/disk {spec: {persistentVolumeReclaimPolicy: Retain, claimRef: {namespace: shop, name: gone, uid: gone}}}"
	for name, test := range map[string]struct{ past, now, key, field, want string }{
		"a node port that another has taken": {
			"services/specs/shop/a {spec: {ports: [{nodePort: 30001}]}}",
			"services/specs/shop/a {spec: {ports: [{nodePort: 30002}]}}\nservices/specs/shop/b {spec: {ports: [{nodePort: 30001}]}}",
			"services/specs/shop/a", "spec.ports[0].nodePort", "conflict",
		},
		"a policy that erases a released disk": {
			strings.Replace(retained, "Retain", "Delete", 1), retained, "persistentvolumes/disk", "spec.persistentVolumeReclaimPolicy", "volume-reclaim",
		},
		"an owner that has gone": {"secrets/shop/s {metadata: {" + owned + "}}", "secrets/shop/s {}", "secrets/shop/s", "metadata.ownerReferences", "conflict"},
		"another object's UID":   {"secrets/shop/s {}", "secrets/shop/s {metadata: {uid: new}}", "secrets/shop/s", "metadata", "error: the edit is not safe: it changes metadata.uid"},
		"an encrypted source":    {"secrets/shop/s" + locked, "secrets/shop/s {}", "secrets/shop/s", "data", "unverifiable"},
		"part of an item that has gone": {
			"pods/shop/p {spec: {containers: [{name: a}, {name: b, image: i}]}}", "pods/shop/p {spec: {containers: [{name: a}]}}", "pods/shop/p", "spec.containers[name=b].image",
			"error: pod/p -n shop: only one side has spec.containers[name=b], so that item can only be restored whole",
		},
	} {
		request := plan.Restore{From: clustertest.Index(t, test.past), Targets: key(test.key), Fields: []string{test.field}}
		if got := outcome(t, clustertest.Index(t, test.now), request, plan.Options{}); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestUndoRemovesWhatControllersMadeSinceAndNothingOlder(t *testing.T) {
	const deployment, set = "deployments/shop/web {}\n", "replicasets/shop/web-1 {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: web, controller: true}]}}\n"
	for now, want := range map[string]string{deployment + set: "delete deployments/shop/web, delete replicasets/shop/web-1", set + deployment: "conflict"} {
		index := clustertest.Index(t, now)
		written, err := index.Store.Get(t.Context(), "/registry/deployments/shop/web")
		if err != nil {
			t.Fatal(err)
		}
		undo := plan.Undo{Cluster: index.Identity(), Entries: []backup.Entry{{Action: backup.Create, Key: written.Key, UID: "web", After: written}}}
		if got := outcome(t, index, undo, plan.Options{}); got != want {
			t.Errorf("%sgot %s, want %s", now, got, want)
		}
	}
}
