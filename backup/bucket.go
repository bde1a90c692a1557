package backup

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// SaveTo has save write a snapshot to a path. For s3://BUCKET/KEY it gives save a temporary one, and uploads that.
func SaveTo(ctx context.Context, access *place.Access, path string, save func(path string) (SnapshotInfo, error)) (info SnapshotInfo, err error) {
	if !place.IsBucket(path) {
		return save(path)
	}
	if err := access.Absent(ctx, path); err != nil {
		return info, err
	}
	folder, err := scratch.NewFolder("upload")
	if err != nil {
		return info, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	temporary := filepath.Join(folder.Path, "snapshot")
	if info, err = save(temporary); err != nil {
		return info, err
	}
	return info, access.Upload(ctx, path, temporary)
}
