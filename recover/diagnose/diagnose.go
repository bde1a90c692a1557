// Package diagnose says why objects are stuck: an index goes in, findings come out, and there is no I/O.
//
// Each check is a [Check] value in a file named check_*.go. [Scan] runs them all and puts root causes
// first. [Explain] follows the chain of what holds one object.
//
// Load an index with [cluster.Load], scan it, and print [Report.Groups]: each is a cause with the symptoms that it holds up. A
// [Finding] carries its evidence, and fixes from the gentlest to the last resort. A report with no findings shows a healthy
// cluster only as far as its Caveats allow, so print those too.
package diagnose

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/burst"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/outage"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// CheckName is how a check is named in output and in flags.
type CheckName string

// Check is one thing that can be wrong with a cluster.
type Check struct {
	Name CheckName
	// Subject is the key that a finding is reported on, When its condition, and Lookalike
	// what resembles it and is not reported. The reference in docs/ is made from them.
	Subject, When, Lookalike string

	// NotesAllowDelete is set if the check's notes lift the guard not-stuck for the objects that they concern, as problems do.
	NotesAllowDelete bool

	run func(*pass) []Finding
}

// Checks lists every check, causes before the symptoms that they tend to have.
func Checks() []Check {
	return append(datastoreChecks(),
		deletionBurst, valueUnreadable, valueLocked, keyMismatch, apiServiceDead, webhookDead, admissionRefuses, nodeUnreachable, runtimeDown,
		containerOrphaned, mountBusy, podDirOrphaned,
		bootstrapConflict, adminLockedOut, addressOutOfRange, allocatedTwice, objectTooLarge, snapshotUnfinished, ownerUnserved,
		crdMissing, versionDropped, fieldMistyped, namespaceOrphaned, bindingBroken, finalizerStuck, podStuck, podOrphaned,
		attachmentStuck, volumeStuck, ownerMissing, crdStuck, namespaceStuck, masterLeaseStale,
		quotaStale, releasePending, releaseUninstalling, addressLeaked, eventsKept, storedVersionsStale, terminating,
	)
}

// Severity says whether a finding needs action.
type Severity string

// The severities.
const (
	Problem Severity = "problem"
	Note    Severity = "note"
)

// Via is where a fix acts.
type Via string

// The places, gentlest first.
const (
	ViaNode Via = "node"
	ViaAPI  Via = "api"
	ViaEtcd Via = "etcd"
)

// Role is the part that a fix plays among those of its finding.
type Role string

// The roles.
const (
	// Required keeps data that a later fix would destroy. It comes first.
	Required Role = "required"
	// Harmless only looks or waits.
	Harmless Role = "harmless"
	// Remedy is one of the ways to end the problem.
	Remedy Role = "remedy"
	// Cancel keeps what was deleted by mistake, where the remedies finish the deletion.
	Cancel Role = "cancel"
)

// Fix is a command that is ready to paste.
type Fix struct {
	Via     Via    `json:"via"`
	Command string `json:"command"`
	// Risk says what the command does, and what that may cost.
	Risk string `json:"risk"`
	// Action is what it does, in a few words.
	Action string `json:"action"`
	Role   Role   `json:"role"`
	*Outcome

	// urgent is set on a remedy that is of no use after a wait, and so comes before the fixes that only look or wait.
	urgent bool
	// leads is set on the steps that test the likeliest cause and then remove it. They are the next steps, whatever else is offered.
	leads bool
	// lastResort is set on a remedy that keeps no backup, and so comes after even those that go through etcd.
	lastResort bool
}

// Outcome is the forecast for a fix that is run alone, without the required step.
type Outcome struct {
	Effects []forecast.Effect `json:"effects"`
	// MoreEffects counts those that a long list leaves out.
	MoreEffects int `json:"moreEffects,omitempty"`
	// Summary gives in a few sentences the effects that Risk does not.
	Summary []string `json:"-"`

	// change gives what the command does, for the forecast. It is nil if controllers have nothing to react to, and once the forecast is made.
	change func() forecast.Change
	// The next three are read from change once, when it is forecast: thousands of findings may share one bulk fix.
	// A live object is one that is not being deleted yet.
	deletes, deletesLiveObject bool
	removedFinalizers          []string
	// endangered are the volumes and snapshots whose data the command destroys or puts at risk. cancellable are the
	// terminating objects whose deletion leads to that loss, and could be cancelled instead.
	endangered, cancellable []*cluster.Object
	harm                    harm
	// dangers is what the forecast adds to Risk.
	dangers string
}

// Finding is what one check found on one key.
type Finding struct {
	Check    CheckName `json:"check"`
	Severity Severity  `json:"severity"`
	Key      string    `json:"key"`
	Summary  string    `json:"summary"`
	Evidence []string  `json:"evidence"`
	// BlockedBy lists the keys that hold this one. They need not have findings themselves.
	BlockedBy []string `json:"blockedBy"`
	// Fixes start with any required step, and go from the gentlest to the last resort.
	Fixes []Fix `json:"fixes"`

	// covers is set if the finding is about more objects than the one at Key, and tells which.
	covers func(*cluster.Object) bool
	// about is set if only some of those are at fault, or if Key only stands in for something that has no key. It tells which are.
	about func(*cluster.Object) bool
	// namespaces are those that a finding on a prefix bears on.
	namespaces map[string]bool
	// holdsUp is set on the finding of a stopped component. It reports whether another finding waits for that component.
	holdsUp func(Finding) bool
	// onlyRemedy is set if restarting the component clears those findings. Their own remedies would only skip a clean-up, and are dropped.
	onlyRemedy bool
	// endangered are volumes whose data is at stake whichever fix is chosen.
	endangered []*cluster.Object
	// actionable is set on the findings that [Report.Actionable] keeps.
	actionable bool
	// onMachine is set if the fault lies on the node itself, where no change in etcd can fix it.
	onMachine bool
}

// Concerned returns a test of whether any of the findings is about an object: by its key, or as one of a group, such as the content of a missing Namespace.
func Concerned(findings []Finding) func(*cluster.Object) bool {
	positions := byKey(findings)
	onGroups := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.covers == nil })
	return func(o *cluster.Object) bool {
		return len(positions[o.Key]) > 0 || slices.ContainsFunc(onGroups, func(f Finding) bool { return f.covers(o) })
	}
}

// AtFault is [Concerned] for choosing what to change. It leaves out the objects that a finding merely touches, such as a running
// pod among evicted ones, or the pod that has taken the name of an orphaned container's.
func AtFault(findings []Finding) func(*cluster.Object) bool {
	whole := Concerned(slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.about != nil }))
	narrowed := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.about == nil })
	return func(o *cluster.Object) bool {
		return whole(o) || slices.ContainsFunc(narrowed, func(f Finding) bool { return f.about(o) })
	}
}

// noObject is [Finding.about] for a fault that lies with no object in etcd.
func noObject(*cluster.Object) bool { return false }

// DefaultStuckAfter is long enough for any healthy deletion to have finished.
const DefaultStuckAfter = 5 * time.Minute

// Options tune a diagnosis.
type Options struct {
	// StuckAfter is how far past its deletionTimestamp an object must be to count as stuck.
	StuckAfter time.Duration
	// Tool starts every suggested command of this tool, already quoted. The default is "etcdrescue".
	Tool string
	// Look starts a command that reads the same source, which may be a snapshot. The default is Tool.
	Look string
	// NoFixes leaves the fixes out, which saves forecasting each one.
	NoFixes bool
	// Health is that of live etcd's members. Without it they are not checked.
	Health *etcdstore.Health
	// Burst is what has just been deleted in bulk, if anything.
	Burst *burst.Burst
}

// Report is the outcome of a scan.
type Report struct {
	// Findings has root causes first, and problems before notes.
	Findings []Finding `json:"findings"`
	// Caveats say what could not be read or judged.
	Caveats []string `json:"caveats"`
}

// pass is one run over an index.
type pass struct {
	*cluster.Index
	Options
	outages *outage.Outages
	model   *forecast.Model
	// controllers is nil if kube-controller-manager keeps no Lease.
	controllers *cluster.Heartbeat

	chains
	holdersCache       map[*cluster.Object][]*cluster.Object
	interceptionsCache map[*cluster.Object][]outage.Interception
	// usersCache holds the pods that use each PV, by node.
	usersCache map[*cluster.Object]map[string][]*cluster.Object
	// namespacesWithOpaquePods are those in which a pod cannot be read, and so may use any claim.
	namespacesWithOpaquePods func() map[string]bool
	// apiDeletesUnreadable reports whether the API server is known to offer the deletion of an object that it cannot read.
	apiDeletesUnreadable func() bool
	// outcomes holds the forecast of each command so far, as many findings share some.
	outcomes map[string]*Outcome
	// budget is how many more objects the forecasts may touch. subject is the key that is being explained, whose fixes are always forecast.
	budget  int
	subject string
}

func newPass(index *cluster.Index, options Options) *pass {
	options.Tool = cmp.Or(options.Tool, "etcdrescue")
	options.Look = cmp.Or(options.Look, options.Tool)
	p := &pass{
		Index: index, Options: options, outages: outage.Find(index), model: forecast.New(index), controllers: controllersHeartbeat(index),
		holdersCache:       map[*cluster.Object][]*cluster.Object{},
		interceptionsCache: map[*cluster.Object][]outage.Interception{},
		usersCache:         map[*cluster.Object]map[string][]*cluster.Object{},
		outcomes:           map[string]*Outcome{},
		budget:             baseBudget + budgetPerObject*len(index.Objects()),
	}
	p.chains, p.namespacesWithOpaquePods = p.newChains(), sync.OnceValue(p.findNamespacesWithOpaquePods)
	p.apiDeletesUnreadable = sync.OnceValue(p.findUnsafeDelete)
	return p
}

// Scan runs every check.
func Scan(index *cluster.Index, options Options) Report {
	p := newPass(index, options)
	report := p.scan()
	p.completeFixes(report.Findings)
	return report
}

// scan runs every check, but does not yet forecast or rank the fixes.
func (p *pass) scan() Report {
	return Report{Findings: causesFirst(blameStoppedComponents(p.run(Checks()))), Caveats: append(p.caveats(), p.memberCaveats()...)}
}

func (p *pass) run(checks []Check) []Finding {
	findings := []Finding{}
	for _, check := range checks {
		for _, f := range check.run(p) {
			if ref, _ := p.Store.Layout.Parse(f.Key); ref.IsHelper() && f.Key != p.subject {
				continue
			}
			f.Check, f.Severity = check.Name, cmp.Or(f.Severity, Problem)
			f.BlockedBy = append([]string{}, f.BlockedBy...)
			f.actionable = !f.onMachine && (f.Severity == Problem || check.NotesAllowDelete)
			findings = append(findings, f)
		}
	}
	return findings
}

// Actionable keeps the findings that are a reason to delete through etcd: problems, and the notes of checks
// that have NotesAllowDelete. It drops those whose fault lies on the node itself.
func (r Report) Actionable() Report {
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !f.actionable })
	return r
}

// HasProblems is false if there are only notes.
func (r Report) HasProblems() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Problem })
}

// each runs a check on some objects, and sets the key of each finding. The check returns nil for an object that is fine.
func each(objects []*cluster.Object, check func(*cluster.Object) *Finding) (findings []Finding) {
	for _, o := range objects {
		if f := check(o); f != nil {
			f.Key = o.Key
			findings = append(findings, *f)
		}
	}
	return findings
}
