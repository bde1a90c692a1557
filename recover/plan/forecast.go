package plan

import (
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// addForecast runs the forecast on the finished stages of any kind of plan. From the result it adds the plan's effects and the
// collateral keys to back up, and runs the guards on volumes' data and on new problems.
func (b *builder) addForecast(ctx context.Context) error {
	change, planned := forecast.Change{Fenced: b.Fenced}, make(map[string]*Change, len(b.plan.Targets))
	for _, stage := range b.plan.Stages {
		for i := range stage {
			c := &stage[i]
			switch planned[c.Key] = c; {
			case c.Action == backup.Delete:
				change.Removed = append(change.Removed, c.summary)
			case c.summary != nil:
				change.Written = append(change.Written, c.summary)
			default:
				change.Written = append(change.Written, cluster.Read(ctx, b.Store, etcdstore.KeyValue{Key: c.Key, Value: c.Value}))
			}
		}
	}
	f := b.model().Run(change)
	first, err := b.guardData(ctx, f.Releases, planned)
	if err != nil {
		return err
	}
	if len(b.retained) > 0 {
		change.Retained = func(o *cluster.Object) bool { return b.retained[o.Key] }
		f = b.model().Run(change)
	}
	var gone []string
	for _, d := range f.Departures {
		if !d.Later {
			gone = append(gone, d.Object.Key)
		}
		if o := d.Object; planned[o.Key] == nil && !b.retained[o.Key] && d.IsNews() && o.Resource != registry.Events {
			b.plan.Collateral = append(b.plan.Collateral, b.deletion(o))
		}
	}
	slices.SortFunc(b.plan.Collateral, func(a, b Change) int { return strings.Compare(a.Key, b.Key) })
	b.putFirst(first)
	b.guardNewProblems(change.Written, gone)
	b.plan.Effects = append(b.plan.Effects, f.Effects()...)
	for _, effect := range slices.Concat(f.Losses(), f.Remarks()) {
		if effect.Irreversible {
			b.plan.Irreversible = b.appendOnce(b.plan.Irreversible, effect.Text)
		} else {
			b.say("%s", effect.Text)
		}
	}
	return nil
}

// putFirst gives some changes a stage before all others, and takes them out of any later one.
func (b *builder) putFirst(first []Change) {
	if len(first) == 0 {
		return
	}
	early := map[string]bool{}
	for _, change := range first {
		early[change.Key] = true
	}
	for i, stage := range b.plan.Stages {
		b.plan.Stages[i] = slices.DeleteFunc(stage, func(change Change) bool { return early[change.Key] })
	}
	b.plan.Stages = slices.Insert(b.plan.Stages, 0, first)
}
