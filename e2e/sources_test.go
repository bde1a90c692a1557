//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func wantGetAsKubectl(t *testing.T, c *rig.Cluster, target, flags string) {
	t.Helper()
	var want, got map[string]any
	if err := json.Unmarshal([]byte(c.Kubectl(strings.Fields("get -o json "+target)...)), &want); err != nil {
		t.Fatal(err)
	}
	tool{c.Etcd, t}.decode("get "+target+" "+flags, &got, 0)
	for _, object := range []map[string]any{want, got} {
		// Releases of kubectl differ in whether they show the first, and of the API server in whether they send the second.
		metadata, _ := object["metadata"].(map[string]any)
		delete(metadata, "managedFields")
		delete(metadata, "selfLink")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s, -kubectl +etcdrescue:\n%s", target, diff)
	}
}

// TestUnusualStorage runs one API server with every storage setting changed.
func TestUnusualStorage(t *testing.T) {
	events := rig.StartEtcd(t, rig.EtcdOptions{})
	flags := []string{"--storage-media-type=application/json", "--etcd-servers-overrides=/events#" + events.URL}
	c := rig.Start(t, rig.Options{Prefix: "/tenants/blue", APIFlags: flags})
	u, customStart := tool{c.Etcd, t}, "{"
	if c.Minor() >= 32 {
		c.StopAPI()
		c.StartAPI(append(flags, "--feature-gates=CBORServingAndStorage=true")...)
		customStart = "\xd9\xd9\xf7"
	}
	want := c.OperatorGone("payments", rig.CRD{Group: "db.example.com", Plural: "clusters", Kind: "Cluster"})
	c.Apply(`{"apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "default", "name": "apart"}, "reason": "KeptApart", "involvedObject": {"namespace": "default"}}`)
	custom, service := c.Key("db.example.com/clusters/payments/main"), c.Key("services/specs/payments/edge")
	before := c.Dump()
	if !bytes.HasPrefix(before[custom], []byte(customStart)) || before[service][0] != '{' || events.Dump()[c.Key("events/default/apart")] == nil {
		t.Fatalf("the API server stores as usual: %.10q, %.10q", before[custom], before[service])
	}

	if diff := cmp.Diff(want, u.problems()); diff != "" {
		t.Fatal(diff)
	}
	u.says(3, "scan --stuck-after 0s", "another etcd")
	tool{events, t}.says(0, "get events -n default", "KeptApart")
	wantGetAsKubectl(t, c, "clusters.db.example.com/main -n payments", "")
	wantGetAsKubectl(t, c, "configmap/kube-root-ca.crt -n default", "")

	// A changed value keeps its encoding, and the API server reads it.
	c.StopControllers()
	const change = " -n payments --yes --reason test"
	u.change("cancel-delete namespace/payments")
	for key, target := range map[string]string{custom: "clusters.db.example.com/main", service: "service/edge"} {
		u.says(0, "edit "+target+" --patch 'metadata: {labels: {seen: here}}'"+change)
		wantOutput(t, c.Kubectl("get", target, "-n", "payments", "--show-labels"), "seen=here")
		if stored := c.Dump()[key]; stored[0] != before[key][0] {
			t.Errorf("%s is now stored as %.10q", key, stored)
		}
	}
	if left := c.Kubectl("get", "clusters.db.example.com/main", "service/edge", "-n", "payments", "-o", "json"); strings.Contains(left, "deletionTimestamp") {
		t.Errorf("still being deleted:\n%s", left)
	}
}

// copyIncidents writes a recorded cluster's keys, which works with any release of etcd.
func copyIncidents(t *testing.T, client clientv3.KV) {
	t.Helper()
	view, err := etcdtest.Open(t, etcdtest.Gunzip(t, "testdata/incidents-1.34.db.gz")).View(t.Context(), 0)
	if err != nil {
		t.Fatal(err)
	}
	var puts []clientv3.Op
	err = view.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		puts = append(puts, clientv3.OpPut(kv.Key, string(kv.Value)))
		return nil
	})
	for batch := range slices.Chunk(puts, 100) {
		if err == nil {
			_, err = client.Txn(t.Context()).Then(batch...).Commit()
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

// stuckService is a key in the recorded cluster that no guard keeps from being deleted.
const stuckService = "/registry/services/specs/payments/edge"

func TestEtcdAuthentication(t *testing.T) {
	e := rig.StartEtcd(t, rig.EtcdOptions{Flags: []string{"--bcrypt-cost=4"}})
	copyIncidents(t, e.Client)
	u := tool{e, t}
	want := u.problems()
	for _, line := range []string{
		"user add root:sesame", "user grant-role root root", "user add reader:glasses", "role add reader",
		"role grant-permission reader --prefix read /registry/", "user grant-role reader reader", "auth enable",
	} {
		e.Ctl(strings.Fields(line)...)
	}
	u.says(1, "scan", "authentication", "--user")
	u.says(1, "scan --user root:wrong", "invalid user ID or password")
	for _, user := range []string{"root:sesame", "reader --password glasses"} {
		if diff := cmp.Diff(want, u.problems("--user "+user)); diff != "" {
			t.Errorf("as %s: %s", user, diff)
		}
	}
	remove := "delete " + stuckService + " --yes --reason test --user "
	u.says(1, remove+"reader:glasses", "permission denied")
	if output := u.says(0, remove+"root:sesame"); strings.Contains(output, "sesame") {
		t.Errorf("the password was printed:\n%s", output)
	}
	if left := e.Ctl("get", stuckService, "--keys-only", "--user=root:sesame"); left != "" {
		t.Errorf("still there: %s", left)
	}
}

func TestAMembersOwnFiles(t *testing.T) {
	e := rig.StartEtcd(t, rig.EtcdOptions{})
	copyIncidents(t, e.Client)
	u := tool{e, t}
	want := u.problems("--snapshot testdata/incidents-1.34.db.gz")
	u.says(1, "scan --snapshot "+e.DataDir, "a running etcd has the file locked", "--endpoints")
	saved := filepath.Join(t.TempDir(), "saved")
	e.Ctl("snapshot", "save", saved)
	e.Stop()
	packed := saved + ".tgz"
	if output, code := e.Shell("tar -czf " + packed + " -C " + e.DataDir + " ."); code != 0 {
		t.Fatal(output)
	}
	for _, path := range []string{saved, e.DataDir, packed} {
		if diff := cmp.Diff(want, u.problems("--snapshot "+path)); diff != "" {
			t.Errorf("%s: %s", path, diff)
		}
	}
}

func TestWithoutQuorum(t *testing.T) {
	e := rig.StartEtcd(t, rig.EtcdOptions{})
	copyIncidents(t, e.Client)
	u := tool{e, t}
	u.says(0, "edit configmap/settings -n shop --patch 'data: {a: b}' --yes --reason 'something to undo'")
	want := u.problems()
	// A second member that never answers leaves the first without a majority.
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	added, err := e.Client.MemberAdd(t.Context(), []string{"http://" + silent.Addr().String()})
	check(t, err)
	e.Until("the leader to step down", func() bool {
		status, err := e.Client.Status(t.Context(), e.URL)
		return err == nil && status.Leader == 0
	})

	want["etcd"], want[fmt.Sprintf("etcd/%x", added.Member.ID)] = "quorum-lost", "member-down"
	if diff := cmp.Diff(want, u.problems()); diff != "" {
		t.Error(diff)
	}
	snapshot := filepath.Join(t.TempDir(), "lone.db")
	for _, look := range []string{"get services -n payments", "describe " + stuckService, "history " + stuckService, "keys /registry/pods", "stats", "snapshot save " + snapshot} {
		u.says(0, look, "may be stale")
	}
	u.says(0, "get services -n payments --snapshot "+snapshot, "edge")
	for _, change := range []string{
		"delete " + stuckService, "cancel-delete " + stuckService, "edit " + stuckService + " --patch 'metadata: {labels: {a: b}}'",
		"restore " + stuckService + " --overwrite --from " + snapshot, "undo last", "free-space",
	} {
		u.says(4, change+" --yes --reason test", "quorum")
	}
	wantOutput(t, e.Ctl("get", stuckService, "--keys-only", "--consistency=s"), stuckService)
}
