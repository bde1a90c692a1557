package served

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

// PastKeys gives the keys of targets, each once. It also looks their types up in the record, as a CRD may have been deleted too.
func PastKeys(ctx context.Context, store *registry.Store, record *past.Past, targets []registry.Target) (keys []string, err error) {
	if len(targets) == 0 {
		return nil, nil
	}
	reader, err := newPastReader(ctx, store, record)
	if err != nil {
		return nil, err
	}
	return reader.pastKeys(ctx, targets)
}

func newPastReader(ctx context.Context, store *registry.Store, record *past.Past) (*Reader, error) {
	reader, err := NewReader(ctx, store)
	if err == nil {
		reader.Past = &timeline.LastStates{Record: record}
	}
	return reader, err
}

func (r *Reader) pastKeys(ctx context.Context, targets []registry.Target) (keys []string, err error) {
	seen := sets.New[string]()
	for _, target := range targets {
		key, err := r.ResolvePast(ctx, target)
		if err != nil {
			return nil, err
		}
		if !seen.Has(key) {
			seen.Insert(key)
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// Subjects are the types and the objects that some words name.
type Subjects struct {
	Resources []registry.Resource
	Keys      []string
	// Names are the words that were taken for the names of objects, as they are no types.
	Names []string
}

// PastSubjects reads words that are each a type, TYPE/NAME or a key; or else, as kubectl does, one type and then names.
func PastSubjects(ctx context.Context, store *registry.Store, record *past.Past, words []string, namespace string) (found Subjects, err error) {
	if len(words) == 0 {
		return found, nil
	}
	reader, err := newPastReader(ctx, store, record)
	if err != nil {
		return found, err
	}
	var objects []string
	var unknown error
	for i, word := range words {
		if strings.Contains(word, "/") {
			objects = append(objects, word)
			continue
		}
		key, err := reader.ResolvePast(ctx, registry.Target{Type: word, Name: "any"})
		switch {
		case errors.Is(err, registry.ErrUnknownType) && i > 0:
			found.Names = append(found.Names, word)
			unknown = cmp.Or(unknown, err)
		case err != nil:
			return Subjects{}, err
		default:
			ref, _ := store.Layout.Parse(key)
			found.Resources = append(found.Resources, ref.Resource)
		}
	}
	if unknown != nil {
		if len(found.Resources) != 1 || len(objects) > 0 {
			return Subjects{}, unknown
		}
		objects = words
		found.Resources = nil
	}
	if len(objects) == 0 {
		return found, nil
	}
	targets, err := registry.ParseTargets(objects, namespace)
	if err == nil {
		found.Keys, err = reader.pastKeys(ctx, targets)
	}
	return found, err
}
