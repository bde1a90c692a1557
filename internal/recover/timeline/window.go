package timeline

import (
	"context"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// addWindow chooses the deletions that began in a range of revisions, each with its whole cascade or uninstall.
func (c *collection) addWindow(ctx context.Context, after, until int64) error {
	all, err := c.loadLinked(ctx, after, func(ref registry.Ref) bool { return ref.Namespace == "" || inNamespace(ref, c.Namespace) })
	if err != nil {
		return err
	}
	for _, u := range c.uninstalls.all {
		if u.began > until || (c.Namespace != "" && u.namespace != c.Namespace) || !c.picks.hasUninstall(u) {
			continue
		}
		record, err := c.markedRecord(ctx, u)
		if err != nil {
			return err
		}
		if record != nil && !c.isShortLived(record) {
			u.predatesWindow = true
			c.chosen[u.key] = record
		}
	}
	if err := c.markOutlived(ctx, all); err != nil {
		return err
	}
	for _, d := range all {
		if (c.picks == nil && !d.root().beganBy(until)) || !c.picks.hasDeletion(d) {
			continue
		}
		earlier, err := c.beganBefore(ctx, d.root(), after+1)
		switch {
		case err != nil:
			return err
		case !c.reachesNamespace(d):
			if !earlier && d.cause == nil && d.ref.Resource != registry.Namespaces && c.whyRetired(ctx, d) == "" && !c.isShortLived(d) {
				c.setAside(d, whyOutside)
			}
		case earlier:
			c.found.Retired[d.key] = "its deletion had begun before --since"
		default:
			if err := c.addFromWindow(ctx, d); err != nil {
				return err
			}
		}
	}
	return nil
}

// beganBy reports whether a deletion, or the uninstall that made it, may have begun by a revision.
func (d *deletion) beganBy(revision int64) bool {
	return d.earliest <= revision || (d.uninstall != nil && d.uninstall.began <= revision)
}

// reachesNamespace reports whether a deletion concerns the search's namespace. Its cascade's root may lie outside, and so may a release's members.
func (c *collection) reachesNamespace(d *deletion) bool {
	root := d.root()
	return inNamespace(d.ref, c.Namespace) || inNamespace(root.ref, c.Namespace) || (root.uninstall != nil && root.uninstall.namespace == c.Namespace)
}

func (c *collection) addFromWindow(ctx context.Context, d *deletion) error {
	why, err := c.whyLeftOut(ctx, d)
	switch {
	case err != nil:
		return err
	case why != "":
		c.found.Retired[d.key] = why
	case c.whyRetired(ctx, d) != "" && !c.picks.names(d):
		c.offer(ctx, d)
	case c.whyNoAccident(d) != "":
		c.setAside(d, c.whyNoAccident(d))
	case c.chosen[d.key] != nil && d.cause == nil:
		// This object only replaced the one that the window began with.
	case c.picks.names(d):
		c.chosen[d.key] = d
	default:
		c.offer(ctx, d)
	}
	return nil
}

// whyNoAccident says why a deletion in a window looks deliberate. It is empty otherwise.
func (c *collection) whyNoAccident(d *deletion) string {
	switch {
	case d.deletedAgain, d.root().hadReturned:
		return whyDeletedAgain
	case d.outlived:
		return whyOutlived
	case c.isShortLived(d):
		return whyShortLived
	}
	return ""
}

// whyLeftOut says why the search of a window leaves an object out: a later one has its name, or its owner stays gone. It is empty otherwise.
func (c *collection) whyLeftOut(ctx context.Context, d *deletion) (string, error) {
	if d.cause != nil && !isContainer(d.cause.ref) {
		if gone, err := c.staysGone(ctx, d.cause); gone || err != nil {
			return "it went with an object that stays gone", err
		}
	}
	if c.Replace {
		return "", nil
	}
	if reinstalled, err := c.isReinstalled(ctx, d.uninstall); reinstalled || err != nil {
		return whyReinstalled, err
	}
	if d.supersededAt == 0 {
		return "", nil
	}
	now, err := c.store.Get(ctx, d.key)
	if err != nil || now == nil {
		return "", err
	}
	if there, err := c.isThere(ctx, d); there || err != nil {
		return "", err
	}
	return "a later object has its name; --overwrite replaces that", nil
}

func (c *collection) staysGone(ctx context.Context, d *deletion) (bool, error) {
	if _, known := c.gone[d]; !known {
		why, err := c.whyLeftOut(ctx, d)
		if err != nil {
			return false, err
		}
		c.gone[d] = why != "" || c.whyRetired(ctx, d) != "" || c.whyNoAccident(d) != ""
	}
	return c.gone[d], nil
}
