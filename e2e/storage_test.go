//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
)

// TestOnceBesideTheStorageControllers holds what the tool says of volumes and snapshots to what the real external-provisioner and
// external-snapshotter ask their driver to erase.
func TestOnceBesideTheStorageControllers(t *testing.T) {
	cluster := rig.Start(t, rig.Options{NoControllers: true})
	provider := cluster.StartStorage()
	// Started after the CRDs, the garbage collector knows their kinds at once.
	cluster.StartControllers()
	for name, test := range map[string]func(storage){
		"volumes":            provisionedVolumes,
		"snapshots":          deletedSnapshots,
		"cancelled-snapshot": cancelledSnapshot,
		"failed-snapshot":    failedSnapshot,
		"groups":             deletedGroups,
		"retained-groups":    retainedGroups,
		"cancelled-group":    cancelledGroup,
	} {
		scenario(t, cluster, name, func(t *testing.T, c *rig.Cluster, u tool) {
			t.Parallel()
			c.AddNamespace(name)
			test(storage{u, c, provider, name})
		})
	}
}

// storage is one scenario's view, with a namespace of its own.
type storage struct {
	tool
	c        *rig.Cluster
	provider *rig.Provider
	ns       string
}

// stored is something at the provider. target is the object that asks for it, and record the one that has its handle.
type stored struct{ target, record, handle string }

func (s storage) target(kind, name string) string { return kind + "/" + name + " -n " + s.ns }

func (s storage) awaitField(target, path string) (value string) {
	s.t.Helper()
	s.Until(path+" of "+target, func() bool {
		value = field(s.c, target, path)
		return value != ""
	})
	return value
}

// awaitStored waits for the finalizer too, which the controllers add last.
func (s storage) awaitStored(target, kind, nameField, handleField string) stored {
	s.t.Helper()
	record := kind + "/" + s.awaitField(target, nameField)
	s.awaitField(target, "{.metadata.finalizers}")
	s.awaitField(record, "{.metadata.finalizers}")
	data := stored{target, record, s.awaitField(record, handleField)}
	if !s.provider.Has(data.handle) {
		s.t.Fatalf("the provider lacks %s", data.handle)
	}
	return data
}

func (s storage) addVolume(name string) stored {
	s.t.Helper()
	s.c.Apply(fmt.Sprintf(`---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, namespace: %s, labels: {name: %[1]s}},
 spec: {storageClassName: erased, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, s.ns))
	target := s.target("pvc", name)
	s.awaitField(target, "{.status.capacity}")
	return s.awaitStored(target, "pv", "{.spec.volumeName}", "{.spec.csi.volumeHandle}")
}

func (s storage) askForSnapshot(name, claim string) (target string) {
	s.t.Helper()
	s.c.Apply(fmt.Sprintf(`---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s, namespace: %s},
 spec: {volumeSnapshotClassName: erased, source: {persistentVolumeClaimName: %s}}}`, name, s.ns, claim))
	return s.target("volumesnapshot", name)
}

func (s storage) awaitSnapshot(target string) stored {
	s.t.Helper()
	s.Until(target+" to be ready and protected", func() bool {
		state := field(s.c, target, "{.status.readyToUse} {.metadata.finalizers}")
		// A member of a group gets no finalizer for its content.
		return strings.HasPrefix(state, "true") && (strings.Contains(state, "bound-protection") || strings.Contains(state, "in-group-protection"))
	})
	return s.awaitStored(target, "volumesnapshotcontent", "{.status.boundVolumeSnapshotContentName}", "{.status.snapshotHandle}")
}

func (s storage) addSnapshot(name, claim string) stored {
	s.t.Helper()
	return s.awaitSnapshot(s.askForSnapshot(name, claim))
}

// addGroup takes a group snapshot of one claim.
func (s storage) addGroup(name, claim string) (group, member stored) {
	s.t.Helper()
	s.c.Apply(fmt.Sprintf(`---
{apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshot, metadata: {name: %s, namespace: %s},
 spec: {volumeGroupSnapshotClassName: erased, source: {selector: {matchLabels: {name: %s}}}}}`, name, s.ns, claim))
	group = s.awaitStored(s.target("volumegroupsnapshot", name), "volumegroupsnapshotcontent",
		"{.status.boundVolumeGroupSnapshotContentName}", "{.status.volumeGroupSnapshotHandle}")
	memberName := s.awaitField("volumesnapshots -n "+s.ns, `{.items[?(@.status.volumeGroupSnapshotName=="`+name+`")].metadata.name}`)
	return group, s.awaitSnapshot(s.target("volumesnapshot", memberName))
}

func (s storage) delete(target string) {
	s.c.Kubectl(strings.Fields("delete --wait=false " + target)...)
}

func (s storage) setRetain(data stored) {
	s.c.Kubectl("patch", data.record, "--type=merge", "-p", `{"spec": {"deletionPolicy": "Retain"}}`)
}

func (s storage) awaitGone(targets ...string) {
	s.t.Helper()
	for _, target := range targets {
		s.Until(target+" to go", func() bool { return s.c.Gone(strings.Fields(target)...) })
	}
}

func (s storage) awaitErased(data stored) {
	s.t.Helper()
	s.Until(data.handle+" to be erased", func() bool { return !s.provider.Has(data.handle) })
}

// awaitControllers returns once each controller has made and erased something later than all that has been written so far.
func (s storage) awaitControllers() {
	s.t.Helper()
	volume := s.addVolume("canary")
	group, _ := s.addGroup("canary", "canary")
	for _, canary := range []stored{s.addSnapshot("canary", "canary"), group, volume} {
		s.delete(canary.target)
		s.awaitGone(canary.record, canary.target)
	}
}

func (s storage) wantKept(all ...stored) {
	s.t.Helper()
	for _, data := range all {
		if !s.provider.Has(data.handle) {
			s.t.Fatalf("the data of %s was erased", data.target)
		}
	}
}

// wantForecast wants a command's forecast to have an effect of that kind on a record, and to destroy no other data.
func (s storage) wantForecast(args string, kind forecast.Kind, data stored) {
	s.t.Helper()
	var said struct{ Effects []forecast.Effect }
	s.decode(args, &said, 0, 4)
	_, name, _ := strings.Cut(data.record, "/")
	isIt := func(e forecast.Effect) bool { return e.Kind == kind && strings.HasSuffix(e.Key, "/"+name) }
	destroysMore := func(e forecast.Effect) bool { return e.Kind == forecast.DataDestroyed && !isIt(e) }
	if !slices.ContainsFunc(said.Effects, isIt) || slices.ContainsFunc(said.Effects, destroysMore) {
		s.t.Fatalf("etcdrescue %s forecasts %v, want %s of %s", args, said.Effects, kind, data.record)
	}
}

const ifDeleted, notStuck = "explain --if-deleted ", " --accept not-stuck"

func provisionedVolumes(s storage) {
	plain, early, retained, removed := s.addVolume("plain"), s.addVolume("early"), s.addVolume("retained"), s.addVolume("removed")

	s.wantForecast(ifDeleted+plain.target, forecast.DataDestroyed, plain)
	s.delete(plain.target)
	s.awaitErased(plain)
	s.awaitGone(plain.record)

	// The provisioner's finalizer keeps a volume that is deleted before its claim, until the disk is erased.
	s.wantForecast(ifDeleted+early.record, forecast.DeletedLater, early)
	s.delete(early.record)
	s.wantForecast(ifDeleted+early.target, forecast.DataDestroyed, early)

	s.refuses("volume-reclaim", "delete "+retained.target+notStuck)
	s.change("delete " + retained.target + notStuck + " --retain-volumes")
	s.wantForecast("delete --dry-run "+removed.record+notStuck, forecast.Leaked, removed)
	s.change("delete " + removed.record + notStuck + ",new-problem")
	s.delete(removed.target)
	s.Until("the retained volume to be released", func() bool { return field(s.c, retained.record, "{.status.phase}") == "Released" })
	s.awaitControllers()
	s.wantKept(early, retained, removed)

	s.delete(early.target)
	s.awaitErased(early)
	s.awaitGone(early.record)
}

func deletedSnapshots(s storage) {
	s.addVolume("data")
	plain, vanished, early := s.addSnapshot("plain", "data"), s.addSnapshot("vanished", "data"), s.addSnapshot("early", "data")

	s.wantForecast(ifDeleted+plain.target, forecast.DataDestroyed, plain)
	s.delete(plain.target)
	s.awaitErased(plain)
	s.awaitGone(plain.record, plain.target)

	// A content whose snapshot merely vanishes is left behind, and a bound one that is deleted waits.
	s.wantForecast("delete --dry-run "+vanished.target+notStuck, forecast.Leaked, vanished)
	s.change("delete " + vanished.target + notStuck)
	s.wantForecast(ifDeleted+early.record, forecast.DeletedLater, early)
	s.delete(early.record)
	s.awaitControllers()
	s.wantKept(vanished, early)
	wantField(s.t, s.c, vanished.record, "{.status.readyToUse}{.metadata.deletionTimestamp}", "true")

	s.wantForecast(ifDeleted+early.target, forecast.DataDestroyed, early)
	s.delete(early.target)
	s.awaitErased(early)
	s.awaitGone(early.record, early.target)
}

// holdDeletion deletes something that the provider refuses to erase, and returns once the snapshotter has tried.
func (s storage) holdDeletion(data stored) (allow func()) {
	s.t.Helper()
	allow = s.provider.Refuse(data.handle)
	s.delete(data.target)
	_, name, _ := strings.Cut(data.record, "/")
	s.awaitField("events --field-selector type=Warning,involvedObject.name="+name, "{.items[*].reason}")
	return allow
}

func cancelledSnapshot(s storage) {
	s.addVolume("data")
	snapshot := s.addSnapshot("nightly", "data")
	allow := s.holdDeletion(snapshot)
	s.refuses("volume-reclaim", "cancel-delete "+snapshot.record)
	s.clears(s.finds("finalizer-stuck", s.c.Key("snapshot.storage.k8s.io/volumesnapshots", s.ns, "nightly")), "cancel-delete")
	allow()
	s.awaitControllers()
	s.wantKept(snapshot)
	wantField(s.t, s.c, snapshot.target, "{.status.readyToUse}{.metadata.deletionTimestamp}", "true")
	wantField(s.t, s.c, snapshot.record, "{.status.readyToUse}{.metadata.deletionTimestamp}{.metadata.annotations}", "true")

	// It is an ordinary snapshot again.
	s.delete(snapshot.target)
	s.awaitErased(snapshot)
}

func failedSnapshot(s storage) {
	volume := s.addVolume("data")
	allow := s.provider.Refuse(volume.handle)
	snapshot := s.askForSnapshot("nightly", "data")
	s.awaitField(snapshot, "{.status.error.message}")
	s.delete(volume.target)
	var f finding
	// While the snapshotter is making another attempt, the content may hold data too.
	s.Until("only the volume to be at stake", func() bool {
		f = s.finds("snapshot-unfinished", s.c.Key("snapshot.storage.k8s.io/volumesnapshots", s.ns, "nightly"))
		return strings.Contains(fmt.Sprint(f.Fixes), "destroys the data on "+volume.record+".")
	})
	wantSaid(s.t, f, "pvc/data", "the provider has locked")
	wantBlocker(s.t, s.finds("volume-stuck", s.c.Key("persistentvolumeclaims", s.ns, "data")), f.Key)
	s.clears(f, "kubectl delete")
	s.awaitGone(volume.target, snapshot)
	allow()
	s.awaitErased(volume)
}

func deletedGroups(s storage) {
	s.addVolume("data")
	erasing, saysRetain := s.addGroup("erasing", "data")
	keeping, saysDelete := s.addGroup("keeping", "data")
	s.setRetain(saysRetain)
	s.setRetain(keeping)

	s.wantForecast(ifDeleted+erasing.target, forecast.DataDestroyed, erasing)
	s.delete(erasing.target)
	s.awaitErased(saysRetain)
	s.awaitGone(erasing.record, erasing.target, saysRetain.target)

	// A member waits for its group.
	s.wantForecast(ifDeleted+saysDelete.target, forecast.DeletedLater, saysDelete)
	s.delete(saysDelete.target)
	s.awaitField("events -n "+s.ns+" --field-selector reason=SnapshotDeletePending", "{.items[*].reason}")
	wantField(s.t, s.c, saysDelete.record, "{.status.readyToUse}{.metadata.deletionTimestamp}", "true")

	s.wantForecast(ifDeleted+keeping.target, forecast.Deleted, saysDelete)
	s.delete(keeping.target)
	s.awaitGone(keeping.target, saysDelete.target, saysDelete.record)
	s.wantKept(keeping, saysDelete)
}

// retainedGroups removes a group, and a member of another, that the snapshotter is already trying to erase.
func retainedGroups(s storage) {
	s.addVolume("data")
	var kept []stored
	for _, name := range []string{"whole", "by-member"} {
		group, member := s.addGroup(name, "data")
		allow := s.holdDeletion(group)
		s.awaitField(member.target, "{.metadata.deletionTimestamp}")
		target := group.target
		if name == "by-member" {
			target = member.target
		}
		s.refuses("volume-reclaim", "delete "+target)
		s.change("delete " + target + " --retain-volumes")
		// The snapshotter lets the content go once it has seen the policy, and is then done with the group.
		s.awaitGone(group.record, group.target)
		allow()
		kept = append(kept, group, member)
	}
	s.awaitControllers()
	s.wantKept(kept...)
}

func cancelledGroup(s storage) {
	s.addVolume("data")
	group, member := s.addGroup("nightly", "data")
	allow := s.holdDeletion(group)
	s.awaitField(member.target, "{.metadata.deletionTimestamp}")
	s.refuses("volume-reclaim", "cancel-delete "+member.target)
	s.change("cancel-delete " + group.target)
	allow()
	s.awaitControllers()
	s.wantKept(group, member)
	for _, target := range []string{group.target, group.record, member.target, member.record} {
		wantField(s.t, s.c, target, "{.status.readyToUse}{.metadata.deletionTimestamp}", "true")
	}
}
