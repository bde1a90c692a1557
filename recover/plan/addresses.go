package plan

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

const serviceCIDRs registry.Resource = "servicecidrs.networking.k8s.io"

// serviceRanges are the addresses and ports that the API server gives to Services. Either is empty if etcd does not tell.
type serviceRanges struct {
	addresses []netip.Prefix
	ports     *utilnet.PortRange
}

// readServiceRanges prefers ServiceCIDRs: where those exist, the older bitmaps may no longer be kept up.
func (b *builder) readServiceRanges(ctx context.Context) (ranges serviceRanges, err error) {
	var cidrs []string
	for _, o := range b.All(serviceCIDRs) {
		var object networkingv1.ServiceCIDR
		if value, err := readValue(ctx, b.Store, o.Key); err != nil || value.Into(&object) != nil {
			return ranges, ctx.Err() // with one range unknown, no address is known to lie outside
		}
		cidrs = append(cidrs, object.Spec.CIDRs...)
	}
	bitmap := func(name string) string {
		var allocation corev1.RangeAllocation
		if value, err := readValue(ctx, b.Store, b.Store.Layout.Prefixes()[0]+"/ranges/"+name); err != nil || value.Into(&allocation) != nil {
			return ""
		}
		return allocation.Range
	}
	if len(cidrs) == 0 {
		cidrs = []string{bitmap("serviceips"), bitmap("secondaryserviceips")}
	}
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges.addresses = append(ranges.addresses, prefix)
		}
	}
	if ports, err := utilnet.ParsePortRange(bitmap("servicenodeports")); err == nil && ports.Size > 0 {
		ranges.ports = ports
	}
	return ranges, ctx.Err()
}

// sayIfOutOfRange names the Services that return with an address or a port which this cluster would never give out.
func (c *restoreSet) sayIfOutOfRange(ctx context.Context) error {
	services := slices.DeleteFunc(c.sorted(), func(r *restoredObject) bool { return r.Service() == nil })
	if len(services) == 0 || c.progress.Started() {
		return nil
	}
	ranges, err := c.readServiceRanges(ctx)
	var known []string
	for _, prefix := range ranges.addresses {
		known = append(known, prefix.String())
	}
	const advice = "Once it is back, delete it with kubectl and create it again without that"
	for _, r := range services {
		for _, ip := range r.Service().IPs {
			address, parseErr := netip.ParseAddr(ip)
			if parseErr == nil && len(known) > 0 && !slices.ContainsFunc(ranges.addresses, func(p netip.Prefix) bool { return p.Contains(address) }) {
				c.say("%s returns with the address %s, which is outside this cluster's service range, %s. %s address.", c.Name(r.Key), ip, strings.Join(known, " and "), advice)
			}
		}
		for _, port := range r.Service().NodePorts {
			if ranges.ports != nil && !ranges.ports.Contains(int(port)) {
				c.say("%s returns with the node port %d, which is outside this cluster's range, %s. %s port.", c.Name(r.Key), port, ranges.ports, advice)
			}
		}
	}
	return err
}
