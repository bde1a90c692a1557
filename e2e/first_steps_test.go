//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

const unsafeDeleteGate = "--feature-gates=AllowUnsafeMalformedObjectDeletion=true"

// TestOnceFirstSteps stages incidents that are easily misread, and runs the step that scan prints. No kubelet is played, as that
// would list a flood of pods twice a second.
func TestOnceFirstSteps(t *testing.T) {
	cluster := rig.Start(t, rig.Options{APIFlags: []string{unsafeDeleteGate}})
	cluster.AddNode("node-a")
	scenario(t, cluster, "a mass deletion", massDeletion)
	scenario(t, cluster, "owners in a cycle", ownersInACycle)
	scenario(t, cluster, "the API removes an unreadable object", unreadableThroughTheAPI)
	scenario(t, cluster, "a flood of evicted pods", evictedPods)
}

func massDeletion(t *testing.T, c *rig.Cluster, u tool) {
	c.AddNamespace("shop")
	for i := range 12 {
		c.AddConfigMap("shop", fmt.Sprint("settings-", i))
	}
	u.says(0, "scan", "No problems in")
	c.Kubectl("delete", "configmaps", "--all", "-n", "shop")

	const verdict = "Nothing is stuck, but there was a burst of deletions"
	for _, flags := range []string{"", "-n shop", "--snapshot " + u.snapshot()} {
		u.says(0, "scan "+flags, "At least 12 objects have been deleted", "in shop: configmaps (12)", verdict)
		next := u.reports("note", "deletion-burst", c.Prefix+"/", flags).Fixes[0].Command
		if strings.Contains(next, "--snapshot") != strings.Contains(flags, "--snapshot") {
			t.Fatalf("scan %s leads to %s", flags, next)
		}
		wantOutput(t, u.paste(next, 0), "settings-")
	}
	u.says(0, "scan -n default", "No problems in")

	path := filepath.Join(t.TempDir(), "report.html")
	u.says(0, "report --out "+path, verdict, "etcdrescue timeline --deleted")
	page, err := os.ReadFile(path)
	check(t, err)
	wantOutput(t, string(page), `<header class="shaken"> <h1>`+verdict, "At least 12 objects", `<a href="#timeline">timeline</a>`)
}

func ownersInACycle(_ *testing.T, c *rig.Cluster, u tool) {
	c.AddConfigMap("default", "hen")
	c.AddConfigMap("default", "egg")
	for name, owner := range map[string]string{"hen": "egg", "egg": "hen"} {
		c.Kubectl("patch", "cm", name, "-p", fmt.Sprintf(`{"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": %q, "uid": %q, "blockOwnerDeletion": true}]}}`,
			owner, field(c, "cm "+owner, "{.metadata.uid}")))
	}
	// The garbage collector breaks the cycle if it gets to the second before kubectl does.
	resume := c.PauseControllers()
	c.Kubectl("delete", "cm", "hen", "egg", "--cascade=foreground", "--wait=false")
	resume()
	c.AwaitControllers()
	u.says(3, "scan --stuck-after 0s -n default", "in a cycle of owners", "own each other", "2 problems from 1 root cause", "Breaks the cycle")
	u.fixes("finalizer-stuck", c.Key("configmaps/default/hen"), "kubectl patch")
	c.Until("both to go", func() bool { return c.Gone("cm", "hen", "egg") })
}

func unreadableThroughTheAPI(t *testing.T, c *rig.Cluster, u tool) {
	notes := rig.CRD{Group: "memo.example.com", Plural: "notes", Kind: "Note", ClusterScoped: true}
	c.AddCRD(notes)
	c.AddCustomResource(notes, "", "torn")
	c.AddConfigMap("default", "torn")
	c.UnreadableValue("edge", "front")
	keys := []string{c.Key("memo.example.com/notes/torn"), c.Key("configmaps/default/torn")}
	for _, key := range keys {
		value := u.get(key).Kvs[0].Value
		u.write(key, value[:len(value)/2])
	}
	keys = append(keys, c.Key("ingress/edge/front"))
	wantNoFix(t, u.finds("value-unreadable", keys[0]), "--raw")

	// This is how a kubelet shows the API server's command line.
	mirror := rig.NewPod("kube-system", "kube-apiserver-node-a", "node-a")
	mirror.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "x"}
	mirror.Spec.Containers[0].Command = []string{"kube-apiserver", unsafeDeleteGate}
	c.AddPod(mirror)
	for _, key := range keys {
		f := u.finds("value-unreadable", key)
		wantOutput(t, f.Fixes[len(f.Fixes)-1].Risk, "no backup")
		u.clears(f, "kubectl delete --raw")
	}

	lost := c.Key("secrets/edge/lost")
	u.write(lost, []byte("k8s:enc:aescbc:v1:retired:"+strings.Repeat("?", 48)))
	f := u.finds("value-locked", lost, "--encryption-config", encryptSecrets(t, "current"))
	u.paste(f.Fixes[len(f.Fixes)-1].Command, 0)
	if len(u.get(lost).Kvs) > 0 {
		t.Fatal("the Secret whose key is lost is still there")
	}
	c.Until("lists to work", func() bool {
		_, err := c.TryKubectl("get", "ingress,configmaps,notes,secrets", "-A")
		return err == nil
	})
}

func evictedPods(t *testing.T, c *rig.Cluster, u tool) {
	const evicted, first = 5000, "front-00000"
	c.AddNamespace("web")
	for _, name := range []string{"runs", first} {
		pod := rig.NewPod("web", name, "node-a")
		pod.Labels = map[string]string{"app": "front"}
		c.AddPod(pod)
	}
	c.Kubectl("patch", "pod", first, "-n", "web", "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Failed", "reason": "Evicted", "containerStatuses": null}}`)
	// The others are copies of what the API server stored, which takes far less time than evicting each.
	stored, uid := string(u.get(c.Key("pods/web", first)).Kvs[0].Value), field(c, "pod "+first+" -n web", "{.metadata.uid}")
	u.putMany(evicted, func(i int) clientv3.Op {
		name := fmt.Sprintf("front-%05d", i)
		return clientv3.OpPut(c.Key("pods/web", name), strings.NewReplacer(first, name, uid, fmt.Sprintf("%s%05d", uid[:len(uid)-5], i)).Replace(stored))
	})

	var planned result
	u.decode("delete pods -n web -l app=front --field-selector status.phase=Failed --dry-run", &planned, 0)
	if len(planned.Changes) != evicted || slices.ContainsFunc(planned.Changes, func(c struct{ Action, Key string }) bool { return strings.HasSuffix(c.Key, "/runs") }) {
		t.Fatalf("--field-selector plans %d changes, want the %d evicted pods", len(planned.Changes), evicted)
	}
	f := u.reports("note", "space-low", c.Key("pods")+"/")
	wantSaid(t, f, "5000 in web have finished or were evicted")
	wantNoFix(t, f, "--all")
	u.clears(f, "--finding space-low")
	if left := u.get(c.Key("pods/web")+"/", clientv3.WithPrefix()).Kvs; len(left) != 1 || string(left[0].Key) != c.Key("pods/web/runs") {
		t.Fatalf("%d pods are left, want the one that runs", len(left))
	}
}
