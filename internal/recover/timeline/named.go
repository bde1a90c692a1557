package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sort"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// addNamed chooses a deletion of each key, and all that it took along.
func (c *collection) addNamed(ctx context.Context, after, until int64) error {
	last, gaps, err := c.lastDeletions(ctx, c.Keys, after, until)
	if err != nil {
		return err
	}
	if c.Original {
		if err := c.preferOriginals(ctx, last, after); err != nil {
			return err
		}
	}
	var roots []*deletion
	for _, key := range c.Keys {
		if last[key] == nil {
			return c.notDeleted(ctx, key, gaps)
		}
		roots = append(roots, last[key])
	}
	return c.addCascades(ctx, roots)
}

// addCascades chooses some deletions, and all that they took along.
func (c *collection) addCascades(ctx context.Context, roots []*deletion) error {
	others, err := c.loadAround(ctx, roots)
	if err != nil {
		return err
	}
	inNamespace := map[string][]*deletion{}
	for _, root := range slices.SortedStableFunc(slices.Values(roots), func(a, b *deletion) int { return cmp.Compare(a.began, b.began) }) {
		c.chosen[root.key] = root
		inNamespace[root.ref.Namespace] = append(inNamespace[root.ref.Namespace], root)
	}
	taken := takenAlong(roots, others)
	markReturns(others)
	owners := slices.DeleteFunc(slices.Clone(inNamespace[""]), func(root *deletion) bool { return isContainer(root.ref) })
	for _, d := range others {
		switch {
		case taken[d] && d.deletedAgain:
			c.setAside(d, whyDeletedAgain)
		case taken[d]:
			c.offer(ctx, d)
		case d.object == nil:
			err = c.addPossibleDependent(ctx, inNamespace[d.ref.Namespace], d)
		case d.object.Is(cluster.Locked) && d.cause == nil:
			err = c.setAsideIfSoonAfter(ctx, d, inNamespace[d.ref.Namespace], owners)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// loadAround gives the other deletions that may belong to the roots' cascades, with their causes.
func (c *collection) loadAround(ctx context.Context, roots []*deletion) (others []*deletion, err error) {
	start := func() int64 {
		return slices.MinFunc(roots, func(a, b *deletion) int { return cmp.Compare(a.root().earliest, b.root().earliest) }).root().earliest
	}
	named, mayReach := sets.New(c.Keys...), reachOf(roots)
	ofUndo := slices.ContainsFunc(roots, func(root *deletion) bool { return root.undone })
	// A root may turn out to have gone in a purge, which can have taken its dependents first.
	for loaded := int64(math.MaxInt64); start() < loaded; {
		loaded = start()
		if others, err = c.loadAfter(ctx, loaded-1, mayReach); err != nil {
			return nil, err
		}
		others = slices.DeleteFunc(others, func(d *deletion) bool { return named.Has(d.key) || (d.undone && !ofUndo) })
		if err := c.linkCauses(ctx, slices.Concat(roots, others)); err != nil {
			return nil, err
		}
	}
	return others, nil
}

// takenAlong gives what follows from the roots, and what they own that went in the same cascade.
func takenAlong(roots, others []*deletion) map[*deletion]bool {
	followers, dependents := map[*deletion][]*deletion{}, map[types.UID][]*deletion{}
	endpoints := map[registry.Ref][]*deletion{}
	for _, d := range others {
		if d.ref.Resource == registry.Endpoints {
			service := generated.ServiceOf(d.ref)
			endpoints[service] = append(endpoints[service], d)
		}
		followers[d.cause] = append(followers[d.cause], d)
		if d.object != nil {
			for _, owner := range d.object.Owners {
				dependents[owner.UID] = append(dependents[owner.UID], d)
			}
		}
	}
	return graph.Reach(roots, func(d *deletion) []*deletion {
		next := slices.Clone(followers[d])
		if d.object != nil {
			for _, dependent := range slices.Concat(dependents[d.object.UID], endpoints[d.ref]) {
				if dependent.root() == d.root() {
					next = append(next, dependent)
				}
			}
		}
		return next
	})
}

// reachOf gives a test of whether the deletion of some root could take an object along.
func reachOf(roots []*deletion) func(registry.Ref) bool {
	// The empty namespace stands for a root that has none, and so can own anything.
	namespaces := sets.New[string]()
	for _, root := range roots {
		if root.ref.Resource == registry.Namespaces {
			namespaces.Insert(root.ref.Name)
		} else {
			namespaces.Insert(root.ref.Namespace)
		}
	}
	return func(other registry.Ref) bool { return other.Namespace == "" || namespaces.HasAny("", other.Namespace) }
}

// addPossibleDependent chooses a deletion that has no copy if it came just after a root's, so that it is listed as lost.
// Without a copy its owners are unknown, and it may have been a dependent. roots are those of its namespace, oldest first.
func (c *collection) addPossibleDependent(ctx context.Context, roots []*deletion, d *deletion) error {
	if d.ref.Namespace == "" || c.chosen[d.key] != nil {
		return nil
	}
	root, err := c.justBefore(ctx, roots, d)
	if root != nil {
		d.setCause(root)
		c.chosen[d.key] = d
	}
	return err
}

// setAsideIfSoonAfter names an encrypted object that went just after a root. Its owners cannot be read. Each list of roots is oldest first.
func (c *collection) setAsideIfSoonAfter(ctx context.Context, d *deletion, lists ...[]*deletion) error {
	for _, roots := range lists {
		root, err := c.justBefore(ctx, roots, d)
		if err != nil {
			return err
		}
		if root != nil {
			c.setAside(d, whyEncrypted)
		}
	}
	return nil
}

// justBefore gives the root that a deletion came just after, or nil. roots are oldest first.
func (c *collection) justBefore(ctx context.Context, roots []*deletion, d *deletion) (*deletion, error) {
	before := sort.Search(len(roots), func(i int) bool { return roots[i].began > d.began })
	if before == 0 {
		return nil, nil
	}
	root := roots[before-1]
	if soon, err := c.within(ctx, root.end, d.began, followsWithin); !soon || err != nil {
		return nil, err
	}
	return root, nil
}

func (c *collection) notDeleted(ctx context.Context, key string, gaps []past.Gap) error {
	kv, err := c.store.Get(ctx, key)
	if err != nil {
		return err
	}
	described, err := DescribeGaps(ctx, c.record, gaps)
	if err != nil {
		return err
	}
	return &NotDeletedError{Key: key, Exists: kv != nil, Gaps: described}
}
