package plan

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	yaml "go.yaml.in/yaml/v2"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/bounds"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ErrUnsafeEdit means that an edit would change an object's identity, or lose part of it.
var ErrUnsafeEdit = errors.New("the edit is not safe")

// Edit changes one object from Before to After, both its JSON in the stored version.
// Fields that others change meanwhile are kept; if the edit touches one of them, the plan is stale.
type Edit struct {
	Key           string
	Before, After []byte
	// ShowSecrets lets the diff and a saved plan hold a Secret's values.
	ShowSecrets bool
	// Salt goes into the hash of the change, so that a saved plan is no means to check a guess at a value.
	Salt []byte
}

// StartEdit reads an object, and returns an edit that as yet changes nothing.
func StartEdit(ctx context.Context, store *registry.Store, target registry.Target) (Edit, error) {
	catalog, err := store.Catalog(ctx)
	if err != nil {
		return Edit{}, err
	}
	key, err := target.Resolve(store.Layout, catalog)
	if err != nil {
		return Edit{}, err
	}
	value, err := readValue(ctx, store, key)
	if err == nil {
		err = checkLossless(key, value)
	}
	if err != nil {
		return Edit{Key: key}, err
	}
	data, err := value.JSON()
	return Edit{Key: key, Before: data, After: data}, err
}

// Uneditable reports whether [StartEdit] failed because the object exists but cannot safely be edited.
func Uneditable(err error) bool {
	_, locked := errors.AsType[*registry.LockedError](err)
	return locked || errors.Is(err, ErrUnsafeEdit)
}

// checkLossless refuses a value that a typed decode and encode would not keep whole.
func checkLossless(key string, value registry.Value) error {
	const instead = "cancel-delete and remove-finalizer keep them, and so does kubectl"
	unknown, err := value.UnknownFields()
	switch {
	case errors.Is(err, registry.ErrUnknownKind):
		return fmt.Errorf("%w: the fields of %s would be dropped, as %w; %s", ErrUnsafeEdit, key, err, instead)
	case len(unknown) > 0:
		return fmt.Errorf("%w: %s has fields that this build does not know and would drop (%s); %s", ErrUnsafeEdit, key, strings.Join(unknown, ", "), instead)
	case err != nil:
		return err
	}
	// Go writes this escape for a byte that is not UTF-8, and for nothing else.
	replaced := []byte(`\ufffd`)
	data, err := value.JSON()
	if err == nil && bytes.Count(data, replaced) > bytes.Count(value.Body(), replaced) {
		return fmt.Errorf("%w: %s has bytes in its text that are not UTF-8, which an edit would replace; cancel-delete and remove-finalizer keep them", ErrUnsafeEdit, key)
	}
	return err
}

// toYAML decodes the JSON itself. The usual conversion reads it as YAML, which forbids some characters that JSON allows.
func toYAML(data []byte) ([]byte, error) {
	if err := bounds.CheckNesting(data); err != nil {
		return nil, err
	}
	var object map[string]any
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(object)
	// The last value may end in a Unicode line separator, and would gain the newline that editors and readers add to a file.
	if !bytes.HasSuffix(text, []byte("\n")) {
		text = append(text, "#\n"...)
	}
	return text, err
}

// Spec implements [Request].
func (e Edit) Spec() Spec { return Spec{Kind: KindEdit, Targets: KeyTargets(e.Key)} }

func (e Edit) build(ctx context.Context, b *builder) error {
	if err := b.resolve([]registry.Target{{Key: e.Key}}, b.Catalog); err != nil {
		return err
	}
	r := b.newRepair()
	o, err := r.findTarget(e.Key)
	if err == nil && o != nil && b.progress.Applied[e.Key] != ThisRun {
		err = e.apply(ctx, r, o)
	}
	if err != nil {
		return err
	}
	return r.finish(ctx)
}

// applyTo makes the edit to a version of the object, which may be newer than Before.
func (e Edit) applyTo(current registry.Value) (registry.Value, error) {
	if err := checkLossless(e.Key, current); err != nil {
		return current, err
	}
	var before, after map[string]any
	now, err := current.Object()
	if err = errors.Join(err, json.Unmarshal(e.Before, &before), json.Unmarshal(e.After, &after)); err != nil {
		return current, fmt.Errorf("the edit is not one JSON object: %w", err)
	}
	if err := checkIdentity(before, after); err != nil {
		return current, err
	}
	if uid := func(object map[string]any) types.UID { return (&unstructured.Unstructured{Object: object}).GetUID() }; uid(before) != uid(now) {
		return current, fmt.Errorf("%w: %s is now another object", ErrStale, e.Key)
	}
	merged, clash := rebase(before, after, now)
	if clash != nil {
		return current, fmt.Errorf("%w: someone else has changed %s meanwhile", ErrStale, strings.Join(clash, "."))
	}
	if edited, isObject := merged.(map[string]any); isObject {
		raiseIfSpecChanged(now, edited)
	}
	data, err := json.Marshal(merged)
	if err != nil {
		return current, err
	}
	value, err := registry.EncodeValue(data, current.Encoding)
	if err != nil {
		return current, fmt.Errorf("the edited object cannot be stored: %w", err)
	}
	return value, nil
}

// Repeats reports whether this is the same edit that an earlier run backed up in entry, and not another edit of the same key.
// landed says whether that run's write was applied.
func (e Edit) Repeats(ctx context.Context, store *registry.Store, entry backup.Entry, landed bool) bool {
	if entry.Action == backup.Create {
		return false
	}
	// A patch that is applied to its own result changes nothing.
	if patch, err := jsonpatch.CreateMergePatch(e.Before, e.After); landed && err == nil && string(patch) == "{}" {
		return true
	}
	before, err := store.Read(ctx, *entry.Before)
	if err != nil {
		return false
	}
	mine, err := e.applyTo(before)
	if err != nil {
		return false
	}
	if entry.Action == backup.Delete {
		// That edit removed the last finalizer.
		meta, err := mine.Meta()
		return err == nil && len(meta.Finalizers) == 0
	}
	theirs, err := store.Read(ctx, *entry.After)
	return err == nil && bytes.Equal(mine.Bytes(), theirs.Bytes())
}

func (e Edit) apply(ctx context.Context, r *repair, o *cluster.Object) error {
	current, err := readValue(ctx, r.Store, o.Key)
	if err != nil {
		return err
	}
	value, err := e.applyTo(current)
	if err != nil {
		return err
	}
	if r.plan.Diff, err = diff(current, value, !e.ShowSecrets); err != nil || r.plan.Diff == "" {
		return err
	}
	r.say("Nothing validates this edit as the API server would: it is only checked to decode.")
	patch, err := jsonpatch.CreateMergePatch(e.Before, e.After)
	if err != nil {
		return err
	}
	return r.edit(ctx, o, value, partialEdit{editPatch, slices.Concat(e.Salt, patch), e.applyTo})
}

// edit guards and plans a change that turns o into value.
func (r *repair) edit(ctx context.Context, o *cluster.Object, value registry.Value, edit partialEdit) error {
	next := r.summarize(ctx, o, value)
	if next.Fault != nil {
		return fmt.Errorf("the API server could not decode the edited object: %w", next.Fault.Err)
	}
	if err := r.checkVersion(o, next); err != nil {
		return err
	}
	if !r.guardEdit(o, next) {
		return nil
	}
	return r.replace(ctx, o, next, edit)
}

func checkIdentity(before, after map[string]any) error {
	identity := []string{"kind", "metadata.name", "metadata.namespace", "metadata.uid", "metadata.resourceVersion"}
	deletionState := []string{"metadata.deletionTimestamp", "metadata.deletionGracePeriodSeconds"}
	for _, path := range slices.Concat(identity, deletionState) {
		was, _, _ := unstructured.NestedFieldNoCopy(before, strings.Split(path, ".")...)
		is, _, _ := unstructured.NestedFieldNoCopy(after, strings.Split(path, ".")...)
		switch {
		case reflect.DeepEqual(was, is):
		case slices.Contains(deletionState, path):
			return fmt.Errorf("%w: it changes %s; use cancel-delete or delete", ErrUnsafeEdit, path)
		default:
			return fmt.Errorf("%w: it changes %s", ErrUnsafeEdit, path)
		}
	}
	return nil
}

// checkVersion allows apiVersion to change only for a custom resource, and only to a version that its CRD has.
func (r *repair) checkVersion(o, next *cluster.Object) error {
	if next.APIVersion == o.APIVersion {
		return nil
	}
	to, _ := schema.ParseGroupVersion(next.APIVersion)
	if d := r.Find(cluster.DefinitionRef(o.Resource)).Definition(); d == nil || to.Group != d.Group || !slices.Contains(d.Versions, to.Version) {
		return fmt.Errorf("%w: apiVersion can change only for a custom resource, to a version that its CRD has", ErrUnsafeEdit)
	}
	return nil
}

// rebase is a three-way merge: it applies the difference between before and after to now. If now has changed the same field in
// another way, clash is that field's path.
func rebase(before, after, now any) (merged any, clash []string) {
	switch {
	case reflect.DeepEqual(before, after):
		return now, nil
	case reflect.DeepEqual(before, now) || reflect.DeepEqual(after, now):
		return after, nil
	}
	was, _ := before.(map[string]any)
	wanted, wantsMap := after.(map[string]any)
	is, isMap := now.(map[string]any)
	if !wantsMap || !isMap {
		return nil, []string{}
	}
	fields := maps.Clone(is)
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(was)), slices.Sorted(maps.Keys(wanted))) {
		value, clash := rebase(was[name], wanted[name], is[name])
		if clash != nil {
			return nil, append([]string{name}, clash...)
		}
		if value != nil {
			fields[name] = value
		} else if is[name] != nil {
			delete(fields, name)
		}
	}
	return fields, nil
}

func diff(before, after registry.Value, hide bool) (string, error) {
	old, oldErr := before.JSON()
	edited, editedErr := after.JSON()
	err := errors.Join(oldErr, editedErr)
	if err == nil && hide {
		old, edited, _, err = rewriteSecret(old, edited, hideValues)
	}
	if err != nil {
		return "", err
	}
	old, oldErr = toYAML(old)
	edited, editedErr = toYAML(edited)
	return udiff.Unified("stored", "edited", string(old), string(edited)), errors.Join(oldErr, editedErr)
}
