package plan

// sayIfOutOfRange names the Services that return with an address or a port which this cluster would never give out.
func (c *restoreSet) sayIfOutOfRange() {
	if c.progress.Started() {
		return
	}
	addresses, ports := c.ServicePools()
	const advice = "Once it is back, delete it with kubectl and create it again without that"
	for _, r := range c.sorted() {
		if r.Service() == nil {
			continue
		}
		for _, ip := range r.Service().IPs {
			if len(addresses) > 0 && !addresses.Contain(ip) {
				c.say("%s returns with the address %s, which is outside this cluster's service range, %s. %s address.", c.Name(r.Key), ip, addresses, advice)
			}
		}
		for _, port := range r.Service().NodePorts {
			if ports != nil && !ports.Contains(int(port)) {
				c.say("%s returns with the node port %d, which is outside this cluster's range, %s. %s port.", c.Name(r.Key), port, ports, advice)
			}
		}
	}
}
