package cluster

import (
	"math/big"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// ServiceRanges are ServiceCIDRs.
const ServiceRanges registry.Resource = "servicecidrs.networking.k8s.io"

// Ranges is a list of CIDR ranges.
type Ranges []netip.Prefix

// ParseRanges parses CIDRs. It leaves out duplicates, and text that is not a CIDR.
func ParseRanges(cidrs []string) (ranges Ranges) {
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr)); err == nil && !slices.Contains(ranges, prefix) {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}

// Contain reports whether text is an address in one of the ranges.
func (r Ranges) Contain(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && slices.ContainsFunc(r, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

func (r Ranges) String() string {
	texts := make([]string, len(r))
	for i, prefix := range r {
		texts[i] = prefix.String()
	}
	return strings.Join(texts, " and ")
}

// ServiceRange reads a ServiceCIDR.
func (o *Object) ServiceRange() *Ranges { return detailOf[Ranges](o) }

func serviceRangeOf(cidr *networkingv1.ServiceCIDR) *Ranges { return new(ParseRanges(cidr.Spec.CIDRs)) }

// Address is an IPAddress, whose name is the address.
type Address struct {
	// Service is zero unless the API server allocated it to one.
	Service registry.Ref
}

// Address reads an IPAddress.
func (o *Object) Address() *Address { return detailOf[Address](o) }

func addressOf(ip *networkingv1.IPAddress) *Address {
	parent := ip.Spec.ParentRef
	if parent == nil || parent.Group != "" || parent.Resource != string(registry.Services) || ip.Labels[networkingv1.LabelManagedBy] != "ipallocator.k8s.io" {
		return &Address{}
	}
	return &Address{registry.Ref{Resource: registry.Services, Namespace: parent.Namespace, Name: parent.Name}}
}

// Allocation is one of the bitmaps under ranges/, in which the API server marks the addresses or ports that it has given out.
type Allocation struct {
	// One of Addresses and Ports is set.
	Addresses Ranges
	Ports     *utilnet.PortRange

	bitmap []byte
}

// Allocation reads one of the bitmaps under ranges/.
func (o *Object) Allocation() *Allocation { return detailOf[Allocation](o) }

// allocationOf is nil for a key outside ranges/, and for a value that cannot be read.
func allocationOf(layout registry.Layout, kv etcdstore.KeyValue) *Allocation {
	if !strings.HasPrefix(kv.Key, allocationsDir(layout)) {
		return nil
	}
	var stored corev1.RangeAllocation
	if value, err := registry.ParseValue(kv.Value); err != nil || value.Into(&stored) != nil {
		return nil
	}
	if ranges := ParseRanges([]string{stored.Range}); len(ranges) > 0 {
		return &Allocation{Addresses: ranges, bitmap: stored.Data}
	}
	if ports, err := utilnet.ParsePortRange(stored.Range); err == nil && ports.Size > 0 {
		return &Allocation{Ports: ports, bitmap: stored.Data}
	}
	return nil
}

func allocationsDir(layout registry.Layout) string { return layout.Prefixes()[0] + "/ranges/" }

// Taken lists the addresses or ports that are marked, as text.
func (a *Allocation) Taken() (taken []string) {
	bits := new(big.Int).SetBytes(a.bitmap)
	if a.Ports != nil {
		for i := range min(bits.BitLen(), a.Ports.Size) {
			if bits.Bit(i) == 1 {
				taken = append(taken, strconv.Itoa(a.Ports.Base+i))
			}
		}
		return taken
	}
	// The first bit is the address after the network's own.
	address := a.Addresses[0].Masked().Addr()
	for i := range bits.BitLen() {
		address = address.Next()
		if bits.Bit(i) == 1 {
			taken = append(taken, address.String())
		}
	}
	return taken
}

// Allocations lists the bitmaps that are in use. Where ServiceCIDRs exist, the API server
// may have stopped updating the address bitmaps, so only the one for node ports is listed.
func (x *Index) Allocations() (bitmaps []*Object) {
	names := []string{"servicenodeports"}
	if len(x.All(ServiceRanges)) == 0 {
		names = append(names, "serviceips", "secondaryserviceips")
	}
	for _, name := range names {
		if o := x.Get(allocationsDir(x.Store.Layout) + name); o.Allocation() != nil {
			bitmaps = append(bitmaps, o)
		}
	}
	return bitmaps
}

// ServicePools are the addresses and ports that the API server gives to Services. Either is empty if etcd does not tell.
func (x *Index) ServicePools() (addresses Ranges, ports *utilnet.PortRange) {
	for _, o := range x.Allocations() {
		addresses = append(addresses, o.Allocation().Addresses...)
		if o.Allocation().Ports != nil {
			ports = o.Allocation().Ports
		}
	}
	for _, o := range x.All(ServiceRanges) {
		if o.ServiceRange() == nil {
			return nil, ports // with one range unknown, no address is known to lie outside
		}
		addresses = append(addresses, *o.ServiceRange()...)
	}
	return addresses, ports
}
