package plan

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Change is one write.
type Change struct {
	Action backup.Action
	Key    string
	// UID identifies the object that is deleted or updated, or else the one that is created. See [Identity].
	UID types.UID
	// ModRevision is the revision that the key must still be at, or 0 if it must be absent.
	ModRevision int64
	Value       []byte
	Lease       int64
	// Edit says what kind of update this is. It is empty for one that overwrites a readable object.
	Edit EditName
	// Hash is the SHA-256 of what is written, unencrypted: of the whole value or, where only a part changes, of the edit.
	Hash string
	// Relies lists the volumes that a guard looked at, which must not change either.
	Relies []etcdstore.Guard
	// Ownerless is set if the object's owners are already gone.
	Ownerless bool
	// Whole is set if Value lacks the object's owner references, which a later plan puts back. It is the value with them, and
	// the one that Hash is of.
	Whole []byte

	// rewrite, if set, computes Value from the key's current value, so that the change can be made again on a newer version.
	rewrite func(registry.Value) (registry.Value, error)
	// over is the value that rewrite was given. Few changes have one, and a plan may have very many changes.
	over *registry.Value
	// overwrites is set if Value is to replace the object whatever has been written to it.
	overwrites bool
	// summary is the index's form of the object that is deleted or, if the planner has decoded it already, of Value.
	summary *cluster.Object
}

// Final is the value that the key is meant to end up with.
func (c Change) Final() []byte {
	if c.Whole != nil {
		return c.Whole
	}
	return c.Value
}

// EditName says what an update does. Saved plans hold these names, so they never change.
type EditName string

const (
	editClearDeletion   EditName = "clear-deletion"
	editRemoveFinalizer EditName = "remove-finalizer"
	editRemoveOwners    EditName = "remove-owners"
	editRetain          EditName = "retain"
	editPatch           EditName = "patch"
	// MarkDeletion begins a deletion, as the API server does for an object that cannot go at once.
	MarkDeletion EditName = "mark-deletion"
	// Attach puts back the owner references of an object that returned without them.
	Attach EditName = "attach"
	// ReplaceUnreadable puts a whole value in place of one that cannot be read.
	ReplaceUnreadable EditName = "replace-unreadable"
)

// partialEdit is a change to part of an object, which can be made again on a newer version of it.
type partialEdit struct {
	name EditName
	// detail goes into the change's Hash, to distinguish two edits of the same name.
	detail []byte
	apply  func(registry.Value) (registry.Value, error)
}

// wireEdit changes the stored bytes without decoding them, and so keeps fields that this build does not know.
func wireEdit(name EditName, detail string, edits ...registry.Edit) partialEdit {
	return partialEdit{name, []byte(detail), func(value registry.Value) (registry.Value, error) { return value.Edit(edits...) }}
}

func hash(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		sum.Write(part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// update plans an edit of an object. It keeps the lease, and encrypts as the API server would.
func (b *builder) update(ctx context.Context, o *cluster.Object, edit partialEdit) (Change, error) {
	kv, err := stored(ctx, b.Store, o.Key)
	if err != nil {
		return Change{}, err
	}
	return b.updateOver(ctx, o, kv, edit)
}

// updateOver is update for a caller that has read the object already.
func (b *builder) updateOver(ctx context.Context, o *cluster.Object, kv etcdstore.KeyValue, edit partialEdit) (Change, error) {
	if o.Fault != nil {
		return Change{}, fmt.Errorf("%s must be changed, but cannot be read: %w", b.Name(o.Key), o.Fault.Err)
	}
	change := Change{Action: backup.Update, Key: o.Key, UID: Identity(o), Edit: edit.name, Hash: hash([]byte(edit.name), edit.detail), rewrite: edit.apply}
	return change.against(ctx, b.Store, kv)
}

// against gives the change as it must be written over one version of its key.
func (c Change) against(ctx context.Context, store *registry.Store, kv etcdstore.KeyValue) (Change, error) {
	if c.ModRevision = kv.ModRevision; c.rewrite == nil {
		return c, nil
	}
	value, err := valueOf(ctx, store, kv)
	if err != nil {
		return c, err
	}
	c.over = new(value)
	if value, err = c.rewrite(value); err != nil {
		return c, fmt.Errorf("editing %s: %w", c.Key, err)
	}
	ref, _ := store.Layout.Parse(c.Key)
	if err := value.Validate(ref.Resource); err != nil {
		return c, fmt.Errorf("the API server could not decode the new value of %s: %w", c.Key, err)
	}
	c.Lease = kv.Lease
	c.Value, err = store.Seal(ctx, c.Key, value)
	return c, err
}

// Rebase gives the same change for a newer version of its key. That is far quicker than planning again, and so can fit between two
// writes to a busy object. It reports false if the newer version differs from the one in index in anything that a guard looks at:
// only a new plan can then tell what to do.
func (c Change) Rebase(ctx context.Context, index *cluster.Index, newer etcdstore.KeyValue) (Change, bool) {
	planned := index.Get(c.Key)
	if planned == nil || (c.Action != backup.Delete && c.rewrite == nil && !c.overwrites) || !planned.Alike(cluster.Read(ctx, index.Store, newer)) {
		return c, false
	}
	rebased, err := c.against(ctx, index.Store, newer)
	return rebased, err == nil
}
