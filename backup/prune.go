package backup

import (
	"os"
	"path/filepath"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/audit"
)

// Pruned is a file that is no longer needed.
type Pruned struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
}

// Prune removes operations' snapshots, and half-written files, that were written before a time.
// It keeps the snapshots of unfinished operations, and never touches a backup or the audit log.
func (s State) Prune(before time.Time, dryRun bool) ([]Pruned, error) {
	lock, err := s.Lock()
	if err != nil {
		return nil, err
	}
	defer func() { _ = lock.Close() }()
	log, err := audit.Read(s.Dir)
	if err != nil {
		return nil, err
	}
	open := map[string]bool{}
	for _, operation := range log.Operations() {
		open[s.OperationDir(operation.ID)] = operation.Open()
	}
	pruned := []Pruned{}
	for _, pattern := range []string{"snapshot-*.db", "*.partial"} {
		paths, err := s.files(pattern)
		if err != nil {
			return pruned, err
		}
		for _, path := range paths {
			info, err := os.Lstat(path)
			if err != nil {
				return pruned, err
			}
			if !info.ModTime().Before(before) || (open[filepath.Dir(path)] && filepath.Ext(path) == ".db") {
				continue
			}
			if !dryRun {
				if err := s.Disk.Remove(path); err != nil {
					return pruned, err
				}
			}
			pruned = append(pruned, Pruned{path, info.Size()})
		}
	}
	return pruned, nil
}
