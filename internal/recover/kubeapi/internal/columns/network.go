package columns

import (
	"cmp"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

func serviceRow(s *corev1.Service, now clock) []string {
	external := list(s.Spec.ExternalIPs, none)
	switch s.Spec.Type {
	case corev1.ServiceTypeExternalName:
		external = s.Spec.ExternalName
	case corev1.ServiceTypeLoadBalancer:
		var addresses []string
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
		}
		external = list(append(distinct(addresses), s.Spec.ExternalIPs...), "<pending>")
	}
	var ports []string
	for _, p := range s.Spec.Ports {
		port := number(p.Port)
		if p.NodePort > 0 {
			port += ":" + number(p.NodePort)
		}
		ports = append(ports, port+"/"+string(p.Protocol))
	}
	return []string{
		s.Name, string(s.Spec.Type), cmp.Or(s.Spec.ClusterIP, none), external, list(ports, none),
		now.age(s.ObjectMeta), labels.FormatLabels(s.Spec.Selector),
	}
}

func distinct(addresses []string) []string {
	slices.Sort(addresses)
	return slices.DeleteFunc(slices.Compact(addresses), func(address string) bool { return address == "" })
}

func endpointsRow(e *corev1.Endpoints, now clock) []string { //nolint:staticcheck // clusters still store Endpoints
	var addresses []string
	for _, subset := range e.Subsets {
		for _, port := range subset.Ports {
			for _, address := range subset.Addresses {
				addresses = append(addresses, net.JoinHostPort(address.IP, number(port.Port)))
			}
		}
		if len(subset.Ports) == 0 {
			for _, address := range subset.Addresses {
				addresses = append(addresses, address.IP)
			}
		}
	}
	shown := none
	if len(e.Subsets) > 0 {
		shown = firstThree(addresses, "")
	}
	return []string{e.Name, shown, now.age(e.ObjectMeta)}
}

func sliceRow(s *discoveryv1.EndpointSlice, now clock) []string {
	var ports, addresses []string
	for _, port := range s.Ports {
		ports = append(ports, optional(port.Port, optional(port.Name, "*")))
	}
	for _, endpoint := range s.Endpoints {
		addresses = append(addresses, endpoint.Addresses...)
	}
	return []string{s.Name, string(s.AddressType), firstThree(ports, unset), firstThree(addresses, unset), now.age(s.ObjectMeta)}
}

func ingressRow(i *networkingv1.Ingress, now clock) []string {
	var hosts, addresses []string
	for _, rule := range i.Spec.Rules {
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	for _, ingress := range i.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	ports := "80"
	if len(i.Spec.TLS) > 0 {
		ports = "80, 443"
	}
	return []string{i.Name, optional(i.Spec.IngressClassName, none), firstThree(hosts, "*"), list(distinct(addresses), ""), ports, now.age(i.ObjectMeta)}
}

func networkPolicyRow(p *networkingv1.NetworkPolicy, now clock) []string {
	return []string{p.Name, metav1.FormatLabelSelector(&p.Spec.PodSelector), now.age(p.ObjectMeta)}
}
