package recover

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// planner is the half of an operation that only reads. Its store hides etcd's writer, and its state folder has no disk to write with.
type planner struct {
	store   *registry.Store
	records backup.State
	request plan.Request
	// spec is the request as it is saved and audited.
	spec     plan.Spec
	options  plan.Options
	reports  []*node.Report
	announce func(label string) func(done, total int64)

	// log is nil until it is read.
	log *audit.Log
	// revisionsMade holds every revision that the log records a write at. It is nil until it is needed.
	revisionsMade map[int64]bool
	// cluster is read once, as the operation may delete kube-system.
	cluster types.UID
	index   *cluster.Index
	// machines are the reports, as they were matched with the first index.
	machines *cluster.Reports
	plan     *plan.Plan
	approved *plan.Approved
	// heldTo is the saved plan that the run carries out, if any.
	heldTo   *plan.Saved
	progress plan.Progress
	// resumes is the unfinished operation whose ID this run takes over with its first intent.
	resumes *unfinished
	// warnings are about the state folder, and notes about the request.
	warnings, notes []string
}

func (r Rescuer) newPlanner(request plan.Request) *planner {
	store := *r.Store
	store.Source = etcdstore.ReadOnly(store.Source)
	p := &planner{
		store: &store, records: backup.State{Dir: r.State.Dir}, request: request, options: r.guards(), reports: r.NodeReports, announce: r.Step,
		progress: plan.Progress{
			Planned: map[string]plan.Change{}, Applied: map[string]plan.Run{}, Detached: map[string][]byte{}, Rejected: map[string]error{},
		},
	}
	if request != nil {
		p.spec = request.Spec()
	}
	// Its search has indexed the cluster, so only what has changed since is read.
	if undelete, ok := plan.UndeleteIn(request); ok {
		p.index = undelete.Now
	}
	return p
}

func (p *planner) step(label string) func(done, total int64) {
	if p.announce == nil {
		return func(_, _ int64) {}
	}
	return p.announce(label)
}

// prepare makes the first plan, and the [plan.Approved] that later plans are checked against. complete, if not nil, fills in a
// request that depends on what etcd and the audit log hold, as an undo does.
func (p *planner) prepare(ctx context.Context, approval *Approval, complete func(context.Context) error) error {
	if err := p.load(ctx); err != nil {
		return err
	}
	if complete != nil {
		if err := complete(ctx); err != nil {
			return err
		}
	}
	if err := p.findUnfinished(ctx); err != nil {
		return err
	}
	if approval != nil {
		if err := p.checkApproval(approval); err != nil {
			return err
		}
		p.heldTo = approval.Plan
		p.approved = &approval.Plan.Approved
		p.approved.Freeze(&p.progress)
		return p.makePlan(ctx)
	}
	if err := p.makePlan(ctx); err != nil {
		return err
	}
	p.approved = plan.Approve(p.index, p.request, p.options, p.plan)
	p.approved.Freeze(&p.progress)
	return nil
}

// load indexes the newest revision, even if the store was opened at an older one.
func (p *planner) load(ctx context.Context) error {
	p.step("reading etcd")
	earlier := p.index
	p.index = nil
	store, err := p.store.At(ctx, 0)
	switch {
	case err != nil:
	case earlier == nil:
		p.index, err = cluster.Load(ctx, store)
	default:
		// The request's index is refreshed through the planner's store, which cannot write.
		readOnly := *earlier
		store.View = earlier.Store.View
		readOnly.Store = store
		p.index, err = readOnly.Refresh(ctx)
	}
	if err == nil {
		p.cluster = p.index.Identity()
		p.machines, err = p.index.MatchReports(ctx, p.reports)
	}
	return err
}

func (p *planner) readLog() (err error) {
	switch {
	case p.log != nil:
	case p.records.Dir == "":
		p.log = &audit.Log{}
	default:
		p.log, err = audit.Read(p.records.Dir)
	}
	return err
}

func (p *planner) checkApproval(approval *Approval) error {
	saved := approval.Plan
	switch {
	case approval.Digest != "" && !strings.EqualFold(approval.Digest, saved.Digest):
		return refusef("%w: its digest is %s, and not %s", plan.ErrAltered, saved.Digest, approval.Digest)
	case saved.Cluster != p.cluster && p.resumes == nil:
		return refusef("the plan was made for the cluster %q, and this is %q (a cluster is known by the UID of kube-system)", saved.Cluster, p.cluster)
	case !saved.Request.Same(p.spec):
		return refusef("%w: it was made for %q, and this is %q", plan.ErrStale, saved.Request.Words(), p.spec.Words())
	}
	return nil
}

func (p *planner) makePlan(ctx context.Context) error {
	next, err := plan.Make(ctx, p.index.WithReports(p.machines), p.request, p.options, p.progress)
	if errors.Is(err, plan.ErrStale) || errors.Is(err, plan.ErrUnsafeEdit) {
		return refusef("%w", err)
	} else if err == nil {
		p.plan = next
	}
	return err
}

func (p *planner) preview() Preview {
	preview := Preview{Index: p.index, Plan: p.plan, Approved: p.approved, Warnings: slices.Concat(p.warnings, p.index.WithReports(p.machines).ReportCaveats())}
	preview.Unwritten = p.unwritten()
	if p.resumes != nil {
		preview.Resumes = p.resumes.ID
	}
	if p.log != nil && len(p.log.Damage) > 0 {
		preview.Warnings = append(preview.Warnings, "the audit log is damaged: "+p.log.Damage[0])
	}
	return preview
}

// refusal gives the reason why the current plan must not be carried out, or nil.
func (p *planner) refusal() error {
	status := p.index.Status
	puts := slices.ContainsFunc(p.plan.Changes(), func(c plan.Change) bool { return c.Action != backup.Delete })
	switch {
	case status.NoQuorum:
		return refusef("etcd has no quorum, so it cannot be changed: bring members back first")
	case slices.Contains(status.Alarms, etcdstore.AlarmCorrupt):
		return refusef("etcd has a CORRUPT alarm, so its members disagree: replace the bad member before changing anything")
	case len(p.plan.Objections) > 0:
		var guards []string
		for _, objection := range p.plan.Objections {
			if !slices.Contains(guards, string(objection.Guard)) {
				guards = append(guards, string(objection.Guard))
			}
		}
		return refusef("objections stand from %s", strings.Join(guards, ", "))
	case puts && slices.Contains(status.Alarms, etcdstore.AlarmNoSpace):
		return refusef("etcd has a NOSPACE alarm and takes only deletes, and this plan also writes: first delete what can go, then run free-space, then run this again")
	}
	return nil
}

// checkPlan checks the current plan against the approved one. Every plan must pass it before any of its keys is written.
func (p *planner) checkPlan(ctx context.Context) error {
	if len(p.plan.Stages) == 0 && len(p.plan.Objections) == 0 {
		return nil
	}
	if err := p.approved.Check(ctx, p.index, p.plan, p.progress); err != nil {
		return refusef("%w", err)
	}
	return p.refusal()
}
