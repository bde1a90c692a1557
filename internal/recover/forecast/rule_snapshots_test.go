package forecast_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
)

func TestSnapshots(t *testing.T) {
	const (
		shot         = "snapshot.storage.k8s.io/volumesnapshots/shop/shot"
		content      = "snapshot.storage.k8s.io/volumesnapshotcontents/content"
		group        = "groupsnapshot.storage.k8s.io/volumegroupsnapshots/shop/group"
		released     = `annotations: {snapshot.storage.kubernetes.io/volumesnapshot-being-deleted: "yes"}`
		snapshotLine = shot + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {%s}, status: {boundVolumeSnapshotContentName: content, %s}}\n"
		contentLine  = content + " {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, " +
			"metadata: {finalizers: [snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection], %s}, spec: {%s}, status: {%s}}\n"
		groupLines = group + " {apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshot, " +
			"metadata: {finalizers: [groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection]}, status: {boundVolumeGroupSnapshotContentName: all}}\n" +
			"groupsnapshot.storage.k8s.io/volumegroupsnapshotcontents/all {apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshotContent, " +
			"metadata: {finalizers: [groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection]}, spec: {deletionPolicy: %s}, status: {volumeGroupSnapshotHandle: h}}\n"
	)
	alone := func(metadata string) string { return fmt.Sprintf(contentLine, metadata, "deletionPolicy: Delete", "") }
	pair := func(ofSnapshot, ofContent string) string {
		return fmt.Sprintf(snapshotLine, ofSnapshot, "") + alone(ofContent)
	}
	grouped := func(groupPolicy, memberPolicy string) string {
		return fmt.Sprintf(groupLines, groupPolicy) +
			fmt.Sprintf(snapshotLine, "finalizers: [snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection]", "volumeGroupSnapshotName: group") +
			fmt.Sprintf(contentLine, "", "deletionPolicy: "+memberPolicy, "volumeGroupSnapshotHandle: h")
	}
	deleting := func(cluster, kind string) string {
		return strings.Replace(cluster, kind+", metadata: {", kind+", metadata: {$stuck, ", 1)
	}
	for name, test := range map[string]struct{ cluster, change, want string }{
		"a snapshot is deleted":                 {pair("", ""), "delete " + shot, "data-destroyed content; deleted content shot"},
		"it vanishes":                           {pair("", ""), "remove " + shot, "deleted shot; leaked content"},
		"it vanishes while it is being deleted": {pair("$stuck", ""), "remove " + shot, "data-at-risk content; deleted shot"},
		"a bound content waits":                 {pair("", ""), "delete " + content, "data-at-risk content; deleted-later content"},
		"until its snapshot is deleted":         {pair("", "$stuck"), "delete " + shot, "data-destroyed content; deleted content shot"},
		"an abandoned content waits":            {alone(""), "delete " + content, "data-at-risk content; deleted-later content"},
		"a released one does not":               {alone(released), "delete " + content, "data-destroyed content; deleted content"},
		"nor one that was never bound": {
			fmt.Sprintf(contentLine, "", "deletionPolicy: Delete, source: {snapshotHandle: h}", ""), "delete " + content, "data-destroyed content; deleted content",
		},
		"one that was never taken has no data": {
			fmt.Sprintf(snapshotLine, "", "") + fmt.Sprintf(contentLine, "", "deletionPolicy: Delete", "error: {message: refused}"), "delete " + shot, "deleted content shot",
		},
		"unless the attempt may have worked": {
			fmt.Sprintf(snapshotLine, "", "") + fmt.Sprintf(contentLine, strings.Replace(released, "deleted", "created", 1), "deletionPolicy: Delete", "error: {message: timeout}"),
			"delete " + shot, "data-destroyed content; deleted content shot",
		},
		"a member that waited goes with its content": {
			deleting(grouped("Retain", "Delete"), "VolumeSnapshot"), "delete " + group, "deleted content group shot",
		},
		"a member that vanishes is still erased with its group": {
			deleting(deleting(grouped("Delete", "Delete"), "VolumeSnapshot"), "VolumeGroupSnapshot"), "remove " + shot, "cleanup-skipped shot; data-at-risk all; deleted shot",
		},
		"a group erases a member that says Retain": {grouped("Delete", "Retain"), "delete " + group, "data-destroyed all; deleted all group shot"},
		"a group keeps a member that says Delete":  {grouped("Retain", "Delete"), "delete " + group, "deleted content group shot"},
		"a member waits for its group":             {grouped("Delete", "Delete"), "delete " + shot, "deleted-later content shot"},
	} {
		t.Run(name, func(t *testing.T) {
			index := clustertest.Index(t, anyPod+test.cluster)
			effects := forecast.New(index).Run(change(t, index, test.change)).Effects()
			known := slices.DeleteFunc(effects, func(e forecast.Effect) bool { return e.Kind == forecast.Unknown && !e.Irreversible })
			if got := digest(known); got != test.want {
				t.Errorf("got  %s\nwant %s\n%v", got, test.want, known)
			}
		})
	}
}
