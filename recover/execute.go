package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const (
	// maxStalledRounds bounds the rounds that bring the operation no nearer its end.
	maxStalledRounds = 12
	// maxNoAnswers limits the calls that etcd does not answer. It is lower, because each of them costs a whole timeout.
	maxNoAnswers = 3
	// maxPurgeWaits limits the rounds spent waiting for a purge that was already running when cancel-delete cleared its deletion.
	maxPurgeWaits = 60
)

// rounds holds the state of the loop in execute, with the counts that keep it from running for ever.
type rounds struct {
	// startRevision is the revision of the first plan after the confirmation.
	startRevision int64
	// advanced is set if this round made the first change to some key, other than one that another writer created after
	// startRevision. That counts as progress, because the number of such keys is finite.
	advanced bool
	// unsettled is set while controllers have had no time to see the last write.
	unsettled                bool
	stalledRounds, noAnswers int
}

// execute writes a stage, lets controllers react and plans again, until a fresh plan has nothing left to do. If a purge is still
// deleting objects, execute waits for it to end, so that the result lists everything that was lost.
func (o *operation) execute(ctx context.Context) error {
	if err := o.replan(ctx); err != nil {
		return err
	}
	o.startRevision = o.index.Store.Revision()
	o.purging = purgingContainers(o.index)
	controllers := o.watchControllers(ctx)
	for lost, purgeWaits := 0, 0; len(o.plan.Stages) > 0 || len(o.plan.Lost) > lost; {
		lost = len(o.plan.Lost)
		left, reliedOn := o.changesLeft(), o.nextStageIsReliedOn()
		if left == 0 {
			purgeWaits++
			if purgeWaits > maxPurgeWaits {
				o.addNote("The purge is still running, so more will be lost than is listed.")
				break
			}
		} else if err := o.writeStage(ctx); err != nil {
			return err
		}
		if o.unsettled || left == 0 {
			if err := o.settle(ctx, controllers, reliedOn); err != nil {
				return err
			}
		}
		if err := o.replan(ctx); err != nil {
			return err
		}
		if err := o.countStalledRound(left); err != nil {
			return err
		}
	}
	o.adoptResumed()
	return o.verify(ctx)
}

func (o *operation) changesLeft() (n int) {
	for _, stage := range o.plan.Stages {
		n += len(stage)
	}
	return n
}

// nextStageIsReliedOn reports whether controllers must have seen the next stage before the run goes on. That is so unless it is
// the last stage and only deletes: then no later write depends on it, and it writes nothing that they could delete again.
func (o *operation) nextStageIsReliedOn() bool {
	return len(o.plan.Stages) != 1 || slices.ContainsFunc(o.plan.Stages[0], func(c plan.Change) bool { return c.Action != backup.Delete })
}

// writeStage writes the plan's first stage. If other writers get in the way, it plans again at once and goes on with what is left
// of the same stage. Keys of later stages must wait until controllers have seen this one.
func (o *operation) writeStage(ctx context.Context) error {
	inStage := map[string]bool{}
	attaching := o.plan.Stages[0][0].Edit == plan.Attach
	for _, change := range o.plan.Stages[0] {
		inStage[change.Key] = true
	}
	for stage := o.plan.Stages[0]; len(stage) > 0; {
		left := o.changesLeft()
		err := o.savePlanned(ctx)
		if err == nil {
			err = o.commitStage(ctx, stage)
		}
		noAnswer, gotNoAnswer := errors.AsType[*noAnswerError](err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			return nil
		case gotNoAnswer:
			o.noAnswers++
			if o.noAnswers == maxNoAnswers {
				return err
			}
		case !errors.Is(err, errIncomplete) && !errors.Is(err, etcdstore.ErrCompacted):
			return err
		}
		if err := o.replan(ctx); err != nil && gotNoAnswer {
			return errors.Join(noAnswer, err)
		} else if err != nil {
			return err
		}
		if err := o.countStalledRound(left); err != nil || len(o.plan.Stages) == 0 {
			return err
		}
		stage = slices.DeleteFunc(slices.Clone(o.plan.Stages[0]), func(c plan.Change) bool {
			return !inStage[c.Key] || (c.Edit == plan.Attach) != attaching
		})
	}
	return nil
}

// replan reads what has changed in etcd, finds out what became of unanswered writes, plans what is left, and checks the new plan
// against the approved one.
func (o *operation) replan(ctx context.Context) error {
	o.step("reading etcd again")
	err := etcdstore.RetryCompacted(func() error {
		index, err := o.index.RefreshAfter(ctx, o.written)
		if err != nil {
			return err
		}
		o.index = index
		clear(o.written)
		if err := o.resolveUnanswered(ctx); err != nil {
			return err
		}
		return o.makePlan(ctx)
	})
	if err != nil {
		return err
	}
	o.reportPlan()
	for _, change := range o.plan.Changes() {
		if reason := o.progress.Rejected[change.Key]; reason != nil {
			return fmt.Errorf("the rest of the plan is not safe without the %s of %s: %w", change.Action, change.Key, reason)
		}
	}
	return o.checkPlan(ctx)
}

// countStalledRound counts a round that made no progress, and fails after too many: other writers are then reverting the
// operation's changes, or creating keys faster than it removes them. left is the size of the plan before this round.
func (o *operation) countStalledRound(left int) error {
	advanced := o.advanced
	o.advanced = false
	if advanced || len(o.plan.Stages) == 0 || o.changesLeft() < left {
		return nil
	}
	o.stalledRounds++
	if o.stalledRounds < maxStalledRounds {
		return nil
	}
	return fmt.Errorf("gave up after %d rounds, as other writers keep changing or creating keys such as %s", o.stalledRounds, o.plan.Stages[0][0].Key)
}

func (o *operation) addNote(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(o.result.Notes, note) {
		o.result.Notes = append(o.result.Notes, note)
	}
}
