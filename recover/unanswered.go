package recover

import (
	"bytes"
	"context"
	"errors"
	"sort"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// writeOutcome is what became of a write that etcd never answered.
type writeOutcome int

const (
	// pending means that the write has not been applied, but may still be: its key is in the state that it expects.
	pending writeOutcome = iota
	// landed means that the write was applied.
	landed
	// overtaken means that the write can no longer be applied, because another writer came first.
	overtaken
	// unknowable means that only etcd's history could tell, and that has been compacted.
	unknowable
)

// ledger is what a run has changed, for its outcome record.
type ledger struct {
	made []audit.Transaction
	// unsure lists the keys of writes whose outcome is unknowable.
	unsure []string
	// unanswered holds the writes that are pending.
	unanswered []plan.Change
}

func (l *ledger) noteOutcome(change plan.Change, verdict writeOutcome, revision int64) {
	switch verdict {
	case unknowable:
		l.unsure = append(l.unsure, change.Key)
	case landed:
		if len(l.made) == 0 || l.made[len(l.made)-1].Revision != revision {
			l.made = append(l.made, audit.Transaction{Revision: revision})
		}
		last := &l.made[len(l.made)-1]
		last.Changes = append(last.Changes, audit.Change{Action: string(change.Action), Key: change.Key})
	}
}

// unsureKeys lists every key that may or may not have been changed.
func (l *ledger) unsureKeys() []string {
	keys := l.unsure[:len(l.unsure):len(l.unsure)]
	for _, change := range l.unanswered {
		keys = append(keys, change.Key)
	}
	return keys
}

// judgeWrite works out what became of a write that was sent after the revision since, from what its key holds now. For one that
// landed, it also gives the revision, or 0 if that cannot be told.
func (p *planner) judgeWrite(ctx context.Context, change plan.Change, now *etcdstore.KeyValue, since int64) (writeOutcome, int64, error) {
	switch current := p.index.Get(change.Key); {
	case asExpected(change, now):
		return pending, 0, nil
	case change.Action == backup.Delete && (now == nil || now.CreateRevision > change.ModRevision):
		return landed, 0, nil
	case change.Action == backup.Delete:
		return overtaken, 0, nil
	case change.Action == backup.Create && (bytes.Equal(now.Value, change.Value) || (change.UID != "" && current != nil && current.UID == change.UID)):
		return landed, now.CreateRevision, nil
	case now != nil && bytes.Equal(now.Value, change.Value):
		return landed, now.ModRevision, nil
	}
	return p.judgeWriteInHistory(ctx, change, max(since, change.ModRevision))
}

// asExpected reports whether a key is in the state that a change compares it with.
func asExpected(change plan.Change, kv *etcdstore.KeyValue) bool {
	if kv == nil {
		return change.ModRevision == 0
	}
	return kv.ModRevision == change.ModRevision
}

// judgeWriteInHistory bisects etcd's history for the first write to a key after the state that a change expected. Only that write
// can be ours, because the transaction compares the key's mod revision.
func (p *planner) judgeWriteInHistory(ctx context.Context, change plan.Change, since int64) (writeOutcome, int64, error) {
	var first *etcdstore.KeyValue
	var compacted int64
	var failure error
	steps := sort.Search(int(p.index.Store.Revision()-since), func(i int) bool {
		revision := since + 1 + int64(i)
		kv, err := p.keyAt(ctx, change.Key, revision)
		switch {
		case errors.Is(err, etcdstore.ErrCompacted):
			compacted = max(compacted, revision)
			return false
		case err != nil:
			failure = err
		case asExpected(change, kv):
			return false
		}
		first = kv
		return true
	})
	switch {
	case failure != nil:
		return pending, 0, failure
	case first != nil && bytes.Equal(first.Value, change.Value):
		return landed, first.ModRevision, nil
	case compacted == since+int64(steps):
		return unknowable, 0, nil
	}
	return overtaken, 0, nil
}

func (p *planner) keyAt(ctx context.Context, key string, revision int64) (*etcdstore.KeyValue, error) {
	view, err := p.store.Source.View(ctx, revision)
	if err != nil {
		return nil, err
	}
	return view.Get(ctx, key)
}

// resolveUnanswered learns what it can of the writes that got no answer.
func (o *operation) resolveUnanswered(ctx context.Context) error {
	var still []plan.Change
	for i, change := range o.unanswered {
		if write, known := o.landed[change.Key]; known && write.lastOver == change.ModRevision {
			continue // it was sent again, and only one of the two can have been applied
		}
		now, err := o.index.Store.Get(ctx, change.Key)
		verdict, revision := pending, int64(0)
		if err == nil {
			verdict, revision, err = o.judgeWrite(ctx, change, now, o.startRevision)
		}
		switch {
		case err != nil:
			o.unanswered = append(still, o.unanswered[i:]...)
			return err
		case verdict == pending:
			still = append(still, change)
		case verdict == landed:
			o.applied(change, revision)
		default:
			o.noteOutcome(change, verdict, 0)
		}
	}
	o.unanswered = still
	return nil
}
