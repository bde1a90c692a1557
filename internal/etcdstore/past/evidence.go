package past

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// Used lists the logs, archives, backups, deltas and free pages that answers have drawn on so far.
func (p *Past) Used() (used []Origin) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, item := range p.filesUsed() {
		if !slices.Contains(used, item.Origin) {
			used = append(used, item.Origin)
		}
	}
	for _, r := range p.recordings {
		if r.used && r.fault == nil {
			used = append(used, r.origin())
		}
	}
	return used
}

// Evidence is one file that answers have drawn on.
type Evidence struct {
	Origin Origin
	// Name is a relative path for a copy. A folder of copies under these names can be read with [Options.From].
	Name string
	Size int64
	// Path is the file itself. It is empty for a WAL file, which may have grown since it was read.
	Path string
	// Open is valid until the Past is closed.
	Open func() (io.ReadCloser, error)
}

// Evidence lists the files that answers have drawn on, starting with those that are overwritten or
// purged soonest. A WAL file has the content that it had when it was read.
// Archives and buckets keep their own files, so none of those is listed.
func (p *Past) Evidence() []Evidence {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return slices.DeleteFunc(p.filesUsed(), func(item Evidence) bool { return place.IsRemote(item.Path) })
}

func (p *Past) filesUsed() (evidence []Evidence) {
	addFile := func(origin Origin, name, path string) {
		item := Evidence{Origin: origin, Name: name, Path: path, Open: func() (io.ReadCloser, error) { return os.Open(path) }}
		if info, err := os.Stat(path); err == nil {
			item.Size = info.Size()
		}
		evidence = append(evidence, item)
	}
	folders := map[string]string{} // by database, the folder of its member's copy
	for i, l := range p.logs {
		for j := 0; l.used && j < len(l.files); j++ {
			file, folder := l.files[j], fmt.Sprintf("member-%d", i+1)
			evidence = append(evidence, Evidence{
				Origin: Origin{Kind: WAL, Path: l.path}, Name: filepath.Join(folder, "wal", file.Name), Size: int64(len(file.Data)),
				Open: func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(file.Data)), nil },
			})
			if own := p.memberOf(l); own != nil {
				folders[own.path] = folder
			}
		}
	}
	for i, name := range slices.Sorted(maps.Keys(p.freePages)) {
		alsoBackup := slices.ContainsFunc(p.databases, func(d *database) bool { return d.path == name && d.used })
		if free := p.freePages[name]; free.used && !alsoBackup {
			addFile(Origin{Kind: FreePages, Path: name}, filepath.Join(cmp.Or(folders[name], fmt.Sprintf("database-%d", i+1)), "snap", "db"), free.bare)
		}
	}
	for i, d := range p.databases {
		switch name := fmt.Sprintf("backup-%03d-%s", i+1, filepath.Base(d.path)); {
		case !d.used || d.leftOut:
		case folders[d.path] != "" && d.file.Path() != "":
			addFile(d.origin(), filepath.Join(folders[d.path], "snap", "db"), d.file.Path())
		case d.path == "-":
			addFile(d.origin(), name, d.file.Path())
		default:
			addFile(d.origin(), name, d.path)
		}
	}
	for _, d := range p.deltas {
		if d.stretch != nil {
			addFile(d.stretch.origin, filepath.Base(d.path), d.path)
		}
	}
	return evidence
}
