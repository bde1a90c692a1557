package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/reversal"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// life is the selected steps of one object.
type life struct {
	// createdAt is 0, and first nil, unless its creation is selected.
	createdAt int64
	first     reversal.Object
	steps     storedSteps
}

// storedSteps are not decoded until they are used. A plan holds them for as long as it lives, and decoded they are far larger.
type storedSteps []storedStep

type storedStep struct{ before, after registry.Value }

func (kept storedSteps) decode() ([]reversal.Step, error) {
	steps := make([]reversal.Step, len(kept))
	for i, step := range kept {
		before, beforeErr := step.before.Object()
		after, afterErr := step.after.Object()
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return nil, err
		}
		steps[i] = reversal.Step{Before: before, After: after}
	}
	return steps, nil
}

// lifeOf reads the steps that were made to an object, which may be nil. It reports false, and says why, if none can be taken back.
func (s *reverting) lifeOf(ctx context.Context, key string, o *cluster.Object) (l life, found bool) {
	steps := s.changes.Steps[key]
	switch {
	case o == nil:
		if !steps[0].Created && !s.returnsAt(key) {
			s.skip(key, "it has been deleted since")
		}
		return l, false
	case o.Is(cluster.Locked):
		s.addFirmObjection(Unverifiable, key, "%s cannot be compared with its past: it is %v. Give --encryption-config, or --exclude it", s.Name(key), o.Fault.Err)
		return l, false
	case o.Fault != nil:
		s.fallShort(key, Unreadable, "it cannot be read; `undelete --at TIME --overwrite` replaces it whole")
		return l, false
	}
	l, err := s.readLife(ctx, o, steps)
	if err != nil {
		s.fallShort(key, NotApplied, err.Error()+"; `undelete --at TIME --overwrite` replaces it whole")
		return l, false
	}
	found = l.createdAt > 0 || len(l.steps) > 0
	if hasLostStep(steps, o) && l.createdAt == 0 {
		s.fallShort(key, Lost, "its state before a change is not on record; add a backup from before then with --from")
	} else if !found && !s.returnsAt(key) && !steps[0].Created {
		s.skip(key, "another object has taken its name, and is left alone")
	}
	return l, found
}

// returnsAt reports whether a selected deletion has a copy at a key, whose changes go back when it returns.
func (s *reverting) returnsAt(key string) bool {
	_, found := slices.BinarySearchFunc(s.request.Found.Copies, key, func(c timeline.Copy, key string) int { return strings.Compare(c.Key, key) })
	return found
}

func hasLostStep(steps []timeline.Step, o *cluster.Object) bool {
	return slices.ContainsFunc(steps, func(step timeline.Step) bool { return step.Lost && step.Revision >= o.CreateRevision })
}

// readLife reads the steps of one object, among those of all that have had its name.
func (s *reverting) readLife(ctx context.Context, o *cluster.Object, steps []timeline.Step) (l life, _ error) {
	for _, step := range steps {
		if step.Lost {
			continue
		}
		afterValue, after, err := s.readState(ctx, o, step.After)
		if err != nil {
			return l, err
		}
		if uidOf(after) != o.UID {
			continue
		}
		if step.Created {
			l = life{createdAt: step.Revision, first: after}
			continue
		}
		beforeValue, before, err := s.readState(ctx, o, step.Before)
		if err != nil {
			return l, err
		}
		if uidOf(before) != o.UID {
			return l, errors.New("it was written over another object of its name")
		}
		l.steps = append(l.steps, storedStep{beforeValue, afterValue})
	}
	return l, nil
}

func (s *reverting) readState(ctx context.Context, o *cluster.Object, stored []byte) (registry.Value, reversal.Object, error) {
	value, err := s.Store.Read(ctx, etcdstore.KeyValue{Key: o.Key, Value: stored})
	if err != nil {
		return value, nil, fmt.Errorf("an earlier state of it cannot be read: %w", err)
	}
	if value.APIVersion != o.APIVersion {
		return value, nil, fmt.Errorf("it was stored as %s, and is now %s, where a field may mean something else", value.APIVersion, o.APIVersion)
	}
	object, err := decodeWhole(o.Key, value)
	return value, object, err
}

// decodeWhole fails if decoding a value and encoding it again would lose anything.
func decodeWhole(key string, value registry.Value) (reversal.Object, error) {
	if checkLossless(key, value) != nil {
		return nil, errors.New("it has content that this build would drop")
	}
	return value.Object()
}

func uidOf(object reversal.Object) types.UID {
	return (&unstructured.Unstructured{Object: object}).GetUID()
}
