package cluster

import "github.com/etcdrescue/etcdrescue/etcdstore/registry"

// sealing is all that a locked value tells of how it was encrypted.
type sealing struct {
	resource          registry.Resource
	provider, keyName string
}

func sealingOf(o *Object) sealing {
	locked := o.Lock()
	return sealing{o.Resource, locked.Provider, locked.KeyName}
}

func (x *Index) addSealed(o *Object) {
	how := sealingOf(o)
	if oldest := x.oldestSealed[how]; oldest == nil || o.ModRevision < oldest.ModRevision {
		x.oldestSealed[how] = o
	}
}

// OldestSealedLike finds the locked value that was written first, of those with the resource, provider and key name of o.
// It is nil if there is none, or if o is not locked. o may be from another index.
func (x *Index) OldestSealedLike(o *Object) *Object {
	if o.Lock() == nil {
		return nil
	}
	return x.oldestSealed[sealingOf(o)]
}
