package forecast

import (
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// unknowns reports what cannot be forecast: the reactions of operators, keys that are kept in another etcd, and values that cannot
// be read.
var unknowns = rule{
	written: func(r *run, old, o *cluster.Object) {
		switch {
		case r.index.IsCustom(o.Resource):
			r.say(Unknown, "An operator may act on the new state of ", o, ", which is not forecast.")
		case old != nil && slices.Contains(workloads, o.Resource):
			r.say(Unknown, "If the spec of ", o, " changes, its controller may replace or remove pods, and their ephemeral volumes go with them.")
		}
	},
	last: (*run).sayUnreadableOwners,
	gone: func(r *run, o *cluster.Object) {
		if o.Key == "" {
			return
		}
		if r.index.IsCustom(o.Resource) && !r.later {
			r.say(Unknown, "An operator may react to the deletion of ", o, ", and delete more than is forecast.")
		}
		if o.Opaque() && !o.Is(cluster.Foreign) && (o.Resource == registry.Pods || o.Resource == registry.Claims || o.Resource == cluster.Snapshots || o.Resource == cluster.GroupSnapshots) {
			r.say(Unknown, "The volumes of ", o, " cannot be read, so data may be destroyed that is not forecast.")
		}
		if why := r.volumesElsewhere(o); why != "" {
			r.say(Unknown, "The data of ", o, " may be destroyed: "+why+".")
		}
		if (o.Resource == registry.Claims || o.Resource == registry.Namespaces || o.Resource == registry.Nodes) &&
			len(r.index.All(registry.Pods)) == 0 && (len(r.index.All(registry.Nodes)) > 0 || r.podsElsewhere(o) != "") {
			r.say(Unknown, "This etcd holds no pod at all. If pods are kept in another, those that depend on ", o, " are not seen.")
		}
	},
}

var workloads = []registry.Resource{"deployments.apps", "replicasets.apps", "daemonsets.apps", cluster.StatefulSets, "replicationcontrollers"}

// sayUnreadableOwners names the objects that cannot be read, and that might belong to something that goes.
func (r *run) sayUnreadableOwners() {
	var namespaces []string
	for _, d := range r.result.Departures {
		if o := d.Object; !d.Later && o.IsAPIObject() && o.Resource != registry.Events && o.Resource != registry.Namespaces {
			namespaces = append(namespaces, o.Namespace)
		}
	}
	namespaces = slices.Compact(namespaces)
	slices.Sort(namespaces)
	namespaces = slices.Compact(namespaces)
	if len(namespaces) > 0 && namespaces[0] == "" {
		namespaces = namespaces[:1] // an owner outside any namespace may have dependents in all
	}
	for _, namespace := range namespaces {
		// One effect without a key stands for all of them. Otherwise every change to an encrypted cluster would list every Secret.
		hidden := r.opaqueIn(namespace)
		if i := slices.IndexFunc(hidden, r.present); i >= 0 {
			r.result.general = append(r.result.general, Effect{Kind: Unknown, Irreversible: true, Text: "The owners of some objects cannot be read, such as " +
				r.index.Name(hidden[i].Key) + ". If one belongs to what goes, a controller deletes it outside the backup."})
			return
		}
	}
}

// opaqueIn lists the objects that cannot be read in one namespace or, if that is empty, anywhere.
func (l *lookups) opaqueIn(namespace string) []*cluster.Object {
	return l.opaque.get(namespace, func(add func(string, *cluster.Object)) {
		for _, o := range l.index.Objects() {
			if o.Opaque() && !o.Is(cluster.Foreign) {
				add("", o)
				if o.Namespace != "" {
					add(o.Namespace, o)
				}
			}
		}
	})
}

// Unseen says why a claim's pods or its volume must be in another etcd. It is empty if nothing shows that.
func (m *Model) Unseen(claim *cluster.Object) string {
	if why := m.podsElsewhere(claim); why != "" {
		return why
	}
	return m.volumesElsewhere(claim)
}

// podsElsewhere says why pods must be kept in another etcd, or "". An etcd without pods is not proof enough, as the cluster may
// simply have none.
func (l *lookups) podsElsewhere(claim *cluster.Object) string {
	if len(l.index.All(registry.Pods)) > 0 {
		return ""
	}
	const verdict = ", yet this etcd holds no pod, so pods may be kept in another"
	if claim.Deletion != nil && claim.HasFinalizer(finalizer.ClaimProtection) && l.controllersHaveSeen(claim) && len(l.webhooksOver(claim, admissionv1.Update)) == 0 {
		return "Kubernetes still protects the claim as one that is in use" + verdict
	}
	if l.podEvidence == nil {
		l.podEvidence = new(cluster.Where(l.index.Objects(), countsPods))
	}
	if evidence := *l.podEvidence; len(evidence) > 0 {
		return l.index.Name(evidence[0].Key) + " shows that pods are running" + verdict
	}
	return ""
}

func countsPods(o *cluster.Object) bool {
	if backends := o.Backends(); backends != nil {
		return slices.ContainsFunc(backends.Endpoints, func(e cluster.Endpoint) bool { return e.Pod != "" })
	}
	return o.StatefulSet() != nil && o.StatefulSet().Pods > 0
}

func (l *lookups) volumesElsewhere(o *cluster.Object) string {
	if claim := o.Claim(); claim == nil || claim.Phase != corev1.ClaimBound || len(l.index.All(registry.Volumes)) > 0 {
		return ""
	}
	return "it is Bound, yet this etcd holds no volume, so volumes may be kept in another"
}

// controllersHaveSeen reports whether kube-controller-manager has renewed its Lease since an object was written, or so recently
// that the next renewal is not yet due. It renews every two seconds.
func (l *lookups) controllersHaveSeen(o *cluster.Object) bool {
	lease := l.index.Find(registry.Ref{Resource: registry.Leases, Namespace: "kube-system", Name: "kube-controller-manager"})
	return lease != nil && (lease.ModRevision > o.ModRevision || l.index.Clock.Now.Sub(lease.Renewed()) < 3*time.Second)
}
