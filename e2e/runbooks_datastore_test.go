//go:build e2e

package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// TestOnceDatastoreRunbooks takes one control plane through each outage in turn. The minute after which a stopped component is missed passes meanwhile.
func TestOnceDatastoreRunbooks(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, rig.Options{ControllerFlags: []string{"--leader-elect-lease-duration=55s", "--leader-elect-renew-deadline=50s"}})
	u := tool{c.Etcd, t}
	name, peer := c.MemberFlags()
	c.AddNamespace("held")
	u.says(0, "status", "kube-controller-manager", "No problems")
	c.StopControllers()
	c.Kubectl("delete", "ns", "held", "--wait=false")

	// An API server's cache outlives a restore, unless the revision is bumped.
	cached := func() bool {
		list, err := c.TryKubectl("get", "--raw", "/api/v1/namespaces/default/configmaps?resourceVersion=0")
		return err != nil || strings.Contains(list, "ghost")
	}
	restoreUnderAPIServer := func(flags string) {
		backup := u.snapshot()
		c.AddConfigMap("default", "ghost")
		c.Until("the cache to have it", cached)
		c.Kill()
		u.paste("rm -r "+c.DataDir, 0)
		u.says(0, "snapshot restore "+backup+" --data-dir "+c.DataDir+" --name "+name+" --initial-advertise-peer-urls "+peer+flags)
		c.Start()
		c.Until("the API server to read etcd again", func() bool {
			out, err := c.TryKubectl("get", "cm", "ghost", "--ignore-not-found", "-o", "name")
			return err == nil && out == ""
		})
	}
	restoreUnderAPIServer("")
	c.Until("the bump to empty the cache", func() bool { return !cached() })
	restoreUnderAPIServer(" --bump-revision 0")
	controllers := c.Key("leases/kube-system/kube-controller-manager")
	u.finds("control-plane-down", controllers)
	if !cached() {
		t.Fatal("a restore without a bump left no ghost")
	}
	u.says(3, "explain ns/held --stuck-after 0s", "kube-controller-manager has stopped")

	c.StopAPI()
	u.loseQuorumAndThenTheDatabase(func() {
		c.StartAPI()
		c.Kubectl("get", "ns", "held")
		c.Kubectl("create", "configmap", "probe")
		c.Kubectl("delete", "configmap", "probe")
		c.StopAPI()
	})

	c.Until("the API server to be missed", func() bool {
		output, _ := u.shell("etcdrescue status -o json")
		return strings.Contains(output, "No API server has written") || strings.Contains(output, "no sign of life")
	})
	u.follow("dead-api-server", t.TempDir(), "crictl logs", "true logs", "$(crictl", "$(true")
	c.StartAPI()
	if cached() {
		t.Fatal("the ghost outlived a restart of the API server")
	}
	c.StartControllers()
	c.Until("the namespace to go", func() bool { return c.Gone("ns", "held") })
	u.says(0, "status", "No problems")
}

// loseQuorumAndThenTheDatabase follows the runbook for each, and leaves one running member that has every write.
// serves is called after each, and wants a working API server.
func (u tool) loseQuorumAndThenTheDatabase(serves func()) {
	t, c := u.t, u.Etcd
	name, peer := c.MemberFlags()
	backups := t.TempDir()
	follow := func(runbook string, pairs ...string) {
		u.follow(runbook, t.TempDir(), append(pairs, "/var/lib/etcd.broken", filepath.Join(t.TempDir(), "broken"), "/var/lib/etcd", c.DataDir,
			"/var/backups/etcd", backups, "cp1", name, "https://10.0.0.1:2380", peer)...)
	}
	ahead, behind := c.Join("cp2", false, rig.EtcdOptions{}), c.Join("cp3", false, rig.EtcdOptions{})
	behind.Kill()
	u.write("/written-while-cp3-was-away", []byte("kept"))
	ahead.Kill()
	u.awaitNoLeader()
	u.finds("quorum-lost", "etcd")
	c.Stop()
	u.says(0, "snapshot salvage "+behind.DataDir+" "+filepath.Join(t.TempDir(), "new.db")+" --from "+c.DataDir, "Furthest ahead: "+c.DataDir)
	u.says(3, "snapshot salvage "+behind.DataDir+" "+filepath.Join(t.TempDir(), "new.db"), "the whole WAL of 1 of 3 members")
	follow("lost-quorum", "etcdrescue status", "true status", "copy-of-cp3", behind.DataDir)
	c.Start()
	serves()

	u.says(0, "snapshot save "+filepath.Join(backups, "nightly.db"))
	u.write("/written-after-the-backup", []byte("kept"))
	c.Kill()
	p := &crashingMember{tool: u}
	p.rewrite(filepath.Join(c.DataDir, "member", "snap", "db"), zeroed)
	follow("member-will-not-start")
	c.Start()
	serves()
	if keys := c.Dump(); keys["/written-while-cp3-was-away"] == nil || keys["/written-after-the-backup"] == nil {
		t.Fatal("a write was lost")
	}
}
