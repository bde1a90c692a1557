//go:build e2e

package rig_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

func TestEtcdKeepsItsDataAcrossARestart(t *testing.T) {
	for _, version := range []rig.EtcdVersion{"", rig.Etcd37} {
		e := rig.StartEtcd(t, rig.EtcdOptions{Version: version})
		e.Env = []string{"VALUE=kept"}
		if out, code := e.Shell(`etcdctl put key "$VALUE" && exit 7`); code != 7 {
			t.Fatalf("exit code %d, want 7: %s", code, out)
		}
		e.Stop()
		e.Start()
		if got := e.Ctl("get", "key", "--print-value-only"); got != "kept\n" {
			t.Errorf("etcd %q read %q after a restart", version, got)
		}
	}
}

// TestCluster covers what staging the demo does not. Its steps share one cluster and run in order.
func TestCluster(t *testing.T) {
	cluster := rig.Start(t, rig.Options{Prefix: "/custom"})
	cluster.AddNode("node-a")
	cluster.PlayKubelet()

	t.Run("restarts", func(t *testing.T) {
		c := cluster.With(t)
		c.StopAPI()
		if c.APIReady() {
			t.Error("a stopped API server is ready")
		}
		c.StartAPI()
		c.StopControllers()
		c.StartControllers()
		c.AddNamespace("work")
	})

	t.Run("skewed clock", func(t *testing.T) {
		c := cluster.With(t)
		c.SkewNode("node-a", -time.Hour)
		lease, err := c.Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(t.Context(), "node-a", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if age := time.Since(lease.Spec.RenewTime.Time); age < time.Hour {
			t.Errorf("the heartbeat looks %s old, want an hour", age)
		}
	})

	t.Run("kubelet", func(t *testing.T) {
		c := cluster.With(t)
		c.BusyMount("logs", "node-a")
		c.Kubectl("create", "job", "once", "-n", "work", "--image=registry.example/job:1")
		c.AddVolume("work", "data", "pv-data", corev1.PersistentVolumeReclaimRetain)
		c.AddDeployment(rig.Workload{Namespace: "work", Name: "web", Claims: []string{"data"}})
		attachment := c.Attach("pv-data", "node-a")
		c.Kubectl("wait", "job/once", "-n", "work", "--for=condition=Complete", "--timeout=2m")
		c.Kubectl("delete", "deployment", "web", "-n", "work")
		c.Until("the volume to detach", func() bool { return c.Gone("volumeattachment", attachment) })

		if c.Gone("pod", "writer", "-n", "logs") {
			t.Fatal("the kubelet removed a held pod")
		}
		if out, code := c.Shell("kubectl annotate pod writer -n logs " + rig.HoldAnnotation + "-"); code != 0 {
			t.Fatal(out)
		}
		c.Until("the released pod to go", func() bool { return c.Gone("pod", "writer", "-n", "logs") })
	})

	t.Run("lost node", func(t *testing.T) {
		c := cluster.With(t)
		c.LostNode("ledger", "node-d")
		c.ResumeNode("node-d")
		c.Until("db-0 to be replaced on the first live node", func() bool {
			return c.Kubectl("get", "pods", "-n", "ledger", "-o", "jsonpath={.items[*]['spec.nodeName','status.phase']}") == "node-a Running"
		})
	})

	t.Run("dead services", func(t *testing.T) {
		c := cluster.With(t)
		findings := c.DeadAPIService("empty", "metrics.example.com")
		maps.Copy(findings, c.DeadConversionWebhook("certs", rig.CRD{Group: "pki.example.com", Plural: "issuers", Kind: "Issuer"}))
		values := c.Dump()
		for key := range findings {
			if len(values[key]) == 0 || !strings.HasPrefix(key, "/custom/") {
				t.Errorf("%s is not stored under /custom", key)
			}
		}
	})

	// The lost node took a whole grace period, which node-a had to survive with its wrong clock.
	if events := cluster.Kubectl("get", "events", "-o", "name", "--field-selector=involvedObject.name=node-a,reason=NodeNotReady"); events != "" {
		t.Errorf("node-a was taken for lost: %s", events)
	}
}
