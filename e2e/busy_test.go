//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/creack/pty"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// atPrompt runs a change on a terminal, calls meanwhile once it asks for the name, and then types that.
func (u tool) atPrompt(args, name string, meanwhile func()) (output string, exitCode int) {
	u.t.Helper()
	cmd := exec.CommandContext(u.t.Context(), rig.Product(u.t), strings.Fields(args+" --reason test --dial-timeout 1m --state-dir "+u.t.TempDir())...)
	cmd.Env = []string{"ETCDCTL_ENDPOINTS=" + u.URL}
	terminal, err := pty.Start(cmd)
	if err != nil {
		u.t.Fatal(err)
	}
	defer func() { _ = terminal.Close() }()
	var screen bytes.Buffer
	for !strings.Contains(screen.String(), "to go ahead") {
		if _, err := io.CopyN(&screen, terminal, 1); err != nil {
			u.t.Fatalf("it never asked:\n%s", &screen)
		}
	}
	meanwhile()
	if _, err := fmt.Fprintln(terminal, name); err != nil {
		u.t.Fatal(err)
	}
	_, _ = io.Copy(&screen, terminal) // a terminal whose program has ended gives an error
	_ = cmd.Wait()
	return screen.String(), cmd.ProcessState.ExitCode()
}

// perSecond calls write at a steady rate until stop, which reports how many of the calls succeeded.
func perSecond(t *testing.T, rate int, write func(ctx context.Context, n int) error) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	var succeeded atomic.Int64
	var writer sync.WaitGroup
	writer.Go(func() {
		ticks := time.NewTicker(time.Second / time.Duration(rate))
		defer ticks.Stop()
		for n := 0; ctx.Err() == nil; n++ {
			if write(ctx, n) == nil {
				succeeded.Add(1)
			}
			<-ticks.C
		}
	})
	stop = func() int {
		cancel()
		writer.Wait()
		return int(succeeded.Load())
	}
	t.Cleanup(func() { stop() })
	return stop
}

func createMany(t *testing.T, n int, create func(i int) error) {
	t.Helper()
	var creators errgroup.Group
	creators.SetLimit(8)
	for i := range n {
		creators.Go(func() error { return create(i) })
	}
	if err := creators.Wait(); err != nil {
		t.Fatal(err)
	}
}

func addConfigMaps(t *testing.T, c *rig.Cluster, namespace string, n int, meta metav1.ObjectMeta) {
	t.Helper()
	createMany(t, n, func(i int) error {
		object := &corev1.ConfigMap{ObjectMeta: meta}
		object.Name = fmt.Sprintf("item-%04d", i)
		_, err := c.Kube.CoreV1().ConfigMaps(namespace).Create(t.Context(), object, metav1.CreateOptions{})
		return err
	})
}

// countItems counts the ConfigMaps of addConfigMaps, and those among them that are being deleted.
func countItems(t *testing.T, c *rig.Cluster, namespace string) (all, dying int) {
	t.Helper()
	list, err := c.Kube.CoreV1().ConfigMaps(namespace).List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, item := range list.Items {
		if strings.HasPrefix(item.Name, "item-") {
			if all++; item.DeletionTimestamp != nil {
				dying++
			}
		}
	}
	return all, dying
}

// copyPod writes n copies of a pod that the API server has stored, which takes far less time than creating each.
func copyPod(t *testing.T, c *rig.Cluster, namespace string, n int) {
	t.Helper()
	const first = "pod-00000"
	pod, err := c.Kube.CoreV1().Pods(namespace).Create(t.Context(), rig.NewPod(namespace, first, ""), metav1.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	stored, err := c.Client.Get(t.Context(), c.Key("pods", namespace, first))
	if err != nil {
		t.Fatal(err)
	}
	var puts []clientv3.Op
	for i := 1; i < n; i++ {
		name, uid := fmt.Sprintf("pod-%05d", i), fmt.Sprintf("%s%05d", pod.UID[:len(pod.UID)-5], i)
		puts = append(puts, clientv3.OpPut(c.Key("pods", namespace, name), strings.NewReplacer(first, name, string(pod.UID), uid).Replace(string(stored.Kvs[0].Value))))
	}
	for batch := range slices.Chunk(puts, 100) {
		if _, err := c.Client.Txn(t.Context()).Then(batch...).Commit(); err != nil {
			t.Fatal(err)
		}
	}
}

// TestOnceOnABusyCluster runs each command once, against controllers at their own rate limits.
func TestOnceOnABusyCluster(t *testing.T) {
	cluster := rig.Start(t, rig.Options{ControllerFlags: rig.DefaultQPS})
	cluster.AddNode("node-a")
	chain := rig.CRD{Group: "chain.example.com", Plural: "links", Kind: "Link"}
	cluster.AddCRD(chain)
	// The garbage collector must know the kind, or it would spare the dependents anyway.
	cluster.StopControllers()
	cluster.StartControllers()

	scenario(t, cluster, "chains return whole while the controllers are paused", func(t *testing.T, c *rig.Cluster, u tool) {
		restoreChainsWhilePaused(t, c, u, chain)
	})
	t.Run("side by side", func(t *testing.T) {
		var running sync.WaitGroup
		running.Go(func() { scenario(t, cluster, "an owner returns during its collection", restoreDuringCollection) })
		scenario(t, cluster, "a namespace goes while pods arrive", deleteWhilePodsArrive)
		scenario(t, cluster, "a claim is deleted while the operator reads", deleteWhileAClaimIsDeleted)
		scenario(t, cluster, "a purge is cancelled", cancelDuringPurge)
		scenario(t, cluster, "pods go under status updates", deleteUnderStatusUpdates)
		running.Wait()
	})
	scenario(t, cluster, "an object is written 30 times a second", repairABusyObject)
}

func restoreChainsWhilePaused(t *testing.T, c *rig.Cluster, u tool, chain rig.CRD) {
	c.AddNamespace("chains")
	ownedBy := func(owner *unstructured.Unstructured) string {
		return fmt.Sprintf(`"namespace": "chains", "ownerReferences": [{"apiVersion": %q, "kind": "Link", "name": %q, "uid": %q}]`, owner.GetAPIVersion(), owner.GetName(), owner.GetUID())
	}
	var tops, secrets string
	for i := range 10 {
		top, middle := c.AddCustomResource(chain, "chains", fmt.Sprint("top-", i)), c.AddCustomResource(chain, "chains", fmt.Sprint("middle-", i))
		_, err := c.Dynamic.Resource(chain.Resource()).Namespace("chains").Patch(t.Context(), middle.GetName(), types.MergePatchType,
			[]byte(`{"metadata": {`+ownedBy(top)+`}}`), metav1.PatchOptions{})
		if err != nil {
			t.Fatal(err)
		}
		tops += " links/" + top.GetName()
		secrets += fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "end-%d", %s}}`+"\n", i, ownedBy(middle))
	}
	c.Apply(secrets)
	before, backup := u.keysOf("chains"), u.snapshot()
	c.Kubectl(strings.Fields("delete -n chains" + tops)...)
	c.Until("the chains to be collected", func() bool { return len(u.keysOf("chains")) == len(before)-30 })

	resume := c.PauseControllers()
	defer time.AfterFunc(7*time.Second, resume).Stop()
	u.change("restore -n chains --no-snapshot --from " + backup + tops)
	c.AwaitControllers()
	if now := u.keysOf("chains"); !slices.Equal(now, before) {
		t.Fatalf("%d keys were collected after it was done", len(before)-len(now))
	}
}

func restoreDuringCollection(t *testing.T, c *rig.Cluster, u tool) {
	const dependents = 1000
	c.AddNamespace("family")
	c.AddConfigMap("family", "owner")
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: types.UID(field(c, "cm owner -n family", "{.metadata.uid}"))}
	addConfigMaps(t, c, "family", dependents, metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{owner}})
	backup := u.snapshot()
	c.Kubectl("delete", "cm", "owner", "-n", "family")
	c.Until("the collection to begin", func() bool {
		left, _ := countItems(t, c, "family")
		return left < dependents
	})
	r := u.change("restore cm/owner -n family --from " + backup)
	c.AwaitControllers()
	if left, _ := countItems(t, c, "family"); left != dependents || c.Gone("cm", "owner", "-n", "family") {
		t.Fatalf("%d dependents are left, after %d keys returned", left, len(r.Changes))
	}
}

func deleteWhilePodsArrive(t *testing.T, c *rig.Cluster, u tool) {
	c.AddNamespace("ci")
	c.AddPod(rig.NewPod("ci", "first", "node-a"))
	stop := perSecond(t, 1, func(ctx context.Context, n int) error {
		_, err := c.Kube.CoreV1().Pods("ci").Create(ctx, rig.NewPod("ci", fmt.Sprint("build-", n), "node-a"), metav1.CreateOptions{})
		return err
	})
	var shown int
	output, code := u.atPrompt("delete ns/ci --accept not-stuck --accept node-alive", "ci", func() {
		shown = len(u.keysOf("ci"))
		c.Until("three more pods", func() bool { return len(u.keysOf("ci")) >= shown+3 })
	})
	stop()
	if left := u.keysOf("ci"); code != 0 || len(left) > 0 {
		t.Fatalf("exit code %d, and %v are left:\n%s", code, left, output)
	}
	wantOutput(t, output, "deletes inside namespace/ci")
}

func deleteWhileAClaimIsDeleted(t *testing.T, c *rig.Cluster, u tool) {
	c.AddNamespace("photos")
	c.AddVolume("photos", "media", "pv-media", corev1.PersistentVolumeReclaimDelete)
	c.AddPod(rig.NewPod("photos", "gallery", "node-a", "media"))
	output, code := u.atPrompt("delete pod/gallery -n photos --accept not-stuck --accept node-alive", "gallery", func() {
		c.Kubectl("delete", "pvc", "media", "-n", "photos", "--wait=false")
	})
	if code != 4 || c.Gone("pod", "gallery", "-n", "photos") {
		t.Fatalf("exit code %d:\n%s", code, output)
	}
	wantOutput(t, output, "the plan is stale", "pv/pv-media")
}

func cancelDuringPurge(t *testing.T, c *rig.Cluster, u tool) {
	const objects = 1000
	c.AddNamespace("oops")
	addConfigMaps(t, c, "oops", objects, metav1.ObjectMeta{Finalizers: []string{"example.com/keep"}})
	marks := c.Client.Watch(t.Context(), c.Key("configmaps/oops/item-"), clientv3.WithPrefix())
	c.Kubectl("delete", "ns", "oops", "--wait=false")
	select {
	case <-marks:
	case <-time.After(3 * time.Minute):
		t.Fatal("the purge never began")
	}
	u.change("cancel-delete ns/oops --no-snapshot")
	c.AwaitPurges()
	if all, dying := countItems(t, c, "oops"); all != objects || dying > 0 {
		t.Fatalf("%d objects are left, and %d of them are being deleted", all, dying)
	}
	wantField(t, c, "ns oops", "{.status.phase} {.spec.finalizers[*]}", "Active kubernetes")
}

func deleteUnderStatusUpdates(t *testing.T, c *rig.Cluster, u tool) {
	const pods = 1500
	c.AddNamespace("fleet")
	copyPod(t, c, "fleet", pods)
	stop := perSecond(t, 20, func(ctx context.Context, n int) error {
		_, err := c.Kube.CoreV1().Pods("fleet").Patch(ctx, fmt.Sprintf("pod-%05d", n*389%pods), types.MergePatchType,
			fmt.Appendf(nil, `{"status": {"phase": "Running", "message": "update %d"}}`, n), metav1.PatchOptions{}, "status")
		return err
	})
	r := u.change("delete pods --all -n fleet --accept not-stuck")
	if updates := stop(); len(r.Changes) != pods || updates == 0 {
		t.Fatalf("it deleted %d pods, under %d updates", len(r.Changes), updates)
	}
}

func repairABusyObject(t *testing.T, c *rig.Cluster, u tool) {
	c.AddNamespace("crowd")
	copyPod(t, c, "crowd", 15_000)
	c.AddConfigMap("crowd", "busy", "example.com/keep")
	c.Kubectl("delete", "cm", "busy", "-n", "crowd", "--wait=false")
	var written atomic.Int64
	stop := perSecond(t, 30, func(ctx context.Context, n int) error {
		_, err := c.Kube.CoreV1().ConfigMaps("crowd").Patch(ctx, "busy", types.MergePatchType, fmt.Appendf(nil, `{"data": {"n%d": ""}}`, n), metav1.PatchOptions{})
		if err == nil {
			written.Add(1)
		}
		return err
	})
	c.Until("the writer to get going", func() bool { return written.Load() > 30 })
	began, before := time.Now(), written.Load()
	u.change("cancel-delete cm/busy -n crowd")
	u.change("edit cm/busy -n crowd --patch '{data: {greeting: edited}}'")
	t.Logf("the object was written %.0f times a second meanwhile", float64(written.Load()-before)/time.Since(began).Seconds())
	writes := stop()
	busy, err := c.Kube.CoreV1().ConfigMaps("crowd").Get(t.Context(), "busy", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	if busy.DeletionTimestamp != nil || busy.Data["greeting"] != "edited" || len(busy.Data) <= writes {
		t.Fatalf("deleted at %v, with the greeting %q and %d of the other writer's %d entries", busy.DeletionTimestamp, busy.Data["greeting"], len(busy.Data)-1, writes)
	}
}
