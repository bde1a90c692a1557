package plan

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/fieldpath"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ErrNoField means that a path names no field of an object, now or in the source.
var ErrNoField = errors.New("there is no such field")

// CheckField returns an error if text is not a valid path for the Fields of a [Restore].
func CheckField(text string) error {
	_, err := fieldpath.Parse(text)
	return err
}

// buildFields edits each target, so that the fields asked for are as they were and all others stay.
func (r Restore) buildFields(ctx context.Context, b *builder) error {
	if r.Selection != nil || r.ToNamespace != "" {
		return fmt.Errorf("%w: --field works only on objects that are named, and not with --to-namespace", registry.ErrBadTarget)
	}
	paths := make([]fieldpath.Path, len(r.Fields))
	for i, text := range r.Fields {
		var err error
		if paths[i], err = fieldpath.Parse(text); err != nil {
			return err
		}
	}
	if err := b.resolve(r.Targets, r.From.Catalog); err != nil {
		return err
	}
	f := &fieldRestore{repair: b.newRepair(), from: r.From, paths: paths}
	for _, key := range b.plan.Targets {
		o, err := f.findTarget(key)
		if errors.Is(err, ErrNotFound) {
			return fmt.Errorf("%w; only an object that exists can have single fields restored", err)
		}
		if err == nil && o != nil && b.progress.Applied[key] == 0 {
			err = f.restore(ctx, o)
		}
		if err != nil {
			return err
		}
	}
	if r.File != "" {
		if err := b.newRestoreSet().guardCluster(ctx, "snapshot", r.From.Identity()); err != nil {
			return err
		}
	}
	return f.finish(ctx)
}

type fieldRestore struct {
	*repair
	from  *cluster.Index
	paths []fieldpath.Path
}

// source finds the old copy of an object. It is nil, with no error, if a guard has objected.
func (f *fieldRestore) source(o *cluster.Object) (*cluster.Object, error) {
	switch old := f.from.Find(o.Ref); {
	case old == nil:
		return nil, notFoundInSource(f.from, o.Ref)
	case old.Is(cluster.Locked):
		f.addFirmObjection(Unverifiable, o.Key, "the fields of %s cannot be read in the source: it is %v", f.Name(o.Key), old.Fault.Err)
		return nil, nil
	case old.Fault != nil:
		return nil, fmt.Errorf("%s is unreadable at revision %d: %w", f.Name(o.Key), f.from.Store.Revision(), old.Fault.Err)
	case o.Resource == registry.Definitions:
		return nil, fmt.Errorf("%w: a CRD is stored in another version than diff shows, so its paths do not hold; restore it whole, or use edit", ErrUnsafeEdit)
	case old.APIVersion != o.APIVersion:
		return nil, fmt.Errorf("%w: %s was stored as %s, and is now %s, where a path may mean something else; restore it whole, or use edit",
			ErrUnsafeEdit, f.Name(o.Key), old.APIVersion, o.APIVersion)
	default:
		return old, nil
	}
}

func (f *fieldRestore) restore(ctx context.Context, o *cluster.Object) error {
	old, err := f.source(o)
	if old == nil {
		return err
	}
	current, now, err := readWhole(ctx, f.Store, o.Key)
	if err != nil {
		return err
	}
	_, then, err := readWhole(ctx, f.from.Store, old.Key)
	if err != nil {
		return err
	}
	changes, err := f.changedValues(ctx, o, old, now, then)
	if err != nil {
		return err
	}
	if len(changes) == 0 {
		f.skip(o.Key, "the fields asked for are as they were")
		return nil
	}
	after, err := fieldpath.Transfer(now, then, f.paths)
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name(o.Key), err)
	}
	beforeJSON, beforeErr := json.Marshal(now)
	afterJSON, afterErr := json.Marshal(after)
	detail, detailErr := json.Marshal(changes)
	if err := errors.Join(beforeErr, afterErr, detailErr); err != nil {
		return err
	}
	edit := Edit{Key: o.Key, Before: beforeJSON, After: afterJSON}
	value, err := edit.applyTo(current)
	if err != nil {
		return err
	}
	if err := f.noteDifference(ctx, o.Key, value.Bytes()); err != nil {
		return err
	}
	if old.UID != o.UID {
		f.say("%s is not the object that the source holds: it has the same name, but another UID.", f.Name(o.Key))
	}
	f.say("Nothing validates the restored fields against the rest of the object, as the API server would.")
	if !f.guardCollisions(o, f.summarize(ctx, o, value)) {
		return nil
	}
	return f.edit(ctx, o, value, partialEdit{editPatch, detail, edit.applyTo})
}

// readWhole decodes an object, and fails if decoding and encoding it again would lose anything.
func readWhole(ctx context.Context, store *registry.Store, key string) (registry.Value, map[string]any, error) {
	value, err := readValue(ctx, store, key)
	if err == nil {
		err = checkLossless(key, value)
	}
	if err != nil {
		return value, nil, err
	}
	object, err := value.Object()
	return value, object, err
}

// changedValues gives both values of each field that differs. The approved plan holds their hash, so
// it is stale once someone changes one of these fields, and not when they change any other.
func (f *fieldRestore) changedValues(ctx context.Context, o, old *cluster.Object, now, then map[string]any) (map[string][2]any, error) {
	changes := map[string][2]any{}
	for _, path := range f.paths {
		is, isErr := path.Get(now)
		was, wasErr := path.Get(then)
		switch err := errors.Join(isErr, wasErr); {
		case err != nil:
			return nil, fmt.Errorf("%s: %w", f.Name(o.Key), err)
		case is == nil && was == nil && !f.progress.Fixed:
			return nil, f.noFieldError(ctx, o, old, path)
		case !reflect.DeepEqual(is, was):
			changes[path.String()] = [2]any{is, was}
		}
	}
	return changes, nil
}

// noFieldError is the error for a path that neither copy has. It names the fields that do differ, as one of them was probably
// meant.
func (f *fieldRestore) noFieldError(ctx context.Context, o, old *cluster.Object, path fieldpath.Path) error {
	const maxNamed = 8
	now, err := stored(ctx, f.Store, o.Key)
	if err != nil {
		return err
	}
	then, err := readValue(ctx, f.from.Store, old.Key)
	if err != nil {
		return err
	}
	other := now
	other.Value = then.Bytes()
	var differing []string
	for _, field := range inspect.Compare(ctx, f.Store, now, other).Fields {
		if !field.Under("status") && !field.Under("metadata", "generation") && len(differing) < maxNamed {
			differing = append(differing, field.Path)
		}
	}
	err = fmt.Errorf("%w as %s in %s, now or at revision %d", ErrNoField, path, f.Name(o.Key), f.from.Store.Revision())
	if len(differing) > 0 {
		err = fmt.Errorf("%w\nfields that differ: %s", err, strings.Join(differing, ", "))
	}
	return err
}
