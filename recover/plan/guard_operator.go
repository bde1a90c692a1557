package plan

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

const deployments registry.Resource = "deployments.apps"

// guardOperators objects to overwriting an object that an operator made in place of the one that returns. It has shown that it
// keeps that key as it sees fit, and cert-manager, for one, replaces the old value again within a second.
func (c *restoreSet) guardOperators(ctx context.Context) {
	reporting := map[string]map[string]*cluster.Object{}
	for _, r := range c.sorted() {
		if r.current == nil || r.expected || r.displaces || r.current.Fault != nil || r.current.UID == r.UID || !holdsData(c.Index, r.Object) {
			continue
		}
		if reporting[r.Namespace] == nil {
			reporting[r.Namespace] = c.statusWriters(ctx, r.Namespace)
		}
		for _, entry := range c.managedFields(ctx, r.current) {
			subject := reporting[r.Namespace][entry.Manager]
			if subject == nil || entry.Subresource != "" {
				continue
			}
			if advice, paused := c.howToPause(ctx, entry.Manager); !paused {
				c.addObjection(OperatorActive, r.Key, "%s was made anew by %s, the operator of %s, which would replace it again. %s. "+
					"Before it runs again, delete what else it made for the replacement, such as a CertificateRequest",
					c.Name(r.Key), entry.Manager, c.Name(subject.Key), advice)
			}
			break
		}
	}
}

// statusWriters finds the operators of a namespace: the field managers that write the status of a custom resource which stays
// as it is, there or at the cluster's scope. It gives one such resource for each.
func (c *restoreSet) statusWriters(ctx context.Context, namespace string) map[string]*cluster.Object {
	writers := map[string]*cluster.Object{}
	clusterScoped := cluster.Where(c.Objects(), func(o *cluster.Object) bool { return o.Namespace == "" })
	for _, o := range slices.Concat(c.Inside(cluster.NamespaceRef(namespace)), clusterScoped) {
		if !c.IsCustom(o.Resource) || c.returns(o.Key) {
			continue
		}
		for _, entry := range c.managedFields(ctx, o) {
			if entry.Subresource == "status" && writers[entry.Manager] == nil && !strings.HasPrefix(entry.Manager, "kubectl") {
				writers[entry.Manager] = o
			}
		}
	}
	return writers
}

// managedFields is empty for an object that cannot be read, which is then no evidence.
func (b *builder) managedFields(ctx context.Context, o *cluster.Object) []metav1.ManagedFieldsEntry {
	value, err := readValue(ctx, b.Store, o.Key)
	if err != nil {
		return nil
	}
	meta, _ := value.ObjectMeta()
	return meta.ManagedFields
}

// howToPause says how to stop the program behind a field manager. paused is set if it has been scaled to nothing.
func (b *builder) howToPause(ctx context.Context, manager string) (advice string, paused bool) {
	if o := b.deploymentOf(manager); o != nil {
		return b.howToScaleDown(ctx, o)
	}
	return "Pause that operator first, by scaling its Deployment to 0, and then accept this", false
}

// deploymentOf finds the one Deployment that a field manager is named after, or nil.
func (b *builder) deploymentOf(manager string) *cluster.Object {
	namesakes := cluster.Where(b.All(deployments), func(o *cluster.Object) bool {
		return manager == o.Name || strings.HasPrefix(manager, o.Name+"-")
	})
	if len(namesakes) != 1 {
		return nil
	}
	return namesakes[0]
}

func (b *builder) howToScaleDown(ctx context.Context, o *cluster.Object) (advice string, paused bool) {
	deployment := b.readDeployment(ctx, o)
	paused = deployment.Spec.Replicas != nil && *deployment.Spec.Replicas == 0 && deployment.Status.Replicas == 0
	return "Pause it first, with `" + b.kubectl("scale", o.Key, "--replicas=0") + "`", paused
}

// pruner is a GitOps tool, which deletes what bears its mark and is not in its source.
type pruner struct {
	name string
	// marks are the labels and annotations by which it knows its objects.
	marks []string
	pause string
}

var pruners = []pruner{
	{"Argo CD", []string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"}, "turn off its Application's automated sync"},
	{"Flux", []string{"kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"}, "suspend its Kustomization or HelmRelease"},
}

func (b *builder) sayIfPruned(value registry.Value) {
	meta, _ := value.ObjectMeta() // what has no metadata has no mark
	marked := func(mark string) bool { return meta.Labels[mark] != "" || meta.Annotations[mark] != "" }
	for _, tool := range pruners {
		if slices.ContainsFunc(tool.marks, marked) {
			b.say("%s manages some of these objects, and may prune or revert whatever its source no longer has. Mend the source first, or %s.", tool.name, tool.pause)
		}
	}
}
