package inspect

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// ListBackups describes the backups at some places, each a backup or a folder of them. It leaves their checksums to a [Verifier].
// The error joins those of the places and the backups that could not be read; the rest are listed all the same.
func ListBackups(ctx context.Context, config source.Config, places []string) (backup.Listing, error) {
	listing := backup.Listing{Items: []backup.Item{}}
	config.Observer = source.Observer{Step: config.Observer.Step}
	var failures []error
	for _, place := range places {
		files, err := backupsIn(place)
		failures = append(failures, err)
		for _, file := range files {
			item, err := describeBackup(ctx, config, file)
			noDatabase := errors.Is(err, etcdstore.ErrNotSnapshot) || errors.Is(err, etcdstore.ErrEmpty) || errors.Is(err, unpack.ErrDelta)
			switch {
			case ctx.Err() != nil:
				return listing, ctx.Err()
			case file != place && noDatabase && !unpack.IsRuinedBackup(file, nil):
				listing.Warnings = append(listing.Warnings, fmt.Sprintf("not listed: %v", err))
			case err != nil && !errors.Is(err, unpack.ErrIdentity):
				failures = append(failures, err)
			default:
				listing.Items = append(listing.Items, item)
				listing.Size += item.Size
			}
		}
	}
	listing.Sort()
	return listing, errors.Join(failures...)
}

// describeBackup gives the size of a sealed file even if it cannot be opened.
func describeBackup(ctx context.Context, config source.Config, path string) (item backup.Item, err error) {
	item = backup.Item{Kind: backup.SnapshotItem, Path: path}
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		item.Size = info.Size()
		item.Sealed = unpack.IsSealed(path)
	}
	config.File = path
	opened, err := source.Open(ctx, config)
	if err != nil {
		return item, err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	if status, _ := opened.File.Status(ctx); item.Size == 0 {
		item.Size = status.Size
	}
	item.Redacted = opened.File.IsRedacted()
	if item.Oldest, err = opened.Data.Oldest(ctx); err != nil {
		return item, err
	}
	newest, err := opened.Data.View(ctx, 0)
	if err != nil {
		return item, err
	}
	item.Revision = newest.Revision()
	store, err := opened.Store(ctx, 0)
	if errors.Is(err, registry.ErrSeveralClusters) {
		return item, nil
	} else if err != nil {
		return item, err
	}
	// Whether the keys open it is not asked here.
	store.Cipher = nil
	provenance, err := ReadProvenance(ctx, store)
	item.Cluster = provenance.Cluster
	item.Time = provenance.Time
	return item, err
}
