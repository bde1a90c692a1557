package handover

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// The most that the page shows.
const (
	detailedCauses = 5    // causes of each check, with their evidence and steps
	namedSymptoms  = 10   // symptoms of each such cause
	listedFindings = 5000 // findings of each check
	openList       = 25   // findings in a list that starts unfolded
)

type findings struct {
	// Causes are the first few problems of each check. Alike counts the rest.
	Causes []cause
	Alike  []tally
	Checks []checkList
}

type cause struct {
	diagnose.Cause
	Anchor string
	// Named are the first symptoms, and Unnamed counts the rest.
	Named   []diagnose.Finding
	Unnamed int
}

type tally struct {
	Check diagnose.CheckName
	Count int
}

// checkList is every finding of one check.
type checkList struct {
	Check           diagnose.CheckName
	Problems, Notes int
	Listed          []diagnose.Finding
	Left            int
	Open            bool
}

func arrangeFindings(report diagnose.Report, causes []diagnose.Cause) (arranged findings) {
	seen := map[diagnose.CheckName]int{}
	for _, c := range causes {
		if c.Cause.Severity == diagnose.Note {
			continue
		}
		if seen[c.Cause.Check]++; seen[c.Cause.Check] <= detailedCauses {
			named := c.Symptoms[:min(len(c.Symptoms), namedSymptoms)]
			arranged.Causes = append(arranged.Causes, cause{c, fmt.Sprint("cause-", len(arranged.Causes)+1), named, len(c.Symptoms) - len(named)})
		}
	}
	byCheck := map[diagnose.CheckName][]diagnose.Finding{}
	for _, f := range report.Findings {
		byCheck[f.Check] = append(byCheck[f.Check], f)
	}
	for _, check := range diagnose.Checks() {
		if more := seen[check.Name] - detailedCauses; more > 0 {
			arranged.Alike = append(arranged.Alike, tally{check.Name, more})
		}
		if all := byCheck[check.Name]; len(all) > 0 {
			arranged.Checks = append(arranged.Checks, listCheck(check.Name, all))
		}
	}
	return arranged
}

func listCheck(check diagnose.CheckName, all []diagnose.Finding) checkList {
	list := checkList{Check: check, Listed: all[:min(len(all), listedFindings)], Left: max(0, len(all)-listedFindings), Open: len(all) <= openList}
	for _, f := range all {
		if f.Severity == diagnose.Problem {
			list.Problems++
		} else {
			list.Notes++
		}
	}
	return list
}
