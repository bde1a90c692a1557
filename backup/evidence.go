package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

// Kept describes a private copy of the WALs and backups that a search of the past has read.
type Kept struct {
	// Dir can be given as [past.Options.From]. It is empty if nothing was copied.
	Dir  string `json:"dir,omitempty"`
	Size int64  `json:"size"`
	// Skipped says in a sentence each what was not copied, and why.
	Skipped []string `json:"skipped,omitempty"`
	// Item is the folder, as a listing has it.
	Item Item `json:"-"`
}

// evidenceFile is one file in a folder of evidence, as it was read: before it was sealed, and before a WAL file grew.
type evidenceFile struct {
	Name   string `json:"name"`
	From   string `json:"from"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// KeepEvidence copies files that a purge or a backup's rotation may soon remove, in their order and as far as there is room beside a
// database of that size. A file that cannot be copied is skipped, so that a rescue can go on.
//
// A file that an earlier run has kept is shared with that run's folder by a hard link.
func (s State) KeepEvidence(ctx context.Context, owner Owner, evidence []past.Evidence, database int64) (kept Kept, _ error) {
	lock, err := s.lockItems(ctx)
	if err != nil {
		return kept, err
	}
	defer func() { _ = lock.Close() }()
	k := keeper{State: s, database: database, earlier: s.earlierEvidence()}
	dir := s.newEvidenceDir(owner)
	r, err := s.newReceipt(EvidenceItem, dir, owner)
	if err != nil {
		return kept, err
	}
	for _, item := range evidence {
		file, err := k.keep(ctx, filepath.Join(dir, item.Name), item)
		if ctx.Err() != nil {
			return kept, ctx.Err()
		} else if err != nil {
			kept.Skipped = append(kept.Skipped, fmt.Sprintf("%s, from %s: %v", filepath.Base(item.Name), item.Origin, err))
			continue
		}
		r.Files = append(r.Files, file)
		r.Size += item.Size
	}
	if len(r.Files) == 0 {
		if err := removeAll(s.Disk, dir); err != nil {
			return kept, err
		}
		return kept, s.Disk.Remove(r.file)
	}
	kept.Dir = dir
	kept.Size = r.Size
	kept.Item = s.itemOf(r)
	return kept, s.writeReceipt(r)
}

// newEvidenceDir is named after the operation. A run that resumes one gets ID-2, and so on.
func (s State) newEvidenceDir(owner Owner) string {
	first := filepath.Join(s.Dir, "evidence", cmp.Or(owner.Operation, NewOperationID(time.Now())))
	dir := first
	for n := 2; durable.Absent(dir) != nil; n++ {
		dir = fmt.Sprintf("%s-%d", first, n)
	}
	return dir
}

// storedFile is a file of an earlier run's evidence.
type storedFile struct {
	evidenceFile
	path string
}

// earlierEvidence lists the files that are sealed just as a new one would be.
func (s State) earlierEvidence() (files []storedFile) {
	receipts, _ := s.readReceipts() // a receipt that cannot be read only costs a second copy
	for _, r := range receipts {
		for _, file := range r.Files {
			if r.SealedTo == s.recipients().Fingerprint() && filepath.IsLocal(file.Name) {
				files = append(files, storedFile{file, filepath.Join(s.Dir, r.Path, file.Name)})
			}
		}
	}
	return files
}

type keeper struct {
	State
	database int64
	earlier  []storedFile
}

func (k keeper) keep(ctx context.Context, path string, item past.Evidence) (evidenceFile, error) {
	file := evidenceFile{Name: item.Name, From: item.Origin.Path, Size: item.Size}
	if err := durable.MkdirAll(k.Disk, filepath.Dir(path)); err != nil {
		return file, err
	}
	// A member only appends to a WAL file, so what earlier runs read of it is the start of what this one read.
	shorter := slices.DeleteFunc(slices.Clone(k.earlier), func(e storedFile) bool {
		return item.Origin.Kind != past.WAL || e.From != file.From || filepath.Base(e.Name) != filepath.Base(file.Name) || e.Size >= file.Size
	})
	sizes := []int64{item.Size}
	for _, e := range shorter {
		sizes = append(sizes, e.Size)
	}
	sums, err := sumsOfStarts(ctx, item.Open, sizes)
	if err != nil {
		return file, err
	}
	file.SHA256 = sums[item.Size]
	if !k.share(ctx, path, item, file) {
		if err := k.copy(ctx, path, item, file); err != nil {
			return file, err
		}
	}
	for _, e := range shorter {
		if _, err := os.Lstat(e.path); err == nil && sums[e.Size] == e.SHA256 {
			_ = durable.Link(k.Disk, path, e.path) // otherwise that run keeps its own copy
		}
	}
	return file, nil
}

// share links path to a file with the same content that the state folder already has, and reports whether there was one.
func (k keeper) share(ctx context.Context, path string, item past.Evidence, file evidenceFile) bool {
	sealing := len(k.Recipients) > 0
	if item.Path != "" && isWithin(item.Path, k.Dir) && (!sealing || unpack.IsSealed(item.Path)) {
		if durable.Link(k.Disk, realPath(item.Path), path) == nil {
			return true
		}
	}
	return slices.ContainsFunc(k.earlier, func(e storedFile) bool {
		if e.SHA256 != file.SHA256 {
			return false
		}
		if !sealing {
			sums, err := sumsOfStarts(ctx, func() (io.ReadCloser, error) { return os.Open(e.path) }, []int64{file.Size})
			if err != nil || sums[file.Size] != file.SHA256 {
				return false
			}
		}
		return durable.Link(k.Disk, e.path, path) == nil
	})
}

func (k keeper) copy(ctx context.Context, path string, item past.Evidence, file evidenceFile) error {
	if err := (room.Disk{Dir: filepath.Dir(path), Database: k.database, Free: k.Disk.Free}).Check(item.Size); err != nil {
		return err
	}
	return k.recipients().Create(k.Disk, path, func(w io.Writer) error {
		content, err := item.Open()
		if err != nil {
			return err
		}
		defer func() { _ = content.Close() }()
		sum := sha256.New()
		if err := copyN(ctx, io.MultiWriter(w, sum), content, math.MaxInt64); !errors.Is(err, io.EOF) {
			return err
		}
		if hex.EncodeToString(sum.Sum(nil)) != file.SHA256 {
			return etcdstore.ErrOverwritten
		}
		return nil
	})
}

// sumsOfStarts gives, for each size, the SHA-256 of that many bytes from the start of a file.
func sumsOfStarts(ctx context.Context, open func() (io.ReadCloser, error), sizes []int64) (map[int64]string, error) {
	content, err := open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	sums, sum := map[int64]string{}, sha256.New()
	var read int64
	for _, size := range slices.Sorted(slices.Values(sizes)) {
		if err := copyN(ctx, sum, content, size-read); err != nil {
			return nil, err
		}
		read = size
		sums[size] = hex.EncodeToString(sum.Sum(nil))
	}
	return sums, nil
}

// copyN is [io.CopyN] that heeds an interrupt, from a file that may be mapped.
func copyN(ctx context.Context, w io.Writer, r io.Reader, n int64) error {
	const chunk = 8 << 20
	return etcdstore.CatchFault(func() error {
		for ; n > 0; n -= chunk {
			if _, err := io.CopyN(w, r, min(n, chunk)); err != nil || ctx.Err() != nil {
				return cmp.Or(ctx.Err(), err)
			}
		}
		return nil
	})
}
