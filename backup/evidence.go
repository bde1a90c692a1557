package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// evidenceReserve is the space that must stay free after copying, since the disk may be etcd's own. If
// more than that is copied, as much as was copied must stay free.
const evidenceReserve = 1 << 30

// Kept describes a private copy of the WALs and backups that a search of the past has read.
type Kept struct {
	// Dir can be given as [past.Options.From]. It is empty if nothing was copied.
	Dir  string `json:"dir,omitempty"`
	Size int64  `json:"size"`
	// Skipped says in a sentence each what was not copied, and why.
	Skipped []string `json:"skipped,omitempty"`
}

// KeepEvidence copies files that a purge or a backup's rotation may soon remove, in their order and as far as there
// is room. A file that cannot be copied is skipped, so that a rescue can go on; only an interrupt is an error.
func KeepEvidence(ctx context.Context, disk durable.FS, dir string, evidence []past.Evidence) (Kept, error) {
	var kept Kept
	for _, item := range evidence {
		if err := keep(ctx, disk, filepath.Join(dir, item.Name), item, kept.Size); ctx.Err() != nil {
			return kept, ctx.Err()
		} else if err != nil {
			kept.Skipped = append(kept.Skipped, fmt.Sprintf("%s, from %s: %v", filepath.Base(item.Name), item.Origin, err))
		} else {
			kept.Dir, kept.Size = dir, kept.Size+item.Size
		}
	}
	return kept, nil
}

func keep(ctx context.Context, disk durable.FS, path string, item past.Evidence, copied int64) error {
	if err := durable.MkdirAll(disk, filepath.Dir(path)); err != nil {
		return err
	}
	free, err := disk.Free(filepath.Dir(path))
	if err != nil {
		return err
	}
	if free-item.Size < max(evidenceReserve, copied+item.Size) {
		return errors.New("the disk would be left too full")
	}
	return durable.Create(disk, path, func(w io.Writer) error {
		content, err := item.Open()
		if err != nil {
			return err
		}
		defer func() { _ = content.Close() }()
		return etcdstore.CatchFault(func() (err error) {
			for err == nil {
				_, err = io.CopyN(w, content, 8<<20)
				err = cmp.Or(err, ctx.Err())
			}
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		})
	}, nil)
}
