//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

// record starts a recorder, and waits until it records.
func (u tool) record(args string) *rig.Process {
	u.t.Helper()
	recorder := u.Background("ETCDCTL_DIAL_TIMEOUT=1m exec " + rig.Product(u.t) + " record " + args)
	u.Until("the recorder to begin", func() bool {
		if !recorder.Running() {
			u.t.Fatalf("the recorder has ended:\n%s", recorder.Output())
		}
		return strings.Contains(recorder.Output(), "recording to")
	})
	return recorder
}

// awaitStored waits until a recorder's metrics say that it has stored all from before a time.
func (u tool) awaitStored(metricsFile string, t time.Time) {
	u.t.Helper()
	u.Until("the archive to reach "+t.String(), func() bool {
		metrics, _ := os.ReadFile(metricsFile)
		_, value, _ := strings.Cut(string(metrics), "\netcdrescue_record_stored_timestamp_seconds ")
		var seconds float64
		_, _ = fmt.Sscan(value, &seconds)
		return time.UnixMilli(int64(seconds * 1000)).After(t)
	})
}

// newKey writes key.txt in dir, and gives its public key.
func newKey(t *testing.T, dir string) string {
	identity, err := age.GenerateX25519Identity()
	check(t, err)
	check(t, os.WriteFile(filepath.Join(dir, "key.txt"), []byte(identity.String()), 0o600))
	return identity.Recipient().String()
}

// compactAll leaves etcd no history.
func (u tool) compactAll() {
	u.t.Helper()
	u.write("/compacted/"+time.Now().Format(time.RFC3339Nano), []byte("here"))
	_, err := u.Client.Compact(u.t.Context(), u.get("any").Header.Revision)
	check(u.t, err)
}

// everyField gives each key with its value and numbers, at a revision.
func (u tool) everyField(revision int64) map[string]string {
	u.t.Helper()
	reply, err := u.Client.Get(u.t.Context(), "", clientv3.WithFromKey(), clientv3.WithRev(revision))
	check(u.t, err)
	all := map[string]string{}
	for _, kv := range reply.Kvs {
		all[string(kv.Key)] = fmt.Sprintf("%d %d %d %d %x", kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, kv.Value)
	}
	return all
}

// undeleteFromArchive deletes a namespace, and wants it back exactly when only an archive has it.
func (u tool) undeleteFromArchive(c *rig.Cluster, namespace, from string, stored func()) {
	u.t.Helper()
	c.AddNamespace(namespace)
	c.AddConfigMap(namespace, "settings")
	c.Kubectl("create", "secret", "generic", "db", "-n", namespace, "--from-literal=password=first")
	c.Kubectl("patch", "secret", "db", "-n", namespace, "-p", `{"stringData": {"password": "second"}}`)
	key := c.Key("secrets", namespace, "db")
	before := c.Dump()[key]
	c.Kubectl("delete", "ns", namespace)
	stored()
	u.compactAll()
	u.says(1, "undelete ns/"+namespace+" --dry-run", "no deletion of")
	u.says(0, "history secret/db -n "+namespace+" --show-secrets "+from, "c2Vjb25k")
	if output := u.says(0, "undelete ns/"+namespace+" --dry-run "+from, "exact", "archive"); strings.Contains(output, "stale") || strings.Contains(output, "unproved") {
		u.t.Fatalf("not all is exact:\n%s", output)
	}
	u.change("undelete ns/" + namespace + " " + from)
	if after := c.Dump()[key]; string(after) != string(before) {
		u.t.Fatalf("the Secret is back as %q, and was %q", after, before)
	}
	wantField(u.t, c, "ns "+namespace, "{.status.phase}", "Active")
}

func TestOnceAClusterIsRebuiltFromItsArchive(t *testing.T) {
	c, bucket, dir := rig.Start(t, rig.Options{}), rig.StartS3(t), t.TempDir()
	c.Env = append(c.Env, bucket.Env()...)
	u, recipient := tool{c.Etcd, t}, newKey(t, dir)
	places := []string{"s3://backups/prod", filepath.Join(dir, "folder")}
	u.says(2, "record --to "+places[0], "every Secret in the clear")
	var recorders []*rig.Process
	start := func(i int) *rig.Process {
		return u.record(fmt.Sprintf("--to %s --recipient %s --metrics-file %s/%d.prom --from %s", places[i], recipient, dir, i, c.DataDir))
	}
	stored := func() {
		now := time.Now()
		for i := range places {
			u.awaitStored(fmt.Sprintf("%s/%d.prom", dir, i), now)
		}
	}
	for i := range places {
		recorders = append(recorders, start(i))
	}
	u.undeleteFromArchive(c, "shop", "--from "+places[0]+" --identity "+dir+"/key.txt", stored)

	// One is killed, and etcd compacts meanwhile.
	recorders[1].Kill()
	c.AddNamespace("unseen")
	u.compactAll()
	recorders[1] = start(1)
	stored()
	wantOutput(t, recorders[1].Output(), "are taken from the WAL")
	for _, place := range places {
		u.follow("before-you-need-it", dir, places[0], place)
		u.says(0, "status --from "+place, "the archive "+place, "--max-wals")
	}

	c.AddConfigMap("shop", "in-time")
	chosen := time.Now().Add(2 * time.Second).Truncate(time.Second)
	time.Sleep(time.Until(chosen.Add(time.Second)))
	c.AddConfigMap("shop", "too-late")
	stored()
	wanted := map[string]map[string]string{}
	for _, place := range places {
		var saved struct{ Revision int64 }
		u.decode(fmt.Sprintf("snapshot save %s/then.db --snapshot %s --identity %s/key.txt --at %s", t.TempDir(), place, dir, chosen.Format(time.RFC3339)), &saved, 0)
		wanted[place] = u.everyField(saved.Revision)
	}

	name, peer := c.MemberFlags()
	c.StopControllers()
	for i, place := range places {
		c.StopAPI()
		c.Kill()
		for _, recorder := range recorders {
			recorder.Kill()
		}
		u.paste(`rm -rf "$ETCDRESCUE_STATE_DIR" `+c.DataDir+" "+dir+"/then.db", 0)
		u.follow("all-nodes-lost", dir, places[0], place, "2026-12-25T02:13:00Z", chosen.Format(time.RFC3339), "/var/lib/etcd", c.DataDir, "cp1", name, "https://10.0.0.1:2380", peer)
		c.Start()
		if got := u.everyField(0); !maps.Equal(got, wanted[place]) {
			t.Fatalf("from %s, the keys differ:\n%s", place, cmp.Diff(slices.Sorted(maps.Keys(wanted[place])), slices.Sorted(maps.Keys(got))))
		}
		c.StartAPI()
		c.AddConfigMap("shop", fmt.Sprint("writes-work-", i))
		if c.Gone("cm", "in-time", "-n", "shop") || !c.Gone("cm", "too-late", "-n", "shop") {
			t.Fatalf("from %s, it is not as of the chosen second", place)
		}
	}

	// The rebuilt cluster goes on in the same place, and its past from before the loss is still its own.
	recorder := start(1)
	u.write("/after-the-rebuild", []byte("kept"))
	if code := recorder.Stop(); code != 0 {
		t.Fatalf("the recorder ends with %d", code)
	}
	u.says(0, "snapshot verify "+places[1]+" --identity "+dir+"/key.txt")
	u.says(0, "get cm/in-time -n shop --from "+places[1]+" --identity "+dir+"/key.txt --at "+chosen.Format(time.RFC3339))
	u.says(3, "snapshot salvage "+places[1]+" "+dir+"/last.db --identity "+dir+"/key.txt", "any write since is missing")
	u.says(0, "keys /after --snapshot "+dir+"/last.db", "/after-the-rebuild")
}

func TestOnceOnKineANamespaceReturnsFromTheArchive(t *testing.T) {
	c := rig.Start(t, rig.Options{Etcd: rig.EtcdOptions{Version: rig.Kine, Flags: []string{"--compact-min-retain=0"}}})
	u, dir := tool{c.Etcd, t}, t.TempDir()
	args := "--to " + dir + " --metrics-file " + dir + "/record.prom"
	recorder := u.record(args)
	u.undeleteFromArchive(c, "shop", "--from "+dir, func() {
		recorder.Kill()
		c.AddNamespace("unseen")
		recorder = u.record(args)
		u.awaitStored(dir+"/record.prom", time.Now())
	})
	wantOutput(t, recorder.Output(), "going on from revision")
	if code := recorder.Stop(); code != 0 {
		t.Fatalf("the recorder ends with %d", code)
	}
	u.says(0, "snapshot verify "+dir+" --max-age 10m")
}

func TestOnceEveryKineIsRecordedWithoutAnAPIServer(t *testing.T) {
	for _, release := range kinetest.Releases() {
		t.Run(string(release), func(t *testing.T) {
			t.Parallel()
			u, dir := tool{rig.StartEtcd(t, rig.EtcdOptions{Version: rig.Kine, Kine: release}), t}, t.TempDir()
			for round := range 2 {
				recorder := u.record("--to " + dir)
				u.write(fmt.Sprint("/registry/configmaps/a/recorded-", round), []byte("value"))
				if code := recorder.Stop(); code != 0 || strings.Contains(recorder.Output(), "warning") {
					t.Fatalf("the recorder ends with %d:\n%s", code, recorder.Output())
				}
				u.write(fmt.Sprint("/registry/configmaps/a/between-", round), []byte("value"))
			}
			u.says(0, "keys /registry/configmaps --snapshot "+dir, "recorded-0", "between-0", "recorded-1")
		})
	}
}
