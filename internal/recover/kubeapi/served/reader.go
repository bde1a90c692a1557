package served

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Reader is a cluster with its resources. It is safe for concurrent use, except for [Reader.AddPastTypes] and the methods that call it.
type Reader struct {
	Store   *registry.Store
	Catalog *registry.Catalog
	// Past knows what was deleted. If it is nil, the store's own history is read.
	Past Past
}

// Past is a record that reaches further back than a store's history.
type Past interface {
	// Deleted visits, in key order, the last state of each wanted key that was deleted, and had not been created again by a revision.
	Deleted(ctx context.Context, span etcdstore.Span, revision int64, wanted func(key string) bool, visit func(last etcdstore.KeyValue, deletedAt int64) error) error
}

// NewReader finds the store's resources.
func NewReader(ctx context.Context, store *registry.Store) (*Reader, error) {
	catalog, err := store.Catalog(ctx)
	return &Reader{Store: store, Catalog: catalog}, err
}

// Read opens a value and checks that an API server could decode it.
func Read(ctx context.Context, store *registry.Store, kv etcdstore.KeyValue) Object {
	o := Object{Stored: kv}
	var isObject bool
	o.Ref, isObject = store.Layout.Parse(kv.Key)
	if o.Value, o.Err = store.Read(ctx, kv); o.Err == nil && isObject {
		o.Err = o.Value.Validate(o.Ref.Resource)
	}
	return o
}

// Resource is a type in one version.
type Resource struct {
	*registry.Type
	// Versions are those that it can be served in, best first, and Version is the chosen one.
	Versions []string
	Version  string
	// CRD is nil unless the resource has one that can be read.
	CRD *apiextensionsv1.CustomResourceDefinition
}

// GroupVersion is the chosen version.
func (r Resource) GroupVersion() schema.GroupVersion {
	return schema.GroupVersion{Group: r.Resource.Group(), Version: r.Version}
}

// Qualified is the prefix that kubectl gives to names, as in "deployment.apps".
func (r Resource) Qualified() string {
	return strings.TrimSuffix(cmp.Or(strings.ToLower(r.Kind), r.Resource.Plural())+"."+r.Resource.Group(), ".")
}

// relabels reports whether any version can be served by changing apiVersion alone.
func (r Resource) relabels() bool {
	return r.CRD != nil && (r.CRD.Spec.Conversion == nil || r.CRD.Spec.Conversion.Strategy != apiextensionsv1.WebhookConverter)
}

// Find takes a name as kubectl does. A category, such as "all", gives several resources.
func (r *Reader) Find(ctx context.Context, name string) ([]Resource, error) {
	t, err := r.Catalog.Find(name)
	types := []*registry.Type{t}
	if err != nil {
		types = slices.DeleteFunc(r.Catalog.Types(), func(t *registry.Type) bool { return !slices.Contains(t.Categories, name) })
		if len(types) == 0 {
			return nil, err
		}
	}
	resources := make([]Resource, len(types))
	for i, t := range types {
		if resources[i], err = r.Resource(ctx, t); err != nil {
			return nil, err
		}
		if parts := strings.Split(name, "."); len(parts) > 1 && slices.Contains(resources[i].Versions, parts[1]) {
			resources[i].Version = parts[1]
		}
	}
	return resources, nil
}

// Resource finds the versions of a type. Nothing is converted that needs an API server or a webhook,
// so most types are served in the version in which they are stored.
func (r *Reader) Resource(ctx context.Context, t *registry.Type) (Resource, error) {
	resource := Resource{Type: t}
	if t.Definition != nil {
		kv, err := r.Store.Get(ctx, r.Store.Layout.Key(registry.Ref{Resource: registry.Definitions, Name: string(t.Resource)}))
		if err != nil {
			return resource, err
		}
		if kv != nil {
			typed, _ := Read(ctx, r.Store, *kv).Typed() // without its CRD, a resource is still served as stored
			resource.CRD, _ = typed.(*apiextensionsv1.CustomResourceDefinition)
		}
	}
	if resource.relabels() {
		for _, v := range resource.CRD.Spec.Versions {
			if v.Served {
				resource.Versions = append(resource.Versions, v.Name)
			}
		}
		slices.SortFunc(resource.Versions, func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
	}
	if len(resource.Versions) == 0 {
		stored, err := r.storedVersion(ctx, t)
		if err != nil {
			return resource, err
		}
		resource.Versions = []string{cmp.Or(stored, t.Version, "v1")}
	}
	resource.Version = resource.Versions[0]
	return resource, nil
}

func (r *Reader) storedVersion(ctx context.Context, t *registry.Type) (stored string, err error) {
	if t.Resource.Group() == "" || t.Resource == registry.Definitions || t.Resource == registry.APIServices {
		return "", nil
	}
	err = r.Store.Walk(ctx, etcdstore.Prefix(r.Store.Layout.Dirs(t.Resource, "")[0]), func(kv etcdstore.KeyValue) error {
		if o := Read(ctx, r.Store, kv); o.Err == nil {
			stored = schema.FromAPIVersionAndKind(o.Value.APIVersion, "").Version
		}
		return etcdstore.ErrStop
	})
	return stored, err
}

// AddPastTypes adds the resources that are gone, CRD and all, but still in history.
func (r *Reader) AddPastTypes(ctx context.Context) error {
	var seen []Object
	err := r.deleted(ctx, etcdstore.Span{}, func(key string) bool {
		ref, ok := r.Store.Layout.Parse(key)
		return ok && (ref.Resource == registry.Definitions || r.Catalog.Type(ref.Resource) == nil)
	}, func(o Object) error {
		o = Read(ctx, r.Store, o.Stored)
		if o.Ref.Resource != registry.Definitions {
			seen = append(seen, o)
		} else if definition, err := o.Value.Definition(); err == nil {
			r.Catalog.Add(definition.Type())
		}
		return nil
	})
	for _, o := range seen {
		r.Catalog.AddSeen(o.Ref, o.Value.APIVersion, o.Value.Kind)
	}
	return err
}

// ResolvePast gives the key of a target, even if its CRD has been deleted too.
func (r *Reader) ResolvePast(ctx context.Context, target registry.Target) (string, error) {
	key, err := target.Resolve(r.Store.Layout, r.Catalog)
	if !errors.Is(err, registry.ErrUnknownType) {
		return key, err
	}
	if err := r.AddPastTypes(ctx); err != nil {
		return "", err
	}
	return target.Resolve(r.Store.Layout, r.Catalog)
}

// deleted visits, in key order, the last state of each wanted key that was deleted and does not exist at the store's revision.
func (r *Reader) deleted(ctx context.Context, span etcdstore.Span, wanted func(key string) bool, visit func(Object) error) error {
	visitLast := func(last etcdstore.KeyValue, deletedAt int64) error {
		return visit(Object{Stored: last, DeletedAt: deletedAt})
	}
	states := r.Past
	if states == nil {
		history, err := timeline.OpenHistory(ctx, r.Store)
		if err != nil {
			return err
		}
		defer func() { _ = history.Close() }() // it has opened no file
		states = &timeline.LastStates{Record: history}
	}
	return states.Deleted(ctx, span, r.Store.Revision(), wanted, visitLast)
}

// Now is the time that ages count from: the cluster's own [cluster.Clock], or the wall clock if nothing in a file tells a time.
func (r *Reader) Now(ctx context.Context) (time.Time, error) {
	now, err := cluster.Now(ctx, r.Store)
	if now.IsZero() {
		now = time.Now()
	}
	return now, err
}

// NotFoundError is an object that was asked for by name and does not exist.
type NotFoundError struct {
	Key      string
	Revision int64
}

func (e *NotFoundError) Error() string {
	return fmt.Sprintf("%s not found at revision %d", e.Key, e.Revision)
}
