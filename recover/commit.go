package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const (
	// maxSetbacks bounds the rounds lost to other writers, to stragglers and to etcd not answering.
	maxSetbacks = 12
	// maxSilences bounds, more tightly, those that each cost a whole timeout.
	maxSilences = 3
)

// maxWatches bounds the wait for a purge that was running when its deletion was cancelled.
const maxWatches = 60

// carryOut commits and verifies. If a purge is running, it watches that to its end so as to say all that was lost.
func (o *operation) carryOut(ctx context.Context) error {
	for watches := 0; ; watches++ {
		if err := o.commitAll(ctx); err != nil {
			return err
		}
		lost := len(o.plan.Lost)
		if lost == 0 {
			break
		}
		if watches == maxWatches {
			o.result.Notes = append(o.result.Notes, "The purge is still running, so more will be lost than is listed.")
			break
		}
		if err := o.settle(ctx); err != nil {
			return err
		}
		if err := o.replan(ctx); err != nil {
			return err
		}
		if err := o.mayGoOn(); err != nil {
			return err
		}
		if len(o.plan.Lost) == lost && len(o.plan.Stages) == 0 {
			break
		}
	}
	o.adoptResumed()
	return o.verify(ctx)
}

// commitAll commits the plan a stage at a time. Controllers act meanwhile, so after each it reads, plans and guards again.
// It is done when a fresh plan has nothing left to do.
func (o *operation) commitAll(ctx context.Context) error {
	var setbacks, silences int
	for len(o.plan.Stages) > 0 {
		stages := len(o.plan.Stages)
		err := o.save(ctx)
		if err == nil {
			err = o.commitStage(ctx, o.plan.Stages[0])
		} else if !errors.Is(err, etcdstore.ErrCompacted) {
			return err
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, etcdstore.ErrRejected):
			return err
		case err == nil:
			if err := o.settle(ctx); err != nil {
				return err
			}
		case !errors.Is(err, etcdstore.ErrMismatch) && !errors.Is(err, etcdstore.ErrCompacted):
			if silences++; silences == maxSilences {
				return fmt.Errorf("writing to etcd: %w", err)
			}
		}
		if replanErr := o.replan(ctx); replanErr != nil {
			return errors.Join(unlessMismatch(err), replanErr)
		}
		if err := o.mayGoOn(); err != nil {
			return err
		}
		if len(o.plan.Stages) >= stages {
			if setbacks++; setbacks == maxSetbacks {
				return fmt.Errorf("gave up after %d tries, as other writers keep changing or creating keys such as %s", setbacks, o.plan.Stages[0][0].Key)
			}
		}
	}
	return nil
}

func unlessMismatch(err error) error {
	if err == nil || errors.Is(err, etcdstore.ErrMismatch) {
		return nil
	}
	return fmt.Errorf("writing to etcd: %w", err)
}

func (o *operation) mayGoOn() error {
	if !o.progress.Started() {
		if err := o.checkIdentities(); err != nil {
			return err
		}
	}
	if len(o.plan.Stages) == 0 && len(o.plan.Objections) == 0 {
		return nil
	}
	return o.objections()
}

func (o *operation) settle(ctx context.Context) error {
	o.step("letting controllers react")
	select {
	case <-time.After(o.Settle):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commitStage stops at the first transaction that fails, since later ones may count on it. A stage of
// plain deletes of unowned keys goes on past a mismatch, so that one busy key cannot hold up the rest.
func (o *operation) commitStage(ctx context.Context, stage []plan.Change) error {
	advance, total := o.step("writing to etcd"), len(stage)
	var mismatch error
	for len(stage) > 0 && ctx.Err() == nil {
		batch := stage[:fitting(stage)]
		stage = stage[len(batch):]
		err := o.commit(ctx, batch)
		if errors.Is(err, etcdstore.ErrMismatch) && o.independent(batch) {
			mismatch = err
		} else if err != nil {
			return err
		}
		advance(int64(total-len(stage)), int64(total))
	}
	return mismatch
}

// independent reports whether nothing later in a stage counts on these changes having been made.
func (o *operation) independent(batch []plan.Change) bool {
	return !slices.ContainsFunc(batch, func(change plan.Change) bool {
		object := o.index.Get(change.Key)
		return change.Action != backup.Delete || object == nil || object.Pod() != nil || len(o.index.Dependents(object.UID)) > 0
	})
}

// fitting is how many of the changes go into one transaction: at least one.
func fitting(changes []plan.Change) int {
	var guards, size int
	for i, change := range changes {
		guards, size = guards+1+len(change.Relies), size+2*len(change.Key)+len(change.Value)
		if i > 0 && (guards > etcdstore.MaxTxnGuards || size > etcdstore.MaxTxnBytes) {
			return i
		}
	}
	return len(changes)
}

func (o *operation) commit(ctx context.Context, batch []plan.Change) error {
	var txn etcdstore.Txn
	for _, change := range batch {
		if !o.isSaved(change) {
			return fmt.Errorf("%w: %s is not in the backup", etcdstore.ErrRejected, change.Key)
		}
		txn.Writes = append(txn.Writes, etcdstore.Write{
			Guard:  etcdstore.Guard{Key: change.Key, ModRevision: change.ModRevision},
			Delete: change.Action == backup.Delete, Value: change.Value, Lease: change.Lease,
		})
		txn.Guards = append(txn.Guards, change.Relies...)
	}
	// An interrupt waits for the answer, so that it never makes an outcome unknown.
	_, err := o.server.Commit(context.WithoutCancel(ctx), txn)
	switch {
	case err == nil:
		for _, change := range batch {
			o.applied(change)
		}
	case !errors.Is(err, etcdstore.ErrMismatch) && !errors.Is(err, etcdstore.ErrRejected):
		o.doubtful = append(o.doubtful, batch...)
	}
	return err
}

func (o *operation) applied(change plan.Change) {
	o.progress.Applied[change.Key] = plan.ThisRun
	o.result.Changes = append(o.result.Changes, audit.Change{Action: string(change.Action), Key: change.Key})
}

// resolveDoubts reads the keys of unanswered transactions. While a key is still as the transaction
// expects it, the doubt stays: etcd may yet apply it.
func (o *operation) resolveDoubts(ctx context.Context) error {
	var still []plan.Change
	for _, change := range o.doubtful {
		now, err := o.index.Store.Get(ctx, change.Key)
		if err != nil {
			return err
		}
		switch {
		case o.progress.Applied[change.Key] == plan.ThisRun:
		case (now == nil && change.ModRevision == 0) || (now != nil && now.ModRevision == change.ModRevision):
			still = append(still, change)
		case change.Action == backup.Delete && (now == nil || now.CreateRevision > change.ModRevision),
			change.Action != backup.Delete && o.shows(o.entry(change, nil), now):
			o.applied(change)
		}
	}
	o.doubtful = still
	return nil
}
