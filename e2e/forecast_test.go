//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
)

type printedFix struct {
	Command, Role string
	Effects       []forecast.Effect
}

func hasEffect(effects []forecast.Effect, kind forecast.Kind, key string) bool {
	return slices.ContainsFunc(effects, func(e forecast.Effect) bool { return e.Kind == kind && e.Key == key })
}

// printedFix finds the fix that explain gives with these words in its command.
func (u tool) printedFix(target, words string) printedFix {
	u.t.Helper()
	var explanation struct{ Fixes []printedFix }
	u.decode("explain --stuck-after 0s "+target, &explanation, 3)
	i := slices.IndexFunc(explanation.Fixes, func(fix printedFix) bool { return strings.Contains(fix.Command, words) })
	if i < 0 || (explanation.Fixes[i].Role == "required") != (i == 0) {
		u.t.Fatalf("no fix with %q, or the required step is not the first: %+v", words, explanation.Fixes)
	}
	return explanation.Fixes[i]
}

// goesAsForecast deletes an object with kubectl, and waits for all that explain said would go, which must include the keys.
func (u tool) goesAsForecast(target string, keys ...string) {
	u.t.Helper()
	var deletion struct{ Effects []forecast.Effect }
	u.decode("explain --if-deleted "+target, &deletion, 0)
	for _, key := range keys {
		if !hasEffect(deletion.Effects, forecast.Deleted, key) {
			u.t.Fatalf("%s is not forecast to go: %v", key, deletion.Effects)
		}
	}
	u.paste("kubectl delete --wait=false "+target, 0)
	u.Until("what was forecast to go", func() bool {
		left := u.Dump()
		return !slices.ContainsFunc(deletion.Effects, func(e forecast.Effect) bool { return e.Kind == forecast.Deleted && left[e.Key] != nil })
	})
}

// newGraph is an empty namespace, for a test to fill.
func newGraph(t *testing.T, c *rig.Cluster, disks, name string) *graph {
	g := &graph{c: c, name: name, disks: disks}
	g.create(t, g.object(t, "Namespace", name, "{metadata: {labels: {graph: "+name+"}}}"))
	return g
}

func (g *graph) awaitPhase(volume, phase string) {
	g.c.Until(volume+" to be "+phase, func() bool { return field(g.c, "pv "+volume, "{.status.phase}") == phase })
}

// addClaim binds the claim data to a new volume, and returns the volume's name.
func (g *graph) addClaim(t *testing.T, policy, metadata string) string {
	volume := g.addVolume(t, "data", policy)
	g.create(t, g.object(t, "PersistentVolumeClaim", "data", "{metadata: {"+metadata+"}, spec: "+claimSpec+"}"))
	g.awaitPhase(volume, "Bound")
	return volume
}

func (g *graph) awaitErased(volume string) {
	g.c.Until("the disk of "+volume+" to be erased", func() bool { return g.erased(volume) })
}

func (g *graph) wantKept(t *testing.T, volume string) {
	t.Helper()
	g.awaitPhase(volume, "Released")
	if wantField(t, g.c, "pv "+volume, "{.spec.persistentVolumeReclaimPolicy}", "Retain"); g.erased(volume) {
		t.Fatalf("the disk of %s was erased", volume)
	}
}

// runPrinted runs a fix that is forecast to erase a volume, with or without the required step, and sees what becomes of the disk.
func (g *graph) runPrinted(u tool, target, words, volume string, careful bool) {
	u.t.Helper()
	fix, required := u.printedFix(target, words), u.printedFix(target, "Retain")
	if !hasEffect(fix.Effects, forecast.DataDestroyed, g.c.Key("persistentvolumes", volume)) || u.printedFix(target, "cancel-delete").Role != "cancel" {
		u.t.Fatalf("the fix does not name the volume, or cancel-delete is not apart: %+v", fix)
	}
	if careful {
		u.paste(required.Command+" && "+fix.Command, 0)
		g.wantKept(u.t, volume)
	} else {
		u.paste(fix.Command, 0)
		g.awaitErased(volume)
	}
}

func ownerReference(owner *unstructured.Unstructured) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, blockOwnerDeletion: false}]", owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
}

const tokenOfRobot = "{type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: robot}}}"

// TestWhatControllersDoNext stages the harm that follows a change only by way of a controller.
func TestWhatControllersDoNext(t *testing.T) {
	cluster, disks := volumeCluster(t)
	// They mostly wait, so more of them run at once than -parallel would allow.
	var running sync.WaitGroup
	defer running.Wait()
	beside := func(name string, run func(t *testing.T, g *graph, u tool)) {
		running.Go(func() {
			scenario(t, cluster, name, func(t *testing.T, c *rig.Cluster, u tool) { run(t, newGraph(t, c, disks, name), u) })
		})
	}

	for _, careful := range []bool{true, false} {
		beside(fmt.Sprint("finalizer-", careful), func(t *testing.T, g *graph, u tool) {
			owner := g.create(t, g.object(t, "Widget", "db", "{metadata: {finalizers: ["+operatorFinalizer+"]}}"))
			volume, target := g.addClaim(t, "Delete", ownerReference(owner)), "widget/db -n "+g.name
			u.paste("kubectl delete --wait=false "+target, 0)
			if output := u.says(4, "remove-finalizer --finalizer "+operatorFinalizer+" "+target+confirmed, "volume-reclaim"); strings.Contains(output, "would do instead") {
				t.Fatalf("kubectl is offered as a way round the guard:\n%s", output)
			}
			g.runPrinted(u, target, "/metadata/finalizers/0", volume, careful)
		})

		beside(fmt.Sprint("webhook-", careful), func(t *testing.T, g *graph, u tool) {
			volume, target := g.addClaim(t, "Delete", ""), "validatingwebhookconfiguration/"+g.name
			g.create(t, g.object(t, "ValidatingWebhookConfiguration", g.name, deadWebhook(g.name)))
			g.c.Until("the webhook to fail requests", func() bool {
				_, err := g.c.TryKubectl("delete", "pvc", "data", "-n", g.name, "--dry-run=server")
				return err != nil
			})
			g.c.Kubectl("delete", "ns", g.name, "--wait=false")
			g.c.Until("the purge to fail", func() bool {
				return strings.Contains(field(g.c, "ns "+g.name, "{.status.conditions}"), "failed calling webhook")
			})
			u.refuses("volume-reclaim", "delete "+target)
			g.runPrinted(u, target, "Ignore", volume, careful)
		})
	}

	beside("scale-down", func(t *testing.T, g *graph, u tool) {
		volumes := []string{g.addVolume(t, "data-db-0", "Delete"), g.addVolume(t, "data-db-1", "Delete"), g.addVolume(t, "data-db-2", "Delete")}
		set := g.create(t, g.object(t, "StatefulSet", "db", fmt.Sprintf(`{spec: {replicas: 1, serviceName: none, %s,
			persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, volumeClaimTemplates: [{metadata: {name: data}, spec: %s}]}}`, workloadSpec("db"), claimSpec)))
		g.awaitPhase(volumes[0], "Bound")
		target, past := "sts/db -n "+g.name, " --overwrite --revision "+set.GetResourceVersion()
		u.paste("kubectl scale --replicas=3 "+target+" && kubectl rollout status "+target, 0)
		g.awaitPhase(volumes[1], "Bound")
		g.awaitPhase(volumes[2], "Bound")
		if g.c.Minor() < 27 {
			// The API server has dropped the policy, so no data is at stake.
			u.change("edit " + target + " --patch '{spec: {replicas: 2}}'")
			return
		}
		u.refuses("volume-reclaim", "restore "+target+past)
		u.refuses("volume-reclaim", "edit "+target+" --patch '{spec: {replicas: 2}}'")
		u.change("edit " + target + " --patch '{spec: {replicas: 2}}' --accept volume-reclaim")
		g.awaitErased(volumes[2])
		u.change("restore " + target + past + " --retain-volumes")
		g.wantKept(t, volumes[1])
	})

	for _, flag := range []string{"--retain-volumes", "--accept volume-reclaim"} {
		beside("released-"+strings.Fields(flag[2:])[0], func(t *testing.T, g *graph, u tool) {
			volume := g.addClaim(t, "Retain", "")
			g.c.Kubectl("patch", "pv", volume, "-p", `{"metadata": {"finalizers": ["`+operatorFinalizer+`"]}}`)
			g.c.Kubectl("delete", "pvc", "data", "-n", g.name)
			g.awaitPhase(volume, "Released")
			g.c.Kubectl("delete", "pv", volume, "--wait=false")
			g.c.Kubectl("patch", "pv", volume, "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}`)
			if fix := u.printedFix("pv/"+volume, "cancel-delete"); !hasEffect(fix.Effects, forecast.DataDestroyed, g.c.Key("persistentvolumes", volume)) {
				t.Fatalf("the printed cancel-delete does not name the data: %+v", fix)
			}
			u.refuses("volume-reclaim", "cancel-delete pv/"+volume)
			// Later versions erase the disk even while the volume is being deleted.
			if g.c.Minor() >= 31 {
				g.awaitErased(volume)
			} else if u.paste("etcdrescue cancel-delete pv/"+volume+" "+flag+confirmed, 0, 5, 6); flag == "--retain-volumes" {
				g.wantKept(t, volume)
			} else {
				g.awaitErased(volume)
			}
		})
	}

	beside("undo", func(t *testing.T, g *graph, u tool) {
		g.create(t, g.object(t, "ServiceAccount", "robot", "{}"))
		g.create(t, g.object(t, "Service", "db", "{spec: {ports: [{port: 80}]}}"))
		token, endpoints := g.create(t, g.object(t, "Secret", "token", tokenOfRobot)),
			g.create(t, g.object(t, "Endpoints", "db", "{subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}"))
		g.c.Until("the token", func() bool { return field(g.c, "secret token -n "+g.name, "{.data.token}") != "" })
		u.change("delete sa/robot svc/db --accept not-stuck -n " + g.name)
		g.c.Until("both to go", func() bool { return g.c.Gone("secret/token", "endpoints/db", "-n", g.name) })
		u.change("undo last")
		wantField(t, g.c, "secret/token endpoints/db -n "+g.name, "{.items[*].metadata.uid}", string(token.GetUID()+" "+endpoints.GetUID()))
	})

	beside("token", func(t *testing.T, g *graph, u tool) {
		g.create(t, g.object(t, "ServiceAccount", "robot", "{}"))
		token := g.create(t, g.object(t, "Secret", "a-token", tokenOfRobot))
		g.c.Until("the token", func() bool { return field(g.c, "secret a-token -n "+g.name, "{.data.token}") != "" })
		var last *unstructured.Unstructured
		for i := range 300 {
			last = g.create(t, g.object(t, "Secret", fmt.Sprint("s", i), "{}"))
		}
		g.c.Kubectl("delete", "ns", g.name)
		u.change("restore ns/" + g.name + " --revision " + last.GetResourceVersion())
		wantField(t, g.c, "secret a-token -n "+g.name, "{.metadata.uid}", string(token.GetUID()))
	})

	beside("attachment", func(_ *testing.T, g *graph, u tool) {
		g.c.AddVolume(g.name, "data", "pv-attached", corev1.PersistentVolumeReclaimRetain)
		g.c.AddPod(rig.NewPod(g.name, "user", "node-a", "data"))
		u.goesAsForecast("pod/user -n "+g.name, g.c.Key("volumeattachments", g.c.Attach("pv-attached", "node-a")))
	})

	if cluster.Minor() >= 34 {
		beside("device", func(_ *testing.T, g *graph, u tool) {
			pod := rig.NewPod(g.name, "user", "node-a")
			pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: new("gpu")}}
			pod, target := g.c.AddPod(pod), "resourceclaim/gpu -n "+g.name
			g.c.Apply(`{"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {},
				"metadata": {"name": "gpu", "namespace": "` + g.name + `", "finalizers": ["resource.kubernetes.io/delete-protection"]}}`)
			// This is the scheduler's part.
			u.paste(fmt.Sprintf(`kubectl patch %s --subresource=status --type=merge -p '{"status": {"allocation": {},
				"reservedFor": [{"resource": "pods", "name": "user", "uid": %q}]}}'`, target, pod.UID), 0)
			u.says(0, "explain --if-deleted "+target, "goes later: it waits for pod/user")
			u.paste("kubectl delete --wait=false "+target, 0)
			u.goesAsForecast("pod/user -n "+g.name, g.c.Key("resourceclaims", g.name, "gpu"))
		})
	}
}

func TestLimitsOfTheForecast(t *testing.T) {
	pods := rig.StartEtcd(t, rig.EtcdOptions{})
	cluster := rig.Start(t, rig.Options{APIFlags: []string{"--etcd-servers-overrides=/pods#" + pods.URL}})
	cluster.AddNode("node-a")

	scenario(t, cluster, "pods in another etcd", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.AddVolume("default", "data", "pv-data", corev1.PersistentVolumeReclaimRetain)
		c.AddPod(rig.NewPod("default", "user", "node-a", "data"))
		u.says(0, "explain pvc/data --if-deleted", "This etcd holds no pod at all")
		c.Kubectl("delete", "pvc", "data", "--wait=false")
		c.Until("the guard to see that controllers keep the claim", func() bool {
			output, _ := u.shell("etcdrescue delete pvc/data --dry-run")
			return strings.Contains(output, "unverifiable")
		})
		u.refuses("unverifiable", "delete pvc/data")
	})

	scenario(t, cluster, "a system namespace", func(t *testing.T, _ *rig.Cluster, u tool) {
		u.says(0, "explain ns/kube-public --if-deleted", "never deletes")
		wantOutput(t, u.paste("kubectl delete ns kube-public", 1), "may not be deleted")
	})

	scenario(t, cluster, "the collector's memory of a deletion", func(t *testing.T, c *rig.Cluster, u tool) {
		g := newGraph(t, c, "", "kept")
		owned := ownerReference(g.create(t, g.object(t, "ConfigMap", "owner", "{}")))
		g.create(t, g.object(t, "ConfigMap", "cancelled", "{metadata: {"+owned+", finalizers: ["+operatorFinalizer+"]}}"))
		sibling := g.create(t, g.object(t, "ConfigMap", "sibling", "{metadata: {"+owned+"}}"))
		g.create(t, g.object(t, "ConfigMap", "nephew", "{metadata: {"+ownerReference(sibling)+"}}"))
		c.Kubectl("delete", "cm/cancelled", "-n", g.name, "--wait=false")
		u.says(0, "cancel-delete cm/cancelled -n kept"+confirmed, "until kube-controller-manager restarts")
		c.Kubectl("delete", "cm/owner", "-n", g.name)
		c.Until("the collector to pass", func() bool { return c.Gone("cm/nephew", "-n", g.name) })
		wantField(t, c, "cm/cancelled -n kept", "{.metadata.deletionTimestamp}", "")
		c.StopControllers()
		c.StartControllers()
		c.Until("the new collector to delete it", func() bool { return field(c, "cm/cancelled -n kept", "{.metadata.deletionTimestamp}") != "" })
	})
}
