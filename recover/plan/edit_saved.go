package plan

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

const keptEditVersion = 1

// SavedEdit is the object before and after an [Edit], each encrypted as the cluster encrypts that object.
// Of a Secret it has no value, unless the edit was saved with ShowSecrets.
type SavedEdit struct {
	Before []byte `json:"before"`
	After  []byte `json:"after"`
	// Values is set if the edit changes a Secret's values, which are then hidden here. It is the SHA-256 under which they are kept.
	Values string `json:"values,omitempty"`
}

// keptEdit is an edit with the values that its saved plan hides.
type keptEdit struct {
	Version int       `json:"version"`
	Edit    SavedEdit `json:"edit"`
	Salt    []byte    `json:"salt"`
}

// ChangesSecret reports whether the edit changes one of a Secret's values.
func (e Edit) ChangesSecret() bool {
	_, _, changes, _ := rewriteSecret(e.Before, e.After, func(secretValue) {})
	return changes
}

// Save gives the edit as a saved plan holds it. If it changes a Secret's values, keep stores those and gives their SHA-256.
func (e Edit) Save(ctx context.Context, store *registry.Store, keep func(content []byte) (string, error)) (*SavedEdit, error) {
	if e.ShowSecrets {
		return e.seal(ctx, store)
	}
	var changes bool
	var err error
	if e.Before, e.After, changes, err = rewriteSecret(e.Before, e.After, dropUnchanged); err != nil {
		return nil, err
	}
	whole, err := e.seal(ctx, store)
	if err != nil || !changes {
		return whole, err
	}
	content, err := json.Marshal(keptEdit{keptEditVersion, *whole, e.Salt})
	if err != nil {
		return nil, err
	}
	if e.Before, e.After, _, err = rewriteSecret(e.Before, e.After, hideValues); err != nil {
		return nil, err
	}
	hidden, err := e.seal(ctx, store)
	if err != nil {
		return nil, err
	}
	hidden.Values, err = keep(content)
	return hidden, err
}

func (e Edit) seal(ctx context.Context, store *registry.Store) (*SavedEdit, error) {
	var sealed [2][]byte
	for i, object := range [][]byte{e.Before, e.After} {
		value, err := registry.ParseValue(object)
		if err == nil {
			sealed[i], err = store.Seal(ctx, e.Key, value)
		}
		if err != nil {
			return nil, err
		}
	}
	return &SavedEdit{Before: sealed[0], After: sealed[1]}, nil
}

// Open decrypts a saved edit of the object at key. read gives what [Edit.Save] had kept.
func (s *SavedEdit) Open(ctx context.Context, store *registry.Store, key string, read func(sum string) ([]byte, error)) (Edit, error) {
	if s == nil {
		return Edit{}, errors.New("the saved plan does not hold its edit")
	}
	kept := keptEdit{Edit: *s}
	if s.Values != "" {
		content, err := read(s.Values)
		if err != nil {
			return Edit{}, fmt.Errorf("the plan changes a Secret's values, which stay in the state folder that it was saved with until they expire "+
				"(a plan that is saved with --show-secrets holds them itself): %w", err)
		}
		kept = keptEdit{}
		if err := json.Unmarshal(content, &kept); err != nil {
			return Edit{}, fmt.Errorf("reading the saved edit: %w", err)
		}
		if kept.Version != keptEditVersion {
			return Edit{}, fmt.Errorf("the saved edit has format version %d, and this build reads version %d: use a newer etcdrescue", kept.Version, keptEditVersion)
		}
	}
	before, beforeErr := store.Read(ctx, etcdstore.KeyValue{Key: key, Value: kept.Edit.Before})
	after, afterErr := store.Read(ctx, etcdstore.KeyValue{Key: key, Value: kept.Edit.After})
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return Edit{}, fmt.Errorf("reading the saved edit: %w", err)
	}
	return Edit{Key: key, Before: before.Bytes(), After: after.Bytes(), Salt: kept.Salt}, nil
}
