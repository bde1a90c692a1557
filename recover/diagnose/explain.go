package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Explanation is all that etcd shows of why one object does not go away.
type Explanation struct {
	Key     string `json:"key"`
	Summary string `json:"summary"`
	Chain   Link   `json:"chain"`
	// Findings are those on the chain, root causes first.
	Findings []Finding `json:"findings"`
	Sections []Section `json:"sections"`
	// Causes are what there is to fix, in order.
	Causes []Cause `json:"-"`
	// Fixes are those of every cause and of the object itself, in the order of [Finding.Fixes].
	Fixes   []Fix    `json:"fixes"`
	Caveats []string `json:"caveats"`
}

// Link is an object in the chain, with what holds it or would if it were deleted.
type Link struct {
	Key    string      `json:"key"`
	State  string      `json:"state"`
	Checks []CheckName `json:"checks,omitempty"`
	// Repeated is set where a key comes up again, as it does in a cycle. What holds it is given once.
	Repeated bool `json:"repeated,omitempty"`
	// Cut is set where the tree is too deep to go on, and so leaves out what holds the key. The findings still cover that.
	Cut       bool   `json:"cut,omitempty"`
	BlockedBy []Link `json:"blockedBy,omitempty"`
}

// Section is a titled list of facts about the object, such as its finalizers or its volumes.
type Section struct {
	Title string   `json:"title"`
	Lines []string `json:"lines"`
}

// HasProblems reports whether anything on the chain needs action.
func (e Explanation) HasProblems() bool { return Report{Findings: e.Findings}.HasProblems() }

// Explain follows the chain of what holds an object, stuck or not.
// It reports false if there is neither such a key nor a finding on it.
func Explain(index *cluster.Index, subject cluster.CloseUp, options Options) (Explanation, bool) {
	if subject.Outside != nil {
		index = index.With([]*cluster.Object{subject.Outside}, nil)
	}
	p, key := newPass(index, options), subject.Key
	p.subject = key
	report := p.scan()
	// The chain gives the state of each object on it.
	report.Findings = slices.DeleteFunc(report.Findings, func(f Finding) bool { return f.Check == terminating.Name })
	positions, o := byKey(report.Findings), p.Get(key)
	if o == nil && len(positions[key]) == 0 {
		return Explanation{}, false
	}
	c := &chain{pass: p, findings: report.Findings, positions: positions, seen: map[string]bool{}}
	e := Explanation{Key: key, Chain: c.link(key, 0), Sections: []Section{}, Caveats: report.Caveats}
	onChain := graph.Reach([]string{key}, c.blockers)
	e.Findings = slices.DeleteFunc(slices.Clone(report.Findings), func(f Finding) bool { return !onChain[f.Key] })

	p.completeFixes(e.Findings)

	var own []Finding
	var evidence []string
	for _, f := range e.Findings {
		if f.Key == key {
			own = append(own, f)
			evidence = append(evidence, f.Evidence...)
		}
	}
	e.Summary = p.verdict(o, own)
	sections := p.sections(o, subject)
	// Drop the evidence that a section repeats. The content of a Namespace or CRD has a section that lists it in full.
	ref, _ := p.Store.Layout.Parse(key)
	remains := p.remains(ref)
	for _, section := range sections {
		evidence = slices.DeleteFunc(evidence, func(line string) bool { return slices.Contains(section.Lines, line) || slices.Contains(remains, line) })
	}
	for _, section := range append([]Section{{"Evidence", evidence}}, sections...) {
		if len(section.Lines) > 0 {
			e.Sections = append(e.Sections, section)
		}
	}
	e.Causes = p.chainCauses(o, e.Findings, own)
	for _, cause := range e.Causes {
		e.Fixes = append(e.Fixes, cause.Cause.Fixes...)
	}
	for _, f := range own {
		e.Fixes = append(e.Fixes, f.Fixes...)
	}
	e.Fixes = gentlestFirst(e.Fixes)
	return e, true
}

type chain struct {
	*pass
	findings  []Finding
	positions map[string][]int
	seen      map[string]bool
}

// maxLinkDepth bounds the tree, whose every line is indented by its depth.
const maxLinkDepth = 20

func (c *chain) link(key string, depth int) Link {
	link := Link{Key: key, State: "missing", Repeated: c.seen[key]}
	if o := c.Get(key); o != nil {
		link.State = c.state(o)
	} else if strings.HasPrefix(key, DatastoreKey) {
		link.State = "the datastore"
	}
	for _, i := range c.positions[key] {
		link.Checks = append(link.Checks, c.findings[i].Check)
	}
	if link.Repeated {
		return link
	}
	blockers := c.blockers(key)
	link.Cut = depth == maxLinkDepth && len(blockers) > 0
	if link.Cut {
		return link
	}
	c.seen[key] = true
	for _, blocker := range blockers {
		link.BlockedBy = append(link.BlockedBy, c.link(blocker, depth+1))
	}
	return link
}

// blockers lists, sorted, the keys that hold a key.
func (c *chain) blockers(key string) (next []string) {
	if o := c.Get(key); o != nil {
		next = slices.Concat(keys(c.holders(o)), keys(c.attachmentsInTheWay(o)), c.missingNamespaceOrCRD(o))
	}
	for _, i := range c.positions[key] {
		next = append(next, c.findings[i].BlockedBy...)
	}
	slices.Sort(next)
	return slices.Compact(next)
}

func (p *pass) verdict(o *cluster.Object, own []Finding) string {
	switch {
	case len(own) > 0:
		return own[0].Summary
	case o.Fault != nil:
		return fmt.Sprintf("Nothing can be told of it: it is %s (%v).", p.state(o), o.Fault.Err)
	case strings.HasPrefix(o.Key, cluster.BootstrapDir):
		return "It is the bootstrap data of k3s or RKE2: the cluster's certificate authorities and keys, encrypted with the server token. " +
			"It is no API object. A server cannot join without it, so never delete it."
	case !o.IsAPIObject():
		return "It is no API object, and no check finds fault with it."
	case p.inGrace(o):
		return "It is shutting down inside its grace period, and is not stuck."
	case p.inOwnerCycle(o):
		return "It is " + p.describeCycle(o) + "."
	case o.Deletion != nil:
		return fmt.Sprintf("It has been terminating for %s, which does not count as stuck until %s.", p.since(o.Deletion.Deadline), p.StuckAfter)
	case len(p.attachmentsInTheWay(o)) > 0:
		return "It cannot start while its volume is attached to another node, by " + p.Some(p.attachmentsInTheWay(o)) + "."
	case len(p.startFailures(o)) > 0:
		return "It has not started, and its events say that a volume could not be attached or mounted."
	case len(p.holders(o)) > 0:
		return "It is not being deleted. If it were, it would wait for " + p.Some(p.holders(o)) + "."
	}
	return "It is not being deleted, and no check finds fault with it."
}

// chainCauses are the problems on the chain or, if there is none, the notes on the object itself.
func (p *pass) chainCauses(o *cluster.Object, onChain, own []Finding) []Cause {
	causes := slices.DeleteFunc(Report{Findings: onChain}.Causes(), func(c Cause) bool { return c.Cause.Severity == Note })
	notes := own
	if len(own) == 0 && o.Deletion != nil {
		notes = []Finding{p.notStuckYet(o)}
	} else if len(causes) > 0 {
		notes = nil
	}
	for _, f := range notes {
		if len(f.Fixes) > 0 {
			causes = append(causes, Cause{Group: Group{Cause: f}, Advice: f.Advice()})
		}
	}
	return causes
}

// notStuckYet is a note with the fixes for an object that is terminating and has no finding yet.
func (p *pass) notStuckYet(o *cluster.Object) Finding {
	f := Finding{Check: terminating.Name, Severity: Note, Key: o.Key, Summary: p.verdict(o, nil)}
	if p.mayProgress(o) {
		f.Fixes = append(f.Fixes, p.withForecast(p.waitFix(o, "It is not stuck yet.")))
	} else {
		f.Fixes = append(f.Fixes, p.withForecast(harmlessFix(ViaEtcd, "treat it as stuck", "Waiting will not help, so this shows the fixes now.",
			p.Tool+" "+shell.Join(slices.Concat([]string{"explain"}, p.Words(o.Key), []string{"--stuck-after", "0s"})...))))
	}
	if pod := o.Pod(); pod != nil && pod.Node != "" && awaitsKubelet(o) && p.NodeState(pod.Node).MayBeAlive() {
		for _, fix := range p.whyKubeletWaits(o).fixes {
			f.Fixes = append(f.Fixes, p.withForecast(fix))
		}
	}
	return f
}
