package plan

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

// pageSize is the unit in which etcd's database grows.
const pageSize = 4096

// canPut reports whether etcd would take a value of that size at a key. A file has no limit to ask for.
func (b *builder) canPut(ctx context.Context, key string, size int) (bool, error) {
	limits, known := b.Store.Source.(etcdstore.Limits)
	if !known {
		return true, nil
	}
	return limits.CanPut(ctx, key, size)
}

// guardSizes objects to a value that etcd would not take, be it now or when an undo puts it back.
func (b *builder) guardSizes(ctx context.Context) error {
	const limit = "more than etcd takes in one request (--max-request-bytes)"
	for _, change := range b.plan.Changes() {
		fits, err := b.canPut(ctx, change.Key, len(change.Value))
		if err != nil {
			return err
		} else if !fits {
			b.addFirmObjection(TooLarge, change.Key, "the new value of %s has %s, which is %s", change.Key, amount.Size(len(change.Value)), limit)
		}
		old := b.Get(change.Key)
		if old == nil {
			continue
		}
		if fits, err = b.canPut(ctx, change.Key, old.Size-len(old.Key)); err != nil {
			return err
		} else if !fits && b.addObjection(TooLarge, change.Key, "undo could not put %s back: it has %s, which is %s", change.Key, amount.Size(old.Size), limit) {
			b.addIrreversible(effectTooLarge, change.Key, "%s is backed up, but is too large to return until etcd's --max-request-bytes is raised.", b.Name(change.Key))
		}
	}
	return nil
}

// dropTooLarge leaves out what cannot return, so that accepting the objection lets the rest return.
func (c *restoreSet) dropTooLarge(ctx context.Context) error {
	for _, r := range c.sorted() {
		fits, err := c.canPut(ctx, r.Key, len(r.value))
		if err != nil {
			return err
		}
		if fits {
			continue
		}
		delete(c.returning, r.Key)
		if c.addObjection(TooLarge, r.Key, "%s has %s, which is more than etcd takes in one request. Raise its --max-request-bytes; accepting skips the key",
			r.Key, amount.Size(len(r.value))) {
			c.skip(r.Key, "it is too large for this etcd")
		}
	}
	return nil
}

// guardQuota objects to a plan that would raise NOSPACE, which stops every write in the cluster. It checks only before the first
// write: afterwards the database's size includes the operation's own writes, and stopping would leave the job half done.
func (b *builder) guardQuota(ctx context.Context) error {
	limits, known := b.Store.Source.(etcdstore.Limits)
	puts := slices.DeleteFunc(b.plan.Changes(), func(c Change) bool { return c.Action == backup.Delete })
	if !known || len(puts) == 0 || b.writing || slices.Contains(b.Status.Alarms, etcdstore.AlarmNoSpace) {
		return nil
	}
	var needed, txnSize int64
	largest := puts[0]
	for _, change := range puts {
		size := int64(len(change.Key) + len(change.Value))
		needed, txnSize = needed+diskSize(size), min(txnSize+size, etcdstore.MaxTxnBytes)
		if len(change.Value) > len(largest.Value) {
			largest = change
		}
	}
	// etcd compares the file's size plus each transaction with the quota, and fills free pages before the file grows.
	peak := max(b.Status.Size+max(txnSize, int64(len(largest.Value))), b.Status.SizeInUse+needed)
	quota, err := limits.Quota(ctx)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil && b.Status.Size <= etcdstore.DefaultQuota && peak > etcdstore.DefaultQuota:
		b.addObjection(Quota, largest.Key, "the plan needs about %s, and etcd has used %s: if it has its default quota of %s, NOSPACE would stop every write in the cluster. "+
			"The quota could not be read: %v", amount.Size(needed), amount.Size(b.Status.Size), amount.Size(etcdstore.DefaultQuota), err)
	case err == nil && quota > 0 && peak > quota:
		b.addObjection(Quota, largest.Key, "the plan needs about %s, and etcd has used %s of its quota of %s: NOSPACE would stop every write in the cluster. "+
			"The largest key is %s, with %s. First run free-space, or raise --quota-backend-bytes",
			amount.Size(needed), amount.Size(b.Status.Size), amount.Size(quota), largest.Key, amount.Size(len(largest.Value)))
	}
	return nil
}

// diskSize estimates what a key and its value take in the database, whose pages are seldom full.
func diskSize(size int64) int64 {
	const rowOverhead = 64
	size += rowOverhead
	return size + min(size/2, pageSize)
}

// sayTransactionLimit says what is lost on kine, where a transaction holds only one key.
func (b *builder) sayTransactionLimit() {
	if b.Status.MaxTxnWrites != 1 {
		return
	}
	changes := b.plan.Changes()
	if len(changes) > 1 {
		b.say("kine writes one key at a time, so controllers see the keys of a stage change one by one.")
	}
	if slices.ContainsFunc(changes, func(c Change) bool { return len(c.Relies) > 0 }) {
		b.say("The volumes that the guards looked at are checked just before each write, and not within it.")
	}
}
