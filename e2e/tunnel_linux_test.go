//go:build e2e

package e2e

import (
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// BenchmarkTunnel is the row tunnel of `make bench`, which gives it a snapshot. The API server and the kubelet only carry the traffic:
// the etcd that is scanned is not theirs.
func BenchmarkTunnel(b *testing.B) {
	snapshot := os.Getenv("ETCDRESCUE_E2E_SNAPSHOT")
	if snapshot == "" {
		b.Fatal("run it with make bench BENCH_FLAGS='-rows tunnel'")
	} else if !rig.Isolate(b) {
		return
	}
	c := rig.StartKubeadmNode(b)
	rig.StartEtcd(b, rig.EtcdOptions{Snapshot: snapshot}).ServeAsKubeadms()
	c.Env = append(c.Env, "ETCDCTL_ENDPOINTS=", "ETCDRESCUE_HELPER_IMAGE="+rig.RealImage)
	scan := func(line string) (findings string, took time.Duration) {
		began := time.Now()
		findings, _ = c.Shell(line)
		return findings, time.Since(began)
	}
	const summarize = ` scan -o json 2>/dev/null | grep -E '"(check|key)":'`
	var direct, tunnel, start []time.Duration
	for b.Loop() {
		want, took := scan(rig.Product(b) + summarize)
		direct = append(direct, took)
		started := timePodStart(b, c)
		got, took := scan(rig.OnLaptop(b, "kubectl etcdrescue"+summarize))
		if got != want || want == "" {
			b.Fatalf("through the tunnel it finds\n%s\nand on the node\n%s", got, want)
		}
		start = append(start, <-started)
		tunnel = append(tunnel, took-start[len(start)-1])
	}
	for unit, times := range map[string][]time.Duration{"direct-s": direct, "tunnel-s": tunnel, "start-s": start} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds(), unit)
	}
}

// timePodStart tells how long the next pod takes from its creation until it is reported to run.
func timePodStart(b *testing.B, c *rig.Cluster) <-chan time.Duration {
	pods, err := c.Kube.CoreV1().Pods(metav1.NamespaceSystem).Watch(b.Context(), metav1.ListOptions{})
	if err != nil {
		b.Fatal(err)
	}
	took := make(chan time.Duration, 1)
	go func() {
		defer pods.Stop()
		<-pods.ResultChan()
		created := time.Now()
		for event := range pods.ResultChan() {
			if pod, is := event.Object.(*corev1.Pod); is && pod.Status.Phase == corev1.PodRunning {
				break
			}
		}
		took <- time.Since(created)
	}()
	return took
}
