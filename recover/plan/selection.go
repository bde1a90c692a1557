package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Selection is many objects of one type. With neither Labels nor Finding it is all of them.
type Selection struct {
	Type string `json:"type"`
	// Namespace is "default" if empty, unless AllNamespaces is set.
	Namespace     string `json:"namespace,omitempty"`
	AllNamespaces bool   `json:"allNamespaces,omitempty"`
	// Labels is a selector, as kubectl takes it.
	Labels string `json:"labels,omitempty"`
	// Finding keeps the objects that a finding of this check concerns.
	Finding diagnose.CheckName `json:"finding,omitempty"`
}

// AllTypes is the type that stands for kubectl's category of that name. Only a [Restore] takes it.
const AllTypes = "all"

// byType gives a selection for each type of a category, or else the selection itself.
func (s *Selection) byType(catalog *registry.Catalog) (selections []Selection) {
	if _, err := catalog.Find(s.Type); err != nil {
		for _, t := range catalog.Types() {
			// A category may include cluster-scoped CRDs. They are left out unless all namespaces were asked for.
			if narrow := *s; slices.Contains(t.Categories, s.Type) && (t.Namespaced || s.AllNamespaces) {
				narrow.Type = string(t.Resource)
				selections = append(selections, narrow)
			}
		}
	}
	if len(selections) == 0 {
		return []Selection{*s}
	}
	return selections
}

// choose lists the objects of an index that a selection matches. For a restore, index is the source, and not the live cluster.
func (b *builder) choose(ctx context.Context, index *cluster.Index, s *Selection, findings func() []diagnose.Finding) ([]*cluster.Object, error) {
	b.plan.Name = s.Type
	t, err := index.Catalog.Find(s.Type)
	if err != nil && b.progress.Fixed {
		return nil, nil // the last object of a resource without a CRD has gone
	} else if err != nil {
		return nil, err
	}
	namespace := ""
	if t.Namespaced && !s.AllNamespaces {
		namespace = cmp.Or(s.Namespace, "default")
	}
	objects := cluster.Where(index.All(t.Resource), func(o *cluster.Object) bool { return namespace == "" || o.Namespace == namespace })
	if s.Finding != "" {
		objects = cluster.Where(objects, diagnose.Concerned(diagnose.Report{Findings: findings()}.Only(s.Finding).Findings))
	}
	if s.Labels == "" {
		return objects, nil
	}
	selector, err := labels.Parse(s.Labels)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", registry.ErrBadTarget, err)
	}
	if opaque := cluster.Where(objects, func(o *cluster.Object) bool { return o.Fault != nil }); len(opaque) > 0 {
		b.say("The labels of these cannot be read, so they are not selected: %s.", cluster.Tally(opaque))
	}
	matching, err := matchLabels(ctx, index.Store, t.Resource, namespace, selector)
	return cluster.Where(objects, func(o *cluster.Object) bool { return o.Fault == nil && matching[o.Key] }), err
}

// matchLabels reads the values again, as labels are too many for the index to keep.
func matchLabels(ctx context.Context, store *registry.Store, resource registry.Resource, namespace string, selector labels.Selector) (map[string]bool, error) {
	matching := map[string]bool{}
	for _, dir := range store.Layout.Dirs(resource, namespace) {
		err := store.Walk(ctx, etcdstore.Prefix(dir), func(kv etcdstore.KeyValue) error {
			// The caller has said which values cannot be read.
			if value, err := store.Read(ctx, kv); err == nil {
				meta, err := value.ObjectMeta()
				matching[kv.Key] = err == nil && selector.Matches(labels.Set(meta.Labels))
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("reading labels: %w", err)
		}
	}
	return matching, nil
}
