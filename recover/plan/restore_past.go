package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// TooLateError means that the source of a restore is from after a target's deletion began, and that its history reaches back further.
type TooLateError struct {
	Key, Name string
	// At is the revision that was asked for, and Before the last one before the deletion began.
	At, Before int64
	// Purged counts the objects that the deletion had taken from a Namespace or CRD that was still there. It is 0 for a target that had gone.
	Purged int

	// target is the object as a person would name it.
	target registry.Target
}

func (e *TooLateError) Error() string {
	if e.Purged > 0 {
		return fmt.Sprintf("revision %d is from the middle of the purge of %s, which had already taken %d of its objects; revision %d is from just before that",
			e.At, e.Name, e.Purged, e.Before)
	}
	return fmt.Sprintf("%s had been deleted by revision %d, but the source's history has it up to revision %d", e.Name, e.At, e.Before)
}

// Instead is the request for the same target that would work, given the one that was too late.
func (e *TooLateError) Instead(late Spec) Spec {
	return Spec{
		Kind: KindRestore, Targets: []registry.Target{e.target}, From: late.From, Revision: e.Before,
		Fields: late.Fields, ToNamespace: late.ToNamespace,
	}
}

func targetOf(index *cluster.Index, key string) registry.Target {
	ref, _ := index.Store.Layout.Parse(key)
	kind, name, _ := strings.Cut(index.Words(key)[0], "/")
	if kind == "" {
		return registry.Target{Key: key}
	}
	return registry.Target{Type: kind, Name: name, Namespace: ref.Namespace}
}

// CheckNotTooLate gives a [*TooLateError] if index lacks a target that an earlier revision has. With midPurge set, it also gives
// one if a purge had already deleted some of a target's content. record is the past that index was read from.
func CheckNotTooLate(ctx context.Context, index *cluster.Index, record *past.Past, keys []string, midPurge bool) error {
	store := index.Store
	for _, key := range keys {
		o := index.Get(key)
		if o != nil && (!midPurge || o.Deletion == nil || !isContainer(o)) {
			continue
		}
		found, err := timeline.FindDeleted(ctx, store, record, timeline.Search{Keys: []string{key}})
		if _, unknown := errors.AsType[*timeline.NotDeletedError](err); unknown {
			continue
		} else if err != nil {
			return err
		}
		late := &TooLateError{Key: key, Name: index.Name(key), At: store.Revision(), Before: found.Revision, target: targetOf(index, key)}
		if o != nil {
			if late.Purged = len(slices.DeleteFunc(found.Copies, func(c timeline.Copy) bool { return index.Get(c.Key) != nil })); late.Purged == 0 {
				continue
			}
		}
		if whole, err := holdsWhole(ctx, store, record, late.Before, key); err != nil {
			return err
		} else if whole {
			return late
		}
	}
	return nil
}

// holdsWhole reports whether a revision can be read, and has the object with no deletion begun.
func holdsWhole(ctx context.Context, store *registry.Store, record *past.Past, revision int64, key string) (bool, error) {
	view, err := record.View(ctx, revision)
	var kv *etcdstore.KeyValue
	if err == nil {
		kv, err = view.Get(ctx, key)
	}
	if errors.Is(err, etcdstore.ErrCompacted) {
		return false, nil
	}
	return kv != nil && cluster.Read(ctx, store, *kv).Deletion == nil, err
}
