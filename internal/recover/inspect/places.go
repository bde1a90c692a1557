package inspect

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// holdings are what a place has.
type holdings struct {
	files    []string
	archives []archive.Location
}

// backupsIn lists the files and archives of a folder or a bucket. Anything else, a member's data folder included, is one backup.
func backupsIn(ctx context.Context, access *place.Access, path string) (h holdings, _ error) {
	entry, err := access.Stat(ctx, path)
	at, inArchive := archive.Locate(path)
	switch {
	case err != nil && place.IsRemote(path):
		return h, err
	case err != nil, !entry.Folder, unpack.IsDataFolder(path):
		return holdings{files: []string{path}}, nil // opening it will say what is wrong
	case inArchive:
		return holdings{archives: []archive.Location{at}}, nil
	case place.IsRemote(path):
		return backupsUnder(ctx, access, path)
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		inside := filepath.Join(path, entry.Name())
		if at, isArchive, _ := archive.Find(ctx, access, inside); isArchive {
			h.archives = append(h.archives, at)
		} else {
			h.files = append(h.files, inside)
		}
	}
	return h, err
}

func backupsUnder(ctx context.Context, access *place.Access, path string) (h holdings, _ error) {
	entries, err := access.List(ctx, path)
	for _, entry := range entries {
		at, inArchive := archive.Locate(entry.Path)
		at.Run, at.File = "", ""
		if inArchive && !slices.Contains(h.archives, at) {
			h.archives = append(h.archives, at)
		} else if !inArchive && !unpack.IsBesideBackups(path, entry.Path) {
			h.files = append(h.files, entry.Path)
		}
	}
	return h, err
}
