package inspect

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// Match is one field that holds what was searched for, in its value or, for a label or the like, in its name.
type Match struct {
	Key  string `json:"key"`
	Path string `json:"path"`
	// Value is the field's, cut to the part around the match if it is long. It is empty for a field that holds others.
	Value string `json:"value,omitempty"`
}

// SearchOptions say where to search.
type SearchOptions struct {
	// Namespace limits the search to a Namespace and what is in it.
	Namespace string
	// ShowSecrets searches the values of Secrets too. They are skipped otherwise, as a match alone would reveal what a value holds.
	ShowSecrets bool
}

// SearchSummary counts objects.
type SearchSummary struct {
	Searched int `json:"searched"`
	Matched  int `json:"matched"`
	// Secrets were searched without their values.
	Secrets int `json:"secretsWithoutValues"`
	// Locked are encrypted, and Unreadable damaged. Only their names were searched.
	Locked     int `json:"locked"`
	Unreadable int `json:"unreadable"`
}

// Search visits, in key order, each object's fields that hold a pattern. It leaves out managedFields, and keys that are no API objects.
func Search(ctx context.Context, reader *served.Reader, pattern *Pattern, options SearchOptions, visit func([]Match) error) (summary SearchSummary, err error) {
	walkers := sync.Pool{New: func() any { return newFieldWalker(pattern) }}
	find := func(o served.Object) ([]Match, error) {
		if !pattern.mayBeIn(o.Value) {
			return nil, nil
		}
		w, _ := walkers.Get().(*fieldWalker)
		defer walkers.Put(w)
		return w.search(o, options.ShowSecrets)
	}
	count := func(o served.Object, matches []Match) error {
		summary.Searched++
		switch {
		case o.Locked():
			summary.Locked++
		case o.Err != nil:
			summary.Unreadable++
		case o.IsSecret() && !options.ShowSecrets:
			summary.Secrets++
		}
		if o.Err != nil && pattern.index([]byte(o.Ref.Name)) >= 0 {
			matches = []Match{{Key: o.Stored.Key, Path: "metadata.name", Value: o.Ref.Name}}
		}
		if len(matches) == 0 {
			return nil
		}
		summary.Matched++
		return visit(matches)
	}
	for _, q := range searchQueries(reader, options.Namespace) {
		err := served.Map(ctx, reader, q, find, count)
		// The Namespace may be gone while its content is still there to search.
		if _, gone := errors.AsType[*served.NotFoundError](err); err != nil && !gone {
			return summary, err
		}
	}
	return summary, nil
}

func searchQueries(reader *served.Reader, namespace string) (queries []served.Query) {
	layout, types := reader.Store.Layout, reader.Catalog.Types()
	slices.SortFunc(types, func(a, b *registry.Type) int {
		return strings.Compare(layout.Dirs(a.Resource, "")[0], layout.Dirs(b.Resource, "")[0])
	})
	for _, t := range types {
		q := served.Query{Resource: served.Resource{Type: t}, Namespace: namespace}
		if namespace != "" && t.Resource == registry.Namespaces {
			q.Key = layout.Key(registry.Ref{Resource: t.Resource, Name: namespace})
		}
		if namespace == "" || t.Namespaced || q.Key != "" {
			queries = append(queries, q)
		}
	}
	return queries
}
