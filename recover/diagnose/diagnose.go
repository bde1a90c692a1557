// Package diagnose says why objects are stuck: an index goes in, findings come out, and there is no I/O.
//
// Each check is a [Check] value in a file of its own. [Scan] runs them all and puts root causes
// first. [Explain] follows the chain of what holds one object.
package diagnose

import (
	"cmp"
	"slices"
	"time"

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

	run func(*pass) []Finding
}

// Checks lists every check, causes before the symptoms that they tend to have.
func Checks() []Check {
	return []Check{
		spaceLow, valueUnreadable, valueLocked, keyMismatch, apiServiceDead, webhookDead, nodeUnreachable,
		crdMissing, versionDropped, namespaceOrphaned, bindingBroken, finalizerStuck, podStuck, podOrphaned,
		attachmentStuck, volumeStuck, ownerMissing, crdStuck, namespaceStuck, masterLeaseStale,
	}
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

// Fix is a command that is ready to paste.
type Fix struct {
	Via     Via    `json:"via"`
	Command string `json:"command"`
	// Risk says what the command does, and what that may cost.
	Risk string `json:"risk"`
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
	// Fixes go from the gentlest to the last resort.
	Fixes []Fix `json:"fixes"`

	// covers is set if the finding speaks for objects besides its key.
	covers func(*cluster.Object) bool
}

// Concerned returns a test of whether any of the findings is on an object, or on a whole that the object is part of.
func Concerned(findings []Finding) func(*cluster.Object) bool {
	positions := byKey(findings)
	wholes := slices.DeleteFunc(slices.Clone(findings), func(f Finding) bool { return f.covers == nil })
	return func(o *cluster.Object) bool {
		return len(positions[o.Key]) > 0 || slices.ContainsFunc(wholes, func(f Finding) bool { return f.covers(o) })
	}
}

// DefaultStuckAfter is long enough for any healthy deletion to have finished.
const DefaultStuckAfter = 5 * time.Minute

// Options tune a diagnosis.
type Options struct {
	// StuckAfter is how far past its deletionTimestamp an object must be to count as stuck.
	StuckAfter time.Duration
	// Tool starts every suggested command of this tool, already quoted. The default is "etcdrescue".
	Tool string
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
	dead     deadServices
	patience map[*cluster.Object]bool
}

func newPass(index *cluster.Index, options Options) *pass {
	options.Tool = cmp.Or(options.Tool, "etcdrescue")
	p := &pass{Index: index, Options: options, patience: map[*cluster.Object]bool{}}
	p.dead = p.findDeadServices()
	return p
}

// Scan runs every check.
func Scan(index *cluster.Index, options Options) Report { return newPass(index, options).scan() }

func (p *pass) scan() Report {
	findings := []Finding{}
	for _, check := range Checks() {
		for _, f := range check.run(p) {
			f.Check, f.Severity = check.Name, cmp.Or(f.Severity, Problem)
			f.BlockedBy = append([]string{}, f.BlockedBy...)
			f.Fixes = gentlestFirst(f.Fixes)
			findings = append(findings, f)
		}
	}
	return Report{Findings: causesFirst(findings), Caveats: p.caveats()}
}

// gentlestFirst keeps the order given, except that this tool always comes last, and drops repeats.
func gentlestFirst(fixes []Fix) []Fix {
	ordered, seen := []Fix{}, map[string]bool{}
	for _, lastResort := range []bool{false, true} {
		for _, fix := range fixes {
			if (fix.Via == ViaEtcd) == lastResort && !seen[fix.Command] {
				ordered, seen[fix.Command] = append(ordered, fix), true
			}
		}
	}
	return ordered
}

// HasProblems is false if there are only notes.
func (r Report) HasProblems() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Problem })
}

// each runs a check on some objects; it returns nil for one that is fine.
func each(objects []*cluster.Object, check func(*cluster.Object) *Finding) (findings []Finding) {
	for _, o := range objects {
		if f := check(o); f != nil {
			f.Key = o.Key
			findings = append(findings, *f)
		}
	}
	return findings
}
