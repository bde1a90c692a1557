package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// ErrNoKeys means that there is no cluster to judge. It is an error so that a wrong prefix never reads as good health.
var ErrNoKeys = errors.New("no Kubernetes keys")

// A batch of values is decoded once it has reached either of these.
const (
	batchKeys  = 512
	batchBytes = 8 << 20
)

// Load reads and validates every key of a cluster. If live etcd compacts the store's
// revision meanwhile, it starts again at the newest: the index says which revision it holds.
func Load(ctx context.Context, store *registry.Store) (*Index, error) {
	return registry.StartOver(ctx, store, 0, func(store *registry.Store) (*Index, error) {
		return load(ctx, store, spans(store.Layout), &Index{})
	})
}

// load shares with an earlier index the objects that have not changed since.
func load(ctx context.Context, store *registry.Store, parts []etcdstore.Span, earlier *Index) (*Index, error) {
	started := time.Now()
	objects, err := readAll(ctx, store, parts, earlier)
	if err != nil {
		return nil, err
	}
	if len(objects) == 0 {
		return nil, fmt.Errorf("%w under %s", ErrNoKeys, strings.Join(store.Layout.Prefixes(), " or "))
	}
	index, err := build(ctx, store, objects, started)
	if err != nil {
		return nil, err
	}
	if err := index.keepValues(ctx, earlier.values); err != nil {
		return nil, err
	}
	if err := index.findBootstrapKeys(ctx); err != nil {
		return nil, err
	}
	return index, index.findLastSeen(ctx)
}

// readAll decodes on every core while the walk goes on, and keeps the key order.
func readAll(ctx context.Context, store *registry.Store, parts []etcdstore.Span, earlier *Index) ([]*Object, error) {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(runtime.GOMAXPROCS(0) + 1)
	var objects []*Object
	var batch []etcdstore.KeyValue
	// nextSlots are the objects that batch will be decoded into.
	nextSlots := make([]Object, batchKeys)
	var size int
	flush := func() {
		values, slots := batch, nextSlots
		batch = make([]etcdstore.KeyValue, 0, batchKeys)
		nextSlots = make([]Object, batchKeys)
		size = 0
		workers.Go(func() error {
			return etcdstore.CatchFault(func() error {
				for i, kv := range values {
					if err := slots[i].readWithHistory(ctx, store, kv); err != nil {
						return err
					}
				}
				return nil
			})
		})
	}
	var err error
	for _, span := range parts {
		if err = store.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
			if known := earlier.Get(kv.Key); known != nil && known.ModRevision == kv.ModRevision {
				objects = append(objects, known)
				return nil
			}
			objects = append(objects, &nextSlots[len(batch)])
			batch = append(batch, kv)
			size += len(kv.Value)
			if len(batch) == batchKeys || size >= batchBytes {
				flush()
			}
			return nil
		}); err != nil {
			break
		}
	}
	flush()
	if failure := workers.Wait(); failure != nil {
		return nil, failure
	}
	return objects, err
}

// spans cover a layout's keys in order, each key once.
func spans(layout registry.Layout) []etcdstore.Span {
	var all []etcdstore.Span
	for _, prefix := range layout.Prefixes() {
		all = append(all, etcdstore.Prefix(prefix+"/"))
	}
	slices.SortFunc(all, func(a, b etcdstore.Span) int { return strings.Compare(a.From, b.From) })
	return slices.CompactFunc(all, func(a, b etcdstore.Span) bool { return a.Contains(b.From) || b.Contains(a.From) })
}

// Read summarises one key, which need not be in any index.
func Read(ctx context.Context, store *registry.Store, kv etcdstore.KeyValue) *Object {
	o := new(Object)
	o.read(ctx, store, kv)
	return o
}

func (o *Object) read(ctx context.Context, store *registry.Store, kv etcdstore.KeyValue) {
	*o = Object{Key: kv.Key, CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Lease: kv.Lease, Size: len(kv.Key) + len(kv.Value)}
	if o.Ref, _ = store.Layout.Parse(kv.Key); !o.IsAPIObject() {
		o.detail = allocationOf(store.Layout, kv)
		return
	}
	value, err := store.Read(ctx, kv)
	if err == nil {
		err = o.fill(value)
	}
	if err == nil {
		return
	}
	o.Fault = &Fault{Kind: Unreadable, Err: err}
	if _, locked := errors.AsType[*registry.LockedError](err); locked {
		o.Fault.Kind = Locked
	} else if !o.Resource.Builtin() && o.Resource.Group() == "" && value.Kind == "" && !bytes.HasPrefix(kv.Value, []byte("k8s")) {
		o.Fault.Kind = Foreign
	}
}

func (o *Object) fill(value registry.Value) error {
	if err := value.Validate(o.Resource); err != nil {
		return err
	}
	meta, err := value.Meta()
	if err != nil {
		return err
	}
	detail, err := extractDetail(o.Ref, value)
	if err != nil {
		return err
	}
	if !value.Known() {
		// A value that is nested too deeply for this is still an object, and its types go unchecked.
		o.outline, _ = value.Outline()
	}
	o.APIVersion = value.APIVersion
	o.Kind = value.Kind
	o.UID = meta.UID
	o.Owners = meta.Owners
	o.Finalizers = meta.Finalizers
	o.detail = detail
	o.created = meta.Created.Unix()
	o.Untyped = value.Encoding == registry.Protobuf && !value.Known()
	if meta.Name != o.Name || meta.Namespace != o.Namespace {
		o.Misfiled = &registry.Ref{Resource: o.Resource, Namespace: meta.Namespace, Name: meta.Name}
	}
	if meta.Deleted.IsZero() {
		return nil
	}
	o.Deletion = &Deletion{Deadline: meta.Deleted, Grace: time.Duration(meta.GraceSeconds) * time.Second}
	if len(o.Finalizers) > 0 {
		o.Deletion.Managers = value.FinalizerManagers()
	}
	if o.Resource == registry.Pods {
		o.Deletion.readPod(value)
	}
	return nil
}
