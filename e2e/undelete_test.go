//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

type undeleted struct {
	result
	Copies []struct {
		Key, Origin string
		Exact       bool
	}
}

func (r undeleted) stale() (keys []string) {
	for _, c := range r.Copies {
		if !c.Exact {
			keys = append(keys, c.Key)
		}
	}
	return keys
}

// auditedCluster is a working cluster whose API server logs every write to the file that it returns.
func auditedCluster(t *testing.T, etcd rig.EtcdOptions) (*rig.Cluster, string) {
	dir := t.TempDir()
	policy, log := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "audit.log")
	const rules = `{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [
		{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}]}`
	if err := os.WriteFile(policy, []byte(rules), 0o600); err != nil {
		t.Fatal(err)
	}
	c := rig.Start(t, rig.Options{Etcd: etcd, APIFlags: []string{"--audit-policy-file=" + policy, "--audit-log-path=" + log}})
	c.AddNode("node-a")
	c.PlayKubelet()
	return c, log
}

// asOperator makes the audit log tell a person's request from the controllers', which use the same token.
var asOperator = []string{"--as=on-call", "--as-group=system:masters"}

// compactAndDefragment leaves nothing of the past in etcd's database.
func compactAndDefragment(t *testing.T, c *rig.Cluster) {
	t.Helper()
	put, err := c.Client.Put(t.Context(), "/filler", "")
	if err == nil {
		_, err = c.Client.Compact(t.Context(), put.Header.Revision, clientv3.WithCompactPhysical())
	}
	if err == nil {
		_, err = c.Client.Defragment(t.Context(), c.URL)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// outgrowFirstWAL writes until etcd, which must keep just one WAL file, has purged its first.
func outgrowFirstWAL(u tool) {
	first := filepath.Join(u.DataDir, "member", "wal", "0000000000000000-0000000000000000.wal")
	for range 66 {
		u.write("/filler", make([]byte, 1<<20))
	}
	// A file is free to go once a Raft snapshot is past its end.
	u.Until("the first WAL file to be purged", func() bool {
		u.write("/filler", []byte("more"))
		_, err := os.Stat(first)
		return os.IsNotExist(err)
	})
}

// awaitHeartbeat waits until the cluster's clock has passed the present.
func awaitHeartbeat(c *rig.Cluster) time.Time {
	now := time.Now()
	c.Until("a heartbeat", func() bool {
		renewed, err := time.Parse(time.RFC3339, field(c, "lease kube-controller-manager -n kube-system", "{.spec.renewTime}"))
		return err == nil && renewed.After(now)
	})
	return now
}

// markTime gives a time with a heartbeat on either side, so that the cluster's clock can tell what came before the call from what comes after.
func markTime(c *rig.Cluster) string {
	awaitHeartbeat(c)
	mark := awaitHeartbeat(c)
	return mark.UTC().Format(time.RFC3339Nano)
}

// A deletion is dated by the heartbeats around it. If the next one comes late, as on a busy machine, that gives an interval.
var deletionTime = regexp.MustCompile(`deleted (?:at|between) (\S+)(?: and (\S+))?`)

// wantDeletedDuring wants a history to date its deletion so that it may lie between from and to.
func wantDeletedDuring(t *testing.T, history string, from, to time.Time) {
	t.Helper()
	match := deletionTime.FindStringSubmatch(history)
	if match == nil {
		t.Fatalf("no deletion is dated in:\n%s", history)
	}
	// A lone time may be off by two seconds, and is cut to a whole one.
	const slack = 3 * time.Second
	earliest, errEarliest := time.Parse(time.RFC3339, match[1])
	latest, errLatest := time.Parse(time.RFC3339, cmp.Or(match[2], match[1]))
	if err := errors.Join(errEarliest, errLatest); err != nil {
		t.Fatal(err)
	}
	if latest.Before(from.Add(-slack)) || earliest.After(to.Add(slack)) {
		t.Errorf("the deletion was between %v and %v:\n%s", from, to, history)
	}
}

func TestUndelete(t *testing.T) {
	cluster, auditLog := auditedCluster(t, rig.EtcdOptions{Flags: []string{"--max-wals=1", "--snapshot-count=20"}})
	c, u := cluster, tool{cluster.Etcd, t}
	d := rig.CRD{Group: "mq.example.com", Plural: "queues", Kind: "Queue"}

	// All this is older than the WAL will be.
	c.HealthyApp("shop", "node-a")
	c.Kubectl("patch", "pv", "pv-shop-orders", "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
	c.Kubectl("patch", "cm", "settings", "-n", "shop", "-p", `{"metadata": {"finalizers": null}}`)
	c.AddConfigMap("shop", "obsolete")
	c.AddNamespace("blog")
	c.AddConfigMap("blog", "untouched")
	c.AddConfigMap("blog", "edited")
	c.AddVolume("blog", "posts", "pv-posts", corev1.PersistentVolumeReclaimRetain)
	c.AddNamespace("wiki")
	c.AddConfigMap("wiki", "settings")
	c.AddConfigMap("default", "drifted")
	c.AddCRD(d)
	queue := string(c.AddCustomResource(d, "default", "jobs").GetUID())
	for _, name := range []string{"team-a", "team-b"} {
		c.AddNamespace(name)
		c.AddConfigMap(name, "pruned")
	}
	oldPod := c.AddDeployment(rig.Workload{Namespace: "team-a", Name: "api", Node: "node-a"})
	c.AddDeployment(rig.Workload{Namespace: "team-b", Name: "api", Node: "node-a"})
	// A backup is proved to be this cluster's up to its last heartbeat.
	awaitHeartbeat(c)
	backup := u.snapshot()
	const edit = `{"data": {"greeting": "edited"}}`
	c.Kubectl("patch", "cm", "drifted", "-p", edit)
	outgrowFirstWAL(u)

	c.Kubectl("delete", "cm", "obsolete", "-n", "shop")
	c.Kubectl("delete", "cm", "drifted")
	c.Kubectl("delete", "crd", d.Name())
	c.AddConfigMap("blog", "new")
	c.Kubectl("patch", "cm", "edited", "-n", "blog", "-p", edit)
	c.Kubectl("patch", "cm", "settings", "-n", "shop", "-p", edit)
	shop, blog, teamB := inventory(c, "shop"), u.keysOf("blog"), inventory(c, "team-b")
	purgeBegan := time.Now()
	c.Kubectl(append([]string{"delete", "ns", "shop", "blog", "wiki"}, asOperator...)...)
	purgeEnded := time.Now()

	c.AddNamespace("stuck")
	c.AddConfigMap("stuck", "held", "example.com/keep")
	c.Kubectl("delete", "ns", "stuck", "--wait=false")
	c.Kubectl("wait", "ns/stuck", "--for=condition=NamespaceFinalizersRemaining", "--timeout=2m")

	beforePrune := markTime(c)
	c.Kubectl("delete", "pod", oldPod, "-n", "team-a")
	c.Kubectl("delete", "cm", "pruned", "-n", "team-a")
	c.Kubectl("delete", "cm/pruned", "deploy/api", "-n", "team-b")
	c.Until("the dependents to be collected", func() bool { return c.Gone("rs,pods", "-n", "team-b") })
	afterPrune := time.Now().UTC().Format(time.RFC3339Nano)
	compactAndDefragment(t, c)
	wal, both := " --from "+c.DataDir, " --from "+c.DataDir+" --from "+backup

	scenario(t, cluster, "without the WAL it says how far back the record goes", func(_ *testing.T, _ *rig.Cluster, u tool) {
		u.says(1, "undelete ns/shop --dry-run", "no deletion of /registry/namespaces/shop is on record", "The record goes back to", "--from")
	})

	scenario(t, cluster, "timeline gives a purge one line, and names who began it", func(t *testing.T, _ *rig.Cluster, u tool) {
		output := u.says(0, "timeline -n shop --audit-log "+auditLog+wal, "by admin as on-call", "The record goes back to")
		purge := slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return !strings.Contains(line, " deleted") })
		if len(purge) != 2 || !strings.Contains(purge[0], "configmap/obsolete") || !strings.Contains(purge[1], "namespace/shop, with ") {
			t.Fatalf("want a line for the ConfigMap and one for the purge:\n%s", output)
		}
	})

	scenario(t, cluster, "serve shows kubectl what the WAL knows of a moment", func(t *testing.T, _ *rig.Cluster, u tool) {
		config := filepath.Join(t.TempDir(), "kubeconfig")
		output := u.paste(fmt.Sprintf(`etcdrescue serve --at %s --kubeconfig-out %s%s & server=$!
			until test -s %[2]s; do kill -0 $server || exit 1; sleep 0.1; done
			kubectl --kubeconfig %[2]s get cm pruned -n team-b -o name; status=$?; kill $server; wait; exit $status`, beforePrune, config, both), 0)
		wantOutput(t, output, "configmap/pruned", "is not wholly on record")
	})

	// Helm supports only the last few releases of Kubernetes.
	if c.Minor() >= 33 {
		scenario(t, cluster, "a Helm release returns usable", undeleteReleases)
	}

	scenario(t, cluster, "a namespace returns whole from an old backup and the WAL", func(t *testing.T, c *rig.Cluster, u tool) {
		t.Parallel()
		var r undeleted
		u.decode("undelete ns/shop"+both+confirmed, &r, 0)
		if len(r.Lost) > 0 || len(r.stale()) > 0 || len(r.Copies) == 0 {
			t.Fatalf("lost %v, possibly stale %v, of %d copies", r.Lost, r.stale(), len(r.Copies))
		}
		wantField(t, c, "cm settings -n shop", "{.data.greeting}", "edited")
		c.Until("the workloads to run", func() bool {
			return field(c, "deploy/web sts/orders -n shop", "{.items[*].status.readyReplicas}") == "1 1" && len(inventory(c, "shop")) == len(shop)
		})
		wantInventory(t, c, "shop", shop, "Pod")
		c.Until("the volume to be bound", func() bool { return field(c, "pv pv-shop-orders", "{.status.phase}") == "Bound" })
		u.says(0, "undelete ns/shop"+both+confirmed, "nothing to do")
		history := u.says(0, "history cm/settings -n shop --oneline"+both, "recreated by etcdrescue undelete (operation "+r.Operation+")")
		wantDeletedDuring(t, history, purgeBegan, purgeEnded)

		// Its pods run, so the namespace and their claim must outlast them.
		wantOutput(t, u.says(0, "undo "+r.Operation+confirmed), "namespaces/shop (marked", "controllers stop it gracefully")
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "shop") })
	})

	scenario(t, cluster, "with no backup, all that the WAL holds returns and the rest is named", func(t *testing.T, c *rig.Cluster, u tool) {
		t.Parallel()
		var r undeleted
		u.decode("undelete ns/blog"+wal+confirmed, &r, 6)
		wantField(t, c, "cm edited new -n blog", "{.items[*].data.greeting}", "edited grüß dich, 世界")
		// A claim has a finalizer, so it was written whole just before it went.
		wantField(t, c, "pvc posts -n blog", "{.spec.volumeName}{.metadata.deletionTimestamp}", "pv-posts")
		for _, key := range blog {
			returned := slices.ContainsFunc(r.Changes, func(change struct{ Action, Key string }) bool { return change.Key == key })
			if returned == slices.Contains(r.Lost, key) {
				t.Errorf("%s: returned is %t, and the lost are %v", key, returned, r.Lost)
			}
		}
		if !slices.Contains(r.Lost, c.Key("configmaps/blog/untouched")) {
			t.Errorf("the lost are %v", r.Lost)
		}
	})

	scenario(t, cluster, "a namespace that was stuck through a compaction returns with what held it", func(t *testing.T, c *rig.Cluster, u tool) {
		t.Parallel()
		c.Kubectl("patch", "cm", "held", "-n", "stuck", "-p", `{"metadata": {"finalizers": null}}`)
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "stuck") })
		u.says(0, "undelete ns/stuck"+confirmed, "by its deletionTimestamp")
		wantField(t, c, "cm held -n stuck", "{.metadata.name}{.metadata.deletionTimestamp}", "held")
	})

	// Older releases have no TTL controller.
	if c.Minor() >= 21 {
		scenario(t, cluster, "a Job that its TTL takes again is unmet", undeleteAnExpiredJob)
	}

	scenario(t, cluster, "a copy from before an edit that is off the record is possibly stale", func(_ *testing.T, _ *rig.Cluster, u tool) {
		u.says(0, "undelete cm/drifted --dry-run"+both, "possibly stale: configmap/drifted -n default")
		u.says(1, "undelete cm/drifted --dry-run"+wal, "no copy of it was found")
	})

	scenario(t, cluster, "a CRD returns with its resources", func(t *testing.T, c *rig.Cluster, u tool) {
		t.Parallel()
		u.change("undelete crd/" + d.Name() + both)
		c.Until("the object to be served", func() bool {
			object, _ := c.TryKubectl("get", "--raw", "/apis/mq.example.com/v1/namespaces/default/queues/jobs")
			return strings.Contains(object, queue)
		})
	})

	scenario(t, cluster, "a prune across namespaces returns by a saved plan, and a retired pod does not", func(t *testing.T, c *rig.Cluster, u tool) {
		t.Parallel()
		saved := filepath.Join(t.TempDir(), "prune.plan")
		var planned result
		u.decode(fmt.Sprintf("undelete --since %s --until %s --plan-out %s%s", beforePrune, afterPrune, saved, both), &planned, 0)
		if len(planned.Changes) != 4 {
			t.Fatalf("want two ConfigMaps, a Deployment and its ReplicaSet: %v", planned.Changes)
		}
		u.change("apply " + saved)
		wantField(t, c, "cm pruned -n team-a", "{.metadata.name}", "pruned")
		c.Until("a new pod", func() bool { return len(inventory(c, "team-b")) == len(teamB) })
		// In a namespace that exists, the Deployment's controller may be first to make its ReplicaSet.
		wantInventory(t, c, "team-b", teamB, "ReplicaSet", "Pod")
		for line := range strings.Lines(u.says(0, "timeline -n team-b", "by etcdrescue undelete")) {
			if strings.Contains(line, "by etcdrescue") && strings.Contains(line, " pod") {
				t.Fatalf("a controller's pod is credited to the undelete: %s", line)
			}
		}
	})

	scenario(t, cluster, "the runbook", func(t *testing.T, c *rig.Cluster, u tool) {
		t.Parallel()
		dir := t.TempDir()
		u.follow("deleted-by-mistake", dir, "/var/lib/etcd", c.DataDir, "/var/backups/etcd", filepath.Dir(backup),
			"/var/log/kubernetes/audit.log", auditLog, "/root/", dir+"/", "shop", "wiki")
		wantField(t, c, "cm settings -n wiki", "{.metadata.name}", "settings")
	})
}

func undeleteAnExpiredJob(t *testing.T, c *rig.Cluster, u tool) {
	t.Parallel()
	c.Apply(`{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"ttlSecondsAfterFinished": 0,
			"completions": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "registry.example/app:1"}]}}}}`)
	c.Until("the Job to be retired", func() bool { return c.Gone("job", "migrate") })
	var r result
	u.decode("undelete job/migrate"+confirmed, &r, 6)
	if len(r.Unmet) != 1 || r.Unmet[0].Why != "deleted-again" || r.Unmet[0].By != "ttl-after-finished-controller" {
		t.Fatalf("the unmet are %+v", r.Unmet)
	}
}
