package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Component is a part of the control plane.
type Component string

// The components that keep a Lease. The API server does so from Kubernetes 1.26.
const (
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
)

// Heartbeat is the Lease of a component's leader, or of one API server.
type Heartbeat struct {
	Component Component `json:"component"`
	Key       string    `json:"key"`
	Last      time.Time `json:"last"`
	Stopped   bool      `json:"stopped"`
}

// Heartbeats lists the control plane's Leases that can be read.
func (x *Index) Heartbeats() (beats []Heartbeat) {
	for _, o := range x.All(registry.Leases) {
		beat := detailOf[heartbeat](o)
		if beat == nil || beat.renewed.IsZero() || !isControlPlaneLease(o.Ref) {
			continue
		}
		component, allowed := Component(o.Name), max(silence, beat.duration)
		if component != ControllerManager && component != Scheduler {
			// Its Lease lasts an hour, and is renewed every ten seconds.
			component, allowed = APIServer, silence
		}
		last := latest(beat.renewed, beat.written).UTC()
		beats = append(beats, Heartbeat{component, o.Key, last, x.Clock.Now.Sub(last) > allowed})
	}
	return beats
}

// APIServerWrites reports whether an API server has lately written to etcd: any Lease, or its own address, which expires within seconds.
func (x *Index) APIServerWrites() bool {
	addresses := x.Store.Layout.Prefixes()[0] + "/masterleases/"
	// Leases expire only while etcd has a leader.
	leasesExpire := !x.Status.NoQuorum
	return !x.Clock.Stopped() || slices.ContainsFunc(x.objects, func(o *Object) bool {
		if beat := detailOf[heartbeat](o); beat != nil {
			return x.Clock.Now.Sub(beat.written) <= silence
		}
		return leasesExpire && o.Lease != 0 && strings.HasPrefix(o.Key, addresses)
	})
}

// LoadControlPlane reads only Leases, Nodes and the API servers' addresses, which is enough to judge the control plane.
// Unlike [Load], it is no error if there are none.
func LoadControlPlane(ctx context.Context, store *registry.Store) (*Index, error) {
	return registry.StartOver(ctx, store, 0, func(store *registry.Store) (*Index, error) {
		started := time.Now()
		var objects []*Object
		for _, folder := range []string{"/leases/", "/masterleases/", "/minions/"} {
			if err := store.Walk(ctx, etcdstore.Prefix(store.Layout.Prefixes()[0]+folder), func(kv etcdstore.KeyValue) error {
				objects = append(objects, Read(ctx, store, kv))
				return nil
			}); err != nil {
				return nil, err
			}
		}
		return build(ctx, store, objects, started)
	})
}
