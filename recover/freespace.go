package recover

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/distro"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// MemberSpace is one member's database size in bytes, before and after it was defragmented.
type MemberSpace struct {
	Name     string `json:"name"`
	Endpoint string `json:"endpoint"`
	Before   int64  `json:"before"`
	After    int64  `json:"after"`
}

// FreeSpace compacts all history, defragments one member at a time with the leader last, and disarms NOSPACE.
// It is snapshotted and audited. It changes no key, and has no undo.
func (r Rescuer) FreeSpace(ctx context.Context) (Result, error) {
	o := r.newOperation(nil)
	o.spec = plan.Spec{Kind: plan.KindFreeSpace}
	maintainer, ok := r.Store.Source.(etcdstore.Maintainer)
	if !ok {
		return o.conclude(ctx, errors.New("only live etcd can be compacted and defragmented"))
	}
	return o.run(ctx, func(ctx context.Context) error {
		members, err := o.showFreeSpace(ctx, maintainer)
		if err != nil || o.DryRun {
			return err
		}
		if err := o.confirm(); err != nil {
			return err
		}
		if err := o.keepPast(ctx); err != nil {
			return err
		}
		if err := o.recordIntent(nil, nil); err != nil {
			return err
		}
		return o.freeSpace(ctx, maintainer, members)
	})
}

func (o *operation) showFreeSpace(ctx context.Context, maintainer etcdstore.Maintainer) (members []etcdstore.Member, err error) {
	if err := o.load(ctx); err != nil {
		return nil, err
	}
	o.plan = &plan.Plan{Name: "free-space"}
	if err := o.refusal(); err != nil {
		return nil, err
	}
	if members, err = maintainer.Members(ctx); err != nil {
		return nil, err
	}
	// The leader goes last, so that at most one election follows.
	if i := slices.IndexFunc(members, func(m etcdstore.Member) bool { return m.Leader }); i >= 0 {
		members = append(slices.Concat(members[:i], members[i+1:]), members[i])
	}
	p := &plan.Plan{Name: "free-space", Irreversible: []string{"All history is compacted away, so restore --revision can no longer reach it. Every watch starts again."}}
	var defragmented []etcdstore.Member
	for _, m := range members {
		switch {
		case m.Learner:
			o.notes = append(o.notes, fmt.Sprintf("The learner %s is left as it is: etcd does not defragment a learner.", m.Name))
		case m.State == etcdstore.MemberUnreachable:
			o.notes = append(o.notes, fmt.Sprintf("The member %s runs, but cannot be reached from here, so it is not defragmented. "+
				"If it is over its quota it raises NOSPACE again: run free-space on its machine too.", m.Name))
		default:
			defragmented = append(defragmented, m)
			p.Consequences = append(p.Consequences, fmt.Sprintf("The member %s at %s (%s, %s in use) answers nothing while it is defragmented.",
				m.Name, m.Endpoint, amount.Size(m.Size), amount.Size(m.SizeInUse)))
		}
	}
	if o.index.Status.Kine {
		p.Irreversible = []string{"All but the newest history is compacted away, so restore --revision and undelete can no longer reach it. The snapshot does not hold it."}
		o.notes = append(o.notes, "kine reuses the freed space. From 0.16.3 on it also shrinks SQLite's file when it next starts; an SQL server manages its own files.")
	}
	p.Consequences, o.plan = append(p.Consequences, o.notes...), p
	o.show()
	return defragmented, nil
}

func (o *operation) freeSpace(ctx context.Context, maintainer etcdstore.Maintainer, members []etcdstore.Member) error {
	o.step("compacting")
	o.freeSpaceBegun = true
	if err := maintainer.Compact(ctx); err != nil {
		return o.explainKeptHistory(err)
	}
	for _, member := range members {
		o.step("defragmenting " + member.Name)
		after, err := maintainer.Defragment(ctx, member)
		if err != nil {
			return err
		}
		o.result.Members = append(o.result.Members, MemberSpace{Name: member.Name, Endpoint: member.Endpoint, Before: member.Size, After: after})
	}
	err := maintainer.DisarmNoSpace(ctx)
	if errors.Is(err, etcdstore.ErrStillFull) {
		return fmt.Errorf("%w: delete what `scan` or `stats` shows, or raise --quota-backend-bytes, and run free-space again", err)
	}
	return err
}

// explainKeptHistory adds the settings with which kine would compact. Asking again without them does no more.
func (o *operation) explainKeptHistory(err error) error {
	kept, ok := errors.AsType[*etcdstore.KeptHistoryError](err)
	if !ok {
		return err
	}
	o.freeSpaceBegun = kept.Began
	var discovered string
	if o.Source != nil && o.Source.Node != nil {
		discovered = o.Source.Node.Distribution
	}
	settings := distro.Of(discovered, o.index.BundleService()).KineSettings("COMPACT_INTERVAL=0", "COMPACT_TIMEOUT=5m")
	return fmt.Errorf("%w. Set %s, and restart it", err, settings)
}
