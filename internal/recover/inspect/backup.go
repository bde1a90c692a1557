package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// ErrKeysDoNotOpen means that a backup has values which the given encryption keys cannot decrypt.
var ErrKeysDoNotOpen = errors.New("the encryption keys do not open it")

// Provenance says which cluster a backup is of, and when it was taken.
type Provenance struct {
	// Cluster is the UID of kube-system, or empty.
	Cluster types.UID `json:"cluster,omitempty"`
	// Time is the control plane's last sign of life in it, which copying the file does not change. It is zero if nothing tells.
	Time time.Time `json:"time,omitzero"`
	// KeysProved is set if the store had encryption keys, and they opened every encrypted value.
	KeysProved bool `json:"keysProved,omitempty"`
}

// ReadProvenance reads a few keys of a backup. If the store has encryption keys, it reads them all.
func ReadProvenance(ctx context.Context, store *registry.Store) (Provenance, error) {
	index, err := cluster.LoadControlPlane(ctx, store)
	if err != nil {
		return Provenance{}, err
	}
	if store.Cipher != nil || index.Clock.Estimated {
		if index, err = cluster.Load(ctx, store); errors.Is(err, cluster.ErrNoKeys) && store.Cipher == nil {
			return Provenance{}, nil
		} else if err != nil {
			return Provenance{}, err
		}
	}
	p := Provenance{Time: index.Clock.Heartbeat, KeysProved: store.Cipher != nil}
	if locked := cluster.Where(index.Objects(), func(o *cluster.Object) bool { return o.Is(cluster.Locked) }); p.KeysProved && len(locked) > 0 {
		return Provenance{}, fmt.Errorf("%w: %s stay locked, such as %s: %w", ErrKeysDoNotOpen, cluster.Tally(locked), locked[0].Key, locked[0].Fault.Err)
	}
	kv, err := store.Get(ctx, index.Key(cluster.NamespaceRef("kube-system")))
	if kv != nil {
		p.Cluster = cluster.Read(ctx, store, *kv).UID
	}
	return p, err
}
