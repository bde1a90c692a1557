package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Selection is many objects of one type. With none of Labels, Fields and Finding it is all of them.
type Selection struct {
	Type string `json:"type"`
	// Namespace is "default" if empty, unless AllNamespaces is set.
	Namespace     string `json:"namespace,omitempty"`
	AllNamespaces bool   `json:"allNamespaces,omitempty"`
	// Labels and Fields are selectors, as kubectl takes them.
	Labels string `json:"labels,omitempty"`
	Fields string `json:"fields,omitempty"`
	// Finding keeps the objects that a finding of this check is about.
	Finding diagnose.CheckName `json:"finding,omitempty"`
}

// Narrowed reports whether it may leave out some objects of its type and namespace.
func (s *Selection) Narrowed() bool { return s.Labels != "" || s.Fields != "" || s.Finding != "" }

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
		objects = cluster.Where(objects, diagnose.AtFault(diagnose.Report{Findings: findings()}.Only(s.Finding).Findings))
	}
	if s.Labels == "" && s.Fields == "" {
		return objects, nil
	}
	m, err := newMatcher(s, t.Resource)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", registry.ErrBadTarget, err)
	}
	verdicts, err := m.matchAll(ctx, index.Store, t.Resource, namespace)
	if err != nil {
		return nil, err
	}
	chosen := cluster.Where(objects, func(o *cluster.Object) bool { return o.Fault == nil && verdicts[o.Key] })
	// Every object differs from a value in a field that none of them has, so a misspelling would select them all.
	if len(m.unseen) > 0 && len(chosen) > 0 && !b.progress.Fixed {
		return nil, fmt.Errorf("%w: none of these %s has the field %s, so it tells none apart", registry.ErrBadTarget, t.Resource, m.unseen[0])
	}
	unjudged := cluster.Where(objects, func(o *cluster.Object) bool {
		_, judged := verdicts[o.Key]
		return o.Fault != nil || !judged
	})
	if len(unjudged) > 0 {
		b.say("The %s of these cannot be read, so they are not selected: %s.", s.selectsBy(), cluster.Tally(unjudged))
	}
	return chosen, nil
}

func (s *Selection) selectsBy() string {
	if s.Fields == "" {
		return "labels"
	}
	return "fields"
}

// matcher applies a selection's selectors as get does.
type matcher struct {
	labels labels.Selector
	fields served.FieldSelector
	// unseen are the fields that may be misspelt, and that no object so far has had.
	unseen []string
}

func newMatcher(s *Selection, resource registry.Resource) (*matcher, error) {
	byLabel, labelsErr := labels.Parse(s.Labels)
	byField, fieldsErr := served.ParseFieldSelector(resource, s.Fields)
	return &matcher{labels: byLabel, fields: byField, unseen: byField.UncheckedPaths(resource)}, cmp.Or(labelsErr, fieldsErr)
}

// matchAll reads the values again, as labels and fields are too many for the index to keep. One that cannot be read gets no verdict.
func (m *matcher) matchAll(ctx context.Context, store *registry.Store, resource registry.Resource, namespace string) (map[string]bool, error) {
	verdicts := map[string]bool{}
	for _, dir := range store.Layout.Dirs(resource, namespace) {
		err := store.Walk(ctx, etcdstore.Prefix(dir), func(kv etcdstore.KeyValue) error {
			if matches, err := m.match(served.Read(ctx, store, kv)); err == nil {
				verdicts[kv.Key] = matches
			}
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("reading what to select by: %w", err)
		}
	}
	return verdicts, nil
}

func (m *matcher) match(o served.Object) (bool, error) {
	if o.Err != nil {
		return false, o.Err
	}
	m.unseen = slices.DeleteFunc(m.unseen, o.Has)
	set, err := o.Labels()
	if err != nil || !m.labels.Matches(labels.Set(set)) {
		return false, err
	}
	return m.fields.Matches(o)
}
