package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var namespaceStuck = Check{
	Name:      "namespace-stuck",
	Subject:   "the Namespace",
	When:      "It is stuck. The finding lists what remains in it, and what blocks it. If nothing is known to block it, the finding quotes the error in its conditions.",
	Lookalike: "A namespace that only waits for a pod inside its grace period is a note.",
	run:       func(p *pass) []Finding { return each(p.All(registry.Namespaces), p.checkNamespace) },
}

func (p *pass) checkNamespace(ns *cluster.Object) *Finding {
	if !p.stuck(ns) {
		return nil
	}
	state, content := ns.NamespaceState(), p.Content(ns.Name)
	f, holders := p.stuckFinding(ns)
	f.Evidence = slices.Concat(f.Evidence, describeFinalizers(state.Finalizers, nil), p.remains(ns.Ref))
	for _, failure := range state.Failures {
		f.Evidence = append(f.Evidence, "the namespace controller reports "+failure)
	}
	if len(holders) == 0 && len(state.Finalizers) > 0 {
		f.Summary = p.unexplainedNamespace(ns, content) + p.suspectRemark(ns)
		f.Fixes = slices.Concat(p.stuckFixes(ns, nil), p.suspectFixes(ns), p.cancelFixes(ns))
		if slices.Contains(state.Finalizers, finalizer.Namespace) && len(state.Errors) == 0 {
			f.Fixes = append(f.Fixes, p.serviceLog(controllerManager, "a control-plane node"))
		}
	}
	if f.Severity == Note {
		return f
	}
	if len(content) == 0 && len(state.Finalizers) > 0 {
		f.Fixes = append(f.Fixes, p.finalizeFix(ns))
	}
	f.Fixes = append(f.Fixes, p.removeFix(
		fmt.Sprintf("Removes the namespace and the %s in it, skipping every finalizer's clean-up. Guards refuse while a pod may be running or a volume's data would be lost.",
			amount.Count(len(content), "object")), "stuck terminating", ns.Key))
	return f
}

func (p *pass) unexplainedNamespace(ns *cluster.Object, content []*cluster.Object) string {
	summary := "Terminating for " + p.since(ns.Deletion.Deadline)
	foreign := slices.DeleteFunc(slices.Concat(ns.NamespaceState().Finalizers, ns.Finalizers), func(name string) bool { return name == finalizer.Namespace })
	switch errors := ns.NamespaceState().Errors; {
	case len(errors) > 0:
		return fmt.Sprintf("%s. The namespace controller fails with: %s.", summary, strings.TrimSuffix(errors[0], "."))
	case len(foreign) > 0:
		return fmt.Sprintf("%s, held by the finalizer %s.", summary, foreign[0])
	case slices.ContainsFunc(content, (*cluster.Object).Opaque):
		return fmt.Sprintf("%s. Some of what remains is encrypted, and may be what holds it: %s.", summary, cluster.Tally(content))
	case len(content) > 0:
		summary = fmt.Sprintf("%s, and nothing has asked its content to go: %s.", summary, cluster.Tally(content))
	default:
		summary += ", though it is empty."
	}
	switch {
	case p.controllersStopped():
		return summary + " " + controllerManager + " has stopped."
	case p.controllersRun():
		return summary + " " + controllerManager + " is running, and has reported no failure."
	}
	return summary + " Nothing here tells whether " + controllerManager + " runs."
}

// finalizeFix is offered only for an empty namespace. For any other it would leave the content in etcd without its Namespace.
func (p *pass) finalizeFix(ns *cluster.Object) Fix {
	body := fmt.Sprintf(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%s,"uid":%s}}`, jsonString(ns.Name), jsonString(string(ns.UID)))
	var change forecast.Change
	for _, name := range ns.NamespaceState().Finalizers {
		change.Requests = append(change.Requests, forecast.Request{Verb: forecast.RemoveFinalizer, Object: ns, Finalizer: name})
	}
	return remedy(ViaAPI, "finalize "+p.Name(ns.Key), "Clears the namespace's own finalizers. etcd holds nothing in it, but whatever an aggregated API keeps for it stays there.",
		shell.Join("echo", body)+" | "+p.kubectl("replace", "--raw", "/api/v1/namespaces/"+ns.Name+"/finalize", "-f", "-")).causing(change)
}
