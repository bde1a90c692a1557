package forecast

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// snapshots is external-snapshotter. Its controller releases the content of a snapshot that is being deleted and, under the
// deletionPolicy Delete, deletes it. Its sidecar looks at the content alone, and erases one that is both released and deleted.
// The members of a group are erased by the policy of the group's content, and never by their own.
var snapshots = rule{
	marked: func(r *run, o *cluster.Object) {
		switch {
		case isContent(o):
			r.await(o, []hold{r.untilReleased(o)}, func() { r.releaseContent(o, o) })
		case o.Snapshot() != nil:
			r.await(o, []hold{r.whileInGroup(o)}, func() { r.deleteSnapshot(o) })
		}
	},
	// A deletion that is cancelled begins again if the one that caused it goes on.
	written: func(r *run, old, o *cluster.Object) {
		if o.Snapshot() == nil || old == nil || old.Deletion == nil || o.Deletion != nil {
			return
		}
		if snapshot := r.snapshotOf(o); r.terminating(snapshot) {
			r.releaseContent(o, snapshot)
		}
		if group := r.groupOf(o); r.terminating(group) {
			r.deleteSnapshot(group)
		}
	},
	gone: func(r *run, o *cluster.Object) {
		if content := r.index.ContentOf(o); content != nil {
			r.abandonContent(content, o)
		}
		if group := r.groupOf(o); r.present(group) && group.Deletion != nil && r.peek(o).removed {
			r.abandonMember(o, group)
		}
		if o.Resource == cluster.GroupSnapshots {
			// The members that were deleted first have waited for this.
			for _, member := range r.tiedTo(o) {
				if member.Deletion != nil && !r.peek(member).removed {
					r.deleteSnapshot(member)
					r.finish(member, o, "it is being deleted, and its group has gone")
				}
			}
		}
	},
	finalizers: []finalizerRule{
		{finalizer.BoundContent, cluster.SnapshotContents, (*run).untilReleased},
		{finalizer.BoundGroupContent, cluster.GroupSnapshotContents, (*run).untilReleased},
		{finalizer.GroupMember, cluster.Snapshots, (*run).whileInGroup},
		{finalizer.BoundGroup, cluster.GroupSnapshots, func(r *run, group *cluster.Object) hold {
			return hold{by: cluster.Where([]*cluster.Object{r.index.ContentOf(group)}, r.terminating)}
		}},
	},
}

func isContent(o *cluster.Object) bool {
	return o.Resource == cluster.SnapshotContents || o.Resource == cluster.GroupSnapshotContents
}

// untilReleased holds a content that is deleted before its snapshot is.
func (r *run) untilReleased(content *cluster.Object) hold {
	if content.Opaque() || content.Snapshot().Released || r.peek(content).released {
		return hold{}
	}
	if snapshot := r.snapshotOf(content); snapshot != nil {
		return hold{by: []*cluster.Object{snapshot}, while: r.live}
	}
	return indefinitely(content, "the annotation "+registry.ReleaseAnnotation(content.Resource))
}

func (r *run) whileInGroup(snapshot *cluster.Object) hold {
	return hold{by: []*cluster.Object{r.groupOf(snapshot)}}
}

func (r *run) deleteSnapshot(snapshot *cluster.Object) {
	if content := r.index.ContentOf(snapshot); content != nil {
		r.releaseContent(content, snapshot)
	}
	for _, member := range r.tiedTo(snapshot) {
		r.delete(member, snapshot, "the snapshot controller deletes it with its group")
	}
}

// releaseContent is what follows for a content once the controller has seen the deletion of its snapshot.
func (r *run) releaseContent(content, snapshot *cluster.Object) {
	release, isNew := r.startRelease(content, snapshot)
	if !isNew {
		return
	}
	if r.erases(content) {
		release.Loss = r.loss(content, snapshot, r.whyErased(content, snapshot))
	}
	r.result.Releases = append(r.result.Releases, release)
	if r.deletes(content) {
		r.delete(content, snapshot, "the snapshot controller deletes it")
	}
	r.finish(content, snapshot, "it is being deleted, and so is its snapshot")
}

// abandonContent is what follows for a content whose snapshot goes without waiting for the controller. That leaves it alone, unless
// it has already seen a deletion begin.
func (r *run) abandonContent(content, snapshot *cluster.Object) {
	if snapshot.Deletion == nil && content.Deletion == nil {
		isLeft := r.peek(snapshot).removed && r.nameIsFree(snapshot) && r.present(content)
		if isLeft && r.deletes(content) && !r.peek(content).released {
			rest := ", or what it stands for at the storage provider."
			if isMemberContent(content) {
				rest = ". What it stands for at the storage provider stays until its group is erased."
			}
			r.say(Leaked, "Nothing deletes ", content, rest)
		}
		return
	}
	release, isNew := r.startRelease(content, snapshot)
	if !isNew {
		return
	}
	if r.erases(content) {
		release.Loss = r.mayLose(content, r.whyErased(content, snapshot)+". The snapshot controller may already be at work on that")
	}
	r.result.Releases = append(r.result.Releases, release)
}

// abandonMember is what follows for a member that is removed while its group is being deleted: the group's content still erases it.
func (r *run) abandonMember(member, group *cluster.Object) {
	content := r.index.ContentOf(group)
	if content == nil {
		return
	}
	release, isNew := r.startRelease(content, member)
	if !isNew {
		return
	}
	if r.erases(content) {
		release.Loss = r.mayLose(content, "its deletionPolicy is Delete, which also decides for "+r.index.Name(member.Key)+", and "+r.index.Name(group.Key)+" is being deleted")
	}
	r.result.Releases = append(r.result.Releases, release)
}

func (r *run) startRelease(content, snapshot *cluster.Object) (release Release, isNew bool) {
	if r.peek(content).released || r.peek(content).removed {
		return Release{}, false
	}
	r.fate(content).released = true
	if content.Opaque() {
		r.say(Unknown, "The deletionPolicy of ", content, " cannot be read, so the snapshot may be destroyed.")
	}
	return Release{Volume: content, Claim: snapshot, Root: r.fate(snapshot).root}, true
}

// deletes reports whether a content's policy is Delete, and stays so.
func (r *run) deletes(content *cluster.Object) bool {
	return content.Snapshot() != nil && content.Snapshot().Deletes && !r.retained(content)
}

// erases reports whether the deletion of a content reaches the storage provider.
func (r *run) erases(content *cluster.Object) bool {
	return r.deletes(content) && !content.Snapshot().NeverTaken && !isMemberContent(content)
}

func isMemberContent(content *cluster.Object) bool {
	return content.Resource == cluster.SnapshotContents && content.Snapshot().GroupHandle != ""
}

func (r *run) whyErased(content, snapshot *cluster.Object) string {
	policy := "its deletionPolicy is Delete"
	if members := r.membersOf(content); len(members) > 0 {
		policy += ", which also decides for " + r.index.Some(members)
	}
	return policy + ", and " + r.index.Name(snapshot.Key) + " goes"
}

// membersOf lists the contents that a group's content holds.
func (l *lookups) membersOf(content *cluster.Object) []*cluster.Object {
	return l.groupContents.get(content.Snapshot().GroupHandle, func(add func(string, *cluster.Object)) {
		for _, o := range l.index.All(cluster.SnapshotContents) {
			if member := o.Snapshot(); member != nil && member.GroupHandle != "" {
				add(member.GroupHandle, o)
			}
		}
	})
}

func (l *lookups) groupOf(o *cluster.Object) *cluster.Object {
	if snapshot := o.Snapshot(); snapshot != nil && snapshot.Group != "" {
		return l.inNamespaceOf(o, cluster.GroupSnapshots, snapshot.Group)
	}
	return nil
}

// snapshotOf finds the snapshot that is bound to a content. It is nil for any other object.
func (l *lookups) snapshotOf(content *cluster.Object) *cluster.Object {
	if bound := l.tiedTo(content); isContent(content) && len(bound) > 0 {
		return bound[0]
	}
	return nil
}

// tiedTo lists the snapshots that name o as their content or as their group.
func (l *lookups) tiedTo(o *cluster.Object) []*cluster.Object {
	return l.snapshotTies.get(o.Ref, func(add func(registry.Ref, *cluster.Object)) {
		for _, snapshot := range slices.Concat(l.index.All(cluster.Snapshots), l.index.All(cluster.GroupSnapshots)) {
			for _, named := range []*cluster.Object{l.index.ContentOf(snapshot), l.groupOf(snapshot)} {
				if named != nil {
					add(named.Ref, snapshot)
				}
			}
		}
	})
}
