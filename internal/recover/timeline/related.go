package timeline

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Related is an object that a search leaves gone, though it may have gone in the same accident.
type Related struct {
	Key string
	// Revision is the last one before its deletion began. As [Search.Revision] it chooses this deletion.
	Revision int64
}

// The reasons for which a [Related] object stays gone.
const (
	whyDeletedAgain = "it came back, and was deleted again"
	whyOutlived     = "someone else has made it anew, and deleted that"
	whyShortLived   = "it was both created and deleted in the window"
	whyOutside      = "it has no namespace, so -n leaves it out"
	whyEncrypted    = "it is encrypted, so whether it went as a dependent is unknown; --encryption-config tells"
	whyReinstalled  = "its Helm release has been installed again"
)

// setAside leaves an object gone, and lists it for the operator to decide.
func (c *collection) setAside(d *deletion, why string) {
	c.found.Retired[d.key] = why
	if c.aside[d.key] == nil {
		c.aside[d.key] = d
	}
}

// mayBeMissed is true of a retired object that holds what nothing makes again.
func mayBeMissed(o *cluster.Object) bool {
	return o.Resource == registry.Nodes || (o.Volume() != nil && o.Volume().Reclaim == corev1.PersistentVolumeReclaimRetain)
}

// isShortLived reports whether a deletion only ended what the window itself had made. An object that went with an older one is not:
// the older one would return incomplete.
func (c *collection) isShortLived(d *deletion) bool {
	root := d.root()
	if root.uninstall != nil && root.uninstall.predatesWindow {
		return false
	}
	return c.madeInside(d) && c.madeInside(root)
}

// madeInside reports whether the search also covers the creation of a deleted object. It is false if that is not known.
func (c *collection) madeInside(d *deletion) bool {
	if c.picks != nil {
		return c.picks.hasCreationOf(d)
	}
	return d.object != nil && !c.Since.IsZero() && !d.object.Created().Before(c.Since)
}

// listRelated lists what was set aside, unless it returns after all or is there.
func (c *collection) listRelated(ctx context.Context) error {
	for _, key := range slices.Sorted(maps.Keys(c.aside)) {
		if c.found.Retired[key] == "" {
			continue
		}
		now, err := c.store.Get(ctx, key)
		if err != nil {
			return err
		}
		if now != nil {
			delete(c.found.Retired, key)
			continue
		}
		c.found.Related = append(c.found.Related, Related{Key: key, Revision: c.aside[key].began - 1})
	}
	return nil
}
