package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/graph"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// byKey gives the positions of each key's findings.
func byKey(findings []Finding) map[string][]int {
	positions := map[string][]int{}
	for i, f := range findings {
		positions[f.Key] = append(positions[f.Key], i)
	}
	return positions
}

// causesOf gives, for each finding, the findings that block it. A note never counts as the cause of a problem.
func causesOf(findings []Finding) [][]int {
	positions, causes := byKey(findings), make([][]int, len(findings))
	for i, f := range findings {
		for _, other := range positions[f.Key] {
			if f.Check == podStuck.Name && findings[other].Check == mountBusy.Name {
				causes[i] = append(causes[i], other)
			}
		}
		for _, key := range f.BlockedBy {
			for _, cause := range positions[key] {
				if cause != i && (f.Severity == Note || findings[cause].Severity == Problem) {
					causes[i] = append(causes[i], cause)
				}
			}
		}
	}
	return causes
}

// depths counts the steps from each finding to its furthest root cause. A cycle is cut where it is entered.
func depths(causes [][]int) []int {
	// The fold counts findings rather than steps, because it gives zero for the cause at which a cycle is cut.
	length := graph.Fold(func(i int) (int, []int) { return 1, causes[i] }, func(own, cause int) int { return max(own, cause+1) })
	depth := make([]int, len(causes))
	for i := range causes {
		depth[i] = length(i) - 1
	}
	return depth
}

func causesFirst(findings []Finding) []Finding {
	depth := depths(causesOf(findings))
	order := make([]int, len(findings))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		// Severities are in descending order, which puts "problem" before "note".
		return cmp.Or(cmp.Compare(findings[b].Severity, findings[a].Severity), cmp.Compare(depth[a], depth[b]))
	})
	sorted := make([]Finding, len(findings))
	for i, from := range order {
		sorted[i] = findings[from]
	}
	return sorted
}

// Group is a root cause with its symptoms.
type Group struct {
	Cause Finding
	// Symptoms are all that the cause holds up, nearest first. A symptom with two causes is in both groups.
	Symptoms []Finding
}

// Groups puts each finding under its root causes.
func (r Report) Groups() []Group {
	causes := causesOf(r.Findings)
	symptoms := make([][]int, len(causes))
	for i := range causes {
		for _, cause := range causes[i] {
			symptoms[cause] = append(symptoms[cause], i)
		}
	}
	var groups []Group
	for root, depth := range depths(causes) {
		if depth > 0 {
			continue
		}
		group := Group{Cause: r.Findings[root]}
		for _, i := range reach([]int{root}, symptoms)[1:] {
			group.Symptoms = append(group.Symptoms, r.Findings[i])
		}
		groups = append(groups, group)
	}
	return groups
}

// reach lists the starts and all that edges lead to from them, nearest first.
func reach(starts []int, edges [][]int) []int {
	seen := map[int]bool{}
	for _, start := range starts {
		seen[start] = true
	}
	for next := 0; next < len(starts); next++ {
		for _, to := range edges[starts[next]] {
			if !seen[to] {
				starts = append(starts, to)
				seen[to] = true
			}
		}
	}
	return starts
}

// InNamespace keeps the findings on a namespace and its objects, with their causes wherever those are, and those on etcd itself.
func (r Report) InNamespace(layout registry.Layout, name string) Report {
	return r.withCauses(func(f Finding) bool {
		ref, _ := layout.Parse(f.Key)
		return strings.HasPrefix(f.Key, DatastoreKey) || f.namespaces[name] || ref.Namespace == name || ref == cluster.NamespaceRef(name)
	})
}

func (r Report) withCauses(keep func(Finding) bool) Report {
	var kept []int
	for i, f := range r.Findings {
		if keep(f) {
			kept = append(kept, i)
		}
	}
	findings := []Finding{}
	for _, i := range slices.Sorted(slices.Values(reach(kept, causesOf(r.Findings)))) {
		findings = append(findings, r.Findings[i])
	}
	r.Findings = findings
	return r
}

// Only keeps the findings of the named checks.
func (r Report) Only(names ...CheckName) Report {
	r.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !slices.Contains(names, f.Check) })
	return r
}
