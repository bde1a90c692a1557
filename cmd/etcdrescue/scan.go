package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// Without --all, a table shows this many root causes of each check, and symptoms of each cause.
const shownCauses, shownSymptoms = 5, 8

const prometheusFormat = "prometheus"

func scanCommand() *cli.Command {
	return &cli.Command{
		Name: "scan", Category: groupLook, Usage: "list everything stuck, orphaned or unreadable, root causes first",
		Description: "The exit code is 3 if there is a problem; notes alone give 0. With -n, a cause outside the\n" +
			"namespace is still listed if it holds up something inside.\n\nExamples:\n  etcdrescue scan\n  etcdrescue scan -n shop --check pod-stuck\n  etcdrescue scan --snapshot backup.db -o json\n" +
			"  etcdrescue scan -o prometheus --ignore value-locked",
		Flags: []cli.Flag{
			namespaceFlag(), allNamespacesFlag(), stuckAfterFlag(), nodeReportFlag(), skipHashCheckFlag(), outputFlag(prometheusFormat), ignoreFlag(),
			&cli.StringSliceFlag{Name: "check", Usage: "only the findings of `CHECK`; repeat it, or separate them with commas"},
			&cli.BoolFlag{Name: "all", Usage: "list every finding, however many are alike"},
		},
		Action: action(runScan),
	}
}

// scanResult is the findings, with the time, revision and number of keys that they are about.
type scanResult struct {
	// Time is the moment that was judged. It is absent if nothing in a snapshot tells.
	Time     time.Time `json:"time,omitzero"`
	Revision int64     `json:"revision"`
	Keys     int       `json:"keys"`
	diagnose.Report
	Ignored int `json:"ignored"`
}

func runScan(s *session) error {
	if err := s.wantArgs(0, 0); err != nil {
		return err
	}
	var checks []diagnose.CheckName
	for _, name := range s.commaList("check") {
		check, err := parseCheck(name)
		if err != nil {
			return err
		}
		checks = append(checks, check)
	}
	ignored, err := s.ignoreRules()
	if err != nil {
		return err
	}
	var result scanResult
	index, err := s.loadIndexWith(source.Config{}, func(index *cluster.Index) { result = s.scan(index, checks, ignored) })
	if err != nil {
		return err
	}
	switch s.String("output") {
	case "json":
		err = s.printJSON(result)
	case prometheusFormat:
		err = s.printMetrics(result, checks)
	default:
		s.printScan(index, result)
	}
	if err == nil && result.HasProblems() {
		return errFound
	}
	return err
}

// scan runs the checks, and keeps the findings that were asked for.
func (s *session) scan(index *cluster.Index, checks []diagnose.CheckName, ignored ignoreRules) scanResult {
	options := s.diagnoseOptions()
	options.NoFixes = s.String("output") == prometheusFormat
	report := diagnose.Scan(index, options)
	if namespace := s.String("namespace"); namespace != "" && !s.Bool("all-namespaces") {
		if index.Find(cluster.NamespaceRef(namespace)) == nil && len(index.InNamespace(namespace)) == 0 {
			report.Caveats = append(report.Caveats, fmt.Sprintf("There is no namespace %s, and nothing is stored under that name.", namespace))
		}
		report = report.InNamespace(index.Store.Layout, namespace)
	}
	if len(checks) > 0 {
		report = report.Only(checks...)
	}
	result := scanResult{Time: index.Clock.Now.UTC().Truncate(time.Second), Revision: index.Store.Revision(), Keys: len(index.Objects())}
	result.Report, result.Ignored = ignored.apply(report)
	return result
}

// verdict is "3 problems from 2 root causes", or "No problems".
func (r scanResult) verdict() (text string, problems, notes int) {
	_, depth := r.Graph()
	causes := 0
	for i, f := range r.Findings {
		if f.Severity == diagnose.Note {
			notes++
		} else if problems++; depth[i] == 0 {
			causes++
		}
	}
	if problems == 0 {
		return "No problems", 0, notes
	}
	return amount.Count(problems, "problem") + " from " + amount.Count(causes, "root cause"), problems, notes
}

func (s *session) printScan(index *cluster.Index, result scanResult) {
	groups := result.Groups()
	if len(groups) > 0 {
		s.printAs(toneHeading, "%s%s", findingLead("SEVERITY", "CHECK"), "OBJECT")
	}
	seen, bypassed := map[diagnose.CheckName]int{}, false
	for _, group := range groups {
		if seen[group.Cause.Check]++; s.Bool("all") || seen[group.Cause.Check] <= shownCauses {
			advice := group.Cause.Advice()
			bypassed = bypassed || bypassesController(advice)
			s.printGroup(index, group, advice)
		}
	}
	s.printHiddenCauses(seen)
	if bypassed {
		s.printWrapped("", "", restartFirstAdvice)
	}
	s.printCaveats(result.Caveats)
	if result.Ignored > 0 {
		s.printProse("Left out by --ignore: %s.", amount.Count(result.Ignored, "finding"))
	}
	verdict, problems, notes := result.verdict()
	if notes > 0 {
		verdict += ", and " + amount.Count(notes, "note") + ","
	}
	t := toneSafe
	if problems > 0 {
		t = toneHeading
	}
	asOf := ""
	if !result.Time.IsZero() {
		asOf = ", as of " + utc(result.Time)
	}
	s.printWrappedAs(t, "", "", fmt.Sprintf("%s in %s at revision %d%s.", verdict, amount.Count(result.Keys, "key"), result.Revision, asOf))
	if problems > 0 {
		s.suggestEvidence(index, groups[0].Cause.Key)
	}
}

// printHiddenCauses says how many causes were left out. seen counts all the causes of each check.
func (s *session) printHiddenCauses(seen map[diagnose.CheckName]int) {
	for _, check := range diagnose.Checks() {
		if hidden := seen[check.Name] - shownCauses; hidden > 0 && !s.Bool("all") {
			s.printProseAs(toneCaution, "Not shown: %d more of %s. Add --all to list them.", hidden, check.Name)
		}
	}
}

func findingLead(severity, check string) string { return fmt.Sprintf("%-8s  %-20s  ", severity, check) }

// printFindingRow gives a long name a line of its own, as a cut one could be taken for another.
func (s *session) printFindingRow(t tone, lead, object string) {
	if columnsOf(lead+object) <= s.screen.width {
		s.printAs(t, "%s%s", lead, object)
		return
	}
	s.printAs(t, "%s", strings.TrimRight(lead, " "))
	s.printAs(t, "%*s%s", max(0, min(14, s.screen.width-columnsOf(object))), "", object)
}

func (s *session) printGroup(index *cluster.Index, group diagnose.Group, advice diagnose.Advice) {
	const indent = "          "
	cause := group.Cause
	s.printFindingRow(severityTone(cause.Severity), findingLead(string(cause.Severity), string(cause.Check)), index.Name(cause.Key))
	s.printWrapped(indent, indent, cause.Summary)
	symptoms := group.Symptoms
	if len(symptoms) > 0 {
		s.printf("%sIt holds up %d more:", indent, len(symptoms))
	}
	if !s.Bool("all") {
		symptoms = symptoms[:min(len(symptoms), shownSymptoms)]
	}
	for _, symptom := range symptoms {
		s.printFindingRow(tonePlain, findingLead("", "  "+string(symptom.Check)), index.Name(symptom.Key))
		if own := symptom.OwnFinalizers(); len(own) > 0 {
			s.printWrapped(indent+"    ", indent+"    ", "which then still has the finalizer "+strings.Join(own, " and "))
		}
	}
	if hidden := len(group.Symptoms) - len(symptoms); hidden > 0 {
		s.printf("%s  and %d that --all lists", indent, hidden)
	}
	fixPrinter{session: s, indent: indent}.printSteps(advice)
	s.printf("")
}

// suggestEvidence prints the command that shows the evidence for the finding on a key.
func (s *session) suggestEvidence(index *cluster.Index, key string) {
	var stuckAfter []string
	if s.IsSet("stuck-after") {
		stuckAfter = []string{"--stuck-after", s.Duration("stuck-after").String()}
	}
	var words []string
	lead := "For the evidence and every fix:"
	switch {
	case strings.HasPrefix(key, diagnose.DatastoreKey) && !s.IsSet("snapshot"):
		words = []string{"status"}
	case strings.HasSuffix(key, "/") || key == diagnose.DatastoreKey:
		// explain takes an object, and not a prefix or the datastore as a whole.
		words = slices.Concat([]string{"scan", "-o", "json"}, stuckAfter)
	default:
		lead, words = "For the evidence, and with --all every fix:", slices.Concat([]string{"explain"}, index.Words(key), stuckAfter)
	}
	s.printProse("%s", lead)
	s.printCommand("  ", s.withSameReports(index, s.lookInvocation()+" "+shell.Join(words...)))
}
