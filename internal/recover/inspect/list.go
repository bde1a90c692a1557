package inspect

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// ListBackups describes the backups at some places, each a backup, an archive, or a folder or bucket of them. It leaves their checksums to a [Verifier].
// The error joins those of the places and the backups that could not be read; the rest are listed all the same.
func ListBackups(ctx context.Context, config source.Config, places []string) (backup.Listing, error) {
	listing := backup.Listing{Items: []backup.Item{}}
	config.Observer = source.Observer{Step: config.Observer.Step}
	var failures []error
	for _, path := range places {
		held, err := backupsIn(ctx, config.Unpack.Access, path)
		failures = append(failures, err)
		for _, at := range held.archives {
			failures = append(failures, AddArchive(ctx, config.Unpack.Access, at, &listing))
		}
		for _, file := range held.files {
			item, err := describeBackup(ctx, config, file)
			noDatabase := errors.Is(err, etcdstore.ErrNotSnapshot) || errors.Is(err, etcdstore.ErrEmpty) || errors.Is(err, unpack.ErrDelta)
			switch {
			case ctx.Err() != nil:
				return listing, ctx.Err()
			case file != path && noDatabase && !unpack.IsRuinedBackup(file, nil):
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

// AddArchive adds an item for each history in an archive, from its listing alone.
func AddArchive(ctx context.Context, access *place.Access, at archive.Location, listing *backup.Listing) error {
	catalog, err := archive.List(ctx, access, at.Root)
	if err != nil {
		return err
	}
	listing.Warnings = append(listing.Warnings, catalog.Problems...)
	for _, reel := range catalog.ReelsOf(at.Run) {
		listing.Items = append(listing.Items, describeReel(reel))
	}
	for _, f := range catalog.Files() {
		if at.Run == "" || at.Run == f.Run {
			listing.Size += f.Size
		}
	}
	listing.Sort()
	return nil
}

// describeBackup gives the size of a sealed file even if it cannot be opened.
func describeBackup(ctx context.Context, config source.Config, path string) (item backup.Item, err error) {
	item = backup.Item{Kind: backup.SnapshotItem, Path: path}
	if entry, err := config.Unpack.Access.Stat(ctx, path); err == nil && !entry.Folder && entry.Size > 0 {
		item.Size = entry.Size
		item.Sealed = unpack.IsSealed(path) || strings.HasSuffix(path, seal.Suffix)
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
