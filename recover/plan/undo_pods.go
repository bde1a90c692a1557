package plan

import (
	"context"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// spareRunningPods leaves the running pods of what an undo removes to be stopped gracefully, if controllers are alive. Their
// namespace, claims and volumes must outlast them, so those are only marked for deletion.
func (u *undoing) spareRunningPods() {
	alive := slices.ContainsFunc(u.Heartbeats(), func(beat cluster.Heartbeat) bool {
		return beat.Component == cluster.ControllerManager && !beat.Stopped
	})
	if !alive {
		return
	}
	spared := u.removal.change.Spared
	for _, o := range u.All(registry.Pods) {
		pod := o.Pod()
		running := pod != nil && pod.Node != "" && u.nodeState(pod.Node).MayBeAlive() && !o.HasStopped()
		namespace := u.Find(cluster.NamespaceRef(o.Namespace))
		// In a namespace that is absent, the kubelet could not report that they have stopped.
		if !running || namespace == nil || u.removal.stays(o) || u.accepts(NodeAlive, o.Key) {
			continue
		}
		outlasting := []*cluster.Object{namespace}
		if o.Controller() == nil {
			outlasting = append(outlasting, o)
		} else {
			spared[o.Key] = true
			u.skip(o.Key, "controllers stop it gracefully once its owner has gone")
		}
		for _, name := range pod.Claims {
			if claim := u.Find(cluster.ClaimRef(o.Namespace, name)); claim != nil {
				outlasting = append(outlasting, claim, u.VolumeOf(claim))
			}
		}
		for _, other := range outlasting {
			if other != nil && !u.removal.stays(other) && !spared[other.Key] {
				spared[other.Key] = true
				u.stopping = append(u.stopping, other)
			}
		}
	}
	// A later plan finds no pod that is going, once their owners have gone.
	for _, o := range u.created {
		if u.progress.Planned[o.Key].Edit == MarkDeletion && !spared[o.Key] {
			spared[o.Key] = true
			u.stopping = append(u.stopping, o)
		}
	}
}

func (u *undoing) markStopping(ctx context.Context) (marks []Change, _ error) {
	for _, o := range u.stopping {
		if o.Deletion != nil {
			continue
		}
		u.guardProtected(o.Key, o)
		change, err := u.deleteGracefully(ctx, o, time.Now)
		if err != nil {
			return nil, err
		}
		marks = append(marks, change)
	}
	return marks, nil
}
