package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var apiServiceDead = Check{
	Name:      "apiservice-dead",
	Subject:   "the APIService",
	When:      "An APIService that is backed by a Service is unavailable, or that Service is gone, or its caBundle has expired. One such APIService blocks the deletion of every namespace.",
	Lookalike: "An APIService that the API server serves itself.",
	run:       func(p *pass) []Finding { return each(p.outages.APIServices, p.reportAPIService) },
}

func (p *pass) reportAPIService(o *cluster.Object) *Finding {
	faults := p.outages.APIServiceFaults(o)
	const risk = "Removes that API from the cluster until it is installed again. Whatever it keeps for deleted namespaces stays there."
	return &Finding{
		Summary:  fmt.Sprintf("No namespace can finish deleting while this API is down: %s.", faults[0]),
		Evidence: faults,
		Fixes: []Fix{
			p.findServerFix(*o.APIService().Service),
			p.kubectlDelete(risk, o.Key),
			p.removeFix(risk, "its server is gone", o.Key),
		},
	}
}
