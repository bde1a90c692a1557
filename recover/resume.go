package recover

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// unfinished is an operation that stopped midway, and how far etcd shows it to have got.
type unfinished struct {
	*audit.Operation
	planned  map[string]plan.Change
	applied  map[string]plan.Run
	detached map[string][]byte
	// unrecorded holds the writes that it made, but did not get to record in the log.
	unrecorded ledger
}

// findUnfinished looks for a run of the same request that stopped midway on this etcd, and takes up its progress.
func (p *planner) findUnfinished(ctx context.Context) error {
	// A real run has read the log already. A dry run can do without it, and its user may lack the right to read it.
	if err := p.readLog(); err != nil {
		p.warnings = append(p.warnings, "cannot tell whether a real run would resume an unfinished operation: "+err.Error())
		return nil
	}
	for _, earlier := range slices.Backward(p.log.Operations()) {
		if theirs, open := openRequest(earlier); !open || !p.asksTheSame(theirs, earlier) {
			continue
		}
		resumes, err := p.resume(ctx, earlier)
		if err != nil {
			return err
		}
		if resumes != nil {
			p.resumes = resumes
			p.progress.Fixed = true
			p.progress.Targets = earlier.Intents[0].Targets
			p.progress.Planned = resumes.planned
			p.progress.Applied = resumes.applied
			p.progress.Detached = resumes.detached
			break
		}
	}
	return nil
}

// openRequest gives the request of an operation that stopped midway. It reports false for any other, and for one that it cannot read.
func openRequest(operation *audit.Operation) (spec plan.Spec, open bool) {
	if !operation.Open() || len(operation.Intents) == 0 {
		return spec, false
	}
	first := operation.Intents[0]
	if first.Request != nil {
		err := json.Unmarshal(first.Request, &spec)
		return spec, err == nil
	}
	spec, err := plan.MigrateCommand(first.Command)
	return spec, err == nil
}

// asksTheSame reports whether this run's request is an earlier operation's, even if it spells its targets in another way.
func (p *planner) asksTheSame(theirs plan.Spec, earlier *audit.Operation) bool {
	if p.spec.Same(theirs) {
		return true
	}
	keys := sets.New[string]()
	for _, target := range p.spec.Targets {
		key, err := target.Resolve(p.index.Store.Layout, p.index.Catalog)
		if err != nil {
			return false
		}
		keys.Insert(key)
	}
	respelled := p.spec
	respelled.Targets = theirs.Targets
	return keys.Len() > 0 && keys.Equal(sets.New(earlier.Intents[0].Targets...)) && respelled.Same(theirs)
}

// resume works out from etcd how far an unfinished operation got. It returns nil for one that this run must not continue.
func (p *planner) resume(ctx context.Context, earlier *audit.Operation) (*unfinished, error) {
	if earlier.Records[0].Cluster != p.cluster {
		return nil, nil
	}
	logged, err := p.readLogged(earlier)
	if err != nil {
		// This run then plans what is left as a new operation.
		p.warnings = append(p.warnings, "an unfinished run of this command cannot be resumed: "+err.Error())
		return nil, nil
	}
	if why, err := p.contradiction(ctx, logged); err != nil || why != "" {
		p.warnings = append(p.warnings, "the unfinished operation "+logged.ID+" is not resumed, as this etcd does not show it: "+why)
		return nil, err
	}
	u := &unfinished{Operation: logged.Operation, planned: map[string]plan.Change{}, applied: map[string]plan.Run{}, detached: map[string][]byte{}}
	last := map[string]backup.Entry{}
	for _, entry := range logged.entries {
		if logged.Intended(entry.Key) && !entry.Attaches {
			last[entry.Key] = entry
		}
	}
	if why := p.whySeparate(ctx, logged, last); why != "" {
		p.warnings = append(p.warnings, "the unfinished operation "+logged.ID+" is not resumed, as this is a separate change: "+why)
		return nil, nil
	}
	err = readKeys(ctx, p.index.Store, slices.Collect(maps.Keys(last)), func(key string, now *etcdstore.KeyValue) error {
		change := p.changeOf(ctx, last[key])
		u.planned[key] = plan.Change{Action: change.Action, Key: key, UID: change.UID, Edit: change.Edit, Value: change.Value, Whole: last[key].Whole}
		_, recorded := logged.Made(key)
		if !logged.MayHaveChanged(key) && change.Action != backup.Delete {
			return nil
		}
		verdict, revision, err := p.judgeWrite(ctx, change, now, logged.Intents[0].Revision)
		// An object that the operation created with its owners, and that has gone since, may have been collected because of the
		// operation, and must be created again. Any other was deleted on purpose.
		deletedOnPurpose := recorded && now == nil && change.Action == backup.Create && len(cluster.Read(ctx, p.index.Store, *last[key].After).Owners) == 0
		if verdict == landed || (recorded && change.Action == backup.Update) || deletedOnPurpose {
			u.applied[key] = plan.EarlierRun
			if whole := last[key].Whole; whole != nil {
				u.detached[key] = whole
			}
		}
		if !recorded && logged.MayHaveChanged(key) {
			u.unrecorded.noteOutcome(change, verdict, revision)
		}
		return err
	})
	if edit, isEdit := p.request.(plan.Edit); isEdit && err == nil {
		if entry, saved := last[edit.Key]; !saved || !edit.Repeats(ctx, p.index.Store, entry, u.applied[edit.Key] != 0) {
			p.warnings = append(p.warnings, "the operation "+logged.ID+" is another edit of this object, and stays unfinished")
			return nil, nil
		}
	}
	return u, err
}

// whySeparate says how a target shows that the same request now asks for another change than an unfinished operation was for.
// It is empty if none does. last holds that operation's newest backup entry for each key.
func (p *planner) whySeparate(ctx context.Context, logged *loggedOperation, last map[string]backup.Entry) string {
	if logged.Undoes() != "" {
		return "" // an operation's ID never stands for another
	}
	for _, key := range logged.Intents[0].Targets {
		entry, intended := last[key]
		if !intended {
			continue
		}
		now := p.index.Get(key)
		_, made := logged.Made(key)
		switch {
		// A new object of the same name may be a controller's answer to the operation, which must go on and leave it alone.
		case entry.Action == backup.Delete && now != nil && now.UID == entry.UID && now.CreateRevision > entry.Before.ModRevision:
			return p.index.Name(key) + " has been brought back since"
		// One that has owners may have been collected because of the operation, which must then create it again.
		case entry.Action == backup.Create && made && now == nil && entry.Whole == nil && len(cluster.Read(ctx, p.index.Store, *entry.After).Owners) == 0,
			now == nil && p.cameAndWentAfter(key, logged.Intents[0].Revision):
			return p.index.Name(key) + " has been deleted again since"
		}
	}
	return ""
}

// cameAndWentAfter reports whether an undelete would bring back an object without owners that was created after a revision.
func (p *planner) cameAndWentAfter(key string, revision int64) bool {
	undelete, ok := p.request.(plan.Undelete)
	if !ok {
		return false
	}
	found := undelete.From.Get(key)
	return found != nil && found.CreateRevision > revision && len(found.Owners) == 0
}

// changeOf is the change that a backup entry was written for.
func (p *planner) changeOf(ctx context.Context, entry backup.Entry) plan.Change {
	change := plan.Change{Action: entry.Action, Key: entry.Key, UID: entry.UID}
	if entry.Before != nil {
		change.ModRevision = entry.Before.ModRevision
	}
	if entry.After != nil {
		change.Value = entry.After.Value
	}
	if entry.Action == backup.Update && cluster.Read(ctx, p.index.Store, *entry.Before).Is(cluster.Unreadable) {
		change.Edit = plan.ReplaceUnreadable
	}
	return change
}

// adoptResumed continues under the unfinished operation's ID. Until then a refusal or a failure
// is recorded under an ID of its own, and leaves that operation open.
func (o *operation) adoptResumed() {
	if o.resumes != nil {
		o.id = o.resumes.ID
		o.result.Resumes = o.id
		o.parts = len(o.resumes.Intents)
		o.ledger = o.resumes.unrecorded
		o.resumes = nil
	}
}
