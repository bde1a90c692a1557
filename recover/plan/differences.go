package plan

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
)

// noteDifference records how a stored value differs from what its key holds now. Only a plan that is shown needs that.
func (b *builder) noteDifference(ctx context.Context, key string, value []byte) error {
	if b.writing {
		return nil
	}
	now, err := stored(ctx, b.Store, key)
	if err != nil {
		return err
	}
	difference := inspect.Compare(ctx, b.Store, now, etcdstore.KeyValue{Key: key, Value: value})
	// The generation that is written follows from the current one, and not from the old copy's.
	difference.Fields = slices.DeleteFunc(difference.Fields, func(f inspect.Field) bool { return f.Under("metadata", "generation") })
	if len(difference.Fields) == 0 && difference.Note == "" {
		difference.Note = "only metadata.generation differs"
	}
	b.plan.Differences = append(b.plan.Differences, difference)
	return nil
}

// noteDifferences does so for each object that would replace another, including those that a conflict holds back.
func (c *restoreSet) noteDifferences(ctx context.Context, offered []*restoredObject) error {
	for _, r := range offered {
		if r.current != nil && (c.returns(r.Key) || c.objected[Acceptance{Conflict, r.Key}]) {
			if err := c.noteDifference(ctx, r.Key, r.value); err != nil {
				return err
			}
		}
	}
	return nil
}
