//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// A real control plane's own backups are proved with no flag, idle or busy, and a clone's are not.
func TestOnceBackupsAreKnownByTheirLineage(t *testing.T) {
	t.Parallel()
	c := rig.Start(t, rig.Options{})
	u := tool{c.Etcd, t}
	lease := c.Key("leases/kube-system/kube-controller-manager")
	revisionOf := func(key string) int64 {
		reply, err := c.Client.Get(t.Context(), key)
		if err != nil || len(reply.Kvs) == 0 {
			t.Fatalf("%s: %v", key, err)
		}
		return reply.Kvs[0].ModRevision
	}
	awaitRenewal := func() int64 {
		before := revisionOf(lease)
		c.Until("a renewal", func() bool { return revisionOf(lease) > before })
		return revisionOf(lease)
	}
	forget := func() {
		c.Ctl("compact", "--physical", fmt.Sprint(awaitRenewal()))
		c.Ctl("defrag")
	}
	type undeleted struct {
		Copies []struct{ Exact, Unproved bool }
	}

	for name, churn := range map[string]int{"idle": 0, "busy": 30} {
		backups := t.TempDir()
		c.Kubectl("create", "secret", "generic", name, "--from-literal=password=first")
		c.Kubectl("label", "secret", name, "edited=yes")
		renewed := awaitRenewal()
		for i := range churn {
			c.AddConfigMap("default", fmt.Sprint("churn-", i))
		}
		c.Save(filepath.Join(backups, "nightly.db"))
		c.Kubectl("delete", "configmap", "--all")
		c.Kubectl("delete", "secret", name)
		forget()

		var fromBackup, fromWAL undeleted
		u.decode("undelete secret/"+name+" --dry-run --from "+backups, &fromBackup, 0)
		u.decode("undelete secret/"+name+" --dry-run --from "+c.DataDir, &fromWAL, 0)
		if len(fromBackup.Copies) != 1 || fromBackup.Copies[0].Unproved || len(fromWAL.Copies) != 1 || !fromWAL.Copies[0].Exact {
			t.Errorf("%s: from the backup %+v, and from the WAL %+v", name, fromBackup, fromWAL)
		}
		if output := u.says(0, fmt.Sprintf("snapshot save %s --revision %d --from %s", filepath.Join(t.TempDir(), "then.db"), renewed, backups)); strings.Contains(output, "warning") {
			t.Errorf("%s: its own backup draws a warning:\n%s", name, output)
		}
	}

	// The clone has every UID, and even the same leader, as it runs no controller manager.
	c.Kubectl("create", "secret", "generic", "db", "--from-literal=password=production")
	key, backups := c.Key("secrets/default/db"), t.TempDir()
	staging := tool{rig.StartEtcd(t, rig.EtcdOptions{Snapshot: u.snapshot()}), t}
	staging.write(key, []byte(strings.Replace(string(c.Dump()[key]), "production", "STAGING!!!", 1)))
	staging.Save(filepath.Join(backups, "staging.db"))
	var saved struct{ Revision int64 }
	u.decode("snapshot verify "+filepath.Join(backups, "staging.db"), &saved, 0)
	awaitRenewal()
	c.Kubectl("delete", "secret", "db")
	forget()
	u.refuses("other-cluster", "undelete secret/db --from "+backups)
	u.refuses("other-cluster", fmt.Sprintf("restore secret/db --revision %d --from %s --from %s", saved.Revision, backups, backups))
	u.says(0, fmt.Sprintf("get secret/db --revision %d --from %s", saved.Revision, backups), "warning:", "it may be a clone's")
	u.says(1, fmt.Sprintf("snapshot save %s --revision %d --from %s", filepath.Join(t.TempDir(), "then.db"), saved.Revision, backups), "it may be a clone's")
	u.change("undelete secret/db --from " + backups + " --from " + c.DataDir)
	if password := c.Kubectl("get", "secret", "db", "-o", "go-template={{.data.password | base64decode}}"); password != "production" {
		t.Errorf("the password is %q", password)
	}
}
