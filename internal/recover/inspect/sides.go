package inspect

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// ErrOnNeitherSide means that a target of a comparison exists on neither side.
var ErrOnNeitherSide = errors.New("was not found on either side")

// Side names what is on one side of a comparison.
type Side struct {
	Source   string `json:"source"`
	Revision int64  `json:"revision"`
}

func (s Side) String() string { return fmt.Sprintf("%s@%d", s.Source, s.Revision) }

// AtCommonRevision reads two copies of one database at the newest revision that both have.
func AtCommonRevision(ctx context.Context, sides [2]Side, stores [2]*registry.Store) (aligned [2]*registry.Store, err error) {
	common := min(stores[0].Revision(), stores[1].Revision())
	for i, store := range stores {
		if aligned[i], err = store.At(ctx, common); err != nil {
			return aligned, fmt.Errorf("%s has no revision in common with the other side: %w", sides[i].Source, err)
		}
	}
	return aligned, nil
}

// KeysOnEitherSide finds each target on the later side, or else on the earlier.
// One that is on neither is an error, as a typo must not read as "the same".
func KeysOnEitherSide(ctx context.Context, stores [2]*registry.Store, targets []registry.Target) (keys []string, err error) {
	onEarlier, onLater := targetFinder(ctx, stores[0]), targetFinder(ctx, stores[1])
	for _, target := range targets {
		key, err := onLater(target)
		if errors.Is(err, ErrOnNeitherSide) || errors.Is(err, registry.ErrUnknownType) {
			key, err = onEarlier(target)
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// targetFinder gives a function that finds the key of a target that exists. It reads the catalog when it is first called.
func targetFinder(ctx context.Context, store *registry.Store) func(registry.Target) (string, error) {
	readCatalog := sync.OnceValues(func() (*registry.Catalog, error) { return store.Catalog(ctx) })
	return func(target registry.Target) (string, error) {
		catalog, err := readCatalog()
		if err != nil {
			return "", err
		}
		key, err := target.Resolve(store.Layout, catalog)
		if err != nil {
			return "", err
		}
		kv, err := store.Get(ctx, key)
		if kv == nil && err == nil {
			return "", fmt.Errorf("%s %w", key, ErrOnNeitherSide)
		}
		return key, err
	}
}
