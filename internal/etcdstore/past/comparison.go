package past

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/replay"
)

var errForeign = errors.New("it is of another cluster, a clone, or a history that a restore abandoned")

// comparison is what two records show of each other.
type comparison struct {
	read func(etcdstore.KeyValue) (registry.Value, error)
	// onKine means that versions and leases tell nothing, as kine stores neither as etcd does.
	onKine bool

	// same is the newest write that both hold, and that could not have been made twice.
	same int64
	// renewed is the newest renewal of a leader's Lease in the earlier record whose holder went on renewing in the later.
	// A holder is one process, which a restore or a clone does not take along.
	renewed int64
	// sameWrites counts the puts that both hold, of any kind.
	sameWrites int
	conflicts  []conflict
}

// conflict is a key on which two records cannot both be right. If they forked, they did so before the revision.
type conflict struct {
	key      string
	revision int64
}

func (p *Past) newComparison(ctx context.Context) *comparison {
	return &comparison{onKine: p.onKine, read: func(kv etcdstore.KeyValue) (registry.Value, error) { return p.readValue(ctx, kv) }}
}

// shared is the revision up to which the two have one history. It means nothing if they have forked.
func (c *comparison) shared() int64 { return max(c.same, c.renewed) }

// fork gives errForeign if the two are of different histories. A conflict that is older than a write which
// they share is no fork, as histories never join again. It is damage to one of them.
func (c *comparison) fork() error {
	var first *conflict
	for i, found := range c.conflicts {
		if found.revision > c.same && (first == nil || found.revision < first.revision) {
			first = &c.conflicts[i]
		}
	}
	switch {
	case first == nil:
		return nil
	case c.same > 0:
		return fmt.Errorf("%w: they agree up to revision %d, and differ on %q at revision %d", errForeign, c.same, first.key, first.revision)
	}
	return fmt.Errorf("%w: they differ on %q at revision %d", errForeign, first.key, first.revision)
}

// describeConflicts completes "they differ on ...".
func (c *comparison) describeConflicts() string {
	text := fmt.Sprintf("%q at revision %d", c.conflicts[0].key, c.conflicts[0].revision)
	if more := len(c.conflicts) - 1; more > 0 {
		text += fmt.Sprintf(", and %d more", more)
	}
	return text
}

func (c *comparison) differ(key string, revision int64) {
	if n := len(c.conflicts); n == 0 || c.conflicts[n-1].key != key {
		c.conflicts = append(c.conflicts, conflict{key, revision})
	}
}

// states compares two views, key by key. The file's keys are held in memory, and the other is walked once.
func (c *comparison) states(ctx context.Context, file, other etcdstore.View) error {
	var kvs []etcdstore.KeyValue
	if err := file.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		kvs = append(kvs, kv)
		return nil
	}); err != nil {
		return err
	}
	at, sameRevision := min(file.Revision(), other.Revision()), file.Revision() == other.Revision()
	pair := func(inFile, inOther *etcdstore.KeyValue) {
		if file.Revision() > at {
			inFile, inOther = inOther, inFile
		}
		c.keyStates(inFile, inOther, at, sameRevision)
	}
	err := other.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		for ; len(kvs) > 0 && kvs[0].Key < kv.Key; kvs = kvs[1:] {
			pair(&kvs[0], nil)
		}
		if len(kvs) == 0 || kvs[0].Key != kv.Key {
			pair(nil, &kv)
			return nil
		}
		pair(&kvs[0], &kv)
		kvs = kvs[1:]
		return nil
	})
	for i := range kvs {
		pair(&kvs[i], nil)
	}
	return err
}

// keyStates compares a key as it was at a revision with the key as it was then or later. One of them may be nil.
func (c *comparison) keyStates(earlier, later *etcdstore.KeyValue, at int64, sameRevision bool) {
	if c.onKine && earlier != nil {
		known := *earlier
		known.Version = 0
		if later != nil {
			known.Lease = later.Lease
		}
		earlier = &known
	}
	switch {
	case later == nil:
		if sameRevision {
			c.differ(earlier.Key, at)
		}
	case later.CreateRevision > at:
	case earlier == nil:
		c.differ(later.Key, at)
	case later.ModRevision > at:
		c.lifetime(*earlier, *later, later.ModRevision)
	case earlier.ModRevision == later.ModRevision && isSameWrite(*earlier, *later):
		c.sameWrite(*later, later.ModRevision)
	default:
		c.differ(later.Key, max(earlier.ModRevision, later.ModRevision))
	}
}

// isSameWrite compares all but the mod revisions, and what a WAL does not tell.
func isSameWrite(a, b etcdstore.KeyValue) bool {
	return bytes.Equal(a.Value, b.Value) && a.Lease == b.Lease && mayEqual(a.CreateRevision, b.CreateRevision) && mayEqual(a.Version, b.Version)
}

func mayEqual(a, b int64) bool { return a == b || a == 0 || b == 0 }

func (c *comparison) sameWrite(kv etcdstore.KeyValue, revision int64) {
	c.sameWrites++
	if revision > c.same && c.isUnrepeatable(kv) {
		c.same = revision
	}
}

// isUnrepeatable reports whether a write has a random nonce, a new UID or a time in microseconds. Two clones that
// run the same script can make any other write alike, at the same revision.
func (c *comparison) isUnrepeatable(kv etcdstore.KeyValue) bool {
	if _, _, encrypted := registry.EncryptedWith(kv.Value); encrypted {
		return true
	}
	if kv.CreateRevision == kv.ModRevision && uidOf(kv) != "" {
		return true
	}
	return strings.Contains(kv.Key, "/leases/") && c.leaseOf(kv).RenewTime != nil
}

// lifetime compares two states of a key that was not deleted between them. A conflict is dated at a revision.
func (c *comparison) lifetime(earlier, later etcdstore.KeyValue, revision int64) {
	// In snapshots that were saved from kine, every version may be 1.
	versionFell := later.Version != 0 && later.Version < earlier.Version
	if !mayEqual(earlier.CreateRevision, later.CreateRevision) || versionFell {
		c.differ(later.Key, revision)
		return
	}
	heartbeat := isHeartbeat(later.Key)
	created := min(earlier.CreateRevision, later.CreateRevision)
	if !heartbeat && created <= c.same {
		return
	}
	before, after := uidOf(earlier), uidOf(later)
	switch {
	case before == "" || after == "":
	case before == after:
		c.same = max(c.same, created)
	case heartbeat: // Every cluster has these keys, and no restore of single objects replaces them.
		c.differ(later.Key, revision)
	}
	if isLeaderLease(later.Key) && isOneHolder(c.leaseOf(earlier), c.leaseOf(later)) {
		c.renewed = max(c.renewed, earlier.ModRevision)
	}
}

// uidOf is empty for a value that is encrypted, or no API object.
func uidOf(kv etcdstore.KeyValue) types.UID {
	value, err := registry.ParseValue(kv.Value)
	if err != nil {
		return ""
	}
	meta, _ := value.Meta()
	return meta.UID
}

// leaseOf is empty for a value that is no Lease.
func (c *comparison) leaseOf(kv etcdstore.KeyValue) coordinationv1.LeaseSpec {
	var lease coordinationv1.Lease
	if value, err := c.read(kv); err != nil || value.Into(&lease) != nil {
		return coordinationv1.LeaseSpec{}
	}
	return lease.Spec
}

// isLeaderLease leaves out the API servers' own Leases, as an API server outlives any outage of etcd. A leader exits within seconds.
func isLeaderLease(key string) bool {
	return strings.HasSuffix(key, "/leases/kube-system/kube-controller-manager") || strings.HasSuffix(key, "/leases/kube-system/kube-scheduler")
}

func isOneHolder(earlier, later coordinationv1.LeaseSpec) bool {
	if earlier.HolderIdentity == nil || later.HolderIdentity == nil || earlier.RenewTime == nil || later.RenewTime == nil {
		return false
	}
	return *earlier.HolderIdentity != "" && *earlier.HolderIdentity == *later.HolderIdentity &&
		earlier.AcquireTime.Equal(later.AcquireTime) && earlier.RenewTime.Before(later.RenewTime)
}

// changes compares a stretch with every key of a view.
func (c *comparison) changes(ctx context.Context, s *stretch, view etcdstore.View) error {
	keys := s.keysIn(etcdstore.Span{})
	err := view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		for ; len(keys) > 0 && keys[0] <= kv.Key; keys = keys[1:] {
			if keys[0] != kv.Key {
				c.absentKey(s, keys[0], view.Revision())
			}
		}
		c.presentKey(s, kv, view.Revision())
		return nil
	})
	for _, key := range keys {
		c.absentKey(s, key, view.Revision())
	}
	return err
}

// lastChanges is changes for only the keys that the stretch changed last. That is mostly proof enough, and spares live etcd a walk.
func (c *comparison) lastChanges(ctx context.Context, s *stretch, view etcdstore.View) error {
	const mostKeys = 128
	asked := map[string]bool{}
	for _, change := range slices.Backward(s.Changes[:s.search(view.Revision())]) {
		if len(asked) == mostKeys {
			break
		} else if asked[change.Key] {
			continue
		}
		asked[change.Key] = true
		kv, err := view.Get(ctx, change.Key)
		if err != nil {
			return err
		}
		if kv == nil {
			c.absentKey(s, change.Key, view.Revision())
		} else {
			c.presentKey(s, *kv, view.Revision())
		}
	}
	return nil
}

// goOnAlike extends the proof past the newest shared write, for as long as the view shows each next change at its very revision.
func (c *comparison) goOnAlike(ctx context.Context, s *stretch, view etcdstore.View) error {
	const mostKeys = 128
	if c.same == 0 || len(c.conflicts) > 0 {
		return nil
	}
	changes := s.Changes[s.search(c.same):]
	for i, change := range changes[:min(len(changes), mostKeys)] {
		if !change.Proved || change.ModRevision > min(c.same+1, view.Revision()) {
			break
		}
		kv, err := view.Get(ctx, change.Key)
		if err != nil {
			return err
		}
		// A key's absence does not say when it went, unless no other revision is left.
		alike := change.Deleted && kv == nil && view.Revision() == change.ModRevision
		if !change.Deleted && kv != nil {
			alike = kv.ModRevision == change.ModRevision && isSameWrite(*kv, change.KeyValue)
		}
		if !alike {
			break
		}
		if i == len(changes)-1 || changes[i+1].ModRevision > change.ModRevision {
			c.same = change.ModRevision
		}
	}
	return nil
}

// absentKey compares a stretch with a view, at a revision, that lacks a key.
func (c *comparison) absentKey(s *stretch, key string, at int64) {
	last, next := s.around(key, at)
	switch {
	case last != nil && !last.Deleted && s.settles(last, next, at):
		c.differ(key, at)
	case next != nil && next.Proved && next.Previous > 0 && next.Previous <= at:
		c.differ(key, next.ModRevision)
	}
}

// presentKey compares a stretch with a key of a view at a revision.
func (c *comparison) presentKey(s *stretch, kv etcdstore.KeyValue, at int64) {
	if put := s.putOf(kv); put != nil {
		c.sameWrite(kv, min(kv.ModRevision, put.ModRevision))
	} else if s.Began < kv.ModRevision && kv.ModRevision <= s.Reached {
		c.differ(kv.Key, kv.ModRevision)
	}
	last, next := s.around(kv.Key, at)
	switch {
	case last == nil || !last.Proved || kv.CreateRevision > last.ModRevision:
	case last.Deleted || kv.ModRevision < last.ModRevision:
		c.differ(kv.Key, last.ModRevision)
	case kv.ModRevision > last.ModRevision:
		c.lifetime(last.KeyValue, kv, kv.ModRevision)
	}
	switch {
	case next == nil || next.Previous <= 0 || next.Earliest <= at:
	case next.Proved && next.Previous <= at && next.Previous != kv.ModRevision:
		c.differ(kv.Key, next.ModRevision)
	case !next.Deleted && (next.Previous <= at || isHeartbeat(kv.Key)) && (next.Proved || isHeartbeat(kv.Key)):
		c.lifetime(kv, withoutInherited(next, s), next.ModRevision)
	}
}

// withoutInherited drops the numbers that a replay took from its base, as they are no evidence of the log's own.
func withoutInherited(change *replay.Change, s *stretch) etcdstore.KeyValue {
	kv := change.KeyValue
	if s.base != nil && kv.CreateRevision <= s.After {
		kv.CreateRevision, kv.Version = 0, 0
	}
	return kv
}
