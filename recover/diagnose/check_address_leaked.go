package diagnose

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var addressLeaked = Check{
	Name:      "address-leaked",
	Subject:   "the IPAddress, or the bitmap under `ranges/`, as a note",
	When:      "An address or node port is allocated, and no Service has it.",
	Lookalike: "An IPAddress that is younger than `--stuck-after`, as it is created just before its Service. One that another allocator manages.",
	run: func(p *pass) []Finding {
		return append(each(p.All(registry.IPAddresses), p.checkAddress), each(p.Allocations(), p.checkAllocation)...)
	},
}

func (p *pass) checkAddress(ip *cluster.Object) *Finding {
	if ip.Address() == nil || ip.Address().Service.Name == "" || p.Clock.Now.Sub(ip.Created()) <= p.StuckAfter {
		return nil
	}
	ref, state := ip.Address().Service, "is gone"
	if service := p.Find(ref); service != nil {
		state = "has another"
		if service.Service() == nil || slices.Contains(service.Service().IPs, ip.Name) {
			return nil
		}
	}
	return &Finding{
		Severity: Note, Summary: fmt.Sprintf("It keeps an address for the Service %s, which %s.", ref.Path(), state),
		Evidence: []string{fmt.Sprintf("it was created %s ago", p.since(ip.Created()))},
		Fixes:    []Fix{p.kubectlDelete("Frees the address. If the Service is to be restored, do that instead.", ip.Key)},
	}
}

func (p *pass) checkAllocation(bitmap *cluster.Object) *Finding {
	used := map[string]bool{}
	for _, o := range p.All(registry.Services) {
		if o.Service() == nil {
			return nil // a Service that cannot be read may hold any of the addresses or ports
		}
		for _, ip := range o.Service().IPs {
			used[ip] = true
		}
		for _, port := range o.Service().NodePorts {
			used[strconv.Itoa(int(port))] = true
		}
	}
	leaked := slices.DeleteFunc(bitmap.Allocation().Taken(), func(taken string) bool { return used[taken] })
	if len(leaked) == 0 {
		return nil
	}
	what := english.Plural(len(leaked), "address", "addresses")
	if bitmap.Allocation().Ports != nil {
		what = amount.Count(len(leaked), "node port")
	}
	return &Finding{
		Severity: Note,
		Summary:  fmt.Sprintf("It keeps %s that no Service has, such as %s. The API server frees those after three rounds of its repair loop, about ten minutes.", what, leaked[0]),
		Evidence: []string{"allocated and unused: " + strings.Join(leaked[:min(len(leaked), listedInEvidence)], " ")},
		Fixes: []Fix{harmlessFix(ViaAPI, "list the Services", "If the leak lasts longer than ten minutes, the repair loop is failing. The loop needs this list to work, and the API server's log says why it fails.",
			p.kubectl("get", "services", "-A"))},
	}
}
