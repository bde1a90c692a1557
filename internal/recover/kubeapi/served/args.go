package served

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Request is what a person asks of get or describe.
type Request struct {
	// Args are "TYPE[,TYPE...] [NAME...]", or any mix of "TYPE/NAME" and etcd keys.
	Args                         []string
	Namespace                    string
	AllNamespaces                bool
	LabelSelector, FieldSelector string
	Deleted                      bool
}

// Queries reads a request as kubectl does.
func (r *Reader) Queries(ctx context.Context, request Request) ([]Query, error) {
	if request.Deleted {
		if err := r.AddPastTypes(ctx); err != nil {
			return nil, err
		}
	}
	if len(request.Args) == 1 && !strings.Contains(request.Args[0], "/") {
		return r.listQueries(ctx, request)
	}
	targets, err := registry.ParseTargets(request.Args, request.Namespace)
	if err != nil {
		return nil, err
	}
	if request.LabelSelector != "" || request.FieldSelector != "" {
		return nil, fmt.Errorf("%w: give names or a selector, not both", registry.ErrBadTarget)
	}
	var queries []Query
	for _, name := range strings.Split(targets[0].Type, ",") {
		for _, target := range targets {
			if target.Type == targets[0].Type {
				target.Type = name
			}
			q, err := r.targetQuery(ctx, target, request)
			if err != nil {
				return nil, err
			}
			queries = append(queries, q)
		}
	}
	return queries, nil
}

func (r *Reader) targetQuery(ctx context.Context, target registry.Target, request Request) (Query, error) {
	key, err := target.Resolve(r.Store.Layout, r.Catalog)
	if err != nil {
		return Query{}, err
	}
	ref, isObject := r.Store.Layout.Parse(key)
	q := Query{Key: key, Deleted: request.Deleted, Resource: Resource{Type: &registry.Type{Resource: ref.Resource}}}
	if !isObject || r.Catalog.Type(ref.Resource) == nil {
		return q, nil
	}
	if request.AllNamespaces && target.Key == "" && ref.Namespace != "" {
		return Query{}, fmt.Errorf("%w: a name needs one namespace; search them all with --field-selector metadata.name=NAME", registry.ErrBadTarget)
	}
	resources, err := r.Find(ctx, cmp.Or(target.Type, string(ref.Resource)))
	if err != nil {
		return Query{}, err
	}
	q.Resource = resources[0]
	return q, nil
}

func (r *Reader) listQueries(ctx context.Context, request Request) ([]Query, error) {
	selector, err := labels.Parse(request.LabelSelector)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadSelector, err)
	}
	var queries []Query
	for name := range strings.SplitSeq(request.Args[0], ",") {
		resources, err := r.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		for _, resource := range resources {
			q := Query{Resource: resource, Labels: selector, Deleted: request.Deleted}
			if resource.Namespaced && !request.AllNamespaces {
				q.Namespace = cmp.Or(request.Namespace, metav1.NamespaceDefault)
			}
			if q.Fields, err = ParseFieldSelector(resource.Resource, request.FieldSelector); err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(queries, func(other Query) bool { return other.Resource.Type == resource.Type }) {
				queries = append(queries, q)
			}
		}
	}
	return queries, nil
}
