package recover

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// resolveNames turns all that a request names into keys and resources. It reads the past only if something is named by its type,
// which may have been deleted too.
func (r Rescuer) resolveNames(ctx context.Context, spec plan.Spec) (_ plan.Spec, keys []string, err error) {
	for _, target := range spec.Targets {
		keys = append(keys, target.Key)
	}
	isKey := func(word string) bool { return strings.HasPrefix(word, "/") }
	if slices.Contains(keys, "") || len(spec.Subjects) > 0 || slices.ContainsFunc(spec.Filter.Exclude, func(word string) bool { return !isKey(word) }) {
		r.announce("searching the past")
		typed := spec
		err = r.Source.ReadPast(ctx, func(store *registry.Store, record *past.Past) error {
			subjects, err := served.PastSubjects(ctx, store, record, typed.Subjects, typed.Namespace)
			if err == nil {
				keys, err = served.PastKeys(ctx, store, record, typed.Targets)
			}
			if err == nil {
				spec.Filter, err = served.PastFilter(ctx, store, record, typed.Filter, subjects, typed.Namespace)
			}
			keys = append(keys, subjects.Keys...)
			return err
		})
	}
	seen := sets.New[string]()
	keys = slices.DeleteFunc(keys, func(key string) bool {
		repeated := seen.Has(key)
		seen.Insert(key)
		return repeated
	})
	spec.Subjects = nil
	spec.Targets = plan.KeyTargets(keys...)
	if len(keys) > 0 && len(spec.Filter.Resources) == 0 {
		spec.Namespace = ""
	}
	return spec, keys, err
}

// search reads what a search's filter needs, and then the past.
func (r Rescuer) search(ctx context.Context, store *registry.Store, record *past.Past, search timeline.Search) (_ *timeline.Found, err error) {
	if search.Matches, err = served.Matcher(store, search.Filter); err != nil {
		return nil, err
	}
	warn := func(text string) { tell(r.Warn, "%s", text) }
	if search.Requests, err = timeline.FetchRequests(ctx, r.Source, search.Filter.AuditLogs, search.Since, warn); err != nil {
		return nil, err
	}
	return timeline.FindDeleted(ctx, store, record, search)
}
