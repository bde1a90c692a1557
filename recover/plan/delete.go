package plan

import (
	"context"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Delete removes objects, with all that would be stranded or collected without them.
// A missing Namespace or CRD that still has content is a valid target.
type Delete struct {
	// Give Targets or Selection.
	Targets   []registry.Target
	Selection *Selection
	// Orphan keeps dependents, by stripping their owner references.
	Orphan bool
}

// Spec implements [Request].
func (d Delete) Spec() Spec {
	return Spec{Kind: KindDelete, Targets: d.Targets, Selection: d.Selection, Orphan: d.Orphan}
}

func (d Delete) build(ctx context.Context, b *builder) error {
	findings := b.findings()
	if err := d.fixTargets(ctx, b, findings); err != nil {
		return err
	}
	r := b.newRemoval(d.Orphan)
	var targets []*cluster.Object
	for _, key := range b.plan.Targets {
		o, err := b.lookUp(ctx, key)
		if err != nil {
			return err
		}
		ref, _ := b.Store.Layout.Parse(key)
		switch {
		case o != nil && (b.replaced(o) || (d.Selection != nil && b.progress.Fixed && b.progress.Planned[key].UID != Identity(o))):
			b.skip(key, "a new object has taken its name, and is left alone")
		case o != nil:
			targets = append(targets, o)
			r.add(o)
		case len(b.Inside(ref)) > 0:
			b.guardProtected(key, nil)
			r.addContent(ref)
		case !b.progress.Fixed:
			return notFound(b.Index, key)
		}
	}
	r.addLeftovers()
	b.guardTargets(targets, findings)
	if len(targets) == 1 && d.Selection == nil {
		b.plan.Kubectl = b.kubectlDelete(targets[0], d.Orphan)
	}
	var err error
	b.plan.Stages, err = r.stages(ctx)
	return err
}

func (d Delete) fixTargets(ctx context.Context, b *builder, findings func() []diagnose.Finding) error {
	if d.Selection == nil {
		return b.resolve(d.Targets, b.Catalog)
	}
	chosen, err := b.choose(ctx, b.Index, d.Selection, findings)
	for _, o := range chosen {
		if !b.progress.Fixed {
			b.plan.Targets = append(b.plan.Targets, o.Key)
		} else if b.progress.Planned[o.Key].UID != Identity(o) {
			b.plan.Left++
		}
	}
	return err
}

// kubectlDelete is the command that removes an object through the API, if one can.
func (b *builder) kubectlDelete(o *cluster.Object, orphan bool) string {
	orphan = orphan || o.HasFinalizer(finalizer.Orphan)
	switch {
	case !o.IsAPIObject() || o.Fault != nil || o.Misfiled != nil:
		return ""
	case o.Resource == registry.Pods && len(o.Finalizers) == 0 && o.Deletion != nil:
		// This is not offered for a pod whose node must be fenced first, because kubectl would bypass that guard.
		if node := o.Pod().Node; b.nodeState(node).MayBeAlive() || (!o.InStatefulSet() && len(o.Pod().Claims) == 0) {
			return b.kubectl("delete", o.Key, "--grace-period=0", "--force")
		}
	case o.Deletion == nil && orphan:
		return b.kubectl("delete", o.Key, "--cascade=orphan")
	case o.Deletion == nil:
		return b.kubectl("delete", o.Key)
	case len(o.Finalizers) > 0 && !orphan && !unsafeToStripFinalizers(o.Resource):
		return b.kubectl("patch", o.Key, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	}
	return ""
}

// unsafeToStripFinalizers is true where stripping finalizers would strand content, or get round a guard.
func unsafeToStripFinalizers(resource registry.Resource) bool {
	switch resource {
	case registry.Namespaces, registry.Definitions, registry.Pods, registry.Claims, registry.Volumes, registry.VolumeAttachments:
		return true
	}
	return false
}
