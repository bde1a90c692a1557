package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

const (
	// silence is how long a node or the control plane may go without a heartbeat. A node's Lease may allow longer.
	silence = time.Minute
	// A kubelet without a Lease posts its status at least this often.
	statusInterval = 5 * time.Minute
)

// Clock is the cluster's own time.
type Clock struct {
	// Now is the wall clock for live etcd, and Heartbeat for a file: an old snapshot reads as it did on its day.
	Now time.Time
	// Heartbeat is when the control plane was last known to run. It is zero if nothing tells.
	Heartbeat time.Time
	// Estimated is set if the control plane has no Lease. Heartbeat is then the newest time
	// that the API server stamped on a new object or on a node's Lease.
	Estimated bool
}

// Stopped reports whether the control plane's heartbeat has ended, so that nodes have had nobody to report to.
func (c Clock) Stopped() bool { return c.Now.Sub(c.Heartbeat) > silence }

func (x *Index) readClock(wall time.Time) Clock {
	var clock Clock
	for _, o := range x.All(registry.Leases) {
		if beat := detailOf[heartbeat](o); beat != nil && isControlPlaneLease(o.Ref) {
			clock.Heartbeat = latest(clock.Heartbeat, beat.renewed)
		}
	}
	clock.Estimated = clock.Heartbeat.IsZero()
	if clock.Estimated {
		clock.Heartbeat = x.estimateHeartbeat()
	}
	clock.Now = clock.Heartbeat
	if x.Status.Live() {
		clock.Now = wall
	}
	clock.Now, clock.Heartbeat = clock.Now.UTC(), clock.Heartbeat.UTC()
	return clock
}

func isControlPlaneLease(ref registry.Ref) bool {
	return ref.Namespace == "kube-system" && registry.IsControlPlaneLease(ref.Name)
}

// estimateHeartbeat trusts kubelets' clocks only by majority, so that one wrong clock moves nothing.
func (x *Index) estimateHeartbeat() (newest time.Time) {
	var renewals []time.Time
	for _, o := range x.objects {
		if o.created > 0 {
			newest = latest(newest, o.Created())
		}
		if beat := detailOf[heartbeat](o); beat != nil && o.Namespace == corev1.NamespaceNodeLease {
			newest = latest(newest, beat.written)
			renewals = append(renewals, beat.renewed)
		}
	}
	if len(renewals) >= 2 {
		slices.SortFunc(renewals, time.Time.Compare)
		newest = latest(newest, renewals[(len(renewals)-1)/2])
	}
	return newest
}

// NodeState is what etcd can tell of a machine.
type NodeState string

const (
	// NodeAlive has a recent heartbeat.
	NodeAlive NodeState = "alive"
	// NodeUnreachable has none. That does not mean off: behind a partition its pods still write.
	NodeUnreachable NodeState = "unreachable"
	// NodeUnknown was alive when the control plane stopped, or its records cannot be read. Treat it as alive.
	NodeUnknown NodeState = "unknown"
	// NodeGone has no Node object. The machine may still run.
	NodeGone NodeState = "gone"
	// NodeFenced is unreachable, and has the out-of-service taint.
	NodeFenced NodeState = "fenced"
)

// MayBeAlive is true of a node that is alive or unknown.
func (s NodeState) MayBeAlive() bool { return s == NodeAlive || s == NodeUnknown }

// NodeState judges a node by the control plane's clock.
func (x *Index) NodeState(name string) NodeState {
	o := x.Find(NodeRef(name))
	if o == nil {
		return NodeGone
	}
	node, lease := o.Node(), x.nodeLease(name)
	heard := x.HeardLately(name)
	switch {
	case node == nil:
		return NodeUnknown
	case node.Ready != corev1.ConditionUnknown && lease != nil && lease.Fault != nil:
		return NodeUnknown
	case node.Ready != corev1.ConditionUnknown && heard && x.Clock.Stopped():
		return NodeUnknown
	case node.Ready != corev1.ConditionUnknown && heard:
		return NodeAlive
	case node.OutOfService:
		return NodeFenced
	}
	return NodeUnreachable
}

// HeardLately reports whether a node's last heartbeat is recent, by the control plane's clock. Its Node need not exist.
func (x *Index) HeardLately(name string) bool {
	lease := x.nodeLease(name)
	allowed := silence
	if lease == nil {
		allowed += statusInterval
	} else if beat := detailOf[heartbeat](lease); beat != nil {
		allowed = max(allowed, beat.duration)
	}
	return x.Clock.Heartbeat.Sub(x.LastHeard(name)) <= allowed
}

// LastHeard is when a node last renewed its Lease or, if it has none, posted its status or registered.
// The API server's stamp on the Lease counts too, so that a kubelet whose clock is behind is not taken for dead.
func (x *Index) LastHeard(name string) time.Time {
	if beat := detailOf[heartbeat](x.nodeLease(name)); beat != nil {
		return latest(beat.renewed, beat.written).UTC()
	}
	if o := x.Find(NodeRef(name)); o.Node() != nil {
		return latest(o.Node().ReadyPosted, o.Created()).UTC()
	}
	return time.Time{}
}

func (x *Index) nodeLease(name string) *Object {
	return x.Find(registry.Ref{Resource: registry.Leases, Namespace: corev1.NamespaceNodeLease, Name: name})
}
