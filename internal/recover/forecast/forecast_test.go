package forecast_test

import (
	"cmp"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const (
	crd     = "apiextensions.k8s.io/customresourcedefinitions/dbs.example.com"
	defined = crd + " {spec: {group: example.com, scope: Namespaced, names: {plural: dbs, kind: DB}, versions: [{name: v1, served: true, storage: true}]}}\n"
	db      = "example.com/dbs/shop/main"
	claim   = "persistentvolumeclaims/shop/data"
	disk    = "persistentvolumes/disk"
	mounts  = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]"
	dying   = "namespaces/shop {metadata: {$stuck}, spec: {finalizers: [kubernetes]}}\n"
	hook    = "validatingwebhookconfigurations/policy"
	dead    = hook + ` {webhooks: [{name: p, clientConfig: {service: {namespace: shop, name: gone}},` +
		` rules: [{operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims]}]}]}` + "\n"
	// anyPod shows that pods are kept in this etcd.
	anyPod = "pods/kube-system/proxy {}\n"
)

// blaming is a terminating namespace whose condition quotes the webhook p.
func blaming(words string) string { return failingWith(words + ` "p"`) }

func failingWith(message string) string {
	return fmt.Sprintf("namespaces/shop {metadata: {$stuck}, spec: {finalizers: [kubernetes]}, "+
		"status: {conditions: [{type: NamespaceDeletionContentFailure, status: \"True\", message: %q}]}}\n", message)
}

var blamingPolicy = failingWith("ValidatingAdmissionPolicy 'keep' with binding 'b' denied request") +
	`validatingadmissionpolicies/keep {spec: {matchConstraints: {resourceRules: [{operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: ["*"]}]}}}
	validatingadmissionpolicybindings/b {spec: {policyName: keep, validationActions: [Deny]}}` + "\n"

func ownedBy(owners ...string) string {
	var refs []string
	for _, owner := range owners {
		kind, name, _ := strings.Cut(owner, "/")
		apiVersion := cmp.Or(map[string]string{"DB": "example.com/v1", "StatefulSet": "apps/v1"}[kind], "v1")
		refs = append(refs, fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %[3]s, controller: true, blockOwnerDeletion: true}", apiVersion, kind, name))
	}
	return "ownerReferences: [" + strings.Join(refs, ", ") + "]"
}

// bound is the claim data, with more metadata, on the volume disk.
func bound(policy, metadata string) string {
	return boundAs("data", "disk", policy, metadata)
}

func boundAs(claim, volume, policy, metadata string) string {
	return fmt.Sprintf(`persistentvolumeclaims/shop/%[1]s {metadata: {finalizers: [kubernetes.io/pvc-protection], %[4]s}, spec: {volumeName: %[2]s}}
		persistentvolumes/%[2]s {spec: {persistentVolumeReclaimPolicy: %[3]s, claimRef: {namespace: shop, name: %[1]s, uid: %[1]s}}}
		`, claim, volume, policy, metadata)
}

func statefulSet(replicas int, whenScaled string) string {
	return fmt.Sprintf("statefulsets/shop/db {spec: {replicas: %d, persistentVolumeClaimRetentionPolicy: {whenScaled: %s}, volumeClaimTemplates: [{metadata: {name: data}}]}}\n", replicas, whenScaled)
}

func replica(n int) string {
	return fmt.Sprintf("pods/shop/db-%d {metadata: {%s}, spec: {nodeName: alive, volumes: [{name: v, persistentVolumeClaim: {claimName: data-db-%[1]d}}]}}\n",
		n, ownedBy("StatefulSet/db")) + boundAs(fmt.Sprint("data-db-", n), fmt.Sprint("disk-", n), "Delete", "")
}

// change reads "VERB KEY [FINALIZER]", or "write" and a line of a cluster.
func change(t *testing.T, index *cluster.Index, text string) forecast.Change {
	words := append(strings.Fields(text), "")
	key := "/registry/" + words[1]
	objects := []*cluster.Object{index.Get(key)}
	switch words[0] {
	case "write":
		return forecast.Change{Written: []*cluster.Object{clustertest.Index(t, strings.TrimPrefix(text, "write ")).Get(key)}}
	case "remove", "sweep", "orphan":
		return forecast.Change{Removed: objects, Sweep: words[0] != "remove", Orphan: words[0] == "orphan"}
	}
	verbs := map[string]forecast.Verb{
		"delete": forecast.Delete, "force": forecast.Force, "strip": forecast.RemoveFinalizer, "lift": forecast.Lift, "taint": forecast.Taint, "cancel": forecast.Cancel,
	}
	return forecast.Change{Requests: []forecast.Request{{Verb: verbs[words[0]], Object: objects[0], Finalizer: words[2]}}}
}

// digest gives the names of the objects that each kind of effect is on.
func digest(effects []forecast.Effect) string {
	names := map[forecast.Kind][]string{}
	for _, e := range effects {
		names[e.Kind] = append(names[e.Kind], e.Key[strings.LastIndex(e.Key, "/")+1:])
	}
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(names)) {
		parts = append(parts, strings.TrimSpace(string(kind)+" "+strings.Join(slices.Sorted(slices.Values(names[kind])), " ")))
	}
	return strings.Join(parts, "; ")
}

func TestRules(t *testing.T) {
	const (
		released = disk + " {metadata: {%s}, spec: {persistentVolumeReclaimPolicy: Delete, claimRef: {namespace: shop, name: gone, uid: gone}}}"
		token    = "secrets/shop/token {metadata: {annotations: {kubernetes.io/service-account.name: robot}}, type: kubernetes.io/service-account-token}\n"
		snapshot = "snapshot.storage.k8s.io/volumesnapshots/shop/nightly"
		shot     = snapshot + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, status: {boundVolumeSnapshotContentName: content}}\n" +
			"snapshot.storage.k8s.io/volumesnapshotcontents/content {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, spec: {deletionPolicy: %s}}\n"
		device = "resourceclaims/shop/gpu {metadata: {%s, finalizers: [resource.kubernetes.io/delete-protection]}, status: {reservedFor: [{uid: p}]}}\n"
		user   = "pods/shop/p {metadata: {%s}, spec: {nodeName: %s, " + mounts + "}}\n"
		attach = "volumeattachments/va {spec: {nodeName: %s, source: {persistentVolumeName: disk}}}\n"
	)
	owner := func(metadata string) string { return "configmaps/shop/a {metadata: {" + metadata + "}}\n" }
	child := func(name, metadata string, owners ...string) string {
		return fmt.Sprintf("configmaps/shop/%s {metadata: {%s, %s}}\n", name, ownedBy(owners...), metadata)
	}
	stuckDB := defined + db + " {apiVersion: example.com/v1, kind: DB, metadata: {$stuck, finalizers: [%s]}}\n" + bound("Delete", ownedBy("DB/main"))
	for name, test := range map[string]struct{ cluster, change, want string }{
		"a chain of owners":             {owner("") + child("b", "", "ConfigMap/a") + child("c", "", "ConfigMap/b"), "delete configmaps/shop/a", "deleted a b c"},
		"a second owner":                {owner("") + "secrets/shop/s {}\n" + child("b", "", "ConfigMap/a", "Secret/s"), "delete configmaps/shop/a", "deleted a"},
		"a second owner, unserved":      {owner("") + child("b", "", "ConfigMap/a", "DB/main"), "delete configmaps/shop/a", "deleted a; deleted-later b"},
		"a cycle of owners":             {child("a", "", "ConfigMap/b") + child("b", "", "ConfigMap/a"), "delete configmaps/shop/a", "deleted a b"},
		"an operator's finalizer":       {owner("finalizers: [x/y]") + child("b", "", "ConfigMap/a"), "delete configmaps/shop/a", "deleted-later a b; unknown a"},
		"kubectl overrides orphan":      {owner("finalizers: [orphan]") + child("b", "", "ConfigMap/a"), "delete configmaps/shop/a", "deleted a b"},
		"the collector heeds orphan":    {owner("") + child("b", "finalizers: [orphan]", "ConfigMap/a") + child("c", "", "ConfigMap/b"), "delete configmaps/shop/a", "deleted a b"},
		"a foreground owner is freed":   {owner("$stuck, finalizers: [foregroundDeletion]") + child("b", "$stuck, finalizers: [x/y]", "ConfigMap/a"), "strip configmaps/shop/b x/y", "cleanup-skipped b; deleted a b"},
		"an unreadable owner":           {"configmaps/shop/a raw torn\n" + child("b", "", "ConfigMap/a"), "sweep configmaps/shop/a", "deleted a b"},
		"an unreadable neighbour":       {owner("") + "secrets/shop/s raw k8s:enc:aescbc:v1:key1:noise", "delete configmaps/shop/a", "deleted a; unknown"},
		"a write with no owner left":    {"", "write " + child("b", "", "ConfigMap/a"), "deleted b"},
		"a cancelled dependent":         {owner("") + child("b", "$stuck, finalizers: [x/y]", "ConfigMap/a"), "cancel configmaps/shop/b", "leaked b"},
		"the last finalizer":            {fmt.Sprintf(stuckDB, "x/y"), "strip " + db + " x/y", "cleanup-skipped main; data-destroyed disk; deleted data disk main; unknown main"},
		"one finalizer of two":          {fmt.Sprintf(stuckDB, "x/y, x/z"), "strip " + db + " x/y", "cleanup-skipped main; data-at-risk disk; deleted-later data disk main"},
		"a retained volume":             {bound("Retain", ""), "delete " + claim, "deleted data"},
		"a recycled volume":             {bound("Recycle", ""), "delete " + claim, "data-destroyed disk; deleted data"},
		"a claim in use":                {bound("Delete", "") + fmt.Sprintf(user, "", "alive"), "delete " + claim, "data-at-risk disk; deleted-later data disk"},
		"its last pod is forced":        {bound("Delete", "$stuck") + fmt.Sprintf(user, "$stuck", "alive"), "force pods/shop/p", "data-destroyed disk; deleted data disk p; two-writers p"},
		"an unreadable volume":          {bound("Delete", "") + disk + " raw k8s:enc:aescbc:v1:key1:noise", "delete " + claim, "deleted data; unknown disk"},
		"a released volume is kept":     {fmt.Sprintf(released, "$stuck, finalizers: [x/y]"), "cancel " + disk, "data-destroyed disk; deleted-later disk; unknown disk"},
		"a released volume is labelled": {fmt.Sprintf(released, ""), "write " + fmt.Sprintf(released, "labels: {a: b}"), ""},
		"a namespace":                   {bound("Delete", "") + fmt.Sprintf(user, "", "alive"), "delete namespaces/shop", "data-destroyed disk; deleted data disk p shop; stopped p"},
		"a namespace with a held pod": {
			bound("Delete", "") + "pods/shop/p {metadata: {finalizers: [x/y]}}", "delete namespaces/shop", "data-at-risk disk; deleted-later data disk p shop; unknown p shop",
		},
		"a purge waits for its last pod": {
			dying + bound("Delete", "") + "pods/shop/p {metadata: {$stuck, finalizers: [x/y]}}", "strip pods/shop/p x/y", "cleanup-skipped p; data-destroyed disk; deleted data disk p shop",
		},
		"and for one of two": {
			dying + bound("Delete", "") + "pods/shop/p {metadata: {$stuck, finalizers: [x/y]}}\npods/shop/q {metadata: {$stuck, finalizers: [x/y]}}",
			"strip pods/shop/p x/y", "cleanup-skipped p; data-at-risk disk; deleted p",
		},
		"a purge waits for an unreadable value": {dying + bound("Delete", "") + "persistentvolumeclaims/shop/torn raw torn", "write persistentvolumeclaims/shop/torn {}", "data-destroyed disk; deleted data disk shop torn"},
		"a namespace's key alone":               {owner(""), "remove namespaces/shop", "deleted shop"},
		"a namespace, swept":                    {owner(""), "sweep namespaces/shop", "deleted a shop"},
		"a dead webhook holds a claim":          {dead + bound("Delete", ""), "delete namespaces/shop", "data-at-risk disk; deleted-later data disk shop"},
		"it fails kubectl":                      {dead + bound("Delete", ""), "delete " + claim, "data-at-risk disk; deleted-later data disk; refused data"},
		"a system namespace":                    {"", "delete namespaces/kube-system", "refused kube-system"},
		"it is lifted":                          {dying + dead + bound("Delete", ""), "lift " + hook, "data-destroyed disk; deleted data disk shop"},
		"it is removed":                         {dying + dead + bound("Delete", ""), "remove " + hook, "data-destroyed disk; deleted data disk policy shop"},
		"it is edited away":                     {dying + dead + bound("Delete", ""), "write " + hook + " {}", "data-destroyed disk; deleted data disk shop"},
		"it fails open, and is still quoted": {
			blaming("failed calling webhook") + dead + bound("Delete", ""), "write " + strings.Replace(dead, "name: p,", "name: p, failurePolicy: Ignore,", 1),
			"data-destroyed disk; deleted data disk shop",
		},
		"it is pointed elsewhere, and is still quoted": {
			blaming("failed calling webhook") + dead + bound("Delete", ""), "write " + strings.Replace(dead, "service: {namespace: shop, name: gone}", `url: "https://new"`, 1),
			"data-destroyed disk; deleted data disk shop",
		},
		"it is edited, and stays dead": {blaming("failed calling webhook") + dead + bound("Delete", ""), "write " + dead, ""},
		"a policy that is quoted goes": {
			blamingPolicy + bound("Delete", ""), "remove validatingadmissionpolicies/keep", "data-destroyed disk; deleted data disk keep shop",
		},
		"it selects other namespaces": {
			strings.Replace(dead, "name: p,", "name: p, namespaceSelector: {matchLabels: {a: b}},", 1) + bound("Delete", ownedBy("ConfigMap/gone")) + "namespaces/shop deleted", "lift " + hook, "",
		},
		"it held nothing":       {dead + bound("Delete", ""), "lift " + hook, ""},
		"a scale-down":          {statefulSet(3, "Delete") + replica(0) + replica(1) + replica(2), "write " + statefulSet(1, "Delete"), "data-destroyed disk-1 disk-2; deleted data-db-1 data-db-2 db-1 db-2 disk-1 disk-2; stopped db-1 db-2; unknown db"},
		"one that keeps claims": {statefulSet(1, "Retain") + replica(0), "write " + statefulSet(0, "Retain"), "deleted db-0; stopped db-0; unknown db"},
		"a replica is forced":   {statefulSet(1, "Delete") + replica(0), "force pods/shop/db-0", "deleted db-0; recreated db-0; stopped db-0; two-writers db-0"},
		"an ephemeral volume": {
			boundAs("p-v", "disk", "Delete", ownedBy("Pod/p")) + "pods/shop/p {spec: {volumes: [{name: v, ephemeral: {}}]}}", "delete pods/shop/p", "data-destroyed disk; deleted disk p p-v",
		},
		"a node":               {clustertest.Lost + "pods/shop/p {spec: {nodeName: lost}}", "delete minions/lost", "deleted lost p; stopped p"},
		"a taint":              {clustertest.Lost + "pods/shop/p {spec: {nodeName: lost}}\npods/shop/q {spec: {nodeName: lost, tolerations: [{operator: Exists}]}}", "taint minions/lost", "deleted p; stopped p"},
		"a pod on a lost node": {clustertest.Lost + "pods/shop/p {spec: {nodeName: lost}}", "delete pods/shop/p", "deleted-later p"},
		"an attachment":        {bound("Delete", "") + fmt.Sprintf(user, "", "alive") + fmt.Sprintf(attach, "alive"), "delete pods/shop/p", "deleted p va; stopped p"},
		"a token":              {"serviceaccounts/shop/robot {}\n" + token, "sweep serviceaccounts/shop/robot", "deleted robot token"},
		"a token comes first":  {"", "write " + token, "deleted token"},
		"endpoints":            {"services/specs/shop/db {spec: {clusterIP: 10.0.0.9}}\nservices/endpoints/shop/db {}", "sweep services/specs/shop/db", "deleted db db; leaked db"},
		"a mirrored slice":     {"services/endpoints/shop/db {}\nendpointslices/shop/db-1 {metadata: {" + ownedBy("Endpoints/db") + "}}", "orphan services/endpoints/shop/db", "deleted db db-1"},
		"a snapshot":           {fmt.Sprintf(shot, "Delete"), "delete " + snapshot, "data-destroyed content; deleted content nightly; unknown content nightly"},
		"a retained one":       {fmt.Sprintf(shot, "Retain"), "delete " + snapshot, "deleted nightly; unknown nightly"},
		"a device in use":      {"pods/shop/p {}\n" + fmt.Sprintf(device, "labels: {}"), "delete resourceclaims/shop/gpu", "deleted-later gpu"},
		"a device is freed":    {"pods/shop/p {}\n" + fmt.Sprintf(device, "$stuck"), "delete pods/shop/p", "deleted gpu p"},
		"pods are elsewhere":   {"pods/kube-system/proxy deleted\n" + bound("Delete", "$stuck"), "delete " + claim, "data-at-risk disk; deleted-later data disk; unknown data"},
	} {
		t.Run(name, func(t *testing.T) {
			index := clustertest.Index(t, anyPod+test.cluster)
			effects := forecast.New(index).Run(change(t, index, test.change)).Effects()
			if got := digest(effects); got != test.want {
				t.Errorf("got  %s\nwant %s\n%v", got, test.want, effects)
			}
		})
	}
}

// chain is n ConfigMaps that each own the next.
func chain(t testing.TB, n int) *cluster.Index {
	index := clustertest.Index(t, anyPod)
	objects := make([]*cluster.Object, n)
	for i := range objects {
		ref := registry.Ref{Resource: registry.ConfigMaps, Namespace: "shop", Name: strconv.Itoa(i)}
		objects[i] = &cluster.Object{Key: index.Key(ref), Ref: ref, UID: types.UID(ref.Name)}
		if i > 0 {
			objects[i].Owners = []registry.Owner{{APIVersion: "v1", Kind: "ConfigMap", Name: objects[i-1].Name, UID: objects[i-1].UID}}
		}
	}
	return index.With(objects, nil)
}

func TestALongChainNeedsNoDeepStack(t *testing.T) {
	defer debug.SetMaxStack(debug.SetMaxStack(1 << 20))
	const n = 20_000
	index := chain(t, n)
	for _, text := range []string{"delete configmaps/shop/0", "sweep configmaps/shop/0"} {
		if got := len(forecast.New(index).Run(change(t, index, text)).Departures); got != n {
			t.Errorf("%s takes %d objects, want %d", text, got, n)
		}
	}
}

func TestFindingTopOwnersTakesLinearWork(t *testing.T) {
	clustertest.RequireLinear(t, func(n int) func() {
		// Each ConfigMap controls the next one, and a pod.
		var text strings.Builder
		text.WriteString("configmaps/shop/c0 {}\n")
		for i := range n {
			owned := fmt.Sprintf("{metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: c%d, uid: c%[1]d, controller: true}]}}", i)
			fmt.Fprintf(&text, "configmaps/shop/c%d %s\npods/shop/p%[1]d %[2]s\n", i+1, owned)
		}
		index := clustertest.Index(t, text.String())
		return func() {
			remarks := forecast.New(index).Run(forecast.Change{Removed: index.All(registry.Pods)}).Remarks()
			if len(remarks) != 2 || !strings.HasPrefix(remarks[0].Text, "ConfigMap c0 will replace") {
				t.Fatalf("want c0 as the top owner of every pod, got %v", remarks)
			}
		}
	})
}

func BenchmarkBulkDelete(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		index := chain(b, n)
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			for b.Loop() {
				forecast.New(index).Run(forecast.Change{Removed: index.All(registry.ConfigMaps), Sweep: true}).Effects()
			}
		})
	}
}
