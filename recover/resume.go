package recover

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// unfinished is an operation that stopped midway, and how far etcd shows it to have got.
type unfinished struct {
	*audit.Operation
	planned map[string]plan.Change
	applied map[string]plan.Run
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
		first := earlier.Records[0]
		if !earlier.Open() || len(earlier.Intents) == 0 || first.Cluster != p.cluster || !slices.Equal(first.Command, p.request.Words()) {
			continue
		}
		logged, err := p.readLogged(earlier)
		if err != nil {
			// This run then plans what is left as a new operation.
			p.warnings = append(p.warnings, "an unfinished run of this command cannot be resumed: "+err.Error())
			continue
		}
		if p.resumes, err = p.resume(ctx, logged); err != nil {
			return err
		} else if p.resumes != nil {
			p.progress.Fixed, p.progress.Targets = true, earlier.Intents[0].Targets
			p.progress.Planned, p.progress.Applied = p.resumes.planned, p.resumes.applied
			break
		}
	}
	return nil
}

// resume works out from etcd how far an unfinished operation got. It returns nil for one that this run must not continue.
func (p *planner) resume(ctx context.Context, logged *loggedOperation) (*unfinished, error) {
	if why, err := p.contradiction(ctx, logged); err != nil || why != "" {
		p.warnings = append(p.warnings, "the unfinished operation "+logged.ID+" is not resumed, as this etcd does not show it: "+why)
		return nil, err
	}
	u := &unfinished{Operation: logged.Operation, planned: map[string]plan.Change{}, applied: map[string]plan.Run{}}
	last := map[string]backup.Entry{}
	for _, entry := range logged.entries {
		if logged.Intended(entry.Key) {
			last[entry.Key] = entry
		}
	}
	err := readKeys(ctx, p.index.Store, slices.Collect(maps.Keys(last)), func(key string, now *etcdstore.KeyValue) error {
		change := p.changeOf(ctx, last[key])
		u.planned[key] = plan.Change{Action: change.Action, Key: key, UID: change.UID, Edit: change.Edit}
		_, recorded := logged.Made(key)
		if !logged.MayHaveChanged(key) && change.Action != backup.Delete {
			return nil
		}
		verdict, revision, err := p.judgeWrite(ctx, change, now, logged.Intents[0].Revision)
		// An object that the operation created, and that has been deleted since, must be created again.
		if verdict == landed || (recorded && change.Action == backup.Update) {
			u.applied[key] = plan.EarlierRun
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
		o.id, o.parts, o.ledger, o.resumes = o.resumes.ID, len(o.resumes.Intents), o.resumes.unrecorded, nil
	}
}
