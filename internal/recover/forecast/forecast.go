// Package forecast says what Kubernetes' controllers will do after a change: an index and a [Change] go in, effects come out,
// and there is no I/O.
//
// Each controller is a rule in a file of its own. The rules run until nothing more follows, in two rounds. The first has what
// Kubernetes does by itself. Some deletions are then left waiting, for an operator's finalizer or for a pod that stays. The
// second round supposes that those waits end, and reports what follows as [DeletedLater] and [DataAtRisk].
//
// A forecast covers what the change sets off, not deletions that are under way elsewhere in the cluster. It supposes that
// kube-controller-manager, the kubelets of live nodes and the CSI drivers are running.
package forecast

import (
	"math"

	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Change is what is done to a cluster: writes to etcd, requests to the API server, or both.
type Change struct {
	// Removed are the objects whose keys are deleted in etcd.
	Removed []*cluster.Object
	// Written are the new values of the keys that are created or updated in etcd. Make them with [cluster.Read].
	Written []*cluster.Object
	// Requests go through the API server.
	Requests []Request

	// Sweep makes the change act as a plan does: it also removes from etcd everything that would be garbage-collected or stranded
	// without the Removed objects. This package calls that a sweep.
	Sweep bool
	// Orphan makes a sweep leave dependents in place, without their references to what goes.
	Orphan bool
	// Departed are objects that have already gone. A sweep removes their content and dependents. They have no Key, only a Ref or a
	// UID.
	Departed []*cluster.Object
	// Replaced are objects that go because another is put at their key, for a sweep that is not given the new values.
	Replaced []*cluster.Object
	// Spared holds keys that a sweep leaves in place.
	Spared map[string]bool
	// Retained, if set, reports whether the data of a volume or snapshot is kept whatever its policy says.
	Retained func(*cluster.Object) bool
	// Fenced lists nodes that are known to be powered off.
	Fenced []string
}

// Verb is what a request does.
type Verb int

const (
	// Delete is a plain `kubectl delete`.
	Delete Verb = iota + 1
	// Force is `kubectl delete --force --grace-period=0`.
	Force
	// RemoveFinalizer patches one finalizer away, from the metadata or from a Namespace's spec.
	RemoveFinalizer
	// Lift mends a dead webhook configuration, a CRD's conversion, an APIService or a value that fails lists.
	Lift
	// Taint marks a Node as out of service.
	Taint
	// Cancel clears a deletionTimestamp. Only a write to etcd can do that, but a request is cheaper to forecast than a write.
	Cancel
	// Resume has the controllers take up a deletion that began while they were stopped.
	Resume
)

// Request is one action through the API server.
type Request struct {
	Verb   Verb
	Object *cluster.Object
	// Finalizer is the one that RemoveFinalizer removes.
	Finalizer string
}

// Forecast is all that follows from a change.
type Forecast struct {
	// Departures lists every object that goes, each after the one that takes it along.
	Departures []Departure
	// Releases lists the volumes that lose their claim and the snapshots that lose their VolumeSnapshot, whatever their policy.
	Releases []Release
	// Orphans are the dependents that a sweep leaves in place, and which must lose their references to the owners that go.
	Orphans []*cluster.Object
	// Touched counts the objects that the forecast had to follow. It is the measure that [Model.RunWithin] limits.
	Touched int

	index   *cluster.Index
	remarks []*remark
	// general are the effects that have no key.
	general []Effect
}

// Departure is an object that goes.
type Departure struct {
	Object *cluster.Object
	// Cause is the object that takes it along, or nil if the change names it.
	Cause *cluster.Object
	// Removed is set if the change or its sweep removes it from etcd. Otherwise Kubernetes deletes it.
	Removed bool
	// Later is set if it goes only once something else lets it.
	Later bool

	how string
	// heldBy is what it waits for, if that is why it goes later.
	heldBy string
	rank   int
}

// Release is a volume that loses its claim, or a content that loses its VolumeSnapshot or VolumeGroupSnapshot.
type Release struct {
	// Volume is the PersistentVolume or the content. Claim is the claim or the snapshot; if there is none, it equals Volume.
	Volume, Claim *cluster.Object
	// Root is the object of the change that leads to it.
	Root *cluster.Object
	// Loss is the effect on the data. Its Kind is empty if the data is kept, or if the policy cannot be read.
	Loss Effect
}

// Model forecasts changes to one index. It keeps what it has looked up, so that each further forecast costs only what its
// change touches. It is not safe for concurrent use.
type Model struct {
	*lookups
}

// New returns a model of an index.
func New(index *cluster.Index) *Model {
	return &Model{&lookups{index: index, outages: outage.Find(index)}}
}

// WaitsFor lists the objects that one of Kubernetes' own finalizers on o waits for.
func (m *Model) WaitsFor(o *cluster.Object, finalizer string) []*cluster.Object {
	h := newRun(rules, m.lookups, m.lookups, Change{}).finalizerHold(o, finalizer)
	return cluster.Where(h.by, func(holder *cluster.Object) bool {
		return holder != nil && h.what == "" && (h.while == nil || h.while(holder))
	})
}

// Run forecasts a change. If it writes values, that costs a pass over the index.
func (m *Model) Run(change Change) *Forecast { return m.RunWithin(change, math.MaxInt) }

// RunWithin is [Model.Run] with a limit on the objects that the change may touch. Past that limit it stops, and returns nil.
func (m *Model) RunWithin(change Change, limit int) *Forecast {
	after := m
	if len(change.Written) > 0 {
		after = New(m.index.With(change.Written, nil))
	}
	r := newRun(rules, m.lookups, after.lookups, change)
	r.limit = limit
	r.start()
	return r.conclude()
}
