package plan

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Approved is what an operation may do: the plan that was shown, without the revisions and bytes, which on a busy cluster are out
// of date at once. [Approved.Check] checks every later plan against it.
type Approved struct {
	// Request is what was asked for. A saved plan of version 1 lacks it.
	Request Spec `json:"request,omitzero"`
	// Command displays the request.
	Command []string `json:"command"`
	// Edit is set for an [Edit], whose Request leaves out what it writes.
	Edit *SavedEdit `json:"edit,omitempty"`
	// Cluster is the UID of kube-system, and Revision the one at which the plan was made.
	Cluster  types.UID `json:"cluster"`
	Revision int64     `json:"revision"`
	Options  Options   `json:"options"`

	Targets []string      `json:"targets"`
	Keys    []ApprovedKey `json:"keys"`
	// Spared lists the keys that the plan was shown to leave alone.
	Spared   []string          `json:"spared,omitempty"`
	Sweeps   []Sweep           `json:"sweeps"`
	Accepted []Objection       `json:"accepted"`
	Effects  []forecast.Effect `json:"effects"`
}

// ApprovedKey is one change that was shown.
type ApprovedKey struct {
	Action backup.Action `json:"action"`
	Key    string        `json:"key"`
	UID    types.UID     `json:"uid,omitempty"`
	Edit   EditName      `json:"edit,omitempty"`
	Hash   string        `json:"hash,omitempty"`
}

func (c Change) approvedKey() ApprovedKey {
	return ApprovedKey{Action: c.Action, Key: c.Key, UID: c.UID, Edit: c.Edit, Hash: c.Hash}
}

// Approve gives the value that stands for a plan once the operator has agreed to it.
func Approve(index *cluster.Index, request Request, options Options, p *Plan) *Approved {
	a := &Approved{
		Request: request.Spec(), Command: request.Spec().Words(),
		Cluster: index.Identity(), Revision: index.Store.Revision(), Options: options,
		Targets: append([]string{}, p.Targets...), Sweeps: append([]Sweep{}, p.Sweeps...),
		Accepted: append([]Objection{}, p.Accepted...), Effects: append([]forecast.Effect{}, p.Effects...),
	}
	changes := p.Changes()
	a.Keys = make([]ApprovedKey, 0, len(changes))
	for _, change := range changes {
		a.Keys = append(a.Keys, change.approvedKey())
	}
	for _, skip := range p.Skipped {
		a.Spared = append(a.Spared, skip.Key)
	}
	return a
}

// Freeze fixes the targets and keys of the plans that are made with progress from now on.
func (a *Approved) Freeze(progress *Progress) {
	progress.Fixed, progress.Targets, progress.Spared = true, a.Targets, map[string]bool{}
	for _, key := range a.Keys {
		if _, known := progress.Planned[key.Key]; !known || progress.Applied[key.Key] == 0 {
			progress.Planned[key.Key] = Change{Action: key.Action, Key: key.Key, UID: key.UID, Edit: key.Edit}
		}
	}
	for _, key := range a.Spared {
		progress.Spared[key] = true
	}
}

// Check returns an error that wraps [ErrStale] and names the first thing in a later plan that was not approved. A plan may always
// do less: objects may have gone by themselves. Other writers' updates to an approved key do not count either.
func (a *Approved) Check(ctx context.Context, index *cluster.Index, p *Plan, progress Progress) error {
	shown := make(map[string]ApprovedKey, len(a.Keys))
	for _, key := range a.Keys {
		shown[key.Key] = key
	}
	s := a.newSweeper(ctx, index, p, progress)
	if err := a.checkObjections(p, s); err != nil {
		return err
	}
	for _, change := range p.Changes() {
		approved, known := shown[change.Key]
		switch {
		case approved == change.approvedKey():
		case change.Edit == Attach && progress.Detached[change.Key] != nil:
			// The references are part of the value that was approved.
		case approved.Action == backup.Create && change.Action == backup.Create:
			return fmt.Errorf("%w: its source now holds another %s than was shown", ErrStale, index.Name(change.Key))
		case s.allows(change.Action, change.Edit, change.Key):
		case !known || approved.Action != change.Action:
			return fmt.Errorf("%w: it would now %s %s, which was not shown", ErrStale, change.Action, index.Name(change.Key))
		case approved.UID != change.UID:
			return fmt.Errorf("%w: %s is now another object, with the UID %s", ErrStale, index.Name(change.Key), change.UID)
		default:
			return fmt.Errorf("%w: what it would now write to %s is not what was shown", ErrStale, index.Name(change.Key))
		}
	}
	return a.checkEffects(p, s)
}

func (a *Approved) newSweeper(ctx context.Context, index *cluster.Index, p *Plan, progress Progress) *sweeper {
	s := &sweeper{index: index, sweeps: a.Sweeps, targets: map[string]bool{}, changes: map[string]ApprovedKey{}, owners: map[types.UID]backup.Action{}}
	note := func(key ApprovedKey) { s.changes[key.Key], s.owners[key.UID] = key, key.Action }
	for _, change := range progress.Planned {
		note(change.approvedKey())
	}
	for _, key := range a.Keys {
		note(key)
	}
	for _, key := range a.Targets {
		s.targets[key] = true
	}
	created, read := map[string][]byte{}, map[string]*cluster.Object{}
	for _, change := range p.Changes() {
		if change.Action == backup.Create {
			created[change.Key] = change.Final()
		}
	}
	s.arriving = func(key string) *cluster.Object {
		if value, ok := created[key]; ok && read[key] == nil {
			read[key] = cluster.Read(ctx, index.Store, etcdstore.KeyValue{Key: key, Value: value})
		}
		return read[key]
	}
	return s
}

// checkObjections fails on an objection that stands, and on an accepted one that was not shown. There are two exceptions: --accept
// GUARD without a key covers the objects in a sweep, and an accepted conflict always passes, because it only skips a key.
func (a *Approved) checkObjections(p *Plan, s *sweeper) error {
	shown := map[Acceptance]bool{}
	for _, objection := range a.Accepted {
		shown[Acceptance{objection.Guard, objection.Key}] = true
	}
	unshown := slices.DeleteFunc(slices.Clone(p.Accepted), func(o Objection) bool {
		return shown[Acceptance{o.Guard, o.Key}] || o.Guard == Conflict || s.reaches(o.Key)
	})
	if all := slices.Concat(p.Objections, unshown); len(all) > 0 {
		return fmt.Errorf("%w: %s now objects: %s", ErrStale, all[0].Guard, all[0].Summary)
	}
	return nil
}

// checkEffects fails on an irreversible effect that was not shown. It allows one on an object in a sweep, unless it puts data at
// risk or makes two writers.
func (a *Approved) checkEffects(p *Plan, s *sweeper) error {
	shown := map[forecast.Effect]bool{}
	for _, effect := range a.Effects {
		shown[forecast.Effect{Kind: effect.Kind, Key: effect.Key, Irreversible: effect.Irreversible}] = true
		if effect.Kind == forecast.DataDestroyed {
			shown[forecast.Effect{Kind: forecast.DataAtRisk, Key: effect.Key, Irreversible: true}] = true
		}
	}
	for _, effect := range p.Effects {
		grave := effect.Kind.CostsData() || effect.Kind == forecast.TwoWriters
		if effect.Irreversible && !shown[forecast.Effect{Kind: effect.Kind, Key: effect.Key, Irreversible: true}] && (grave || !s.reaches(effect.Key)) {
			return fmt.Errorf("%w: this was not shown, and undo could not reverse it: %s", ErrStale, effect.Text)
		}
	}
	return nil
}
