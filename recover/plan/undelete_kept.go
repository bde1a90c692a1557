package plan

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

const keptVersion = 1

// keptFile is the format in which an undelete's copies are kept. docs/formats.md describes it.
type keptFile struct {
	Version int        `json:"version"`
	Copies  []keptCopy `json:"copies"`
	// Changes is set for a revert.
	Changes *timeline.Changes `json:"changes,omitempty"`
}

type keptCopy struct {
	Key  string `json:"key"`
	Root string `json:"root"`
	// Needed is set for a Namespace or CRD that was deleted at another time.
	Needed         bool           `json:"needed,omitempty"`
	Value          []byte         `json:"value"`
	CreateRevision int64          `json:"createRevision"`
	ModRevision    int64          `json:"modRevision"`
	Version        int64          `json:"version"`
	Lease          int64          `json:"lease,string"`
	Certainty      past.Certainty `json:"certainty"`
	Origin         past.Origin    `json:"origin"`
	Seen           time.Time      `json:"seen,omitzero"`
}

// FoundAnything is false if the search found nothing that is worth keeping.
func (u Undelete) FoundAnything() bool {
	changes := u.Found.Changes
	return len(u.Found.Copies) > 0 || (changes != nil && len(changes.Steps)+len(changes.Marks) > 0)
}

// EncodeCopies gives what the search found, exactly as it was stored, for [WithKeptCopies] to read once the record has moved on.
func (u Undelete) EncodeCopies() ([]byte, error) {
	file := keptFile{Version: keptVersion, Changes: u.Found.Changes}
	for i, c := range slices.Concat(u.Found.Copies, u.Found.Needed) {
		if !utf8.ValidString(c.Key) {
			return nil, fmt.Errorf("the key %q is not UTF-8", c.Key)
		}
		file.Copies = append(file.Copies, keptCopy{
			Key: c.Key, Root: c.Root, Needed: i >= len(u.Found.Copies),
			Value: c.Value, CreateRevision: c.CreateRevision, ModRevision: c.ModRevision, Version: c.Version, Lease: c.Lease,
			Certainty: c.Certainty, Origin: c.Origin, Seen: c.Seen,
		})
	}
	return json.Marshal(file)
}

func (k keptCopy) found() timeline.Copy {
	kv := etcdstore.KeyValue{Key: k.Key, Value: k.Value, CreateRevision: k.CreateRevision, ModRevision: k.ModRevision, Version: k.Version, Lease: k.Lease}
	return timeline.Copy{Copy: past.Copy{KeyValue: kv, Certainty: k.Certainty, Origin: k.Origin}, Root: k.Root, Seen: k.Seen}
}

// WithKeptCopies adds the copies that an earlier search kept to what the same search finds now. The new search still counts: it
// knows of dependents that were collected since, of names that have been taken, and of objects that came back and went again.
// store is the cluster now.
func WithKeptCopies(ctx context.Context, store *registry.Store, fresh timeline.Found, kept []byte) (*timeline.Found, error) {
	var file keptFile
	if err := json.Unmarshal(kept, &file); err != nil {
		return nil, err
	}
	if file.Version != keptVersion {
		return nil, fmt.Errorf("they have format version %d, and this build reads version %d", file.Version, keptVersion)
	}
	copies := map[string]timeline.Copy{}
	needed := map[string]bool{}
	for i, c := range slices.Concat(fresh.Copies, fresh.Needed) {
		copies[c.Key] = c
		needed[c.Key] = i >= len(fresh.Copies)
	}
	merged := fresh
	merged.Changes = file.Changes
	merged.Retired = maps.Clone(fresh.Retired)
	for _, k := range file.Copies {
		taken, err := nameIsTaken(ctx, store, fresh, k)
		if err != nil {
			return nil, err
		}
		// A copy from after its deletion began is all that a shorter record may have. It is newer, and no better.
		c, found := copies[k.Key]
		deletedAgain := found && c.ModRevision > k.ModRevision && !c.Dying
		if !deletedAgain && !taken {
			delete(merged.Retired, k.Key)
			copies[k.Key] = k.found()
			needed[k.Key] = k.Needed
		}
	}

	merged.Copies = nil
	merged.Needed = nil
	for _, key := range slices.Sorted(maps.Keys(copies)) {
		if needed[key] {
			merged.Needed = append(merged.Needed, copies[key])
		} else {
			merged.Copies = append(merged.Copies, copies[key])
		}
	}
	merged.Lost = slices.DeleteFunc(slices.Clone(fresh.Lost), func(key string) bool {
		_, found := copies[key]
		return found
	})
	return &merged, nil
}

// nameIsTaken reports whether the new search leaves a copy out for a later object that has its name, or its root's.
// Any other reason may come only of a record that has become shorter.
func nameIsTaken(ctx context.Context, store *registry.Store, fresh timeline.Found, k keptCopy) (bool, error) {
	for _, key := range []string{k.Key, k.Root} {
		if fresh.Retired[k.Key] == "" || fresh.Retired[key] == "" {
			continue
		}
		if kv, err := store.Get(ctx, key); kv != nil || err != nil {
			return kv != nil, err
		}
	}
	return false, nil
}
