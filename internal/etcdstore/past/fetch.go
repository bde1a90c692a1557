package past

import (
	"context"
	"errors"
	"io/fs"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// fetchLog copies a WAL that lies elsewhere, once. The oldest file comes first, as that is the next to be purged.
func (p *Past) fetchLog(ctx context.Context, l *logFolder) error {
	if !place.IsRemote(l.files[0].Path) {
		return nil
	}
	meter := &meter{total: l.size, advance: func(int64, int64) {}}
	if p.options.Progress != nil {
		meter.advance = p.options.Progress("copying the WAL from " + l.path)
	}
	var copies []walfile.File
	for _, file := range l.files {
		copied, err := p.options.Unpack.Access.Fetch(ctx, file.Path, 0, meter)
		if errors.Is(err, fs.ErrNotExist) && file.Name != l.files[len(l.files)-1].Name {
			continue
		} else if err != nil {
			return err
		}
		p.closers = append(p.closers, copied)
		copies = append(copies, walfile.File{Name: file.Name, Path: copied.Path})
	}
	l.files = copies
	return nil
}

type meter struct {
	done, total int64
	advance     func(done, total int64)
}

func (m *meter) Write(p []byte) (int, error) {
	m.done += int64(len(p))
	m.advance(m.done, m.total)
	return len(p), nil
}
