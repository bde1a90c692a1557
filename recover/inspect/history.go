package inspect

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

// Action is what happened to a key.
type Action string

// The actions of a history.
const (
	// Kept is the state that compaction left, whose own history is gone.
	Kept      Action = "kept"
	Created   Action = "created"
	Recreated Action = "recreated"
	Updated   Action = "updated"
	Deleted   Action = "deleted"
)

// History is all that etcd still knows of one key.
type History struct {
	Key string `json:"key"`
	// Compacted is the revision up to which changes are forgotten, or 0.
	Compacted int64      `json:"compactedRevision"`
	Revisions []Revision `json:"revisions"`
}

// Revision is one write.
type Revision struct {
	Revision int64  `json:"revision"`
	Action   Action `json:"action"`
	// Version counts the writes since the key was created.
	Version int64     `json:"version,omitempty"`
	UID     types.UID `json:"uid,omitempty"`
	// Manager and Time are set if managedFields record the write.
	Manager string    `json:"manager,omitempty"`
	Time    time.Time `json:"time,omitzero"`
	// Owner manages the changed fields, where the write itself is not recorded.
	Owner  string  `json:"fieldOwner,omitempty"`
	Fields []Field `json:"fields,omitempty"`
	Note   string  `json:"note,omitempty"`
}

// KeyHistory lists a key's kept revisions, oldest first. It is empty for a key that etcd knows nothing of.
func KeyHistory(ctx context.Context, store *registry.Store, key string, showSecrets bool) (History, error) {
	history := History{Key: key, Revisions: []Revision{}}
	oldest, err := store.Source.Oldest(ctx)
	if err != nil {
		return history, err
	}
	if oldest > 1 {
		history.Compacted = oldest
	}
	var previous served.Object
	record := func(e etcdstore.Event) error {
		r, current := Revision{Revision: e.ModRevision, Action: Deleted}, served.Object{}
		if !e.Deleted {
			current = served.Read(ctx, store, e.KeyValue)
			r = describeWrite(previous, current, len(history.Revisions) > 0, showSecrets)
		}
		history.Revisions, previous = append(history.Revisions, r), current
		return nil
	}
	start, err := store.Source.View(ctx, oldest)
	if err != nil {
		return history, err
	}
	kv, err := start.Get(ctx, key)
	if kv != nil {
		err = record(etcdstore.Event{KeyValue: *kv})
	}
	if err == nil {
		err = store.History(ctx, etcdstore.Only(key), oldest, record)
	}
	return history, err
}

func describeWrite(previous, current served.Object, hadLife, showSecrets bool) Revision {
	r := Revision{Revision: current.Stored.ModRevision, Version: current.Stored.Version}
	if current.Err == nil {
		meta, _ := current.Value.Meta()
		r.UID = meta.UID
	} else if current.Ref.Name != "" {
		r.Note = whyOpaque("the value", current)
	}
	switch {
	case r.Version == 1:
		if r.Action = Created; hadLife {
			r.Action = Recreated
		}
		r.attribute(served.Object{}, current)
	case previous.Stored.Key == "":
		r.Action = Kept
	default:
		c := compare(previous, current, showSecrets)
		r.Action, r.Fields, r.Note = Updated, c.fields, c.note
		if previous.Err == nil {
			r.attribute(previous, current)
		}
	}
	return r
}
