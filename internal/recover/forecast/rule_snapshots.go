package forecast

import (
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// snapshots is the CSI snapshot controller: under the deletionPolicy Delete, a VolumeSnapshot takes its content along,
// and the content the snapshot at the storage provider.
var snapshots = rule{
	marked: func(r *run, o *cluster.Object) {
		if o.Resource == cluster.SnapshotContents {
			r.releaseSnapshot(o, o, true)
		} else {
			r.releaseSnapshot(r.contentOf(o), o, true)
		}
	},
	gone: func(r *run, o *cluster.Object) {
		// The controller acts on a deletionTimestamp. What it does about a snapshot that has vanished depends on its version.
		r.releaseSnapshot(r.contentOf(o), o, false)
	},
}

func (l *lookups) contentOf(o *cluster.Object) *cluster.Object {
	if snapshot := o.Snapshot(); snapshot != nil && snapshot.Content != "" {
		return l.index.Find(registry.Ref{Resource: cluster.SnapshotContents, Name: snapshot.Content})
	}
	return nil
}

func (r *run) releaseSnapshot(content, snapshot *cluster.Object, sure bool) {
	if content == nil || r.peek(content).released || r.peek(content).removed {
		return
	}
	r.fate(content).released = true
	release := Release{Volume: content, Claim: snapshot, Root: r.fate(snapshot).root}
	why := "its deletionPolicy is Delete, and " + r.index.Name(snapshot.Key) + " goes"
	switch {
	case content.Opaque():
		r.say(Unknown, "The deletionPolicy of ", content, " cannot be read, so the snapshot may be destroyed.")
	case !content.Snapshot().Deletes || r.retained(content):
	case sure:
		release.Loss = r.loss(content, snapshot, why)
		r.delete(content, snapshot, "the snapshot controller deletes it")
	default:
		release.Loss = r.mayLose(content, why)
	}
	r.result.Releases = append(r.result.Releases, release)
}
