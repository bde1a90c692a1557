package diagnose

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var addressOutOfRange = Check{
	Name:    "address-out-of-range",
	Subject: "the Node, the pod or the Service",
	When: "A Node's podCIDR lies outside the `--cluster-cidr` in kube-controller-manager's mirror pod, and kube-controller-manager has stopped: such a Node makes it exit at startup. " +
		"A Service whose address or node port lies outside the cluster's ranges is a note, and so is a pod whose address lies outside its node's podCIDR.",
	Lookalike: "While kube-controller-manager still runs, such a Node is a note. Pods are not judged if most of their addresses lie outside, as many network plugins ignore podCIDR.",
	run: func(p *pass) []Finding {
		return slices.Concat(p.checkNodeRanges(), p.checkPodAddresses(), p.checkServiceRanges())
	},
}

// someFlags reads the flags that are added to it from a component's command line, and passes over the rest.
func someFlags() *pflag.FlagSet {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	return flags
}

// clusterRanges is the --cluster-cidr of each controller manager that gives nodes their ranges from it.
func (p *pass) clusterRanges() (all []cluster.Ranges) {
	for _, o := range p.MirrorPods(cluster.ControllerManager) {
		container := p.ContainerOf(o)
		if container == nil {
			continue
		}
		flags := someFlags()
		allocates, cidrs := flags.Bool("allocate-node-cidrs", false, ""), flags.String("cluster-cidr", "", "")
		allocator := flags.String("cidr-allocator-type", "RangeAllocator", "")
		err := flags.Parse(slices.Concat(container.Command, container.Args))
		if ranges := cluster.ParseRanges(strings.Split(*cidrs, ",")); err == nil && *allocates && *allocator == "RangeAllocator" && len(ranges) > 0 {
			all = append(all, ranges)
		}
	}
	return all
}

// strayRange finds a podCIDR of the node that some controller manager would refuse, and gives that controller manager's --cluster-cidr too.
func strayRange(node *cluster.Object, all []cluster.Ranges) (stray netip.Prefix, allowed cluster.Ranges) {
	for _, ranges := range all {
		for _, own := range node.Node().PodRanges {
			if !slices.ContainsFunc(ranges, own.Overlaps) {
				return own, ranges
			}
		}
	}
	return stray, nil
}

func (p *pass) nodesOutOfRange() []*cluster.Object {
	all := p.clusterRanges()
	return cluster.Where(p.All(registry.Nodes), func(o *cluster.Object) bool {
		if o.Node() == nil {
			return false
		}
		stray, _ := strayRange(o, all)
		return stray.IsValid()
	})
}

func (p *pass) checkNodeRanges() []Finding {
	all, evidence := p.clusterRanges(), "--cluster-cidr was read from "+p.Some(p.MirrorPods(cluster.ControllerManager))
	return each(p.nodesOutOfRange(), func(node *cluster.Object) *Finding { return p.reportPodRange(node, all, evidence) })
}

func (p *pass) reportPodRange(node *cluster.Object, all []cluster.Ranges, evidence string) *Finding {
	stray, allowed := strayRange(node, all)
	f := &Finding{
		Summary:  fmt.Sprintf("Its podCIDR %s lies outside --cluster-cidr, %s, so %s exits whenever it starts.", stray, allowed, controllerManager),
		Evidence: []string{evidence},
		Fixes: []Fix{
			p.kubectlDelete("If --cluster-cidr is what is wrong, correct that instead. Restart the kubelet afterwards, so that it registers again; its pods are deleted.", node.Key),
			p.toolOn("clear the podCIDR of "+p.Name(node.Key),
				"Keeps the Node, which gets a new range. Its pods keep their old addresses until they are deleted, and its network plugin may need a restart.",
				"its podCIDR is out of range", "edit", node.Key, "--patch", `{"spec":{"podCIDR":null,"podCIDRs":null}}`),
		},
	}
	if !p.controllersStopped() {
		f.Severity = Note
	}
	return f
}

func (p *pass) checkPodAddresses() []Finding {
	var strays []*cluster.Object
	inside := 0
	for _, node := range p.All(registry.Nodes) {
		if node.Node() == nil || len(node.Node().PodRanges) == 0 {
			continue
		}
		for _, o := range p.PodsOn(node.Name) {
			switch pod := o.Pod(); {
			case pod.IP == "" || pod.Finished():
			case node.Node().PodRanges.Contain(pod.IP):
				inside++
			default:
				strays = append(strays, o)
			}
		}
	}
	if len(strays) > inside {
		return nil
	}
	return each(strays, func(o *cluster.Object) *Finding {
		pod := o.Pod()
		return &Finding{
			Severity: Note,
			Summary: fmt.Sprintf("Its address %s lies outside the podCIDR of %s, %s, so other nodes may have no route to it.",
				pod.IP, pod.Node, p.Find(cluster.NodeRef(pod.Node)).Node().PodRanges),
			Evidence: []string{fmt.Sprintf("pods whose address lies inside their node's podCIDR: %d, and outside: %d", inside, len(strays))},
			Fixes:    []Fix{p.kubectlDelete("Stops it. Its replacement gets a new address; a pod without a controller is not replaced.", o.Key)},
		}
	})
}

func (p *pass) checkServiceRanges() []Finding {
	addresses, ports := p.ServicePools()
	return each(p.All(registry.Services), func(o *cluster.Object) *Finding {
		if o.Service() == nil {
			return nil
		}
		var outside []string
		for _, ip := range o.Service().IPs {
			if len(addresses) > 0 && !addresses.Contain(ip) {
				outside = append(outside, fmt.Sprintf("its address %s lies outside the service range, %s", ip, addresses))
			}
		}
		for _, port := range o.Service().NodePorts {
			if ports != nil && !ports.Contains(int(port)) {
				outside = append(outside, fmt.Sprintf("its node port %d lies outside the range %s", port, ports))
			}
		}
		if len(outside) == 0 {
			return nil
		}
		return &Finding{
			Severity: Note, Summary: "The API server would not allocate this today: " + outside[0] + ". Routes and firewalls may not cover it.", Evidence: outside,
			Fixes: []Fix{
				harmlessFix(ViaAPI, "save "+p.Name(o.Key), "Prints its manifest.", p.kubectlOn("get", o.Key, "-o", "yaml")),
				p.kubectlDelete("Save its manifest first, and create it again without that address or port: it is unreachable meanwhile.", o.Key),
			},
		}
	})
}
