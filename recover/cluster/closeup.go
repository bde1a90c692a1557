package cluster

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// CloseUp is detail about one object that the index has no room to keep for all of them.
type CloseUp struct {
	Key string
	// Pod is nil for any other object.
	Pod *corev1.Pod
	// Managers names the client that set each finalizer, where managedFields tell.
	Managers map[string]string
	// Outside is set for a key that exists outside the cluster's prefixes, where the index does not look.
	Outside *Object
}

// CloseUp reads a key again. Of one that is absent or cannot be read, it gives only the key.
func (x *Index) CloseUp(ctx context.Context, key string) (CloseUp, error) {
	c, o := CloseUp{Key: key}, x.Get(key)
	if _, isObject := x.Store.Layout.Parse(key); o == nil && !isObject {
		kv, err := x.Store.Get(ctx, key)
		if kv != nil {
			c.Outside = Read(ctx, x.Store, *kv)
		}
		return c, err
	}
	if o == nil || o.Fault != nil || !o.IsAPIObject() {
		return c, nil
	}
	kv, err := x.reread(ctx, o)
	if kv == nil {
		return c, err
	}
	value, err := x.Store.Read(ctx, *kv)
	if err != nil {
		return c, err
	}
	c.Managers = value.FinalizerManagers()
	if o.Pod() != nil {
		c.Pod = new(corev1.Pod)
		err = value.Into(c.Pod)
	}
	return c, err
}

// reread fetches an object's value at the index's revision. If that has been compacted, the newest value
// serves as long as the object has not changed; otherwise the error is [etcdstore.ErrCompacted].
func (x *Index) reread(ctx context.Context, o *Object) (*etcdstore.KeyValue, error) {
	kv, err := x.Store.Get(ctx, o.Key)
	if errors.Is(err, etcdstore.ErrCompacted) {
		if now, _ := getAt(ctx, x.Store, o.Key, 0); now != nil && now.ModRevision == o.ModRevision {
			return now, nil
		}
	}
	return kv, err
}
