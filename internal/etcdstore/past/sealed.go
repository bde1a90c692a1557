package past

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// unsealLogs opens the WAL files that were kept as sealed evidence. A WAL with one that cannot be opened is left out.
func (p *Past) unsealLogs(ctx context.Context) error {
	p.logs = slices.DeleteFunc(p.logs, func(l *logFolder) bool {
		err := p.unsealLog(ctx, l)
		if err != nil && ctx.Err() == nil {
			p.note(Note{Path: l.path, Text: err.Error(), LeftOut: true})
		}
		return err != nil
	})
	return ctx.Err()
}

func (p *Past) unsealLog(ctx context.Context, l *logFolder) error {
	for i, file := range l.files {
		if !unpack.IsSealed(file.Path) {
			continue
		}
		path, closer, err := unpack.Unseal(ctx, file.Path, p.options.Unpack)
		if err != nil {
			return err
		}
		p.closers = append(p.closers, closer)
		l.files[i].Path = path
	}
	return nil
}
