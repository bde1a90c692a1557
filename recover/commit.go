package recover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const (
	// maxRebases limits the tries at one busy key before the run plans again, so that the guards never judge by old data for long.
	maxRebases = 10
	// maxRejected limits the keys that etcd may reject before the run stops. A few may just be too large or forbidden; more
	// suggest that this etcd user may change nothing.
	maxRejected = 20
)

var (
	// errIncomplete means that some of a stage was not written, and only a new plan can tell what to do about it.
	errIncomplete = errors.New("other writers changed keys of the stage")
	// errStageBlocked is errIncomplete where the rest of the stage depends on the missing change, and so must not be written.
	errStageBlocked = fmt.Errorf("%w, and the rest must wait", errIncomplete)
)

// noAnswerError is a call that failed without saying whether it had taken effect.
type noAnswerError struct{ cause error }

func (e *noAnswerError) Error() string { return "writing to etcd: " + e.cause.Error() }
func (e *noAnswerError) Unwrap() error { return e.cause }

// commitStage writes the changes in order, in as few transactions as possible.
func (o *operation) commitStage(ctx context.Context, stage []plan.Change) error {
	advance := o.step("writing to etcd")
	var batches [][]plan.Change
	for rest := stage; len(rest) > 0; rest = rest[len(batches[len(batches)-1]):] {
		batches = append(batches, rest[:batchSize(rest, o.index.Status.MaxTxnWrites)])
	}
	return o.commitEach(ctx, batches, func(done int) { advance(int64(done), int64(len(batches))) })
}

// commitEach commits the batches in order. It goes on after a change that cannot be made, so that one key does not hold up the
// rest, unless the rest depends on that change.
func (o *operation) commitEach(ctx context.Context, batches [][]plan.Change, advance func(done int)) error {
	var incomplete error
	for i, batch := range batches {
		err := ctx.Err()
		if err == nil {
			err = o.commitBatch(ctx, batch)
		}
		if errors.Is(err, errStageBlocked) || (err != nil && !errors.Is(err, errIncomplete)) {
			return err
		}
		incomplete = cmp.Or(incomplete, err)
		advance(i + 1)
	}
	return incomplete
}

// commitBatch makes one transaction's changes. When other writers have got to its keys first, it backs those up again
// and retries at once. When that does not help, it halves the batch until it finds the key that is in the way.
func (o *operation) commitBatch(ctx context.Context, batch []plan.Change) error {
	var incomplete error
	for try := 0; len(batch) > 0; try++ {
		err := o.commit(ctx, batch)
		rejected := errors.Is(err, etcdstore.ErrRejected)
		switch {
		case err == nil:
			return incomplete
		case !rejected && !errors.Is(err, etcdstore.ErrMismatch):
			return err
		case len(o.unanswered) > 0:
			return errStageBlocked // the other writer may be our own earlier try
		case len(batch) > 1 && (rejected || try > 0):
			err := o.commitEach(ctx, slices.Collect(slices.Chunk(batch, (len(batch)+1)/2)), func(int) {})
			if err != nil && !errors.Is(err, errIncomplete) {
				return err
			}
			return moreSevere(incomplete, err)
		case rejected && len(o.progress.Rejected) == maxRejected:
			return fmt.Errorf("%s and %d other keys: %w", batch[0].Key, maxRejected, err)
		case rejected:
			o.progress.Rejected[batch[0].Key] = err
			return moreSevere(incomplete, o.leaveOut(batch[0]))
		case try == maxRebases || ctx.Err() != nil:
			return moreSevere(incomplete, o.leaveOut(batch[0]))
		}
		if batch, err = o.rebase(ctx, batch); err != nil && !errors.Is(err, errIncomplete) {
			return err
		}
		incomplete = moreSevere(incomplete, err)
	}
	return incomplete
}

// moreSevere picks between two results, each of which is nil, errIncomplete or errStageBlocked, in rising order of severity.
func moreSevere(a, b error) error {
	if errors.Is(a, errStageBlocked) {
		return a
	}
	return cmp.Or(b, a)
}

// rebase reads a batch's keys again, backs up those that have changed, and returns the changes that can still be written. The
// error is errIncomplete or errStageBlocked if it had to leave some out.
func (o *operation) rebase(ctx context.Context, batch []plan.Change) (kept []plan.Change, incomplete error) {
	now := make(map[string]*etcdstore.KeyValue, len(batch))
	view, err := o.store.Source.View(ctx, 0)
	if err == nil {
		err = readKeys(ctx, view, keysOf(batch), func(key string, kv *etcdstore.KeyValue) error {
			now[key] = kv
			return nil
		})
	}
	if err != nil {
		return nil, &noAnswerError{err}
	}
	var rebased []plan.Change
	// If a lone change's own key is as expected, it failed because of a key that it relies on, or because of its lease.
	if len(batch) == 1 && asExpected(batch[0], now[batch[0].Key]) {
		return nil, o.leaveOut(batch[0])
	}
	for _, change := range batch {
		switch kv := now[change.Key]; {
		case errors.Is(incomplete, errStageBlocked):
		case asExpected(change, kv):
			kept = append(kept, change)
		case kv == nil && change.Action == backup.Delete:
		case kv == nil:
			incomplete = o.leaveOut(change)
		default:
			if fresh, ok := change.Rebase(ctx, o.index, *kv); ok {
				kept = append(kept, fresh)
				rebased = append(rebased, fresh)
			} else {
				incomplete = o.leaveOut(change)
			}
		}
	}
	err = o.save(view.Revision(), rebased, nil, func(visit func(string, *etcdstore.KeyValue) error) error {
		for _, change := range rebased {
			if err := visit(change.Key, now[change.Key]); err != nil {
				return err
			}
		}
		return nil
	})
	return kept, cmp.Or(err, incomplete)
}

// leaveOut gives the error for dropping a change from its stage: errStageBlocked if later changes depend on it, and otherwise
// errIncomplete. An owner must be deleted before its dependents, and a pod before its volumes. References to an owner must be
// removed before that owner is deleted.
func (o *operation) leaveOut(change plan.Change) error {
	object := o.index.Get(change.Key)
	switch {
	case object == nil:
	case change.Action == backup.Delete && (len(o.index.Dependents(object.UID)) > 0 || (object.Pod() != nil && len(object.Pod().Claims) > 0)),
		change.Action == backup.Update && slices.ContainsFunc(o.plan.Stages[0], func(c plan.Change) bool { return c.Action == backup.Delete }):
		return errStageBlocked
	}
	return errIncomplete
}

func keysOf(changes []plan.Change) []string {
	keys := make([]string, len(changes))
	for i, change := range changes {
		keys[i] = change.Key
	}
	return keys
}

// batchSize is how many of the changes fit into one transaction, and at least 1. maxWrites is the source's own limit, or 0 for
// none.
func batchSize(changes []plan.Change, maxWrites int) int {
	var guards, size int
	for i, change := range changes {
		guards += 1 + len(change.Relies)
		size += 2*len(change.Key) + len(change.Value)
		if i > 0 && (i == maxWrites || guards > etcdstore.MaxTxnGuards || size > etcdstore.MaxTxnBytes) {
			return i
		}
	}
	return len(changes)
}

// commit is the one place that writes a key.
func (o *operation) commit(ctx context.Context, batch []plan.Change) error {
	var txn etcdstore.Txn
	for _, change := range batch {
		if !o.isSaved(change) {
			return fmt.Errorf("%s is not in the backup", change.Key)
		}
		txn.Writes = append(txn.Writes, etcdstore.Write{
			Guard:  etcdstore.Guard{Key: change.Key, ModRevision: change.ModRevision},
			Delete: change.Action == backup.Delete, Value: change.Value, Lease: change.Lease,
		})
		txn.Guards = append(txn.Guards, change.Relies...)
		o.written[change.Key] = len(change.Value)
	}
	// An interrupt waits for the answer, so that it never makes an outcome unknown.
	revision, err := o.server.Commit(context.WithoutCancel(ctx), txn)
	switch {
	case err == nil:
		for _, change := range batch {
			o.applied(change, revision)
		}
	case !errors.Is(err, etcdstore.ErrMismatch) && !errors.Is(err, etcdstore.ErrRejected):
		o.unanswered = append(o.unanswered, batch...)
		return &noAnswerError{err}
	}
	return err
}

// applied records a write that is known to have landed.
func (o *operation) applied(change plan.Change, revision int64) {
	object := o.index.Get(change.Key)
	arrived := change.Action != backup.Create && object != nil && object.CreateRevision > o.startRevision
	o.advanced = o.advanced || (!arrived && o.progress.Applied[change.Key] != plan.ThisRun)
	o.unsettled = true
	o.progress.Applied[change.Key] = plan.ThisRun
	o.noteOutcome(change, landed, revision)
	delete(o.progress.Detached, change.Key)
	if change.Whole != nil {
		o.progress.Detached[change.Key] = change.Whole
	}
	write, known := o.landed[change.Key]
	if change.Edit != plan.Attach || !known {
		write = landedWrite{Change: change, untouchedAt: revision}
		o.result.Changes = append(o.result.Changes, audit.Change{Action: string(change.Action), Key: change.Key})
	} else if write.untouchedAt == change.ModRevision {
		write.untouchedAt = revision
	}
	write.lastOver = change.ModRevision
	o.landed[change.Key] = write
}

// landedWrite is what this run has written to a key. Attaching an object counts as part of the change that brought it back.
type landedWrite struct {
	plan.Change
	// untouchedAt is the key's mod revision for as long as nobody else writes to it.
	untouchedAt int64
	// lastOver is the mod revision that the newest write replaced.
	lastOver int64
}
