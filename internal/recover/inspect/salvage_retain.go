package inspect

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// erasable is a kind of object that stands for stored data, which a controller erases once it finds no claim to it.
type erasable struct {
	// segment follows the prefix in its keys.
	segment string
	// policy is the field of its spec that says so.
	policy string
	retain registry.Edit
}

var erasables = []erasable{
	{"/persistentvolumes/", "persistentVolumeReclaimPolicy", registry.RetainVolume()},
	{"/snapshot.storage.k8s.io/volumesnapshotcontents/", "deletionPolicy", registry.RetainSnapshot()},
	{"/groupsnapshot.storage.k8s.io/volumegroupsnapshotcontents/", "deletionPolicy", registry.RetainSnapshot()},
}

// retention is a salvage in which no data can be erased for the lack of a key.
type retention struct {
	etcdstore.View
	// retained now have the policy Retain. withheld could not be read, and so are left out.
	retained, withheld []string
}

// retainData protects every volume and snapshot, and not only those whose claim is missing: a claim that is
// there is collected if its owner is not, and one that is out of date may be from before it was bound.
// The edits get a revision of their own, so that the new cluster's history still agrees with the WAL that it came from.
func retainData(ctx context.Context, view etcdstore.View) (retention, error) {
	var r retention
	var events []etcdstore.Event
	err := view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		i := slices.IndexFunc(erasables, func(kind erasable) bool { return kind.matches(kv.Key) })
		if i < 0 {
			return nil
		}
		event := etcdstore.Event{KeyValue: kv}
		event.ModRevision, event.Version = view.Revision()+1, kv.Version+1
		switch retained, err := erasables[i].retained(kv.Value); {
		case err != nil:
			event.Deleted = true
			r.withheld = append(r.withheld, kv.Key)
		case retained == nil:
			return nil
		default:
			event.Value = retained
			r.retained = append(r.retained, kv.Key)
		}
		events = append(events, event)
		return nil
	})
	r.View = past.Next(view, events)
	return r, err
}

// matches reports whether a key is that of such an object, which has no namespace, under any prefix.
func (e erasable) matches(key string) bool {
	_, name, found := strings.Cut(key, e.segment)
	return found && !strings.Contains(name, "/")
}

// retained gives a value with the policy Retain, or nil if it has that already. It fails for one that is encrypted or damaged.
func (e erasable) retained(stored []byte) ([]byte, error) {
	value, err := registry.ParseValue(stored)
	if err != nil {
		return nil, err
	}
	object, err := value.Object()
	if err != nil {
		return nil, err
	}
	if policy, _, _ := unstructured.NestedString(object, "spec", e.policy); policy == "Retain" {
		return nil, nil
	}
	value, err = value.Edit(e.retain)
	return value.Bytes(), err
}
