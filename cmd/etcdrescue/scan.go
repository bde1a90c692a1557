package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// Without --all, a table shows this many root causes of each check, and symptoms of each cause.
const shownCauses, shownSymptoms = 5, 8

func scanCommand() *cli.Command {
	return &cli.Command{
		Name: "scan", Category: groupLook, Usage: "list everything stuck, orphaned or unreadable, root causes first",
		Description: "The exit code is 3 if there is a problem; notes alone give 0. With -n, causes outside the\n" +
			"namespace are kept.\n\nExamples:\n  etcdrescue scan\n  etcdrescue scan -n shop --check pod-stuck\n  etcdrescue scan --snapshot backup.db -o json",
		Flags: []cli.Flag{
			namespaceFlag(), allNamespacesFlag(), stuckAfterFlag(), nodeReportFlag(), skipHashCheckFlag(), outputFlag(),
			&cli.StringSliceFlag{Name: "check", Usage: "only the findings of `CHECK`; repeat it, or separate them with commas"},
			&cli.BoolFlag{Name: "all", Usage: "list every finding, however many are alike"},
		},
		Action: action(runScan),
	}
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
	index, err := s.loadIndex()
	if err != nil {
		return err
	}
	report := diagnose.Scan(index, s.diagnoseOptions())
	if namespace := s.String("namespace"); namespace != "" && !s.Bool("all-namespaces") {
		if index.Find(cluster.NamespaceRef(namespace)) == nil && len(index.InNamespace(namespace)) == 0 {
			report.Caveats = append(report.Caveats, fmt.Sprintf("There is no namespace %s, and nothing is stored under that name.", namespace))
		}
		report = report.InNamespace(index.Store.Layout, namespace)
	}
	if len(checks) > 0 {
		report = report.Only(checks...)
	}
	if !s.wantsJSON() {
		s.printReport(index, report)
	} else if err := s.printJSON(report); err != nil {
		return err
	}
	if report.HasProblems() {
		return errFound
	}
	return nil
}

func (s *session) printReport(index *cluster.Index, report diagnose.Report) {
	groups := report.Groups()
	if len(groups) > 0 {
		s.printFindingRow("SEVERITY", "CHECK", "OBJECT")
	}
	seen, causes := map[diagnose.CheckName]int{}, 0
	for _, group := range groups {
		if group.Cause.Severity == diagnose.Problem {
			causes++
		}
		if seen[group.Cause.Check]++; s.Bool("all") || seen[group.Cause.Check] <= shownCauses {
			s.printGroup(index, group)
		}
	}
	for _, check := range diagnose.Checks() {
		if hidden := seen[check.Name] - shownCauses; hidden > 0 && !s.Bool("all") {
			s.printf("Not shown: %d more of %s. Add --all to list them.", hidden, check.Name)
		}
	}
	s.printCaveats(report.Caveats)
	notes := len(slices.DeleteFunc(slices.Clone(report.Findings), func(f diagnose.Finding) bool { return f.Severity != diagnose.Note }))
	verdict := "No problems"
	if problems := len(report.Findings) - notes; problems > 0 {
		verdict = fmt.Sprintf("%s from %s", count(problems, "problem"), count(causes, "root cause"))
	}
	if notes > 0 {
		verdict += ", and " + count(notes, "note") + ","
	}
	s.printWrapped("", "", fmt.Sprintf("%s in %s at revision %d, as of %s.", verdict,
		count(len(index.Objects()), "key"), index.Store.Revision(), index.Clock.Now.Format(time.RFC3339)))
	if causes > 0 {
		s.printf("For the evidence and every fix:")
		s.printCommand("  ", s.withSameReports(index, s.lookInvocation()+" "+shell.Join(s.explainWords(index, groups[0].Cause.Key)...)))
	}
}

// printFindingRow gives a long name a line of its own, as a cut one could be taken for another.
func (s *session) printFindingRow(severity, check, object string) {
	lead := fmt.Sprintf("%-8s  %-20s  ", severity, check)
	if len(lead)+len(escape(object)) > s.screen.width {
		s.printf("%s", strings.TrimRight(lead, " "))
		lead = strings.Repeat(" ", 14)
	}
	s.printWrapped(lead, lead, object)
}

func (s *session) printGroup(index *cluster.Index, group diagnose.Group) {
	const indent = "          "
	cause := group.Cause
	s.printFindingRow(string(cause.Severity), string(cause.Check), index.Name(cause.Key))
	s.printWrapped(indent, indent, cause.Summary)
	symptoms := group.Symptoms
	if len(symptoms) > 0 {
		s.printf("%sIt holds up %d more:", indent, len(symptoms))
	}
	if !s.Bool("all") {
		symptoms = symptoms[:min(len(symptoms), shownSymptoms)]
	}
	for _, symptom := range symptoms {
		s.printFindingRow("", "  "+string(symptom.Check), index.Name(symptom.Key))
	}
	if hidden := len(group.Symptoms) - len(symptoms); hidden > 0 {
		s.printf("%s  and %d that --all lists", indent, hidden)
	}
	if len(cause.Fixes) > 0 {
		s.printFirstFixes(indent, cause.Fixes)
	}
	s.printf("")
}

// printFirstFixes gives the required steps, and the gentlest fix after them.
func (s *session) printFirstFixes(indent string, fixes []diagnose.Fix) {
	title := "Try first:"
	for _, fix := range fixes {
		if fix.Role == diagnose.Required {
			s.printWrapped(indent, indent, "Required first, to "+fix.Action+":")
			s.printCommand(indent+"  ", fix.Command)
			title = "Then try:"
			continue
		}
		s.printf("%s%s", indent, title)
		s.printCommand(indent+"  ", fix.Command)
		s.printWrapped(indent+"  Risk: ", indent+"  ", fix.Risk)
		return
	}
}

func (s *session) explainWords(index *cluster.Index, key string) []string {
	words := append([]string{"explain"}, index.Words(key)...)
	if strings.HasSuffix(key, "/") || key == diagnose.DatastoreKey {
		words = []string{"scan", "-o", "json"} // a prefix is no target
	}
	if strings.HasPrefix(key, diagnose.DatastoreKey) && !s.IsSet("snapshot") {
		return []string{"status"}
	}
	if s.IsSet("stuck-after") {
		words = append(words, "--stuck-after", s.Duration("stuck-after").String())
	}
	return words
}
