package backup

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
)

// Listing is what a place holds.
type Listing struct {
	// Items are sorted by time.
	Items []Item `json:"items"`
	// Size counts a file once, however many items share it.
	Size int64 `json:"size"`
	// Warnings say what could not be read.
	Warnings []string `json:"warnings,omitempty"`
}

// Sort puts the items in order.
func (l *Listing) Sort() {
	slices.SortStableFunc(l.Items, func(a, b Item) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Path, b.Path)) })
}

// List gives the snapshots, evidence, copies and key backups in the state folder. It changes nothing.
func (s State) List() (Listing, error) {
	listing := Listing{Items: []Item{}}
	log, err := audit.Read(s.Dir)
	if err != nil {
		return listing, err
	}
	holdings, unreadable, err := s.holdings(log)
	if err != nil {
		return listing, err
	}
	for _, failure := range unreadable {
		listing.Warnings = append(listing.Warnings, failure.Error())
	}
	for _, h := range holdings {
		if h.exists {
			listing.Items = append(listing.Items, h.Item)
		}
	}
	listing.Items = append(listing.Items, s.keyBackups(log)...)
	var paths []string
	for _, item := range listing.Items {
		paths = append(paths, item.Path)
	}
	listing.Size = sizeOf(paths...)
	listing.Sort()
	return listing, nil
}

func (s State) keyBackups(log *audit.Log) (items []Item) {
	for _, intent := range log.Records {
		if intent.Backup == nil {
			continue
		}
		path := filepath.Join(s.OperationDir(intent.Operation), filepath.Base(intent.Backup.Name))
		if info, err := os.Stat(path); err == nil {
			owner := Owner{Operation: intent.Operation, Cluster: intent.Cluster}
			items = append(items, Item{Kind: KeysItem, Path: path, Owner: owner, Time: intent.Time, Revision: intent.Revision, Size: info.Size()})
		}
	}
	return items
}

// holding is an item that a prune may remove. Several runs may have receipts for one: it is then the last of them to expire.
type holding struct {
	Item
	receipts []*receipt
	exists   bool
}

// isCopies reports whether it is the copies with one of those SHA-256.
func (h *holding) isCopies(sums []string) bool {
	sum, _, _ := strings.Cut(filepath.Base(h.Path), ".")
	return h.Kind == CopiesItem && slices.Contains(sums, sum)
}

func (s State) holdings(log *audit.Log) (holdings []*holding, unreadable []error, _ error) {
	receipts, unreadable := s.readReceipts()
	byPath := map[string]*holding{}
	for _, r := range receipts {
		item := s.itemOf(r)
		h := byPath[item.Path]
		if h == nil {
			h = &holding{Item: item}
			byPath[item.Path] = h
			holdings = append(holdings, h)
		} else if !h.Expires.IsZero() && (item.Expires.IsZero() || item.Expires.After(h.Expires)) {
			h.Item = item
		}
		h.receipts = append(h.receipts, r)
	}
	for kind, pattern := range map[ItemKind]string{SnapshotItem: "operations/*/snapshot-*", EvidenceItem: "evidence/*", CopiesItem: "copies/*"} {
		paths, err := s.glob(pattern)
		if err != nil {
			return nil, nil, err
		}
		for _, path := range paths {
			if relative, _ := filepath.Rel(s.Dir, path); byPath[path] == nil && expirable.MatchString(relative) {
				holdings = append(holdings, &holding{Item: withoutReceipt(kind, path, log)})
			}
		}
	}
	needs := needsOf(log)
	for _, h := range holdings {
		_, err := os.Lstat(h.Path)
		h.exists = err == nil
		h.Size = sizeOf(h.Path)
		h.Held = needs.covers(h)
	}
	slices.SortFunc(holdings, func(a, b *holding) int { return cmp.Compare(a.Path, b.Path) })
	return holdings, unreadable, nil
}

// withoutReceipt describes what an earlier release stored.
func withoutReceipt(kind ItemKind, path string, log *audit.Log) Item {
	item := Item{Kind: kind, Path: path, Sealed: strings.HasSuffix(path, seal.Suffix)}
	if info, err := os.Lstat(path); err == nil {
		item.Time = info.ModTime().UTC()
	}
	if kind != SnapshotItem {
		return item
	}
	item.Operation = filepath.Base(filepath.Dir(path))
	if i := slices.IndexFunc(log.Records, func(r audit.Record) bool { return r.Operation == item.Operation }); i >= 0 {
		item.Cluster = log.Records[i].Cluster
	}
	if outline, err := etcdstore.Peek(path); err == nil {
		item.Oldest = outline.Oldest
		item.Revision = outline.Newest.Revision
	}
	return item
}

// needs is what the unfinished operations in a log may still read.
type needs struct {
	// open has every operation in the log, and is true of the unfinished ones.
	open map[string]bool
	// paths are those that their requests name, and copies the SHA-256 of their kept copies.
	paths, copies []string
	// undeleting is set if one is an undelete. An earlier release's evidence does not say whose it is.
	undeleting bool
	damaged    bool
}

func needsOf(log *audit.Log) needs {
	n := needs{open: map[string]bool{}, damaged: len(log.Damage) > 0}
	for _, operation := range log.Operations() {
		n.open[operation.ID] = operation.Open()
		if !operation.Open() {
			continue
		}
		for _, intent := range operation.Intents {
			var request struct {
				Copies string `json:"copies"`
			}
			if json.Unmarshal(intent.Request, &request) == nil && request.Copies != "" {
				n.copies = append(n.copies, request.Copies)
			}
			n.undeleting = n.undeleting || slices.Index(intent.Command, "undelete") == 0
			// Every release gives --from as an absolute path.
			for _, word := range intent.Command {
				if path := strings.TrimPrefix(word, "--from="); filepath.IsAbs(path) {
					n.paths = append(n.paths, path)
				}
			}
		}
	}
	return n
}

func (n needs) covers(h *holding) bool {
	// A damaged log may have lost all the records of an unfinished operation.
	mayBeOpen := func(operation string) bool {
		open, known := n.open[operation]
		return open || (operation != "" && !known && n.damaged)
	}
	switch {
	case mayBeOpen(h.Operation), slices.ContainsFunc(h.receipts, func(r *receipt) bool { return mayBeOpen(r.Operation) }):
		return true
	case h.Kind == EvidenceItem && len(h.receipts) == 0 && n.undeleting:
		return true
	case h.isCopies(n.copies):
		return true
	}
	return overlapsAny(h.Path, n.paths)
}

// overlapsAny reports whether a path is one of the others, is inside one, or has one inside it.
func overlapsAny(path string, others []string) bool {
	return slices.ContainsFunc(others, func(other string) bool { return isWithin(path, other) || isWithin(other, path) })
}

func isWithin(path, dir string) bool {
	relative, err := filepath.Rel(realPath(dir), realPath(path))
	return err == nil && filepath.IsLocal(relative)
}

func realPath(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		return absolute
	}
	return path
}

// sizeOf adds up the files at and under some paths, and counts one with several names once.
func sizeOf(paths ...string) (size int64) {
	bySize := map[int64][]fs.FileInfo{}
	for _, path := range paths {
		_ = filepath.Walk(path, func(_ string, info fs.FileInfo, err error) error {
			if err != nil || !info.Mode().IsRegular() {
				return nil //nolint:nilerr // what has just been removed has no size
			}
			if !slices.ContainsFunc(bySize[info.Size()], func(seen fs.FileInfo) bool { return os.SameFile(seen, info) }) {
				bySize[info.Size()] = append(bySize[info.Size()], info)
				size += info.Size()
			}
			return nil
		})
	}
	return size
}
