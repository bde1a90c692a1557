package cluster

import (
	"cmp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Snapshot is a VolumeSnapshot, a VolumeGroupSnapshot, or the content of either.
type Snapshot struct {
	// Content names the content that a snapshot is bound to.
	Content string
	// Deletes is set on a content with the deletionPolicy Delete.
	Deletes bool
	// Released is set on a content whose deletion the CSI driver's snapshotter carries out: one that the snapshot controller has
	// annotated, or that was made by hand and never bound. The deletion of any other waits.
	Released bool
	// NeverTaken is set on a VolumeSnapshotContent for which the CSI driver has refused to take a snapshot, so that it has no data.
	NeverTaken bool
	// Group names the VolumeGroupSnapshot that a VolumeSnapshot is a member of.
	Group string
	// GroupHandle is the storage provider's name for a group, on the group's content and on those of its members.
	GroupHandle string
	// Source is the claim that a VolumeSnapshot is taken of. It is zero for one that is made from a content.
	Source registry.Ref
	Ready  bool
	// Error is the snapshotter's last failure, if any.
	Error string
}

// Snapshot reads a VolumeSnapshot, a VolumeGroupSnapshot, or the content of either.
func (o *Object) Snapshot() *Snapshot { return detailOf[Snapshot](o) }

// ContentOf finds the content that a VolumeSnapshot or a VolumeGroupSnapshot is bound to. It is nil for any other object.
func (x *Index) ContentOf(o *Object) *Object {
	snapshot := o.Snapshot()
	if snapshot == nil || snapshot.Content == "" {
		return nil
	}
	if o.Resource == GroupSnapshots {
		return x.Find(registry.Ref{Resource: GroupSnapshotContents, Name: snapshot.Content})
	}
	return x.Find(registry.Ref{Resource: SnapshotContents, Name: snapshot.Content})
}

// snapshotOf never fails: the API server serves a custom resource whatever its fields hold.
func snapshotOf(ref registry.Ref, value registry.Value) *Snapshot {
	object, _ := value.Object()
	text := func(path ...string) string {
		field, _, _ := unstructured.NestedString(object, path...)
		return field
	}
	has := func(path ...string) bool {
		_, found, _ := unstructured.NestedFieldNoCopy(object, path...)
		return found
	}
	snapshot := &Snapshot{
		Content:     cmp.Or(text("status", "boundVolumeSnapshotContentName"), text("status", "boundVolumeGroupSnapshotContentName")),
		Deletes:     text("spec", "deletionPolicy") == "Delete",
		Group:       text("status", "volumeGroupSnapshotName"),
		GroupHandle: text("status", "volumeGroupSnapshotHandle"),
		Error:       text("status", "error", "message"),
	}
	snapshot.Ready, _, _ = unstructured.NestedBool(object, "status", "readyToUse")
	if claim := text("spec", "source", "persistentVolumeClaimName"); claim != "" {
		snapshot.Source = ClaimRef(ref.Namespace, claim)
	}
	madeByHand := has("spec", "source", "snapshotHandle") || has("spec", "source", "groupSnapshotHandles")
	bound := text("spec", "volumeSnapshotRef", "uid") != "" || text("spec", "volumeGroupSnapshotRef", "uid") != ""
	annotated := has("metadata", "annotations", registry.ReleaseAnnotation(ref.Resource))
	snapshot.Released = annotated || (madeByHand && !bound)
	// The snapshotter leaves this annotation on after an error, such as a timeout, that does not show that nothing was made.
	mayExist := has("metadata", "annotations", "snapshot.storage.kubernetes.io/volumesnapshot-being-created")
	snapshot.NeverTaken = ref.Resource == SnapshotContents && snapshot.Error != "" && !has("status", "snapshotHandle") && !madeByHand && !mayExist
	return snapshot
}
