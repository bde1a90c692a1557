package diagnose

import (
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var webhookDead = Check{
	Name:    "webhook-dead",
	Subject: "the CRD or the webhook configuration",
	When: "A conversion webhook, or a webhook with `failurePolicy: Fail`, cannot be called: its Service is gone or has no ready endpoint, " +
		"or its caBundle has expired or holds no certificate.",
	Lookalike: "Webhooks that fail open, and a caBundle with one certificate that is still valid. Whether a URL or an ExternalName Service answers, etcd cannot tell.",
	run: func(p *pass) []Finding {
		return append(each(p.Admitters(), p.checkWebhooks), each(p.outages.Definitions, p.reportConversion)...)
	},
}

func (p *pass) checkWebhooks(o *cluster.Object) *Finding {
	dead := slices.DeleteFunc(slices.Clone(p.outages.Hooks), func(hook *outage.Hook) bool { return hook.Admitter != o || hook.Webhook == nil || hook.Fault == "" })
	if len(dead) == 0 {
		return nil
	}
	f := &Finding{Summary: fmt.Sprintf("The webhook %s fails every request that it matches: %s.", dead[0].Name, dead[0].Fault)}
	var failOpen []patchOp
	for _, hook := range dead {
		f.Evidence = append(f.Evidence, fmt.Sprintf("webhook %s has failurePolicy Fail, and %s", hook.Name, hook.Fault))
		path := fmt.Sprintf("/webhooks/%d/", hook.Position)
		failOpen = append(failOpen, patchOp{"test", path + "name", jsonString(hook.Name)}, patchOp{"add", path + "failurePolicy", jsonString("Ignore")})
	}
	const risk = "Removes every webhook in the configuration, so requests pass unchecked until it is installed again."
	f.Fixes = []Fix{
		p.healWebhookFix(o, dead[0].Service(), dead[0].BadCA),
		p.jsonPatch("let requests pass the webhook", "Lets requests pass without this webhook's checks or changes until you set Fail again.", o.Key, failOpen...).
			requesting(forecast.Lift, o),
		p.kubectlDelete(risk, o.Key),
		p.removeFix(risk, "its server is gone", o.Key),
	}
	return f
}

func (p *pass) healWebhookFix(o *cluster.Object, service *registry.Ref, badCA bool) Fix {
	if !badCA {
		return p.findServerFix(*service)
	}
	return harmlessFix(ViaAPI, "find what writes the caBundle", "Its annotations and managedFields name what writes the caBundle. If that can renew the certificate, that is the whole fix.",
		p.kubectlOn("get", o.Key, "-o", "yaml", "--show-managed-fields"))
}

func (p *pass) reportConversion(crd *cluster.Object) *Finding {
	fault, badCA := p.outages.ConversionFault(crd)
	return &Finding{
		Summary: fmt.Sprintf("Its objects cannot be converted between versions, so lists and deletions fail: %s.", fault),
		Evidence: []string{
			"it has a conversion webhook, and " + fault,
			fmt.Sprintf("it has the versions %v, and %s", crd.Definition().Versions, amount.Count(len(p.Inside(crd.Ref)), "object")),
		},
		Fixes: []Fix{
			p.healWebhookFix(crd, crd.Definition().ConversionService, badCA),
			p.mergePatch("turn conversion off", "Serves every version unconverted. That is safe for deleting; an update may drop the fields in which the versions differ.",
				crd.Key, `{"spec":{"conversion":{"strategy":"None","webhook":null}}}`).requesting(forecast.Lift, crd),
			p.removeFix("Removes the CRD and all its objects, in every namespace.", "its operator is gone", crd.Key),
		},
		covers: func(o *cluster.Object) bool { return string(o.Resource) == crd.Name },
	}
}
