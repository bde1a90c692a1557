package outage

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Request is an API request that must pass admission for a deletion to finish.
type Request struct {
	Object      *cluster.Object
	Operation   admissionv1.OperationType
	Subresource string
}

// RemovesFinalizer reports whether it is the update that lets a terminating object go.
func (r Request) RemovesFinalizer() bool {
	return r.Operation == admissionv1.Update && r.Subresource == "" && r.Object.Deletion != nil
}

// Requests lists what must be admitted next for an object to go.
func (x *Outages) Requests(o *cluster.Object) (requests []Request) {
	// The kubelet ends a pod's grace period by deleting it again.
	if o.Deletion == nil || (o.Pod() != nil && o.Deletion.Grace > 0) {
		requests = append(requests, Request{Object: o, Operation: admissionv1.Delete})
	}
	if o.Deletion == nil {
		return requests
	}
	if len(o.Finalizers) > 0 {
		requests = append(requests, Request{Object: o, Operation: admissionv1.Update})
	}
	if state := o.NamespaceState(); state != nil && len(state.Finalizers) > 0 {
		requests = append(requests, Request{o, admissionv1.Update, "finalize"})
	}
	if job := x.index.JobOf(o); job != nil && o.HasFinalizer(finalizer.JobTracking) {
		requests = append(requests, Request{job, admissionv1.Update, "status"})
	}
	if o.HasFinalizer(finalizer.Orphan) {
		for _, dependent := range x.index.Dependents(o.UID) {
			requests = append(requests, Request{Object: dependent, Operation: admissionv1.Update})
		}
	}
	return requests
}

// Interception is a hook that sees a request, or may.
type Interception struct {
	Hook *Hook
	Request
	// Fault says why the hook is bound to fail the request. Quote is the message of a condition or event that says it has done so.
	Fault, Quote string
	// Unsure is set if the hook also selects by what etcd does not show.
	Unsure bool
}

// Refuses reports whether the hook is known to fail the request. Otherwise it is only a suspect.
func (i Interception) Refuses() bool { return i.Quote != "" || (i.Fault != "" && !i.Unsure) }

// Interceptions lists the hooks in the way of some requests.
func (x *Outages) Interceptions(requests ...Request) []Interception {
	return x.intercept(x.Hooks, requests)
}

// Refusers lists the configurations and bindings that fail any of some requests.
func (x *Outages) Refusers(requests ...Request) (admitters []*cluster.Object) {
	for _, i := range x.intercept(x.failing, requests) {
		if i.Refuses() && !slices.Contains(admitters, i.Hook.Admitter) {
			admitters = append(admitters, i.Hook.Admitter)
		}
	}
	return admitters
}

// Fails reports whether a configuration or binding is known to fail some request.
func (x *Outages) Fails(admitter *cluster.Object) bool {
	return slices.ContainsFunc(x.failing, func(hook *Hook) bool { return hook.Admitter == admitter })
}

// IsBroken reports whether etcd itself shows why a configuration or binding fails requests. [Outages.Fails] is also true of one
// that is only blamed by a condition or event.
func (x *Outages) IsBroken(admitter *cluster.Object) bool { return x.broken[admitter] }

func (x *Outages) intercept(hooks []*Hook, requests []Request) (found []Interception) {
	if len(hooks) == 0 {
		return nil
	}
	for _, r := range requests {
		a := x.attempt(r)
		for _, hook := range hooks {
			i, verdict := Interception{Hook: hook, Request: r, Fault: hook.Fault}, x.selects(hook, a)
			if verdict == noMatch {
				continue
			}
			if binding := hook.Admitter.PolicyBinding(); binding != nil {
				i.Fault = x.parameterFault(hook, a.GetNamespace())
				if i.Fault == "" && !binding.Enforces {
					continue
				}
			}
			if i.Fault == "" || hook.Webhook != nil {
				verdict = min(verdict, hook.meetsConditions(a))
			}
			if verdict != noMatch {
				i.Unsure = verdict == mayMatch
				i.Quote = x.quote(hook, r)
				found = append(found, i)
			}
		}
	}
	return found
}

// quote finds the hook's name in what controllers have said of a request that failed.
func (x *Outages) quote(hook *Hook, r Request) string {
	var complaints []string
	if r.Operation == admissionv1.Delete && r.Object.Deletion == nil {
		for _, container := range []registry.Ref{cluster.NamespaceRef(r.Object.Namespace), cluster.DefinitionRef(r.Object.Resource)} {
			complaints = append(complaints, x.complaintsOf(x.index.Find(container))...)
		}
	} else if r.Object.NamespaceState() == nil {
		complaints = x.complaintsOf(r.Object)
	}
	if i := slices.IndexFunc(complaints, hook.isQuotedIn); i >= 0 {
		return complaints[i]
	}
	return ""
}

// complaintsOf lists the failures that conditions and events report of an object's deletion.
func (x *Outages) complaintsOf(o *cluster.Object) (complaints []string) {
	if o == nil || o.Deletion == nil {
		return nil
	}
	if state := o.NamespaceState(); state != nil {
		return state.Errors
	}
	if definition := o.Definition(); definition != nil && definition.CleanupError != "" {
		return []string{definition.CleanupError}
	}
	for _, warning := range x.index.Warnings(o) {
		if !warning.Last.Before(o.Deletion.Requested()) {
			complaints = append(complaints, warning.Message)
		}
	}
	return complaints
}

// findFailing lists the hooks that are broken, or blamed for a failure. A forecast matches requests against only those, and most
// clusters have none.
func (x *Outages) findFailing() {
	if len(x.Hooks) == 0 {
		return
	}
	var complaints, deletingIn []string
	for _, o := range x.index.Objects() {
		complaints = append(complaints, x.complaintsOf(o)...)
		if o.Deletion != nil && o.Resource == registry.Namespaces {
			deletingIn = append(deletingIn, o.Name)
		} else if o.Deletion != nil && o.Namespace != "" && (len(deletingIn) == 0 || deletingIn[len(deletingIn)-1] != o.Namespace) {
			deletingIn = append(deletingIn, o.Namespace)
		}
	}
	all := strings.Join(complaints, "\n")
	for _, hook := range x.Hooks {
		broken := hook.Fault != "" || slices.ContainsFunc(deletingIn, func(name string) bool { return x.parameterFault(hook, name) != "" })
		if broken || hook.isQuotedIn(all) {
			x.failing = append(x.failing, hook)
			x.broken[hook.Admitter] = x.broken[hook.Admitter] || broken
		}
	}
}
