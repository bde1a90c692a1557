//go:build e2e

package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	leaseKey  = "/registry/leases/kube-system/kube-controller-manager"
	volumeKey = "/registry/persistentvolumes/disk"
	claimKey  = "/registry/persistentvolumeclaims/shop/disk"
)

func (c *cluster) object(kind, uid, fields string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":%q,"metadata":{"uid":%q},"write":%q%s}`, kind, uid, c.unique(), fields)
}

// uidFor keeps the UID of an object that exists.
func (c *cluster) uidFor(before write) string {
	if _, rest, exists := strings.Cut(before.value, `"uid":"`); exists {
		uid, _, _ := strings.Cut(rest, `"`)
		return uid
	}
	return c.unique()
}

func guarded(ctx context.Context, client *clientv3.Client, w write, before int64) (*clientv3.TxnResponse, error) {
	op := clientv3.OpPut(w.key, w.value)
	if w.value == "" {
		op = clientv3.OpDelete(w.key)
	}
	return client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(w.key), "=", before)).Then(op).Else(clientv3.OpGet(w.key)).Commit()
}

// send writes as the API server does. There is one client, so a repeat that fails its compare shows that the first try was applied.
func (c *cluster) send(key string, value func(before write) string) {
	before := c.now()[key]
	w := write{key: key, value: value(before)}
	c.retry(func(ctx context.Context, client *clientv3.Client) error {
		reply, err := guarded(ctx, client, w, before.revision)
		if err == nil {
			w.revision = reply.Header.Revision
		}
		return err
	})
	c.told(w)
}

func (c *cluster) told(writes ...write) {
	c.t.Helper()
	if revision := writes[0].revision; revision != c.revision+1 {
		c.t.Fatalf("the model is at revision %d, and etcd has answered with %d", c.revision, revision)
	}
	c.revision++
	c.writes = append(c.writes, writes...)
}

func (c *cluster) renew() {
	c.clock = c.clock.Add(2*time.Second + time.Duration(c.IntN(5000))*time.Microsecond)
	c.send(leaseKey, func(before write) string {
		return fmt.Sprintf(`{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"uid":%q},"spec":{"holderIdentity":%q,"renewTime":%q}}`,
			c.uidFor(before), c.holder, c.clock.Format("2006-01-02T15:04:05.000000Z07:00"))
	})
}

func (c *cluster) putSecret(key string) {
	// A large value spans pages of the database that have no header.
	size := []int{10, 40, 100, 9000}[min(c.IntN(40)/13, 3)]
	c.send(key, func(before write) string {
		return c.object("Secret", c.uidFor(before), fmt.Sprintf(`,"padding":%q`, strings.Repeat("x", size)))
	})
}

func (c *cluster) touchVolume() {
	c.send(volumeKey, func(before write) string {
		return c.object("PersistentVolume", c.uidFor(before), `,"spec":{"persistentVolumeReclaimPolicy":"Delete"}`)
	})
}

// work is some seconds of a control plane.
func (c *cluster) work() {
	for n := range 40 + c.IntN(40) {
		key := fmt.Sprintf("/registry/secrets/ns%d/s%d", c.IntN(6), c.IntN(20))
		switch _, exists := c.now()[key]; {
		case n%4 == 0:
			if c.renew(); c.meanwhile != nil {
				c.meanwhile(c)
			}
		case exists && c.IntN(3) == 0:
			c.send(key, func(write) string { return "" })
		default:
			c.putSecret(key)
		}
	}
	c.touchVolume()
}

// deleteRange is `etcdctl del --prefix`.
func (c *cluster) deleteRange() {
	prefix := fmt.Sprintf("/registry/secrets/ns%d/", c.IntN(6))
	c.putSecret(prefix + "newest")
	var deletions []write
	for _, key := range slices.Sorted(maps.Keys(c.now())) {
		if strings.HasPrefix(key, prefix) {
			deletions = append(deletions, write{key: key, revision: c.revision + 1, inRange: true})
		}
	}
	c.retry(func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Delete(ctx, prefix, clientv3.WithPrefix())
		return err
	})
	c.told(deletions...)
	c.step("deleted %s at revision %d", prefix, c.revision)
}

// try sends a request that etcd may refuse, and then looks at whether it wrote.
func (c *cluster) try(op func(key, value string) clientv3.Op) {
	w := write{key: "/registry/secrets/tried/" + c.unique(), value: c.object("Secret", c.unique(), "")}
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	_, err := c.running()[0].client.Do(ctx, op(w.key, w.value))
	c.must(ctx.Err())
	c.step("a write under an alarm gave %v", err)
	if err == nil {
		w.revision = c.revision + 1
		c.told(w)
	}
}

// sendUnanswered leaves new keys in the log of a leader that has no quorum.
func (c *cluster) sendUnanswered(leader *member) {
	for range 3 + c.IntN(10) {
		w := write{key: "/registry/secrets/unanswered/" + c.unique(), value: c.object("Secret", c.unique(), "")}
		ctx, cancel := context.WithTimeout(c.t.Context(), 15*time.Millisecond)
		_, err := guarded(ctx, leader.client, w, 0)
		cancel()
		if err == nil {
			c.must(errors.New("a write was acknowledged without a quorum"))
		}
		c.unanswered = append(c.unanswered, w)
	}
}

// resolve learns from a cluster that has a quorum again what became of the writes that were in flight.
func (c *cluster) resolve() {
	var reply *clientv3.GetResponse
	c.retry(func(ctx context.Context, client *clientv3.Client) (err error) {
		reply, err = client.Get(ctx, "/registry/secrets/unanswered/", clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend))
		return err
	})
	for _, kv := range reply.Kvs {
		if kv.ModRevision > c.revision {
			c.told(write{key: string(kv.Key), value: string(kv.Value), revision: kv.ModRevision})
		}
	}
	now := c.now()
	c.discarded = append(c.discarded, slices.DeleteFunc(c.unanswered, func(w write) bool { return now[w.key].value == w.value })...)
	c.unanswered = nil
}

func (c *cluster) compact(andDefragment bool) {
	c.renew()
	c.retry(func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Compact(ctx, c.revision, clientv3.WithCompactPhysical())
		if err != nil && !strings.Contains(err.Error(), "has been compacted") {
			return err
		} else if andDefragment {
			_, err = client.Defragment(ctx, client.Endpoints()[0])
			return err
		}
		return nil
	})
	c.step("compacted at revision %d", c.revision)
}
