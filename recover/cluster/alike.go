package cluster

import (
	"reflect"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Alike reports whether two versions of a key differ only in what decides no plan: content that the
// index does not keep, heartbeats, and the readiness of endpoints.
func (o *Object) Alike(other *Object) bool { return reflect.DeepEqual(o.steady(), other.steady()) }

// steady is a copy of the object without the fields that change all the time.
func (o *Object) steady() Object {
	steady := *o
	steady.ModRevision = 0
	steady.Size = 0
	steady.Lease = 0
	steady.outline = ""
	if o.Fault != nil {
		steady.Fault = &Fault{Kind: o.Fault.Kind}
	}
	if o.Deletion != nil {
		steady.Deletion = &Deletion{Deadline: o.Deletion.Deadline, Grace: o.Deletion.Grace, Exited: o.Deletion.Exited}
	}
	switch detail := o.detail.(type) {
	case *heartbeat, *Warning, normalEvent, *Backends, *Quota, *Allocation:
		steady.detail = nil
	case *Node:
		node := *detail
		node.ReadyPosted, node.RuntimeFault = time.Time{}, ""
		steady.detail = node
	case *StatefulSet:
		set := *detail
		set.Pods = 0
		steady.detail = set
	case *registry.PodSummary:
		pod := *detail
		pod.IP = ""
		if !pod.Finished() {
			pod.Phase = corev1.PodRunning
		}
		steady.detail = pod
	}
	return steady
}
