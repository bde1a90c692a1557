package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Ignore matches a check's finding on one etcd key, or on every key if Key is empty.
type Ignore struct {
	Check CheckName
	Key   string
}

// IsFindingKey reports whether a text has the form of a finding's key. An object's name as kubectl spells it does not.
func IsFindingKey(text string) bool {
	return strings.HasPrefix(text, "/") || text == DatastoreKey || strings.HasPrefix(text, DatastoreKey+"/")
}

// Filter says which findings are wanted. The zero value wants them all.
type Filter struct {
	// Namespace is as in [Report.InNamespace], and Checks as in [Report.Only].
	Namespace string
	Checks    []CheckName
	// Ignored findings are left out, but not what they hold up.
	Ignored []Ignore
}

// Wants reports whether any finding of a check could be kept.
func (f Filter) Wants(check CheckName) bool {
	return (len(f.Checks) == 0 || slices.Contains(f.Checks, check)) && !slices.Contains(f.Ignored, Ignore{Check: check})
}

// Apply narrows the report on an index, and counts the findings that it ignored.
func (f Filter) Apply(index *cluster.Index, report Report) (kept Report, ignored int) {
	if f.Namespace != "" {
		if index.Find(cluster.NamespaceRef(f.Namespace)) == nil && len(index.InNamespace(f.Namespace)) == 0 {
			report.Caveats = append(report.Caveats, fmt.Sprintf("There is no namespace %s, and nothing is stored under that name.", f.Namespace))
		}
		report = report.InNamespace(index.Store.Layout, f.Namespace)
	}
	if len(f.Checks) > 0 {
		report = report.Only(f.Checks...)
	}
	rules := sets.New(f.Ignored...)
	kept = report
	kept.Findings = slices.DeleteFunc(slices.Clone(report.Findings), func(finding Finding) bool {
		return rules.HasAny(Ignore{Check: finding.Check}, Ignore{finding.Check, finding.Key})
	})
	return kept, len(report.Findings) - len(kept.Findings)
}
