package diagnose

import (
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var admissionRefuses = Check{
	Name:    "admission-refuses",
	Subject: "the webhook configuration or the policy's binding",
	When: "A webhook or admission policy matches a request that a stuck deletion needs, and a condition or event quotes it. " +
		"Or a policy that fails closed has lost its parameters.",
	Lookalike: "A webhook or policy that matches and is not quoted is a suspect: a note if nothing else explains the wait, and otherwise a line of evidence. " +
		"A binding that only warns or audits.",
	run: (*pass).checkAdmission,
}

// interceptions lists the webhooks and policies that see a request which a deletion needs. It keeps one request for
// each hook and operation: the first that is refused, or else the first.
func (p *pass) interceptions(o *cluster.Object) []outage.Interception {
	found, known := p.interceptionsCache[o]
	if known {
		return found
	}
	for _, i := range p.outages.Interceptions(p.requests(o)...) {
		at := slices.IndexFunc(found, func(other outage.Interception) bool { return other.Hook == i.Hook && other.Operation == i.Operation })
		if at < 0 {
			found = append(found, i)
		} else if i.Refuses() && !found[at].Refuses() {
			found[at] = i
		}
	}
	p.interceptionsCache[o] = found
	return found
}

// suspects are the hooks that see an overdue request. There are none if something else already explains the wait.
func (p *pass) suspects(o *cluster.Object) []outage.Interception {
	if p.controllersStopped() || slices.ContainsFunc(p.interceptions(o), outage.Interception.Refuses) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.interceptions(o)), func(i outage.Interception) bool { return !p.overdue(o, i.Request) })
}

// overdue reports whether Kubernetes' own controllers should long since have made a request that the deletion of o needs.
func (p *pass) overdue(o *cluster.Object, r outage.Request) bool {
	switch state := o.NamespaceState(); {
	case r.Object.Deletion == nil && state != nil:
		// A purge would have reported the refusal.
		return false
	case r.Object.Deletion == nil && r.Operation == admissionv1.Delete:
		return p.model.UnservedOwner(r.Object) == nil && o.Definition() == nil
	case r.Subresource == "finalize":
		return len(p.holders(o)) == 0 && len(state.Errors) == 0 && slices.Contains(state.Finalizers, finalizer.Namespace)
	case r.Operation == admissionv1.Update:
		return (o.Pod() == nil || !awaitsKubelet(o)) && slices.ContainsFunc(p.ownFinalizers(o), finalizer.OfControllerManager)
	}
	return false
}

// describeRequest gives a phrase such as "the UPDATE that removes a finalizer from pod/web -n shop".
func (p *pass) describeRequest(r outage.Request) string {
	switch name := p.Name(r.Object.Key); {
	case isLastDelete(r):
		return "the kubelet's last DELETE of " + name
	case r.RemovesFinalizer():
		return "the UPDATE that removes a finalizer from " + name
	case r.Subresource != "":
		return fmt.Sprintf("the UPDATE of the %s subresource of %s", r.Subresource, name)
	default:
		return fmt.Sprintf("the %s of %s", r.Operation, name)
	}
}

// addSuspects names, in a stuck object's finding, the hooks that may be refusing its requests.
func (p *pass) addSuspects(f *Finding, o *cluster.Object) {
	for _, i := range p.interceptions(o) {
		if i.Refuses() || (i.Object.Deletion == nil && o.NamespaceState() != nil) {
			continue
		}
		sees := "sees"
		if i.Unsure {
			sees = "may see"
		}
		f.Evidence = append(f.Evidence, fmt.Sprintf("suspect: the %s of %s %s %s", i.Hook, p.Name(i.Hook.Admitter.Key), sees, p.describeRequest(i.Request)))
	}
	f.Summary += p.suspectRemark(o)
	f.Fixes = slices.Concat(p.suspectFixes(o), f.Fixes)
}

func (p *pass) suspectRemark(o *cluster.Object) string {
	suspects := p.suspects(o)
	if len(suspects) == 0 {
		return ""
	}
	remark := fmt.Sprintf(" The %s may be refusing the %s that this needs", suspects[0].Hook, suspects[0].Operation)
	if others := len(suspects) - 1; others > 0 {
		remark += ", and so may " + amount.Count(others, "other")
	}
	return remark + "."
}

// suspectFixes offer to change a hook only if it is the one suspect.
func (p *pass) suspectFixes(o *cluster.Object) []Fix {
	suspects := p.suspects(o)
	switch len(suspects) {
	case 0:
		return nil
	case 1:
		return append(p.dryRunFixes(suspects[0].Request), p.exemptFix(suspects[0]))
	}
	return p.dryRunFixes(suspects[0].Request)
}

// dryRunFixes repeat a request as a dry run. If it is refused, the error names the webhook or policy.
func (p *pass) dryRunFixes(r outage.Request) []Fix {
	command := p.kubectlOn("delete", r.Object.Key, "--dry-run=server")
	switch {
	case r.RemovesFinalizer():
		command = p.kubectlOn("patch", r.Object.Key, "--dry-run=server", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	case r.Operation != admissionv1.Delete:
		return nil
	}
	return []Fix{harmlessFix(ViaAPI, "try the request", "A dry run changes nothing. If the request is refused, the error says why.", command)}
}

// exemptFix takes one operation out of what a hook matches. The hook still sees all other operations.
func (p *pass) exemptFix(i outage.Interception) Fix {
	hook, key := i.Hook, i.Hook.Admitter.Key
	if hook.Webhook == nil {
		exclusion, _ := json.Marshal(append(slices.Clone(hook.Admitter.PolicyBinding().Match.ExcludeResourceRules), admissionv1.NamedRuleWithOperations{
			RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{i.Operation},
				Rule:       admissionv1.Rule{APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"*/*"}},
			},
		}))
		return p.mergePatch(fmt.Sprintf("exempt every %s from the %s", i.Operation, hook),
			fmt.Sprintf("Lets every %s pass this binding unchecked, until you remove that rule from its excludeResourceRules.", i.Operation),
			key, `{"spec":{"matchResources":{"excludeResourceRules":`+string(exclusion)+`}}}`).requesting(forecast.Lift, hook.Admitter)
	}
	kept := []admissionv1.RuleWithOperations{}
	for _, rule := range hook.Webhook.Rules {
		if slices.Contains(rule.Operations, admissionv1.OperationAll) {
			rule.Operations = []admissionv1.OperationType{admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect}
		}
		rule.Operations = slices.DeleteFunc(slices.Clone(rule.Operations), func(op admissionv1.OperationType) bool { return op == i.Operation })
		if len(rule.Operations) > 0 {
			kept = append(kept, rule)
		}
	}
	rules, _ := json.Marshal(kept)
	path := fmt.Sprintf("/webhooks/%d/", hook.Position)
	return p.jsonPatch(fmt.Sprintf("take %s out of the rules of the %s", i.Operation, hook),
		fmt.Sprintf("Lets every %s pass without this webhook's checks or changes, until you put that back. Its operator may put it back first.", i.Operation),
		key, patchOp{"test", path + "name", jsonString(hook.Name)}, patchOp{"add", path + "rules", rules}).requesting(forecast.Lift, hook.Admitter)
}

func (p *pass) checkAdmission() []Finding {
	if len(p.outages.Hooks) == 0 {
		return nil
	}
	refusals, suspicions := map[*cluster.Object][]outage.Interception{}, map[*cluster.Object][]outage.Interception{}
	for _, o := range cluster.Where(p.Objects(), p.stuck) {
		for _, i := range p.interceptions(o) {
			// The check webhook-dead reports a webhook that cannot be called.
			if i.Refuses() && (i.Fault == "" || i.Hook.Webhook == nil) {
				refusals[i.Hook.Admitter] = append(refusals[i.Hook.Admitter], i)
			}
		}
		for _, i := range p.suspects(o) {
			suspicions[i.Hook.Admitter] = append(suspicions[i.Hook.Admitter], i)
		}
	}
	return each(p.Admitters(), func(admitter *cluster.Object) *Finding {
		broken := slices.IndexFunc(p.outages.Hooks, func(hook *outage.Hook) bool {
			return hook.Admitter == admitter && hook.Webhook == nil && hook.Fault != ""
		})
		switch {
		case broken >= 0:
			return p.reportParameters(p.outages.Hooks[broken], p.outages.Hooks[broken].Fault)
		case len(refusals[admitter]) > 0 && refusals[admitter][0].Fault != "":
			return p.reportParameters(refusals[admitter][0].Hook, refusals[admitter][0].Fault)
		case len(refusals[admitter]) > 0:
			return p.reportInterceptions(Problem, "The %s refuses %s.", refusals[admitter])
		case len(suspicions[admitter]) > 0:
			return p.reportInterceptions(Note, "The %s is a suspect: it may be refusing %s, which is overdue.", suspicions[admitter])
		}
		return nil
	})
}

func (p *pass) reportInterceptions(severity Severity, summary string, all []outage.Interception) *Finding {
	first := all[0]
	f := &Finding{Severity: severity, Summary: fmt.Sprintf(summary, first.Hook, p.describeRequest(first.Request)), Fixes: p.dryRunFixes(first.Request)}
	if first.Hook.Mutates() && first.Operation == admissionv1.Update {
		f.Summary += " If it changes a field that is immutable, no update can succeed."
	}
	for _, i := range all[:min(len(all), listedInEvidence)] {
		f.Evidence = append(f.Evidence, fmt.Sprintf("%s matches %s", i.Hook, p.describeRequest(i.Request)))
		if quote := "a controller reports: " + i.Quote; i.Quote != "" && !slices.Contains(f.Evidence, quote) {
			f.Evidence = append(f.Evidence, quote)
		}
	}
	f.Fixes = append(f.Fixes, p.exemptFix(first))
	if severity == Problem {
		f.Fixes = append(f.Fixes, p.kubectlDelete("Lets every request pass it unchecked, until it is installed again.", first.Hook.Admitter.Key))
	}
	return f
}

func (p *pass) reportParameters(hook *outage.Hook, fault string) *Finding {
	binding := hook.Admitter
	f := &Finding{
		Summary:  fmt.Sprintf("The %s fails the requests that it matches: %s.", hook, fault),
		Evidence: []string{fmt.Sprintf("%s has failurePolicy Fail, and %s", p.Name(p.Key(binding.PolicyBinding().Policy)), fault)},
	}
	if kind := p.Find(binding.PolicyBinding().Policy).Policy().Parameters; !p.KindIsGone(kind.APIVersion, kind.Kind) {
		f.Fixes = []Fix{p.mergePatch("let requests pass while the parameters are missing", "Lets requests pass this policy unchecked wherever it has no parameters.",
			binding.Key, `{"spec":{"paramRef":{"parameterNotFoundAction":"Allow"}}}`).requesting(forecast.Lift, binding)}
	}
	f.Fixes = append(f.Fixes, p.kubectlDelete("Lets every request pass this policy unchecked, until it is bound again.", binding.Key))
	return f
}
