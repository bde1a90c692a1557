package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// Without --all, a table shows this many root causes of each check, and symptoms of each cause.
const shownCauses, shownSymptoms = 5, 8

// ScanResult is the findings, with the time, revision and number of keys that they are about.
type ScanResult struct {
	// Time is the moment that was judged. It is absent if nothing in a snapshot tells.
	Time     time.Time `json:"time,omitzero"`
	Revision int64     `json:"revision"`
	Keys     int       `json:"keys"`
	diagnose.Report
	Ignored int `json:"ignored"`
}

// NewScanResult dates the findings on an index.
func NewScanResult(index *cluster.Index, report diagnose.Report, ignored int) ScanResult {
	return ScanResult{Time: index.Clock.Now.UTC().Truncate(time.Second), Revision: index.Store.Revision(), Keys: len(index.Objects()), Report: report, Ignored: ignored}
}

// verdict is "3 problems from 2 root causes, and 1 note", or "No problems".
func (r ScanResult) verdict() (text string, problems, notes int) {
	_, depth := r.Graph()
	causes := 0
	for i, f := range r.Findings {
		if f.Severity == diagnose.Note {
			notes++
			continue
		}
		problems++
		if depth[i] == 0 {
			causes++
		}
	}
	text = "No problems"
	if problems > 0 {
		text = amount.Count(problems, "problem") + " from " + amount.Count(causes, "root cause")
	}
	otherNotes := notes
	if r.Burst() != nil {
		otherNotes--
		if problems == 0 {
			text = "Nothing is stuck, but there was a burst of deletions"
		} else {
			text += ", after a burst of deletions"
		}
	}
	if otherNotes > 0 {
		text += ", and " + amount.Count(otherNotes, "note")
	}
	return text, problems, notes
}

// Scan prints the findings, root causes first. all lists every one, however many are alike.
func Scan(out *terminal.Terminal, index *cluster.Index, result ScanResult, all bool, again Rescan) {
	groups := result.Groups()
	if len(groups) > 0 {
		out.PrintAs(terminal.Heading, "%s%s", findingLead("SEVERITY", "CHECK"), "OBJECT")
	}
	seen := map[diagnose.CheckName]int{}
	bypassed := false
	for _, group := range groups {
		seen[group.Cause.Check]++
		if all || seen[group.Cause.Check] <= shownCauses {
			advice := group.Cause.Advice()
			bypassed = bypassed || bypassesController(advice)
			printGroup(out, index, group, advice, all)
		}
	}
	printHiddenCauses(out, seen, all)
	if bypassed {
		out.PrintWrapped("", "", restartFirstAdvice)
	}
	printCaveats(out, result.Caveats)
	if result.Ignored > 0 {
		out.PrintProse("Left out by --ignore: %s.", amount.Count(result.Ignored, "finding"))
	}
	verdict, problems, notes := result.verdict()
	if notes > 0 {
		verdict += ","
	}
	tone := terminal.Safe
	if problems > 0 {
		tone = terminal.Heading
	} else if result.Burst() != nil {
		tone = terminal.Caution
	}
	asOf := ""
	if !result.Time.IsZero() {
		asOf = ", as of " + moment.Format(result.Time)
	}
	out.PrintWrappedAs(tone, "", "", fmt.Sprintf("%s in %s at revision %d%s.", verdict, amount.Count(result.Keys, "key"), result.Revision, asOf))
	if problems > 0 {
		again.suggestEvidence(out, index, groups[0].Cause.Key)
	}
}

// printHiddenCauses says how many causes were left out. seen counts all the causes of each check.
func printHiddenCauses(out *terminal.Terminal, seen map[diagnose.CheckName]int, all bool) {
	for _, check := range diagnose.Checks() {
		if hidden := seen[check.Name] - shownCauses; hidden > 0 && !all {
			out.PrintProseAs(terminal.Caution, "Not shown: %d more of %s. Add --all to list them.", hidden, check.Name)
		}
	}
}

func findingLead(severity, check string) string { return fmt.Sprintf("%-8s  %-20s  ", severity, check) }

// printFindingRow gives a long name a line of its own, as a cut one could be taken for another.
func printFindingRow(out *terminal.Terminal, tone terminal.Tone, lead, object string) {
	if terminal.Columns(lead+object) <= out.Screen.Width {
		out.PrintAs(tone, "%s%s", lead, object)
		return
	}
	out.PrintAs(tone, "%s", strings.TrimRight(lead, " "))
	out.PrintAs(tone, "%*s%s", max(0, min(14, out.Screen.Width-terminal.Columns(object))), "", object)
}

func printGroup(out *terminal.Terminal, index *cluster.Index, group diagnose.Group, advice diagnose.Advice, all bool) {
	const indent = "          "
	cause := group.Cause
	printFindingRow(out, severityTone(cause.Severity), findingLead(string(cause.Severity), string(cause.Check)), index.Name(cause.Key))
	out.PrintWrapped(indent, indent, cause.Summary)
	symptoms := group.Symptoms
	if len(symptoms) > 0 {
		out.Printf("%sIt holds up %d more:", indent, len(symptoms))
	}
	if !all {
		symptoms = symptoms[:min(len(symptoms), shownSymptoms)]
	}
	for _, symptom := range symptoms {
		printFindingRow(out, terminal.Plain, findingLead("", "  "+string(symptom.Check)), index.Name(symptom.Key))
		if own := symptom.OwnFinalizers(); len(own) > 0 {
			out.PrintWrapped(indent+"    ", indent+"    ", "which then still has the finalizer "+strings.Join(own, " and "))
		}
	}
	if hidden := len(group.Symptoms) - len(symptoms); hidden > 0 {
		out.Printf("%s  and %d that --all lists", indent, hidden)
	}
	fixPrinter{out: out, indent: indent}.printSteps(advice)
	out.Printf("")
}

// Rescan is what another command needs in order to judge as a scan did.
type Rescan struct {
	Invocation
	// Flags are those that scan and explain share, but for the node reports.
	Flags []string
	// NodeReports are the reports' paths.
	NodeReports []string
	// Live is set if the scan was of live etcd as it is now.
	Live bool
}

// suggestEvidence prints the command that shows the evidence for the finding on a key.
func (r Rescan) suggestEvidence(out *terminal.Terminal, index *cluster.Index, key string) {
	lead := "For the evidence and every fix:"
	var command string
	switch {
	case strings.HasPrefix(key, diagnose.DatastoreKey) && r.Live:
		command = r.LookCommand("status")
	case strings.HasSuffix(key, "/") || key == diagnose.DatastoreKey:
		// explain takes an object, and not a prefix or the datastore as a whole.
		command = r.command(index, "scan", "-o", "json")
	default:
		lead = "For the evidence, and with --all every fix:"
		command = r.command(index, append([]string{"explain"}, index.Words(key)...)...)
	}
	out.PrintProse("%s", lead)
	out.PrintCommand("  ", command)
}

func (r Rescan) command(index *cluster.Index, words ...string) string {
	command := r.LookCommand(append(words, r.Flags...)...)
	for _, path := range r.NodeReports {
		if path != "-" {
			command += " " + shell.Join("--node-report", path)
		} else if machines := index.Machines(); len(machines) == 1 {
			command = node.Feed(machines[0].Name, command)
		}
	}
	return command
}
