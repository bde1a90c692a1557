package timeline

import (
	"cmp"
	"context"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/internal/graph"
)

// addNamed chooses the last deletion of each key, and all that it took along.
func (c *collection) addNamed(ctx context.Context, after, until int64) error {
	var roots []*deletion
	for _, key := range c.Keys {
		d, gaps, err := c.lastDeletion(ctx, key, after, until)
		if err != nil {
			return err
		} else if d == nil {
			return c.notDeleted(ctx, key, gaps)
		}
		roots = append(roots, d)
	}
	others, err := c.loadAround(ctx, roots)
	if err != nil {
		return err
	}
	for _, root := range roots {
		c.chosen[root.key] = root
	}
	taken := takenAlong(roots, others)
	for _, d := range others {
		if taken[d] {
			c.offer(ctx, d)
		} else if err := c.addPossibleDependent(ctx, roots, d); err != nil {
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
	// A root may turn out to have gone in a purge, which can have taken its dependents first.
	for loaded := int64(math.MaxInt64); start() < loaded; {
		loaded = start()
		others, err = c.loadAfter(ctx, loaded-1, func(ref registry.Ref) bool {
			return slices.ContainsFunc(roots, func(root *deletion) bool { return mayReach(root.ref, ref) })
		})
		if err != nil {
			return nil, err
		}
		others = slices.DeleteFunc(others, func(d *deletion) bool { return slices.Contains(c.Keys, d.key) })
		if err := c.linkCauses(ctx, slices.Concat(roots, others)); err != nil {
			return nil, err
		}
	}
	return others, nil
}

// takenAlong gives what follows from the roots, and what they own that went in the same cascade.
func takenAlong(roots, others []*deletion) map[*deletion]bool {
	followers, dependents := map[*deletion][]*deletion{}, map[types.UID][]*deletion{}
	for _, d := range others {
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
			for _, dependent := range dependents[d.object.UID] {
				if dependent.root() == d.root() {
					next = append(next, dependent)
				}
			}
		}
		return next
	})
}

// mayReach reports whether the deletion of one object could take another along.
func mayReach(root, other registry.Ref) bool {
	switch {
	case other.Namespace == "":
		return true
	case root.Resource == registry.Namespaces:
		return other.Namespace == root.Name
	}
	return root.Namespace == "" || root.Namespace == other.Namespace
}

// addPossibleDependent chooses a deletion that has no copy if it came just after a root's, in the same namespace, so that it is listed as lost.
// Without a copy its owners are unknown, and it may have been a dependent.
func (c *collection) addPossibleDependent(ctx context.Context, roots []*deletion, d *deletion) error {
	for _, root := range roots {
		if d.object != nil || d.ref.Namespace == "" || d.ref.Namespace != root.ref.Namespace || d.began < root.began {
			continue
		}
		if soon, err := c.within(ctx, root.end, d.began, followsWithin); err != nil {
			return err
		} else if soon && c.chosen[d.key] == nil {
			d.setCause(root)
			c.chosen[d.key] = d
		}
	}
	return nil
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
