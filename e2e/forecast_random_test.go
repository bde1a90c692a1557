//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var (
	firstGraph    = flag.Int("first-graph", 0, "the seed of the first random graph")
	graphCount    = flag.Int("graphs", 0, "how many random graphs to build, if not 40, or 500 with -soak")
	graphPatience = flag.Duration("graph-patience", 4*time.Minute, "how long a forecast may take to come true")
)

// TestForecastMatchesRandomGraphs acts twice on each of many random graphs, and compares the keys that go and the disks
// that are erased with the forecast. The first action leaves the stuck objects that the second may meet.
func TestForecastMatchesRandomGraphs(t *testing.T) {
	const batch = 50
	last := *firstGraph + cmp.Or(*graphCount, max(40, rounds(500)))
	for first := *firstGraph; first < last; first += batch {
		t.Run(fmt.Sprint("from ", first), func(t *testing.T) {
			f := buildForest(t, first, min(first+batch, last))
			f.act(false)
			f.act(true)
		})
	}
}

// forest is graphs that stand side by side on one control plane.
type forest struct {
	t      *testing.T
	c      *rig.Cluster
	graphs []*graph
	latest *cluster.Index
	probes int
}

// volumeCluster has a played kubelet, a garbage collector that knows widgets, and a folder for hostPath volumes.
func volumeCluster(t *testing.T) (c *rig.Cluster, disks string) {
	c = rig.Start(t, rig.Options{NoControllers: true, ControllerFlags: []string{"--pvclaimbinder-sync-period=3s"}})
	c.AddCRD(widgets)
	c.StartControllers()
	c.AddNode("node-a")
	c.PlayKubelet()
	awaitVolumeBinder(c)
	disks, err := os.MkdirTemp("/tmp", "etcdrescue-disks-") //nolint:usetesting // Kubernetes erases a hostPath only under /tmp
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(disks) })
	return c, disks
}

// awaitVolumeBinder waits until the volume binder reacts to changes, so that many volumes can be created at once.
func awaitVolumeBinder(c *rig.Cluster) {
	c.Apply(`{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "binder-probe"},
		"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "csi": {"driver": "disk.csi.example", "volumeHandle": "probe"}}}`)
	c.AwaitAvailable("binder-probe")
	c.Kubectl("delete", "pv", "binder-probe")
}

func buildForest(t *testing.T, first, last int) *forest {
	c, disks := volumeCluster(t)
	live, err := etcdstore.Dial(t.Context(), etcdstore.Config{Endpoints: []string{c.URL}, DialTimeout: time.Minute, CommandTimeout: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = live.Close() })
	f, lost := &forest{t: t, c: c}, []string{lostNode}
	store, err := registry.Open(t.Context(), live, registry.Options{})
	if err == nil {
		f.latest, err = cluster.Load(t.Context(), store)
	}
	if err != nil {
		t.Fatal(err)
	}
	for seed := first; seed < last; seed++ {
		g := &graph{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), c: c, name: fmt.Sprintf("g%04d", seed), disks: disks}
		// Kubernetes takes a minute to collect the pods of a node, which is too long for every run.
		if g.chance(25) && *soak {
			g.node = g.name + "-node"
			lost = append(lost, g.node)
		}
		f.graphs = append(f.graphs, g)
	}
	for _, node := range lost {
		c.AddNode(node)
		c.StopNode(node)
	}
	for _, g := range f.graphs {
		g.build(t)
	}
	f.until("the graphs to be built", func(index *cluster.Index) bool {
		return !slices.ContainsFunc(lost, func(node string) bool { return index.NodeState(node).MayBeAlive() }) &&
			!slices.ContainsFunc(f.graphs, func(g *graph) bool { return !g.isBuilt(index) })
	})
	return f
}

func (f *forest) index() *cluster.Index {
	f.t.Helper()
	index, err := f.latest.Refresh(f.t.Context())
	if err != nil {
		f.t.Fatal(err)
	}
	f.latest = index
	return index
}

// holdsInTime polls for as long as controllers back off after a failure.
func (f *forest) holdsInTime(condition func(*cluster.Index) bool) bool {
	for start := time.Now(); !condition(f.index()); time.Sleep(500 * time.Millisecond) {
		if time.Since(start) > *graphPatience {
			return false
		}
	}
	return true
}

func (f *forest) until(what string, condition func(*cluster.Index) bool) {
	f.t.Helper()
	if !f.holdsInTime(condition) {
		f.t.Fatal("timed out waiting for " + what)
	}
}

// settle waits until a probe has passed through the namespace controller, the kubelet and the volume
// controllers while no deletion in any graph has moved. Whatever was in their queues has then been seen.
func (f *forest) settle() *cluster.Index {
	state := func(index *cluster.Index) (lines []string) {
		for _, g := range f.graphs {
			for _, o := range g.objects(index) {
				lines = append(lines, fmt.Sprint(o.UID, o.Deletion != nil, o.Finalizers, len(o.Owners)))
			}
		}
		return lines
	}
	for before := f.index(); ; {
		f.probes++
		probe := &graph{c: f.c, name: fmt.Sprint("probe", f.probes), disks: f.graphs[0].disks}
		probe.create(f.t, probe.object(f.t, "Namespace", probe.name, "{}"))
		probe.addVolume(f.t, "data", "Delete")
		probe.create(f.t, probe.object(f.t, "PersistentVolumeClaim", "data", "{spec: "+claimSpec+"}"))
		probe.create(f.t, probe.object(f.t, "Pod", "user", "{spec: "+podSpec("node-a")+"}"))
		f.until("the probe to be built", probe.isBuilt)
		if err := f.c.Kube.CoreV1().Namespaces().Delete(f.t.Context(), probe.name, metav1.DeleteOptions{}); err != nil {
			f.t.Fatal(err)
		}
		f.until("the probe's disk to be erased", func(*cluster.Index) bool { return probe.erased(probe.name + "-data") })
		after := f.index()
		if slices.Equal(state(before), state(after)) {
			return after
		}
		before = after
	}
}

// act does one random thing to each graph, and checks what follows.
func (f *forest) act(last bool) {
	before := f.index()
	forecasts := make([][]forecast.Effect, len(f.graphs))
	workqueue.ParallelizeUntil(f.t.Context(), 8, len(f.graphs), func(i int) {
		var err error
		if forecasts[i], err = f.graphs[i].act(f.t, before, last); err != nil {
			f.t.Errorf("%s: %v\n%s", f.graphs[i].name, err, strings.Join(f.graphs[i].history, "\n"))
		}
	})
	start := time.Now()
	f.holdsInTime(func(now *cluster.Index) bool {
		for i, g := range f.graphs {
			if missed, _ := g.compare(before, now, forecasts[i]); len(missed) > 0 {
				return false
			}
		}
		return true
	})
	f.t.Logf("waited %s for the forecasts to come true", time.Since(start).Round(time.Second))
	after, counts := f.settle(), map[forecast.Kind]int{}
	for i, g := range f.graphs {
		if missed, unforeseen := g.compare(before, after, forecasts[i]); len(missed)+len(unforeseen) > 0 {
			f.t.Errorf("%s: forecast but did not happen: %v\nhappened but was not forecast: %v\n%s\n%s", g.name, missed, unforeseen,
				strings.Join(g.history, "\n"), describeEffects(forecasts[i]))
		}
		for _, effect := range forecasts[i] {
			counts[effect.Kind]++
		}
	}
	f.t.Logf("effects that were forecast: %v", counts)
}

func describeEffects(effects []forecast.Effect) string {
	var text strings.Builder
	for _, effect := range effects {
		if !strings.Contains(effect.Key, "/events/") {
			fmt.Fprintf(&text, "  %s: %s\n", effect.Kind, effect.Text)
		}
	}
	return text.String()
}

// compare allows only the doubts that the forecast itself states: whether a purge waits for a pod, whether Endpoints wait
// for their Service, and whether a volume that is being deleted is erased. The first two are settled by the version.
func (g *graph) compare(before, after *cluster.Index, effects []forecast.Effect) (missed, unforeseen []string) {
	has := func(kind forecast.Kind, key string) bool {
		return slices.ContainsFunc(effects, func(e forecast.Effect) bool { return e.Kind == kind && e.Key == key })
	}
	purgesAtOnce := g.c.Minor() < 33 && has(forecast.Unknown, g.c.Key("namespaces", g.name))
	check := func(what string, happened, foreseen, allowed bool) {
		if foreseen && !happened {
			missed = append(missed, what)
		} else if happened && !foreseen && !allowed {
			unforeseen = append(unforeseen, what)
		}
	}
	for _, o := range g.objects(before) {
		now := after.Get(o.Key)
		early := purgesAtOnce || (g.c.Minor() < 23 && o.Backends() != nil && has(forecast.Unknown, g.c.Key("services/endpoints", g.name, o.Backends().Service)))
		check(o.Key, now == nil || now.UID != o.UID, has(forecast.Deleted, o.Key), early && has(forecast.DeletedLater, o.Key))
		if g.backedUp != nil && (now == nil || now.UID != o.UID) && !g.backedUp[o.Key] {
			unforeseen = append(unforeseen, o.Key+", outside the backup")
		}
		if o.Resource == registry.Volumes {
			check("the disk of "+o.Name, g.erased(o.Name), has(forecast.DataDestroyed, o.Key), has(forecast.DataAtRisk, o.Key) && (purgesAtOnce || has(forecast.Unknown, o.Key)))
		}
	}
	return missed, unforeseen
}

// act chooses an action that suits the graph's state, carries it out, and returns its forecast.
func (g *graph) act(t *testing.T, index *cluster.Index, last bool) ([]forecast.Effect, error) {
	var targets, held []*cluster.Object
	g.backedUp = nil
	for _, key := range g.targets {
		if o := index.Get(key); o != nil {
			targets = append(targets, o)
			if o.Deletion != nil && o.HasFinalizer(operatorFinalizer) {
				held = append(held, o)
			}
		}
	}
	if len(targets) == 0 {
		return nil, nil
	}
	// Prefer the first objects, which own the most, and those with a finalizer, which stay for the next round.
	o := targets[min(g.IntN(len(targets)), g.IntN(len(targets)))]
	if guarded := cluster.Where(targets, func(o *cluster.Object) bool { return o.HasFinalizer(operatorFinalizer) }); !last && len(guarded) > 0 && g.chance(40) {
		o = pick(g, guarded...)
	}
	if stuck := cluster.Where(targets, func(o *cluster.Object) bool { return o.Deletion != nil && o.Pod() != nil }); len(stuck) > 0 && g.chance(50) {
		o = pick(g, stuck...)
	}
	request := forecast.Request{Verb: forecast.Delete, Object: o}
	webhook, node := index.Find(registry.Ref{Resource: registry.ValidatingWebhooks, Name: g.name + "-policy"}), index.Find(cluster.NodeRef(g.node))
	switch {
	case webhook != nil && last:
		request = forecast.Request{Verb: pick(g, forecast.Lift, forecast.Delete), Object: webhook}
	case webhook != nil:
		request.Object = targets[g.IntN(2)]
	case node != nil && last && g.chance(50) && g.c.Minor() >= 26:
		request = forecast.Request{Verb: forecast.Taint, Object: node}
	case node != nil && last:
		request.Object = node
	case len(held) > 0 && g.chance(70):
		request = forecast.Request{Verb: forecast.RemoveFinalizer, Object: pick(g, held...), Finalizer: operatorFinalizer}
	case o.Pod() != nil && (o.Deletion != nil || g.chance(30)):
		request.Verb = forecast.Force
	}
	if args := g.planFor(request, targets, last); args != "" {
		return g.runPlan(t, args)
	}
	g.history = append(g.history, fmt.Sprintf("request %d on %s", request.Verb, request.Object.Key))
	return forecast.New(index).Run(forecast.Change{Requests: []forecast.Request{request}}).Effects(), g.send(t.Context(), request)
}

// send makes the request as kubectl would.
func (g *graph) send(ctx context.Context, request forecast.Request) error {
	o := request.Object
	version, _ := schema.ParseGroupVersion(o.APIVersion)
	client := g.c.Dynamic.Resource(version.WithResource(o.Resource.Plural())).Namespace(o.Namespace)
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	var patch string
	switch request.Verb {
	case forecast.RemoveFinalizer:
		patch = fmt.Sprintf(`[{"op": "remove", "path": "/metadata/finalizers/%d"}]`, slices.Index(o.Finalizers, request.Finalizer))
	case forecast.Lift:
		patch = `[{"op": "add", "path": "/webhooks/0/failurePolicy", "value": "Ignore"}]`
	case forecast.Taint:
		patch = `[{"op": "add", "path": "/spec/taints/-", "value": {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}}]`
	case forecast.Force:
		options.GracePeriodSeconds = new(int64(0))
	}
	if patch == "" {
		return client.Delete(ctx, o.Name, options)
	}
	_, err := client.Patch(ctx, o.Name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
