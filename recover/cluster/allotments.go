package cluster

import (
	"net/netip"
	"slices"
)

// Allotments records who has been given which pod range or device. Kubernetes looks for a free one when it gives it out, and never
// checks again. The zero value is empty.
type Allotments struct {
	devices map[string][]*Object
	// ranges has each Node under its own ranges, and within under every range that contains one of those.
	ranges, within map[netip.Prefix][]*Object
}

// Add records what a Node or a ResourceClaim has. It ignores any other object.
func (a *Allotments) Add(o *Object) {
	if a.devices == nil {
		a.devices = map[string][]*Object{}
		a.ranges = map[netip.Prefix][]*Object{}
		a.within = map[netip.Prefix][]*Object{}
	}
	for _, device := range devicesOf(o) {
		a.devices[device] = append(a.devices[device], o)
	}
	for _, own := range podRangesOf(o) {
		a.ranges[own.Masked()] = append(a.ranges[own.Masked()], o)
		for _, wider := range containing(own) {
			a.within[wider] = append(a.within[wider], o)
		}
	}
}

// Rival finds an object at another key that has one of o's devices, or a pod range that overlaps one of o's. what names that, as o
// has it. rival is nil if there is none.
func (a *Allotments) Rival(o *Object) (rival *Object, what string) {
	for _, device := range devicesOf(o) {
		if rival := otherThan(o, a.devices[device]); rival != nil {
			return rival, "device " + device
		}
	}
	for _, own := range podRangesOf(o) {
		rival := otherThan(o, a.within[own.Masked()])
		for _, wider := range containing(own) {
			if rival == nil {
				rival = otherThan(o, a.ranges[wider])
			}
		}
		if rival != nil {
			return rival, "podCIDR " + own.String()
		}
	}
	return nil, ""
}

// HasAllotment reports whether an object has a pod range, or a device to itself.
func (o *Object) HasAllotment() bool { return len(devicesOf(o))+len(podRangesOf(o)) > 0 }

func otherThan(o *Object, holders []*Object) *Object {
	if i := slices.IndexFunc(holders, func(holder *Object) bool { return holder.Key != o.Key }); i >= 0 {
		return holders[i]
	}
	return nil
}

// containing lists every range that contains one, itself too.
func containing(own netip.Prefix) []netip.Prefix {
	wider := make([]netip.Prefix, own.Bits()+1)
	for bits := range wider {
		wider[bits] = netip.PrefixFrom(own.Addr(), bits).Masked()
	}
	return wider
}

func devicesOf(o *Object) []string {
	if claim := o.DeviceClaim(); claim != nil {
		return claim.Devices
	}
	return nil
}

func podRangesOf(o *Object) Ranges {
	if node := o.Node(); node != nil {
		return node.PodRanges
	}
	return nil
}
