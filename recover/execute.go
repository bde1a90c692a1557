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
	// maxSetbacks bounds the rounds that bring the operation no nearer its end.
	maxSetbacks = 12
	// maxSilences bounds, more tightly, those that each cost a whole timeout.
	maxSilences = 3
	// maxWatches bounds the wait for a purge that was running when its deletion was cancelled.
	maxWatches = 60
)

// pace counts what keeps an operation from running for ever.
type pace struct {
	// began is the revision of the first plan after the confirmation.
	began int64
	// advanced is set by the first change to a key that did not arrive after that. There are only so many of those.
	advanced bool
	// unsettled is set while controllers have had no time to see the last write.
	unsettled          bool
	setbacks, silences int
}

// execute writes a stage, lets controllers react and plans again, until a fresh plan has nothing left to do.
// If a purge is running, it watches that to its end so as to say all that was lost.
func (o *operation) execute(ctx context.Context) error {
	if err := o.replan(ctx); err != nil {
		return err
	}
	o.began = o.index.Store.Revision()
	controllers := o.watchControllers(ctx)
	for lost, watches := 0, 0; len(o.plan.Stages) > 0 || len(o.plan.Lost) > lost; {
		lost = len(o.plan.Lost)
		left, reliedOn := o.changesLeft(), o.nextStageIsReliedOn()
		if left == 0 {
			if watches++; watches > maxWatches {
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
		if err := o.countSetback(left); err != nil {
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

// nextStageIsReliedOn is false only for a last stage of deletes: no later write counts on it, and nothing in it must survive.
func (o *operation) nextStageIsReliedOn() bool {
	return len(o.plan.Stages) != 1 || slices.ContainsFunc(o.plan.Stages[0], func(c plan.Change) bool { return c.Action != backup.Delete })
}

// writeStage writes the plan's first stage. Where other writers get in the way, it plans again at once and goes on
// with what is left of that same stage: anything else must wait until controllers have seen this.
func (o *operation) writeStage(ctx context.Context) error {
	inStage := map[string]bool{}
	for _, change := range o.plan.Stages[0] {
		inStage[change.Key] = true
	}
	for stage := o.plan.Stages[0]; len(stage) > 0; {
		left := o.changesLeft()
		err := o.savePlanned(ctx)
		if err == nil {
			err = o.commitStage(ctx, stage)
		}
		silence, silent := errors.AsType[*silenceError](err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
			return nil
		case silent:
			if o.silences++; o.silences == maxSilences {
				return err
			}
		case !errors.Is(err, errIncomplete) && !errors.Is(err, etcdstore.ErrCompacted):
			return err
		}
		if err := o.replan(ctx); err != nil && silent {
			return errors.Join(silence, err)
		} else if err != nil {
			return err
		}
		if err := o.countSetback(left); err != nil || len(o.plan.Stages) == 0 {
			return err
		}
		stage = slices.DeleteFunc(slices.Clone(o.plan.Stages[0]), func(c plan.Change) bool { return !inStage[c.Key] })
	}
	return nil
}

// replan reads what has changed, learns the fate of unanswered writes, plans what is left, and holds that to the approved plan.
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

// countSetback gives up on writers that undo or outrun the operation. left is the size of the plan before this round.
func (o *operation) countSetback(left int) error {
	advanced := o.advanced
	if o.advanced = false; advanced || len(o.plan.Stages) == 0 || o.changesLeft() < left {
		return nil
	}
	if o.setbacks++; o.setbacks < maxSetbacks {
		return nil
	}
	return fmt.Errorf("gave up after %d rounds, as other writers keep changing or creating keys such as %s", o.setbacks, o.plan.Stages[0][0].Key)
}

func (o *operation) addNote(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(o.result.Notes, note) {
		o.result.Notes = append(o.result.Notes, note)
	}
}
