//go:build e2e

package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

var demoOut = flag.String("demo-out", "", "keep the regenerated demo snapshot in this `folder`")

// demoExpectation is what a scan of the demo snapshot must and must not report.
type demoExpectation struct {
	Taken    time.Time    `json:"taken"`
	Keys     int          `json:"keys"`
	Findings rig.Findings `json:"findings"`
	Healthy  []string     `json:"healthy"`
}

// TestRegenerateDemoSnapshot makes the files in testdata. Kubernetes writes the host name into its
// Leases and has no flag for it, so give the run a neutral one:
//
//	unshare --uts --map-root-user sh -c 'hostname control-plane &&
//		go test -tags e2e ./e2e -run TestRegenerateDemoSnapshot -demo-out testdata'
func TestRegenerateDemoSnapshot(t *testing.T) {
	c := rig.Start(t, rig.Options{})
	healthy := stageDemoHealth(c)
	findings := stageDemoIncidents(c)
	taken := ageDemoIncidents(t, c)

	// With nothing left to write, the dump and the snapshot show the same moment.
	c.StopControllers()
	c.StopAPI()
	values := c.Dump()
	snapshot := filepath.Join(t.TempDir(), "demo.db")
	c.Save(snapshot)

	if restored := rig.StartEtcd(t, rig.EtcdOptions{Snapshot: snapshot}).Dump(); !maps.EqualFunc(restored, values, bytes.Equal) {
		t.Errorf("the snapshot's %d keys differ from the cluster's %d", len(restored), len(values))
	}
	for key, check := range findings {
		if _, stored := values[key]; stored == (check == "namespace-orphaned") {
			t.Errorf("%s should be reported as %s, but stored = %t", key, check, stored)
		}
	}
	for _, key := range healthy {
		if _, stored := values[key]; !stored {
			t.Errorf("the healthy key %s is gone", key)
		}
	}
	database, err := os.ReadFile(snapshot)
	if err != nil {
		t.Fatal(err)
	}
	if folder := filepath.Dir(c.Kubeconfig); bytes.Contains(database, []byte(folder)) {
		t.Errorf("the snapshot holds the local path %s", folder)
	}
	if t.Failed() {
		return
	}

	out := *demoOut
	if out == "" {
		out = t.TempDir()
	}
	expected := demoExpectation{Taken: taken, Keys: len(values), Findings: findings, Healthy: healthy}
	if err := writeDemo(out, database, expected); err != nil {
		t.Fatal(err)
	}
}

// stageDemoHealth returns the keys of what works, some of it named to be mistaken for what does not.
func stageDemoHealth(c *rig.Cluster) []string {
	c.AddNode("node-a")
	c.AddNode("node-b")
	c.HealthyApp("shop", "node-a")
	c.SlowShutdown("shop", "node-a")
	c.AddNamespace("payments-prod")
	c.AddConfigMap("payments-prod", "settings")
	c.Kubectl("create", "clusterrole", "payments", "--verb=get", "--resource=configmaps")

	names := []string{"node-a", "node-b", "shop", "pv-shop-orders", "payments-prod", "payments", "kube-system"}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.Dump())), func(key string) bool {
		return !strings.HasPrefix(key, c.Key("volumeattachments")) &&
			!slices.ContainsFunc(strings.Split(key, "/"), func(part string) bool { return slices.Contains(names, part) })
	})
}

func stageDemoIncidents(c *rig.Cluster) rig.Findings {
	findings := c.OperatorGone("payments", rig.CRD{Group: "db.example.com", Plural: "clusters", Kind: "Cluster"})
	maps.Copy(findings, c.LostNode("ledger", "node-d"))
	maps.Copy(findings, c.BusyMount("logs", "node-b"))
	maps.Copy(findings, c.BareKeyDelete("old-team", "node-a"))
	maps.Copy(findings, c.VolumeDeletedByMistake("photos", "node-b"))
	maps.Copy(findings, c.UnreadableValue("edge", "front"))
	return findings
}

// ageDemoIncidents waits until, by the control plane's heartbeat, every incident is ten seconds old.
func ageDemoIncidents(t *testing.T, c *rig.Cluster) time.Time {
	const podGrace = 2 * time.Second // a pod's deletionTimestamp lies this far ahead
	due := time.Now().Add(podGrace + 10*time.Second)
	c.Until("the incidents to age", func() bool {
		lease, err := c.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(t.Context(), "kube-controller-manager", metav1.GetOptions{})
		return err == nil && lease.Spec.RenewTime.After(due)
	})
	return time.Now().UTC().Truncate(time.Second)
}

func writeDemo(folder string, database []byte, expected demoExpectation) error {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, packErr := packer.Write(database)
	text, encodeErr := json.MarshalIndent(expected, "", "  ")
	if err := errors.Join(packErr, packer.Close(), encodeErr, os.MkdirAll(folder, 0o755)); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(folder, "demo.db.gz"), packed.Bytes(), 0o644),
		os.WriteFile(filepath.Join(folder, "demo.expected.json"), append(text, '\n'), 0o644),
	)
}
