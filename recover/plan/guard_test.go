package plan_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const (
	volume      = "persistentvolumes/disk {spec: {persistentVolumeReclaimPolicy: %s, claimRef: {namespace: shop, name: data, uid: data}}}\n"
	claim       = "persistentvolumeclaims/shop/data {metadata: {$stuck, finalizers: [x/y]}, spec: {volumeName: disk}}\n"
	user        = "pods/shop/p {metadata: {$stuck}, spec: {nodeName: %s, volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]}}\n"
	attach      = "volumeattachments/va {spec: {nodeName: %s, source: {persistentVolumeName: disk}}, status: {attached: true}}\n"
	owner       = "deployments/shop/web {metadata: {$stuck, finalizers: [%s]}}\n"
	owned       = "ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: web}]"
	account     = "serviceaccounts/shop/robot {}\nsecrets/shop/token {metadata: {annotations: {kubernetes.io/service-account.name: robot}}, type: kubernetes.io/service-account-token}\n"
	released    = "persistentvolumes/disk {metadata: {$stuck, finalizers: [x/y]}, spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: shop, name: gone, uid: gone}}}\n"
	snapshotKey = "snapshot.storage.k8s.io/volumesnapshots/shop/nightly"
	contentKey  = "snapshot.storage.k8s.io/volumesnapshotcontents/content"
	snapshot    = snapshotKey + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {$stuck}, status: {boundVolumeSnapshotContentName: content}}\n" +
		contentKey + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, spec: {deletionPolicy: Delete}}\n"
	locked = " raw k8s:enc:aescbc:v1:key1:noise\n"
)

var (
	kept, armed = claim + fmt.Sprintf(volume, "Retain"), claim + fmt.Sprintf(volume, "Delete")
	lostUser    = clustertest.Lost + kept + fmt.Sprintf(user, "lost") + fmt.Sprintf(attach, "lost")
)

func key(path string) []registry.Target { return []registry.Target{{Key: "/registry/" + path}} }

func deleting(path string) plan.Request { return plan.Delete{Targets: key(path)} }

func accepting(guard plan.Guard, key string) plan.Options {
	return plan.Options{Accept: []plan.Acceptance{{Guard: guard, Key: key}}}
}

// outcome is the standing objections or, if there are none, the stages.
func outcome(t *testing.T, index *cluster.Index, request plan.Request, options plan.Options) string {
	t.Helper()
	p, err := plan.Make(t.Context(), index, request, options, plan.Progress{})
	if err != nil {
		return "error: " + err.Error()
	}
	var parts []string
	for _, objection := range p.Objections {
		parts = append(parts, string(objection.Guard))
	}
	if len(parts) > 0 {
		return strings.Join(slices.Compact(parts), " ")
	}
	for _, stage := range p.Stages {
		var changes []string
		for _, change := range stage {
			changes = append(changes, string(change.Action)+" "+strings.TrimPrefix(change.Key, "/registry/"))
		}
		parts = append(parts, strings.Join(changes, ", "))
	}
	return strings.Join(parts, " | ")
}

func TestRemovals(t *testing.T) {
	none, fenced, retain := plan.Options{}, plan.Options{Fenced: []string{"lost"}}, plan.Options{RetainVolumes: true}
	for name, test := range map[string]struct {
		cluster string
		request plan.Request
		options plan.Options
		want    string
	}{
		"a healthy object":               {"secrets/shop/s {}", deleting("secrets/shop/s"), none, "not-stuck"},
		"accepted for that key":          {"secrets/shop/s {}", deleting("secrets/shop/s"), accepting(plan.NotStuck, "/registry/secrets/shop/s"), "delete secrets/shop/s"},
		"accepted for another key":       {"secrets/shop/s {}", deleting("secrets/shop/s"), accepting(plan.NotStuck, "/registry/secrets/shop/t"), "not-stuck"},
		"a running pod":                  {fmt.Sprintf(user, "alive"), deleting("pods/shop/p"), none, "node-alive"},
		"a finished pod":                 {"pods/shop/p {metadata: {$stuck}, spec: {nodeName: alive}, status: {phase: Failed}}", deleting("pods/shop/p"), none, "delete pods/shop/p"},
		"a running pod, as a dependent":  {fmt.Sprintf(owner, "x/y") + "pods/shop/p {metadata: {" + owned + "}, spec: {nodeName: alive}}", deleting("deployments/shop/web"), none, "node-alive"},
		"an orphan finalizer":            {fmt.Sprintf(owner, "orphan") + "pods/shop/p {metadata: {" + owned + "}, spec: {nodeName: alive}}", deleting("deployments/shop/web"), none, "update pods/shop/p, delete deployments/shop/web"},
		"a live node":                    {"", deleting("minions/alive"), accepting(plan.NotStuck, ""), "node-alive"},
		"a stateless pod on a lost node": {clustertest.Lost + "pods/shop/p {metadata: {$stuck}, spec: {nodeName: lost}}", deleting("pods/shop/p"), none, "delete pods/shop/p"},
		"a volume's pod on a lost node":  {lostUser, deleting("pods/shop/p"), accepting(plan.NodeUnfenced, ""), "node-unfenced"},
		"the same on a gone node":        {kept + fmt.Sprintf(user, "gone"), deleting("pods/shop/p"), none, "node-unfenced"},
		"fenced by the operator":         {lostUser, deleting("pods/shop/p"), fenced, "delete pods/shop/p, delete volumeattachments/va"},
		"fenced by the taint": {
			lostUser + "minions/lost {spec: {taints: [{key: node.kubernetes.io/out-of-service}]}, status: {conditions: [{type: Ready, status: Unknown}]}}",
			deleting("pods/shop/p"), none, "delete pods/shop/p, delete volumeattachments/va",
		},
		"a live node called fenced": {kept, deleting("persistentvolumeclaims/shop/data"), plan.Options{Fenced: []string{"alive"}}, "node-alive"},
		"a claim in use":            {kept + fmt.Sprintf(user, "alive"), deleting("persistentvolumeclaims/shop/data"), none, "volume-in-use"},
		"an attached volume":        {kept + fmt.Sprintf(attach, "alive"), deleting("persistentvolumes/disk"), accepting(plan.NotStuck, ""), "volume-in-use new-problem"},
		"a claim with data":         {armed, deleting("persistentvolumeclaims/shop/data"), none, "volume-reclaim"},
		"the same, by finalizer":    {armed, plan.RemoveFinalizer{Targets: key("persistentvolumeclaims/shop/data"), Finalizer: "x/y"}, none, "volume-reclaim"},
		"retained first": {
			armed + "namespaces/shop {metadata: {$stuck}}", deleting("namespaces/shop"), retain,
			"update persistentvolumes/disk | delete namespaces/shop | delete persistentvolumeclaims/shop/data",
		},
		"the last pod of a deleted claim": {
			armed + fmt.Sprintf(user, "gone"), deleting("pods/shop/p"), plan.Options{Fenced: []string{"gone"}, RetainVolumes: true},
			"update persistentvolumes/disk | delete pods/shop/p",
		},
		"the same, unretained": {
			strings.Replace(armed, "x/y", "kubernetes.io/pvc-protection", 1) + fmt.Sprintf(user, "gone"), deleting("pods/shop/p"), plan.Options{Fenced: []string{"gone"}}, "volume-reclaim",
		},
		"a volume that goes too": {armed, plan.Delete{Targets: slices.Concat(key("persistentvolumeclaims/shop/data"), key("persistentvolumes/disk"))},
			plan.Options{RetainVolumes: true, Accept: []plan.Acceptance{{Guard: plan.NotStuck}}}, "delete persistentvolumes/disk | delete persistentvolumeclaims/shop/data"},
		"a released volume is kept":          {released, plan.CancelDelete{Targets: key("persistentvolumes/disk")}, none, "volume-reclaim"},
		"the same, retained":                 {released, plan.CancelDelete{Targets: key("persistentvolumes/disk")}, retain, "update persistentvolumes/disk"},
		"a snapshot":                         {snapshot, deleting(snapshotKey), accepting(plan.NotStuck, ""), "volume-reclaim"},
		"a snapshot, retained":               {snapshot, deleting(snapshotKey), retain, "update " + contentKey + " | delete " + snapshotKey},
		"a claim's pods are elsewhere":       {strings.Replace(kept, "x/y", "kubernetes.io/pvc-protection", 1), deleting("persistentvolumeclaims/shop/data"), none, "unverifiable"},
		"a claim's volume is elsewhere":      {"persistentvolumeclaims/shop/data {metadata: {$stuck}, status: {phase: Bound}}", deleting("persistentvolumeclaims/shop/data"), none, "unverifiable"},
		"a token goes with its account":      {account, deleting("serviceaccounts/shop/robot"), accepting(plan.NotStuck, ""), "delete serviceaccounts/shop/robot, delete secrets/shop/token"},
		"a system namespace":                 {"namespaces/default {metadata: {$stuck}}", deleting("namespaces/default"), none, "protected"},
		"no API object":                      {"ranges/serviceips raw x", deleting("ranges/serviceips"), none, "protected"},
		"an encrypted target":                {"secrets/shop/s" + locked, deleting("secrets/shop/s"), none, "unverifiable"},
		"an encrypted Secret, swept":         {"secrets/gone/s" + locked, deleting("namespaces/gone"), none, "delete secrets/gone/s"},
		"an encrypted pod, swept":            {"pods/gone/p" + locked, deleting("namespaces/gone"), none, "unverifiable"},
		"a claim's encrypted volume":         {claim + "persistentvolumes/disk" + locked, deleting("persistentvolumeclaims/shop/data"), none, "unverifiable"},
		"an unreadable pod that was running": {fmt.Sprintf(user, "alive") + "pods/shop/p raw torn", deleting("pods/shop/p"), none, "node-alive"},
		"a prefix":                           {"secrets/shop/s {}", deleting("secrets/shop"), none, "error: the key /registry/secrets/shop was not found; a target is one exact key, never a prefix"},
		"one finalizer of two":               {fmt.Sprintf(owner, "x/y, x/z"), plan.RemoveFinalizer{Targets: key("deployments/shop/web"), Finalizer: "x/y"}, none, "update deployments/shop/web"},
		"the last, in the grace period":      {"pods/shop/p {metadata: {$inGrace, finalizers: [x/y]}, spec: {nodeName: alive}}", plan.RemoveFinalizer{Targets: key("pods/shop/p"), Finalizer: "x/y"}, none, "update pods/shop/p"},
		"a namespace's own finalizer": {
			"namespaces/shop {metadata: {$stuck}, spec: {finalizers: [kubernetes]}}\nsecrets/shop/s {}",
			plan.RemoveFinalizer{Targets: key("namespaces/shop"), Finalizer: "kubernetes"}, none, "delete namespaces/shop | delete secrets/shop/s",
		},
		"a cancelled namespace spares earlier deletions and started pods": {
			"namespaces/shop {metadata: {$justDeleted}}\nsecrets/shop/earlier {metadata: {$stuck}}\nsecrets/shop/s {metadata: {$justDeleted}}\npods/shop/p {metadata: {$justDeleted}, spec: {nodeName: alive}}",
			plan.CancelDelete{Targets: key("namespaces/shop")}, none, "update namespaces/shop, update secrets/shop/s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outcome(t, clustertest.Index(t, test.cluster), test.request, test.options); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestConsequencesAreSaid(t *testing.T) {
	index := clustertest.Index(t, armed+fmt.Sprintf(user, "alive")+`
		services/specs/shop/lb {metadata: {finalizers: [service.k8s.aws/resources]}, spec: {clusterIP: 10.0.0.9, ports: [{nodePort: 30009}]}}
		deployments/shop/web {}
		pods/shop/made {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: web, controller: true}]}}`)
	p, err := plan.Make(t.Context(), index, plan.Delete{Targets: slices.Concat(key("pods/shop/p"), key("pods/shop/made"), key("services/specs/shop/lb"))}, plan.Options{}, plan.Progress{})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"The data on pv/disk may be destroyed", "10.0.0.9", "30009", "target groups", "Deployment web will replace its pod"} {
		if said := fmt.Sprint(p.Consequences, p.Irreversible); !strings.Contains(said, want) {
			t.Errorf("it does not say %q: %s", want, said)
		}
	}
}

func TestWhatControllersWillDeleteIsCollateral(t *testing.T) {
	index := clustertest.Index(t, strings.Replace(armed, "x/y", "kubernetes.io/pvc-protection", 1)+fmt.Sprintf(user, "alive"))
	p, err := plan.Make(t.Context(), index, deleting("pods/shop/p"), plan.Options{}, plan.Progress{})
	if err != nil {
		t.Fatal(err)
	}
	if c := p.Collateral; len(c) != 2 || c[0].Key != "/registry/persistentvolumeclaims/shop/data" || c[1].Key != "/registry/persistentvolumes/disk" {
		t.Errorf("the collateral is %v", c)
	}
	if relies := p.Stages[0][0].Relies; p.Kubectl != "" || len(relies) != 1 || relies[0].Key != "/registry/persistentvolumes/disk" {
		t.Errorf("it offers %q, and relies on %v", p.Kubectl, relies)
	}
}

func TestRestores(t *testing.T) {
	const gone = "namespaces/shop deleted\n"
	disk := func(name, handle, mode string) string {
		return fmt.Sprintf("persistentvolumes/%s {spec: {accessModes: [%s], csi: {driver: d, volumeHandle: %s}}}", name, mode, handle)
	}
	web := "deployments/shop/web {}\nreplicasets/shop/web-1 {metadata: {" + owned + "}}\n"
	for name, test := range map[string]struct {
		past, now, target string
		options           plan.Options
		want              string
	}{
		"the namespace last, and nothing generated": {
			web + "events/shop/e {}\npods/shop/bare {}\npods/shop/made {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, uid: web-1, controller: true}]}}",
			gone, "namespaces/shop", plan.Options{}, "create deployments/shop/web, create pods/shop/bare, create replicasets/shop/web-1 | create namespaces/shop",
		},
		"dependents first, where controllers can write": {
			web + "secrets/shop/key {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, uid: web-1}]}}",
			"", "deployments/shop/web", plan.Options{}, "create secrets/shop/key | create replicasets/shop/web-1 | create deployments/shop/web",
		},
		"claims before their StatefulSet": {
			armed + "statefulsets/shop/db {}", "", "namespaces/shop", plan.Options{},
			"create persistentvolumes/disk | create persistentvolumeclaims/shop/data | create statefulsets/shop/db",
		},
		"a claim brings its volume and namespace": {armed, gone, "persistentvolumeclaims/shop/data", plan.Options{}, "create persistentvolumes/disk | create persistentvolumeclaims/shop/data | create namespaces/shop"},
		"a token after its account":               {account, gone, "namespaces/shop", plan.Options{}, "create serviceaccounts/shop/robot | create secrets/shop/token | create namespaces/shop"},
		"an object that exists":                   {"secrets/shop/s {}", "secrets/shop/s {metadata: {uid: new}}", "secrets/shop/s", plan.Options{}, "conflict"},
		"the same, accepted":                      {"secrets/shop/s {}", "secrets/shop/s {metadata: {uid: new}}", "secrets/shop/s", accepting(plan.Conflict, ""), ""},
		"the same, overwritten":                   {"secrets/shop/s {}", "secrets/shop/s {metadata: {uid: new}}", "secrets/shop/s", plan.Options{Overwrite: true}, "update secrets/shop/s"},
		"an unreadable object":                    {"secrets/shop/s {}", "secrets/shop/s raw torn", "secrets/shop/s", plan.Options{}, "update secrets/shop/s"},
		"a missing owner":                         {web, "", "replicasets/shop/web-1", plan.Options{}, "conflict"},
		"a conflict reaches dependents whose keys come first": {
			"secrets/shop/c {}\nsecrets/shop/b {metadata: {ownerReferences: [{apiVersion: v1, kind: Secret, name: c, uid: c}]}}\n" +
				"secrets/shop/a {metadata: {ownerReferences: [{apiVersion: v1, kind: Secret, name: b, uid: b}]}}\nsecrets/shop/d {}",
			"secrets/shop/c {metadata: {uid: new}}", "namespaces/shop", accepting(plan.Conflict, ""), "create secrets/shop/d",
		},
		"a taken disk":      {disk("old", "one", "ReadWriteOnce"), disk("new", "one", "ReadWriteOnce"), "persistentvolumes/old", plan.Options{}, "conflict"},
		"a shared disk":     {disk("old", "one", "ReadWriteMany"), disk("new", "one", "ReadWriteMany"), "persistentvolumes/old", plan.Options{}, "create persistentvolumes/old"},
		"another disk":      {disk("old", "one", "ReadWriteOnce"), disk("new", "two", "ReadWriteOnce"), "persistentvolumes/old", plan.Options{}, "create persistentvolumes/old"},
		"a taken node port": {"services/specs/shop/a {spec: {ports: [{nodePort: 30001}]}}", "services/specs/shop/b {spec: {ports: [{nodePort: 30001}]}}", "services/specs/shop/a", plan.Options{}, "conflict"},
		"a dying namespace": {"secrets/shop/s {}", "namespaces/shop {metadata: {$stuck}}", "secrets/shop/s", accepting(plan.Conflict, ""), "conflict"},
		"another cluster":   {"secrets/shop/s {}", "namespaces/kube-system {metadata: {uid: other}}", "secrets/shop/s", plan.Options{}, "other-cluster"},
		"an owned claim disarms its volume": {
			"deployments/shop/web {}\npersistentvolumeclaims/shop/data {metadata: {" + owned + "}, spec: {volumeName: disk}}\n" + fmt.Sprintf(volume, "Delete"),
			"deployments/shop/web {}\n" + fmt.Sprintf(volume, "Delete"), "persistentvolumeclaims/shop/data", plan.Options{},
			"update persistentvolumes/disk | create persistentvolumeclaims/shop/data",
		},
	} {
		t.Run(name, func(t *testing.T) {
			request := plan.Restore{From: clustertest.Index(t, test.past), File: "past.db", Targets: key(test.target)}
			if got := outcome(t, clustertest.Index(t, test.now), request, test.options); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestEdits(t *testing.T) {
	const free = "persistentvolumes/free {spec: {persistentVolumeReclaimPolicy: Retain, claimRef: {namespace: shop, name: gone, uid: gone}}}\n"
	index := clustertest.Index(t, armed+free+"secrets/shop/s {}")
	for _, test := range []struct{ path, patch, want string }{
		{"secrets/shop/s", "{type: Opaque}", "update secrets/shop/s"},
		{"secrets/shop/s", "[{op: add, path: /type, value: Opaque}]", "update secrets/shop/s"},
		{"secrets/shop/s", "{}", ""},
		{"secrets/shop/s", "{metadata: {name: t}}", "it changes metadata.name"},
		{"secrets/shop/s", "{metadata: {namespace: t}}", "it changes metadata.namespace"},
		{"secrets/shop/s", "{metadata: {uid: null}}", "it changes metadata.uid"},
		{"secrets/shop/s", "{apiVersion: apps/v1}", "has no type"},
		{"secrets/shop/s", "{tpye: Opaque}", `unknown field "tpye"`},
		{"secrets/shop/s", "{metadata: {" + owned + "}}", "conflict"},
		{"persistentvolumeclaims/shop/data", "{metadata: {deletionTimestamp: null}}", "use cancel-delete"},
		{"persistentvolumeclaims/shop/data", "{metadata: {finalizers: null}}", "volume-reclaim"},
		{"persistentvolumeclaims/shop/data", "{spec: {volumeName: free}}", "volume-reclaim"},
		{"persistentvolumes/free", "{spec: {persistentVolumeReclaimPolicy: Delete}}", "volume-reclaim"},
		{"persistentvolumes/disk", "{spec: {claimRef: {uid: other}}}", "volume-reclaim"},
	} {
		edit, err := plan.StartEdit(t.Context(), index.Store, key(test.path)[0])
		if err == nil {
			err = edit.Patch([]byte(test.patch))
		}
		if got := outcome(t, index, edit, plan.Options{}); err != nil || !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("%s: got %q, %v; want %q", test.patch, got, err, test.want)
		}
	}
}

func TestEveryReasonOfAGuardIsShown(t *testing.T) {
	index := clustertest.Index(t, kept+fmt.Sprintf(user, "alive")+fmt.Sprintf(attach, "alive"))
	for _, options := range []plan.Options{{}, accepting(plan.VolumeInUse, "")} {
		p, err := plan.Make(t.Context(), index, deleting("persistentvolumeclaims/shop/data"), options, plan.Progress{})
		if err != nil {
			t.Fatal(err)
		}
		shown := fmt.Sprint(p.Objections, p.Accepted)
		if strings.Count(shown, "is used by") != 1 || strings.Count(shown, "is attached to") != 1 {
			t.Errorf("with %+v it shows %s", options, shown)
		}
	}
}
