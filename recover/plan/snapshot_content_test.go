package plan_test

import (
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const (
	groupKey        = "groupsnapshot.storage.k8s.io/volumegroupsnapshots/shop/group"
	groupContentKey = "groupsnapshot.storage.k8s.io/volumegroupsnapshotcontents/all"
	// dyingGroup and dyingSnapshot are as the snapshot controller leaves them for the CSI driver.
	dyingGroup = groupKey + " {apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshot, metadata: {$stuck}, status: {boundVolumeGroupSnapshotContentName: all}}\n" +
		groupContentKey + " {apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshotContent, spec: {deletionPolicy: Delete}, status: {volumeGroupSnapshotHandle: h}, " +
		`metadata: {$stuck, annotations: {groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted: "yes"}}}` + "\n" +
		snapshotKey + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, status: {boundVolumeSnapshotContentName: content, volumeGroupSnapshotName: group}, " +
		"metadata: {$stuck, ownerReferences: [{apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshot, name: group, uid: group}]}}\n" +
		contentKey + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, spec: {deletionPolicy: Delete}, status: {volumeGroupSnapshotHandle: h}}\n"
	dyingSnapshot = snapshot + contentKey + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, spec: {deletionPolicy: Delete}, " +
		`metadata: {$stuck, annotations: {snapshot.storage.kubernetes.io/volumesnapshot-being-deleted: "yes"}}}` + "\n"
)

func TestSnapshotsKeepTheirData(t *testing.T) {
	cancelling := func(path string) plan.Request { return plan.CancelDelete{Targets: key(path)} }
	none, retain := plan.Options{}, plan.Options{RetainVolumes: true}
	for name, test := range map[string]struct {
		cluster string
		request plan.Request
		options plan.Options
		want    string
	}{
		"a group":                     {dyingGroup, deleting(groupKey), none, "volume-reclaim"},
		"a group, retained":           {dyingGroup, deleting(groupKey), retain, "update " + groupContentKey + " | delete " + groupKey + ", delete " + snapshotKey},
		"a group is kept":             {dyingGroup, cancelling(groupKey), none, "update " + groupKey + ", update " + groupContentKey + ", update " + snapshotKey},
		"only a member is kept":       {dyingGroup, cancelling(snapshotKey), none, "volume-reclaim"},
		"a snapshot is kept":          {dyingSnapshot, cancelling(snapshotKey), none, "update " + snapshotKey + ", update " + contentKey},
		"before the controller acted": {snapshot, cancelling(snapshotKey), none, "update " + snapshotKey},
		"only the content is kept":    {dyingSnapshot, cancelling(contentKey), none, "volume-reclaim"},
		"its content cannot be read":  {snapshot + contentKey + locked, cancelling(snapshotKey), none, "unverifiable"},
		"its namespace is kept": {
			dyingSnapshot + "namespaces/shop {metadata: {$stuck}}", cancelling("namespaces/shop"), none, "update namespaces/shop, update " + snapshotKey + ", update " + contentKey,
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outcome(t, clustertest.Index(t, test.cluster), test.request, test.options); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestAKeptContentIsNeitherDeletedNorReleased(t *testing.T) {
	for target, cluster := range map[string]string{snapshotKey: dyingSnapshot, groupKey: dyingGroup} {
		p, err := plan.Make(t.Context(), clustertest.Index(t, cluster), plan.CancelDelete{Targets: key(target)}, plan.Options{}, plan.Progress{})
		if err != nil || len(p.Changes()) < 2 {
			t.Fatalf("%s: %v, %v", target, p, err)
		}
		for _, change := range p.Changes() {
			if value := string(change.Value); strings.Contains(value, "deletionTimestamp") || strings.Contains(value, "being-deleted") {
				t.Errorf("%s is written as %s", change.Key, value)
			}
		}
	}
}
