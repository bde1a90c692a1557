package inspect

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// The actions of a difference.
const (
	Added   Action = "added"
	Removed Action = "removed"
	Changed Action = "changed"
)

// Difference is one key that two views disagree on.
type Difference struct {
	Action Action  `json:"action"`
	Key    string  `json:"key"`
	Fields []Field `json:"fields,omitempty"`
	Note   string  `json:"note,omitempty"`
}

// DiffOptions say which differences count.
type DiffOptions struct {
	// Namespace limits the diff to a namespace and what is in it.
	Namespace string
	// Churn includes leases, events, heartbeats and rewrites that change nothing.
	Churn bool
	// Exact compares replicas, in which every byte, revision and lease must agree. It implies Churn.
	Exact       bool
	ShowSecrets bool
}

// DiffSummary counts keys.
type DiffSummary struct {
	Added   int `json:"added"`
	Removed int `json:"removed"`
	Changed int `json:"changed"`
	// Hidden counts the keys that differ by routine churn alone.
	Hidden int `json:"hidden"`
	Same   int `json:"same"`
}

// Differs reports whether any difference was shown.
func (s DiffSummary) Differs() bool { return s.Added+s.Removed+s.Changed > 0 }

// DiffKeys visits, in key order, what differs from a to b in some keys, or in all if there are none. A Namespace or CRD stands for
// its content too. It decodes only the values whose bytes differ, and keeps none.
func DiffKeys(ctx context.Context, a, b *registry.Store, keys []string, options DiffOptions, visit func(Difference) error) (DiffSummary, error) {
	options.Churn = options.Churn || options.Exact
	d := &differ{a: a, b: b, options: options, visit: visit, keys: map[string]bool{}, containers: map[registry.Ref]bool{}}
	var spans []etcdstore.Span
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		d.keys[key] = true
		spans = append(spans, etcdstore.Only(key))
		if ref, _ := b.Layout.Parse(key); ref.Resource == registry.Namespaces || ref.Resource == registry.Definitions {
			d.containers[ref] = true
		}
	}
	if len(keys) == 0 || len(d.containers) > 0 {
		spans = []etcdstore.Span{{}}
	}
	for _, span := range spans {
		if err := d.walk(ctx, span); err != nil {
			return d.summary, err
		}
	}
	return d.summary, nil
}

func (d *differ) walk(ctx context.Context, span etcdstore.Span) error {
	a, b := d.a, d.b
	var errB error
	next, stop := iter.Pull(func(yield func(etcdstore.KeyValue) bool) {
		errB = b.Walk(ctx, span, func(kv etcdstore.KeyValue) error {
			if !yield(kv) {
				return etcdstore.ErrStop
			}
			return nil
		})
	})
	defer stop()
	current, more := next()
	// addUpTo takes the keys of b that sort before limit; an empty limit takes them all.
	addUpTo := func(limit string) error {
		for ; more && (limit == "" || current.Key < limit); current, more = next() {
			if err := d.oneSided(Added, b, current.Key); err != nil {
				return err
			}
		}
		return errB
	}
	err := a.Walk(ctx, span, func(old etcdstore.KeyValue) error {
		if err := addUpTo(old.Key); err != nil {
			return err
		}
		if !more || current.Key != old.Key {
			return d.oneSided(Removed, a, old.Key)
		}
		err := d.twoSided(ctx, old, current)
		current, more = next()
		return err
	})
	if err == nil {
		err = addUpTo("")
	}
	return err
}

type differ struct {
	a, b    *registry.Store
	options DiffOptions
	visit   func(Difference) error
	summary DiffSummary
	// keys were asked for by name. containers are the Namespaces and CRDs among them.
	keys       map[string]bool
	containers map[registry.Ref]bool
}

func (d *differ) inScope(store *registry.Store, key string) bool {
	if d.keys[key] || (len(d.keys) == 0 && d.options.Namespace == "") {
		return true
	}
	ref, _ := store.Layout.Parse(key)
	if len(d.keys) > 0 {
		return d.containers[cluster.NamespaceRef(ref.Namespace)] || d.containers[cluster.DefinitionRef(ref.Resource)]
	}
	return ref.Namespace == d.options.Namespace || ref == registry.Ref{Resource: registry.Namespaces, Name: d.options.Namespace}
}

// hides reports whether a key is left out because all its changes are routine, and counts it if so.
func (d *differ) hides(store *registry.Store, key string) bool {
	ref, isObject := store.Layout.Parse(key)
	routine := ref.Resource == registry.Leases || ref.Resource == registry.Events ||
		(!isObject && (key == "compact_rev_key" || strings.Contains(key, "/masterleases/") || strings.Contains(key, "/peerserverleases/")))
	if routine && !d.options.Churn && !d.keys[key] {
		d.summary.Hidden++
		return true
	}
	return false
}

func (d *differ) oneSided(action Action, store *registry.Store, key string) error {
	switch {
	case !d.inScope(store, key) || d.hides(store, key):
		return nil
	case action == Added:
		d.summary.Added++
	default:
		d.summary.Removed++
	}
	return d.visit(Difference{Action: action, Key: key})
}

func (d *differ) twoSided(ctx context.Context, old, current etcdstore.KeyValue) error {
	if !d.inScope(d.a, old.Key) {
		return nil
	}
	var c comparison
	switch sameBytes := bytes.Equal(old.Value, current.Value); {
	case sameBytes && d.options.Exact && stampOf(old) != stampOf(current):
		c.note = fmt.Sprintf("the same value, with %s on one side and %s on the other", stampOf(old), stampOf(current))
	case sameBytes:
		d.summary.Same++
		return nil
	case d.hides(d.a, old.Key):
		return nil
	default:
		c = compare(served.Read(ctx, d.a, old), served.Read(ctx, d.b, current), d.options.ShowSecrets)
	}
	if !d.options.Churn {
		hadFields := len(c.fields) > 0
		c.fields = slices.DeleteFunc(c.fields, isHeartbeat)
		if c.same || (hadFields && len(c.fields) == 0) {
			d.summary.Hidden++
			return nil
		}
	}
	d.summary.Changed++
	return d.visit(c.difference(old.Key))
}

func (c comparison) difference(key string) Difference {
	if slices.ContainsFunc(c.fields, func(f Field) bool { return f.Under("metadata", "uid") }) {
		c.note = "another object of the same name"
	}
	return Difference{Action: Changed, Key: key, Fields: c.fields, Note: c.note}
}

// Compare says how two values of one key differ. It hides the values of a Secret.
func Compare(ctx context.Context, store *registry.Store, old, current etcdstore.KeyValue) Difference {
	return compare(served.Read(ctx, store, old), served.Read(ctx, store, current), false).difference(old.Key)
}

func isHeartbeat(f Field) bool {
	name := f.steps[len(f.steps)-1].Name
	return (f.steps[0].Name == "status" && name == "lastHeartbeatTime") ||
		(f.steps[0].Name == "metadata" && name == "control-plane.alpha.kubernetes.io/leader")
}

// stamp is what etcd keeps beside a value.
type stamp struct{ created, modified, version, lease int64 }

func stampOf(kv etcdstore.KeyValue) stamp {
	return stamp{kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
}

func (s stamp) String() string {
	return fmt.Sprintf("(created %d, modified %d, version %d, lease %x)", s.created, s.modified, s.version, s.lease)
}
