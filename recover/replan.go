package recover

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// fix makes a plan's targets and keys the ones that later plans are held to.
func (o *operation) fix(shown *plan.Plan) {
	o.progress.Fixed, o.progress.Targets = true, shown.Targets
	for _, change := range shown.Changes() {
		o.progress.Planned[change.Key] = change
	}
	o.progress.Spared = map[string]bool{}
	for _, skip := range shown.Skipped {
		o.progress.Spared[skip.Key] = true
	}
}

// replan reads what has changed, learns the fate of unanswered writes, and plans what is left.
func (o *operation) replan(ctx context.Context) error {
	o.step("reading etcd again")
	for attempt := 1; ; attempt++ {
		index, err := o.index.Refresh(ctx)
		if err != nil {
			return err
		}
		o.index = index
		var next *plan.Plan
		if err = o.resolveDoubts(ctx); err == nil {
			next, err = plan.Make(ctx, index, o.request, o.Guards, o.progress)
		}
		switch {
		case errors.Is(err, etcdstore.ErrCompacted) && attempt < 3:
			continue
		case errors.Is(err, plan.ErrStale), errors.Is(err, plan.ErrUnsafeEdit):
			return refusef("%w", err)
		case err != nil:
			return err
		}
		o.setPlan(next)
		return nil
	}
}

// checkStale refuses a plan that is no longer the one that the operator confirmed.
// Mere updates, objects that went by themselves, and Events do not count.
func (o *operation) checkStale(shown *plan.Plan) error {
	known := map[plan.Acceptance]bool{}
	for _, objection := range shown.Accepted {
		known[plan.Acceptance{Guard: objection.Guard, Key: objection.Key}] = true
	}
	for _, objection := range slices.Concat(o.plan.Objections, o.plan.Accepted) {
		if !known[plan.Acceptance{Guard: objection.Guard, Key: objection.Key}] && !o.isEvent(objection.Key) {
			return refusef("%w: %s now objects: %s", plan.ErrStale, objection.Guard, objection.Summary)
		}
	}
	for _, change := range o.plan.Changes() {
		if planned, ok := o.progress.Planned[change.Key]; (!ok || planned.Action != change.Action) && !o.isEvent(change.Key) {
			return refusef("%w: it would now %s %s, which was not shown", plan.ErrStale, change.Action, o.index.Name(change.Key))
		}
	}
	return o.checkIdentities()
}

// checkIdentities refuses to start on an object that has been replaced by another of its name.
func (o *operation) checkIdentities() error {
	for _, change := range o.plan.Changes() {
		if planned, ok := o.progress.Planned[change.Key]; ok && planned.UID != change.UID && !o.isEvent(change.Key) {
			return refusef("%w: %s is now another object, with the UID %s", plan.ErrStale, o.index.Name(change.Key), change.UID)
		}
	}
	return nil
}

func (o *operation) isEvent(key string) bool {
	ref, _ := o.Store.Layout.Parse(key)
	return ref.Resource == registry.Events
}

// findResumable looks for an unfinished run of the same command, and learns from etcd how far it got.
func (o *operation) findResumable(ctx context.Context) error {
	if o.log == nil {
		return nil
	}
	for _, earlier := range o.log.Operations() {
		if first := earlier.Records[0]; earlier.Open() && len(earlier.Intents) > 0 && first.Cluster == o.cluster && slices.Equal(first.Command, o.command) {
			o.resumes = earlier
		}
	}
	if o.resumes == nil {
		return nil
	}
	entries := map[string][]backup.Entry{}
	if err := o.State.ReadBackup(o.resumes, func(e backup.Entry) { entries[e.Key] = append(entries[e.Key], e) }); err != nil {
		// The old run cannot be continued. What it left is a job like any other.
		o.resumes, o.warnings = nil, append(o.warnings, "an unfinished run of this command cannot be resumed: "+err.Error())
		return nil
	}
	o.progress.Fixed, o.progress.Targets = true, o.resumes.Intents[0].Targets
	return readKeys(ctx, o.index.Store, slices.Collect(maps.Keys(entries)), func(key string, now *etcdstore.KeyValue) error {
		e := entries[key][len(entries[key])-1]
		o.progress.Planned[key] = plan.Change{Action: e.Action, Key: key, UID: e.UID}
		if o.shows(e, now) {
			o.progress.Applied[key] = plan.EarlierRun
		}
		return nil
	})
}

// shows reports whether a change has been made, even if controllers have since updated what it created.
func (o *operation) shows(e backup.Entry, now *etcdstore.KeyValue) bool {
	current := o.index.Get(e.Key)
	return e.Shows(now) || (e.Action == backup.Create && current != nil && e.UID != "" && current.UID == e.UID)
}

// adoptResumed continues under the unfinished operation's ID. Until then a refusal or a failure
// is recorded under an ID of its own, and leaves that operation open.
func (o *operation) adoptResumed() {
	if o.resumes != nil {
		o.id, o.parts, o.resumes = o.resumes.ID, len(o.resumes.Intents), nil
	}
}
