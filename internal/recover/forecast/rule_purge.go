package forecast

import (
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const byPurge = "the purge deletes it"

// purge empties a Namespace or a CRD that is being deleted. If its key is merely removed, nothing does, and the content is stranded.
var purge = rule{
	written: func(r *run, old, o *cluster.Object) {
		for _, c := range r.containersOf(o) {
			if r.terminating(c) && (old == nil || (old.Deletion != nil && o.Deletion == nil)) {
				r.deleteContent(o, c)
			}
		}
	},
	last:   (*run).addPurgeRisks,
	marked: func(r *run, o *cluster.Object) { r.purge(o) },
	gone: func(r *run, o *cluster.Object) {
		if content := r.index.Inside(o.Ref); len(content) > 0 && r.sweeps(o) && r.nameIsFree(o) {
			for _, inner := range content {
				r.remove(inner, o, "it would be stranded")
			}
		}
		for _, c := range r.containersOf(o) {
			if o.Resource == registry.Pods && c.Resource == registry.Namespaces {
				r.resumePurge(c, o)
			}
			r.finish(c, o, "nothing is left in it")
		}
	},
	finalizers: []finalizerRule{
		{finalizer.DefinitionCleanup, registry.Definitions, func(r *run, crd *cluster.Object) hold { return hold{by: r.index.Inside(crd.Ref)} }},
		{finalizer.Namespace, registry.Namespaces, func(r *run, ns *cluster.Object) hold {
			// The controller cannot tell that a namespace is empty while any API is down.
			return hold{by: r.container(ns).awaited, while: func(o *cluster.Object) bool { return o.Resource != registry.APIServices || !r.peek(o).lifted }}
		}},
	},
	needs: func(o *cluster.Object) []registry.Ref {
		return []registry.Ref{cluster.DefinitionRef(o.Resource)}
	},
}

// container is the content of a Namespace or CRD, sorted by the part that it plays in a purge.
type container struct {
	pods []*cluster.Object
	// unlistable are the objects that keep the purge from listing their resource.
	unlistable map[registry.Resource][]*cluster.Object
	// obstacles hold up the purge of the rest: they are the pods and the unlistable objects. awaited hold up the Namespace's
	// finalizer: they are all the content, and the dead APIServices.
	obstacles, awaited []*cluster.Object
	// unpurged is set if some of the content is not being deleted yet.
	unpurged bool
	// atRisk is what the rest of the purge would release, once that has been worked out.
	atRisk *[]Release
}

func (l *lookups) container(o *cluster.Object) *container {
	return cached(&l.containers, o, func() *container {
		content := l.index.Inside(o.Ref)
		c := &container{unlistable: map[registry.Resource][]*cluster.Object{}, awaited: slices.Concat(l.outages.APIServices, content)}
		for _, inner := range content {
			c.unpurged = c.unpurged || inner.Deletion == nil
			if l.outages.BreaksLists(inner) {
				c.unlistable[inner.Resource], c.obstacles = append(c.unlistable[inner.Resource], inner), append(c.obstacles, inner)
			} else if inner.Resource == registry.Pods {
				c.pods, c.obstacles = append(c.pods, inner), append(c.obstacles, inner)
			}
		}
		return c
	})
}

func (l *lookups) containersOf(o *cluster.Object) (containers []*cluster.Object) {
	if o.Namespace != "" {
		containers = append(containers, l.index.Find(cluster.NamespaceRef(o.Namespace)))
	}
	if l.index.IsCustom(o.Resource) {
		containers = append(containers, l.index.Find(cluster.DefinitionRef(o.Resource)))
	}
	return slices.DeleteFunc(containers, func(c *cluster.Object) bool { return c == nil || c == o })
}

// purge deletes the pods first and the rest when they have gone, as Kubernetes 1.33 and later do.
func (r *run) purge(o *cluster.Object) {
	if (o.Resource != registry.Namespaces && o.Resource != registry.Definitions) || r.peek(o).purging {
		return
	}
	r.fate(o).purging = true
	c := r.container(o)
	r.purgeLists(o, c.pods)
	startedInFirstRound := !r.later
	r.await(o, []hold{{by: c.pods}}, func() {
		if startedInFirstRound && r.later {
			r.say(Unknown, "A pod stays in ", o, ". Kubernetes 1.33 and later purge nothing else there until it has gone; earlier versions purge the rest at once.")
		}
		r.purgeLists(o, r.index.Inside(o.Ref))
	})
}

// purgeLists deletes content one resource at a time, as far as each can be listed.
func (r *run) purgeLists(o *cluster.Object, content []*cluster.Object) {
	for len(content) > 0 {
		n := 1
		for n < len(content) && content[n].Resource == content[0].Resource {
			n++
		}
		list := content[:n]
		r.await(o, []hold{r.untilMended(r.container(o).unlistable[list[0].Resource])}, func() {
			for _, inner := range list {
				r.deleteContent(inner, o)
			}
		})
		content = content[n:]
	}
}

func (r *run) deleteContent(inner, o *cluster.Object) {
	if o.Resource == registry.Namespaces {
		r.deleteInBackground(inner, o, byPurge)
	} else {
		r.delete(inner, o, byPurge)
	}
}

// resumePurge continues a purge of o that was stuck before the change, now that one of its obstacles has gone.
func (r *run) resumePurge(o, obstacle *cluster.Object) {
	if !r.terminating(o) || r.peek(o).purging || !r.container(o).unpurged {
		return
	}
	r.recordCause(o, obstacle, "its purge goes on")
	r.fate(o).purging = true
	c := r.container(o)
	r.await(o, []hold{r.untilMended(c.obstacles)}, func() {
		if !r.later {
			r.purgeLists(o, r.index.Inside(o.Ref))
			return
		}
		// A scan forecasts this for each of many stuck pods. So the rest of the purge is simulated once per container, and only
		// the volumes that it releases are remembered.
		if c.atRisk == nil {
			whole := newRun(r.rules, r.lookups, r.lookups, Change{})
			whole.later = true
			whole.purge(o)
			whole.drain()
			c.atRisk = &whole.result.Releases
		}
		r.purgeRisks = append(r.purgeRisks, purgeRisk{*c.atRisk, r.fate(o).root})
	})
}

// purgeRisk is the volumes that a stuck purge would release once it goes on, and the object of this change that leads to that.
type purgeRisk struct {
	releases []Release
	root     *cluster.Object
}

// addPurgeRisks adds those volumes to the result. It runs last, so that a volume which this run has followed itself is not listed
// twice.
func (r *run) addPurgeRisks() {
	for _, risk := range r.purgeRisks {
		for _, release := range risk.releases {
			release.Root = risk.root
			if r.retained(release.Volume) {
				release.Loss = Effect{}
			}
			if f := r.peek(release.Volume); !f.released && !f.removed {
				r.result.Releases = append(r.result.Releases, release)
			}
		}
	}
}
