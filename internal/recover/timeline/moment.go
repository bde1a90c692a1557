package timeline

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ErrNoState means that the record has no readable copy of a key as it was at [Search.Revision].
var ErrNoState = errors.New("no copy of it is on record")

// addAsOf chooses the object that each key held at the search's revision. One that has been deleted since comes with what it took along.
func (c *collection) addAsOf(ctx context.Context) error {
	byKey, _, err := c.deletionsOf(ctx, sets.New(c.Keys...), c.Revision)
	if err != nil {
		return err
	}
	var roots []*deletion
	for _, key := range c.Keys {
		if len(byKey[key]) == 0 {
			if err := c.addOverwritten(ctx, key); err != nil {
				return err
			}
			continue
		}
		d := byKey[key][0]
		if err := c.load(ctx, d); err != nil {
			return err
		}
		writtenSince := d.began > c.Revision+1 && (d.object == nil || d.copy.ModRevision > c.Revision)
		if writtenSince {
			if d.copy, d.object, err = c.stateAsOf(ctx, key); err != nil {
				return err
			}
		}
		roots = append(roots, d)
	}
	if len(roots) == 0 {
		return nil
	}
	return c.addCascades(ctx, roots)
}

// addOverwritten adds the earlier value of a key that has no deletion on record since.
func (c *collection) addOverwritten(ctx context.Context, key string) error {
	then, _, err := c.stateAsOf(ctx, key)
	if err != nil {
		return err
	}
	dated, err := c.datedCopy(ctx, &deletion{key: key, copy: then})
	c.found.Copies = append(c.found.Copies, dated)
	return err
}

func (c *collection) stateAsOf(ctx context.Context, key string) (*past.Copy, *cluster.Object, error) {
	then, err := c.record.Copy(ctx, key, c.Revision)
	if err != nil {
		return nil, nil, err
	}
	if then != nil && then.Certainty != past.Lost {
		if o := cluster.Read(ctx, c.store, then.KeyValue); !o.Is(cluster.Unreadable) {
			return then, o, nil
		}
	}
	return nil, nil, fmt.Errorf("%s at revision %d: %w", key, c.Revision, ErrNoState)
}
