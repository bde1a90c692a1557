// Package cluster holds one compact index of a view: who owns, runs on and mounts what; the clock; each node's state.
//
// [Load] reads every key once and keeps a few fields of each, never a decoded object, so that a
// cluster of 150,000 pods fits beside the etcd that it is reading. An [Index] does not change: [Index.Refresh] gives a newer one.
//
// [Index.Get] and [Index.Find] give an [Object] by its key or its identity, and [Index.All] those of a resource. Methods such as
// [Index.Dependents] and [Index.PodsOn] follow the ties between them. A value that cannot be read is still an Object, with a [Fault].
// Packages diagnose and plan take an Index as their input.
package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Index is a cluster at one revision. The slices that it returns are in key order, and must not be modified.
type Index struct {
	Store   *registry.Store
	Status  etcdstore.Status
	Catalog *registry.Catalog
	Clock   Clock

	objects     []*Object
	byResource  map[registry.Resource][]*Object
	byRef       map[registry.Ref]*Object
	inNamespace map[string][]*Object
	dependents  map[types.UID][]*Object
	// users lists the pods and attachments on a Node, the pods of a claim, the attachments of a volume and the endpoints of a Service.
	users   map[registry.Ref][]*Object
	heldFor map[registry.Ref][]*Object
	// byUniqueName has the CSI volumes. Of several with one handle, it has the first.
	byUniqueName map[string]*Object
	warnings     map[types.UID][]*Warning
	aggregated   map[string]bool
	oldestSealed map[sealing]*Object
	// served has each apiVersion with an APIService, and each such group with a slash after it.
	served    map[string]bool
	lastSeen  map[string]int64
	reports   *Reports
	values    map[*Object]kept
	bootstrap []string
}

func build(ctx context.Context, store *registry.Store, objects []*Object, pinned time.Time) (*Index, error) {
	status, err := store.Source.Status(ctx)
	if err != nil {
		return nil, err
	}
	x := assemble(store, status, objects)
	x.Clock = x.readClock(pinned)
	return x, nil
}

func assemble(store *registry.Store, status etcdstore.Status, objects []*Object) *Index {
	named := 0
	for _, o := range objects {
		if !numerous(o.Resource) {
			named++
		}
	}
	x := &Index{
		Store: store, Status: status, Catalog: registry.NewCatalog(store.Layout), objects: objects,
		byResource: map[registry.Resource][]*Object{}, byRef: make(map[registry.Ref]*Object, named), inNamespace: map[string][]*Object{},
		dependents: map[types.UID][]*Object{}, users: map[registry.Ref][]*Object{}, warnings: map[types.UID][]*Warning{},
		heldFor: map[registry.Ref][]*Object{}, byUniqueName: map[string]*Object{}, aggregated: map[string]bool{}, served: map[string]bool{},
		oldestSealed: map[sealing]*Object{},
	}
	// addNames and addRelations fill different maps, so they can run at the same time.
	var halves sync.WaitGroup
	for _, add := range []func(*Object){x.addNames, x.addRelations} {
		halves.Go(func() {
			for _, o := range objects {
				if o.IsAPIObject() && !o.Is(Foreign) {
					add(o)
				}
			}
		})
	}
	halves.Wait()
	for _, o := range x.All(registry.APIServices) {
		x.addServed(o)
	}
	for _, o := range x.All(registry.Definitions) {
		if definition := o.Definition(); definition != nil {
			x.Catalog.Add(definition.Type())
		}
	}
	for _, resource := range x.Resources() {
		sample := x.All(resource)[0]
		x.Catalog.AddSeen(sample.Ref, sample.APIVersion, sample.Kind)
	}
	return x
}

// numerous reports whether a resource's objects are found by binary search. A map of them would be most of the index.
func numerous(resource registry.Resource) bool {
	return resource == registry.Pods || resource == registry.Events
}

func (x *Index) addNames(o *Object) {
	x.byResource[o.Resource] = append(x.byResource[o.Resource], o)
	if !numerous(o.Resource) {
		x.byRef[o.Ref] = o
	}
	// For a resource that this build does not know, only the value can say that the key's middle part is a namespace.
	guessed := !o.Resource.Builtin() && o.Resource.Group() == ""
	if o.Namespace != "" && (!guessed || o.Misfiled == nil) {
		x.inNamespace[o.Namespace] = append(x.inNamespace[o.Namespace], o)
	}
}

func (x *Index) addRelations(o *Object) {
	if o.Lock() != nil {
		x.addSealed(o)
	}
	for _, owner := range o.Owners {
		x.dependents[owner.UID] = append(x.dependents[owner.UID], o)
	}
	use := func(used registry.Ref) {
		if users := x.users[used]; used.Name != "" && (len(users) == 0 || users[len(users)-1] != o) {
			x.users[used] = append(users, o)
		}
	}
	switch detail := o.detail.(type) {
	case *registry.PodSummary:
		use(NodeRef(detail.Node))
		for _, claim := range detail.Claims {
			use(ClaimRef(o.Namespace, claim))
		}
	case *Attachment:
		use(NodeRef(detail.Node))
		use(VolumeRef(detail.Volume))
	case *Volume:
		x.heldFor[detail.Claim] = append(x.heldFor[detail.Claim], o)
		if detail.UniqueName != "" && x.byUniqueName[detail.UniqueName] == nil {
			x.byUniqueName[detail.UniqueName] = o
		}
	case *Backends:
		use(registry.Ref{Resource: registry.Services, Namespace: o.Namespace, Name: detail.Service})
	case *Warning:
		x.warnings[detail.About] = append(x.warnings[detail.About], detail)
	}
	if api := o.APIService(); o.Resource == registry.APIServices && (api == nil || api.Service != nil) {
		_, group, _ := strings.Cut(o.Name, ".")
		x.aggregated[group] = true
	}
}

// NamespaceRef names a Namespace.
func NamespaceRef(name string) registry.Ref {
	return registry.Ref{Resource: registry.Namespaces, Name: name}
}

// NodeRef names a Node.
func NodeRef(name string) registry.Ref { return registry.Ref{Resource: registry.Nodes, Name: name} }

// VolumeRef names a PersistentVolume.
func VolumeRef(name string) registry.Ref { return registry.Ref{Resource: registry.Volumes, Name: name} }

// ClaimRef names a PersistentVolumeClaim.
func ClaimRef(namespace, name string) registry.Ref {
	return registry.Ref{Resource: registry.Claims, Namespace: namespace, Name: name}
}

// DefinitionRef names the CRD that a custom resource needs.
func DefinitionRef(resource registry.Resource) registry.Ref {
	return registry.Ref{Resource: registry.Definitions, Name: string(resource)}
}

// Objects is every key under the layout's prefixes, API object or not.
func (x *Index) Objects() []*Object { return x.objects }

// Resources lists the resources that have at least one object.
func (x *Index) Resources() []registry.Resource { return slices.Sorted(maps.Keys(x.byResource)) }

// All lists a resource's objects.
func (x *Index) All(resource registry.Resource) []*Object { return x.byResource[resource] }

// Get returns nil for an absent key.
func (x *Index) Get(key string) *Object {
	if i, found := slices.BinarySearchFunc(x.objects, key, func(o *Object, key string) int { return strings.Compare(o.Key, key) }); found {
		return x.objects[i]
	}
	return nil
}

// Find returns nil for an absent object.
func (x *Index) Find(ref registry.Ref) *Object {
	if numerous(ref.Resource) {
		return x.Get(x.Key(ref))
	}
	return x.byRef[ref]
}

// Key is where an object is, or would be.
func (x *Index) Key(ref registry.Ref) string {
	if o := x.byRef[ref]; o != nil {
		return o.Key
	}
	return x.Store.Layout.Key(ref)
}

// Identity tells clusters apart: it is kube-system's UID, which survives a restore of etcd. It is empty if that cannot be read.
func (x *Index) Identity() types.UID {
	if system := x.Find(NamespaceRef("kube-system")); system != nil {
		return system.UID
	}
	return ""
}
