package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

const receiptVersion = 1

// DefaultKeep is how long the command line keeps an operation's snapshot and evidence.
const DefaultKeep = 30 * 24 * time.Hour

// ItemKind is a kind of thing that is stored.
type ItemKind string

// The kinds. Key backups never expire.
const (
	SnapshotItem ItemKind = "snapshot"
	EvidenceItem ItemKind = "evidence"
	CopiesItem   ItemKind = "copies"
	KeysItem     ItemKind = "keys"
	ArchiveItem  ItemKind = "archive"
)

// Owner is the run that something is kept for: an operation, or else a saved plan.
type Owner struct {
	Operation string `json:"operation,omitempty"`
	// Plan is the path at which the plan was saved.
	Plan    string    `json:"plan,omitempty"`
	Cluster types.UID `json:"cluster,omitempty"`
}

// Item is a file or a folder that holds a cluster's data. What is not known of it is zero.
type Item struct {
	Kind ItemKind `json:"kind"`
	Path string   `json:"path"`
	Owner
	Time time.Time `json:"time,omitzero"`
	// Oldest and Revision bound the revisions in it.
	Oldest   int64 `json:"oldestRevision,omitempty"`
	Revision int64 `json:"revision,omitempty"`
	Size     int64 `json:"size"`
	Sealed   bool  `json:"sealed,omitempty"`
	Redacted bool  `json:"redacted,omitempty"`
	// Expires is zero for never.
	Expires time.Time `json:"expires,omitzero"`
	// Held is set while an unfinished operation may need it. It is then not removed, whatever its age.
	Held bool `json:"held,omitempty"`
}

// receipt says whose an item is, and when it expires. It is written before the item, so whatever has none is an earlier
// release's. Its Path is relative to the state folder.
type receipt struct {
	Version int `json:"version"`
	Item
	// SealedTo is the fingerprint of its recipients.
	SealedTo string         `json:"sealedTo,omitempty"`
	Files    []evidenceFile `json:"files,omitempty"`

	// file is where the receipt itself is.
	file string
}

// expirable matches all that a receipt may name, so that a damaged one cannot have anything else removed.
var expirable = regexp.MustCompile(`^(operations/\w[\w-]*/snapshot-\d+\.db(\.age)?|evidence/\w[\w-]*|copies/[0-9a-f]+(\.[0-9a-f]+)?\.json(\.age)?)$`)

// newReceipt writes the receipt for an item that is about to be stored at path.
func (s State) newReceipt(kind ItemKind, path string, owner Owner) (*receipt, error) {
	relative, err := filepath.Rel(s.Dir, path)
	if err != nil {
		return nil, err
	}
	now := time.Now().UTC().Truncate(time.Millisecond)
	r := &receipt{
		Version: receiptVersion, SealedTo: s.recipients().Fingerprint(),
		Item: Item{Kind: kind, Path: relative, Owner: owner, Time: now, Sealed: len(s.Recipients) > 0},
		file: filepath.Join(s.Dir, "receipts", NewOperationID(now)+"-"+string(kind)+".json"),
	}
	if s.Keep > 0 {
		r.Expires = now.Add(s.Keep)
	}
	if err := durable.Mkdir(s.Disk, filepath.Dir(r.file)); err != nil {
		return nil, err
	}
	return r, s.writeReceipt(r)
}

func (s State) writeReceipt(r *receipt) error {
	return durable.Write(s.Disk, r.file, func(w io.Writer) error { return json.NewEncoder(w).Encode(r) }, nil)
}

// itemOf gives a receipt's item with its whole path.
func (s State) itemOf(r *receipt) Item {
	item := r.Item
	item.Path = filepath.Join(s.Dir, r.Path)
	return item
}

// readReceipts gives those that it can read, oldest first, and an error for each other. What such a one names never expires.
func (s State) readReceipts() (receipts []*receipt, unreadable []error) {
	paths, err := s.glob("receipts/*.json")
	if err != nil {
		return nil, []error{err}
	}
	for _, path := range paths {
		r, err := readReceipt(path)
		if err == nil {
			receipts = append(receipts, r)
		} else if !errors.Is(err, fs.ErrNotExist) {
			unreadable = append(unreadable, fmt.Errorf("the receipt %s cannot be read, so what it names does not expire: %w", path, err))
		}
	}
	return receipts, unreadable
}

func readReceipt(path string) (*receipt, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	r := &receipt{file: path}
	err = json.Unmarshal(content, r)
	switch {
	case r.Version > receiptVersion:
		return nil, fmt.Errorf("it has format version %d, and this build reads version %d: use a newer etcdrescue", r.Version, receiptVersion)
	case err != nil:
		return nil, err
	case !expirable.MatchString(r.Path):
		return nil, fmt.Errorf("%q is no snapshot, evidence or copy", r.Path)
	}
	return r, nil
}

// lockItems keeps a prune away from what is being stored. A saved plan stores items too, and does not take [State.Lock].
func (s State) lockItems(ctx context.Context) (io.Closer, error) {
	if err := durable.MkdirAll(s.Disk, s.Dir); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(s.Dir, "receipts.lock"), flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return nil, err
	}
	return lock, nil
}

// glob lists the paths in the state folder that match a pattern. The folder's own name may hold any character.
func (s State) glob(pattern string) (paths []string, err error) {
	names, err := fs.Glob(os.DirFS(s.Dir), pattern)
	for _, name := range names {
		paths = append(paths, filepath.Join(s.Dir, name))
	}
	return paths, err
}
