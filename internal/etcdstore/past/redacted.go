package past

import (
	"context"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// refuseRedacted fails if a file that was named for a restore is redacted. One that is merely found in a folder is left out when it is opened.
func (p *Past) refuseRedacted(ctx context.Context) error {
	if !p.options.Restores {
		return nil
	}
	if err := p.unpackNamed(ctx); err != nil {
		return err
	}
	for _, d := range p.databases {
		path := d.path
		if d.unpacked != nil {
			path = d.unpacked.Path
		}
		if d.named && !d.leftOut && etcdstore.IsRedacted(path) {
			return fmt.Errorf("%s: %w", d.path, etcdstore.ErrRedacted)
		}
	}
	return nil
}

// takesRedacted reports whether a redacted snapshot is only to be looked at, and with nothing beside it that has the real values.
func (p *Past) takesRedacted() bool {
	if p.options.Restores || p.own != nil || len(p.logs)+len(p.deltas)+len(p.recordings) > 0 {
		return false
	}
	if p.options.Head == nil {
		return len(p.databases) == 1
	}
	head, isFile := p.options.Head.(*etcdstore.File)
	return isFile && head.IsRedacted()
}
