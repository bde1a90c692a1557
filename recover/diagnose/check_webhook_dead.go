package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
)

var webhookDead = Check{
	Name:      "webhook-dead",
	Subject:   "the CRD or the webhook configuration",
	When:      "The Service of a conversion webhook, or of a webhook with `failurePolicy: Fail`, is gone or has no ready endpoint.",
	Lookalike: "Webhooks that fail open, and those behind a URL or an ExternalName Service, which etcd cannot judge.",
	run: func(p *pass) []Finding {
		return append(each(p.outages.Configurations, p.reportAdmission), each(p.outages.Definitions, p.reportConversion)...)
	},
}

func (p *pass) reportAdmission(o *cluster.Object) *Finding {
	dead := p.outages.Webhooks(o)
	f := &Finding{Summary: fmt.Sprintf("The webhook %s fails every request that it matches: %s.", dead[0].Name, p.outages.ServiceFault(dead[0].Service))}
	var failOpen []patchOp
	for _, hook := range dead {
		f.Evidence = append(f.Evidence, fmt.Sprintf("webhook %s has failurePolicy Fail, and %s", hook.Name, p.outages.ServiceFault(hook.Service)))
		path := fmt.Sprintf("/webhooks/%d/", hook.Position)
		failOpen = append(failOpen, patchOp{"test", path + "name", jsonString(hook.Name)}, patchOp{"add", path + "failurePolicy", jsonString("Ignore")})
	}
	const risk = "Removes every webhook in the configuration, so requests pass unchecked until it is installed again."
	f.Fixes = []Fix{
		healServiceFix(dead[0].Service),
		p.jsonPatch("let requests pass the webhook", "Lets requests pass without this webhook's checks or changes until you set Fail again.", o.Key, failOpen...).
			requesting(forecast.Lift, o),
		p.kubectlDelete(risk, o.Key),
		p.removeFix(risk, "its server is gone", o.Key),
	}
	return f
}

func (p *pass) reportConversion(crd *cluster.Object) *Finding {
	service := *crd.Definition().ConversionService
	fault := p.outages.ServiceFault(service)
	return &Finding{
		Summary: fmt.Sprintf("Its objects cannot be converted between versions, so lists and deletions fail: %s.", fault),
		Evidence: []string{
			"it has a conversion webhook, and " + fault,
			fmt.Sprintf("it has the versions %v, and %s", crd.Definition().Versions, count(len(p.Inside(crd.Ref)), "object")),
		},
		Fixes: []Fix{
			healServiceFix(service),
			p.mergePatch("turn conversion off", "Serves every version unconverted. That is safe for deleting; an update may drop the fields in which the versions differ.",
				crd.Key, `{"spec":{"conversion":{"strategy":"None","webhook":null}}}`).requesting(forecast.Lift, crd),
			p.removeFix("Removes the CRD and all its objects, in every namespace.", "its operator is gone", crd.Key),
		},
		covers: func(o *cluster.Object) bool { return string(o.Resource) == crd.Name },
	}
}
