package backup

import (
	"context"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// SaveMoment writes a source as it was at a revision to a new snapshot. All of that revision must be on record.
func SaveMoment(ctx context.Context, disk durable.FS, from *source.Source, revision int64, path string, recipients ...age.Recipient) (info SnapshotInfo, err error) {
	// Verify the source first: the new file gets a valid checksum, which would hide any damage that was copied into it.
	if err := from.Verify(ctx); err != nil {
		return info, err
	}
	err = from.ReadPast(ctx, func(_ *registry.Store, record *past.Past) error {
		rebuilt, err := record.Rebuild(ctx, revision, from.File)
		if err == nil {
			info, err = SaveRebuilt(ctx, disk, rebuilt, path, recipients...)
		}
		return err
	})
	return info, err
}
