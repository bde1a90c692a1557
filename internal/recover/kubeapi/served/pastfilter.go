package served

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

// PastFilter completes a filter with the types among some subjects, and with what the words of --exclude name.
func PastFilter(ctx context.Context, store *registry.Store, record *past.Past, filter timeline.Filter, subjects Subjects, namespace string) (timeline.Filter, error) {
	filter.Resources = append(filter.Resources, subjects.Resources...)
	words := filter.Exclude
	filter.Exclude = nil
	for _, word := range words {
		excluded, err := PastSubjects(ctx, store, record, []string{word}, namespace)
		if err != nil {
			return filter, fmt.Errorf("--exclude %s: %w", word, err)
		}
		filter.Exclude = append(filter.Exclude, excluded.Keys...)
		filter.ExcludeResources = append(filter.ExcludeResources, excluded.Resources...)
	}
	return filter, nil
}

// Matcher gives the test of a filter's selectors, or nil if it has none. An object whose type cannot be selected by a field does not match.
func Matcher(store *registry.Store, filter timeline.Filter) (func(context.Context, etcdstore.KeyValue) (bool, error), error) {
	if filter.Labels == "" && filter.Fields == "" {
		return nil, nil
	}
	byLabels, err := labels.Parse(filter.Labels)
	if err == nil {
		_, err = fields.ParseSelector(filter.Fields)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadSelector, err)
	}
	for _, resource := range filter.Resources {
		if _, err := ParseFieldSelector(resource, filter.Fields); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context, stored etcdstore.KeyValue) (bool, error) {
		o := Read(ctx, store, stored)
		byFields, unsupported := ParseFieldSelector(o.Ref.Resource, filter.Fields)
		if selectable := unsupported == nil && o.Ref.Name != ""; !selectable || !byFields.matchesKey(o.Ref) {
			return false, nil
		}
		if o.Err != nil {
			return false, o.Err
		}
		// Any path is valid in a custom resource, so a misspelt one with != would select them all.
		if slices.ContainsFunc(byFields.UncheckedPaths(o.Ref.Resource), func(path string) bool { return !o.Has(path) }) {
			return false, nil
		}
		return Query{Labels: byLabels, Fields: byFields}.selects(o)
	}, nil
}
