package main

import (
	"bufio"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/plan"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

// A long list is cut to this many lines on the screen. -o json always has all of it.
const shownKeys, shownRemarks, shownObjections = 200, 20, 10

// showPreview prints the plan. With -o json it prints to standard error, so that standard output holds only the JSON.
func (s *session) showPreview(preview recover.Preview) {
	if s.wantsJSON() {
		stdout, itsScreen := s.out, s.screen
		s.out, s.screen = bufio.NewWriter(os.Stderr), screenOf(os.Stderr)
		defer func() {
			_ = s.out.Flush()
			s.out, s.screen = stdout, itsScreen
		}()
	}
	index, p := preview.Index, preview.Plan
	s.printWrapped("etcd:    ", "         ", s.sourceName(index))
	s.printWrapped("cluster: ", "         ", fmt.Sprintf("%s, with %s, at revision %d",
		cmp.Or(string(index.Identity()), "no identity"), amount.Count(len(index.All("nodes")), "node"), index.Store.Revision()))
	if approval := s.approval(); approval != nil {
		s.printf("plan:    %s", approval.Plan.Digest)
		s.printLines(tonePlain, s.screen.fitCommand("for:    ", shell.Join(slices.Concat(approval.Plan.Command, optionWords(approval.Plan.Options))...)))
	}
	if preview.Resumes != "" {
		s.printProse("This resumes the unfinished operation %s.", preview.Resumes)
	}
	for _, warning := range preview.Warnings {
		s.sayf("warning: %s", warning)
	}
	s.printStages(index, p)
	s.printDifferences(index, p.Differences)
	if p.Diff != "" {
		s.printf("")
		s.printDiff(p.Diff)
	}
	if preview.Approved != nil && len(p.Stages) > 0 {
		var sweeps []string
		for _, sweep := range preview.Approved.Sweeps {
			sweeps = append(sweeps, sweep.Text)
		}
		s.printListAs(toneFaint, "Beyond these keys, as the cluster moves on, it may make only", sweeps)
	}
	s.printList("Backed up too, as controllers will delete them", cut(keysOf(p.Collateral), shownRemarks))
	s.printList("Copies", describeCopies(index, p.Copies))
	s.printListAs(toneDanger, "Lost, as no copy was found", cut(p.NoCopy, shownKeys))
	s.printListAs(toneFaint, "Left alone", cut(describeSkips(index, p.Skipped), shownRemarks))
	s.printListAs(toneDanger, "Already purged", cut(p.Lost, shownRemarks))
	s.printList("Consequences", cut(p.Consequences, shownRemarks))
	s.printIrreversible(p)
	s.printListAs(toneCaution, "Accepted", describeObjections(p.Accepted))
	if kubectlIsSafe(p) {
		s.printf("")
		s.printProse("If the API server works, this would do instead:")
		s.printCommand("  ", p.Kubectl)
	}
	s.printf("")
}

func (s *session) sourceName(index *cluster.Index) string {
	return cmp.Or(strings.Join(index.Status.Endpoints, ", "), s.String("snapshot"), "a file")
}

// optionWords spell a saved plan's options as the flags that gave them.
func optionWords(options plan.Options) (words []string) {
	for _, acceptance := range options.Accept {
		words = append(words, "--accept", strings.TrimSuffix(string(acceptance.Guard)+"="+acceptance.Key, "="))
	}
	for _, node := range options.Fenced {
		words = append(words, "--fenced", node)
	}
	if options.RetainVolumes {
		words = append(words, "--retain-volumes")
	}
	if options.Overwrite {
		words = append(words, "--overwrite")
	}
	return words
}

func keysOf(changes []plan.Change) (keys []string) {
	for _, change := range changes {
		keys = append(keys, change.Key)
	}
	return keys
}

func (s *session) printStages(index *cluster.Index, p *plan.Plan) {
	room := shownKeys / max(1, len(p.Stages))
	for i, stage := range p.Stages {
		s.printHeading(fmt.Sprintf("Stage %d of %d, %s:", i+1, len(p.Stages), amount.Count(len(stage), "key")))
		for _, change := range stage[:min(len(stage), room)] {
			s.printChange(change.Action, change.Key)
		}
		if len(stage) <= room {
			continue
		}
		rest := map[string]int{}
		for _, change := range stage[room:] {
			ref, _ := index.Store.Layout.Parse(change.Key)
			rest[fmt.Sprintf("%-6s  more %s", change.Action, cmp.Or(string(ref.Resource), "keys"))]++
		}
		for _, what := range slices.Sorted(maps.Keys(rest)) {
			s.printLines(tonePlain, s.screen.fit("  ", "          ", fmt.Sprintf("%s (%d), which --dry-run -o json lists", what, rest[what])))
		}
	}
}

var actionTones = map[backup.Action]tone{backup.Delete: toneRemoved, backup.Create: toneAdded, backup.Update: toneCaution}

func (s *session) printChange(action backup.Action, key string) {
	s.printPainted("  " + s.screen.paint(actionTones[action], fmt.Sprintf("%-6s", action)) + "  " + escape(key))
}

// printIrreversible lists the effects that cost data first, so that cutting a long list drops the others.
func (s *session) printIrreversible(p *plan.Plan) {
	costsData := map[string]bool{}
	for _, effect := range p.Effects {
		if effect.Kind == forecast.DataDestroyed || effect.Kind == forecast.DataAtRisk || effect.Kind == forecast.TwoWriters {
			costsData[effect.Text] = true
		}
	}
	var grave, others []string
	for _, text := range p.Irreversible {
		if costsData[text] {
			grave = append(grave, text)
		} else {
			others = append(others, text)
		}
	}
	if len(p.Irreversible) > 0 {
		s.printHeading("Undo cannot reverse:")
	}
	for i, text := range cut(append(grave, others...), shownRemarks) {
		t := tonePlain
		if i < len(grave) {
			t = toneDanger
		}
		s.printWrappedAs(t, "  - ", "    ", text)
	}
}

func cut(lines []string, most int) []string {
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more, which -o json lists", len(lines)-most))
}

// describeSkips groups the skipped keys by reason, and gives one line for each reason.
func describeSkips(index *cluster.Index, skips []plan.Skip) (lines []string) {
	byReason := map[string][]string{}
	for _, skip := range skips {
		byReason[skip.Why] = append(byReason[skip.Why], skip.Key)
	}
	for _, why := range slices.Sorted(maps.Keys(byReason)) {
		keys := byReason[why]
		var names []string
		for _, key := range keys[:min(len(keys), 3)] {
			names = append(names, index.Name(key))
		}
		if len(keys) > len(names) {
			names = append(names, fmt.Sprintf("and %d more", len(keys)-len(names)))
		}
		lines = append(lines, strings.Join(names, ", ")+": "+why)
	}
	return lines
}

func (s *session) undoLine(operation string) string {
	return s.invocation() + " " + shell.Join("undo", operation, "--reason", "taking it back")
}

func (s *session) printResult(result recover.Result) error {
	undo := s.undoLine(result.Operation)
	undoable := result.Undoable && (result.Status == audit.Done || result.Status == audit.Partial || result.Status == audit.Unknown)
	if s.wantsJSON() {
		if undoable {
			s.sayCommand("To take it back:", undo)
		}
		return s.printJSON(result)
	}
	s.printObjections(result.Objections)
	if err := s.printMemberSpace(result.Members); err != nil {
		return err
	}
	switch {
	case result.Status == audit.Planned:
		s.printf("This was a dry run: nothing was changed.")
	case result.Status == audit.Done && result.Operation == "":
		s.printf("There is nothing to do: nothing was changed.")
	case result.Status == audit.Done || undoable:
		s.printProseAs(toneHeading, "Operation %s is %s: %s.", result.Operation, result.Status, describeChanges(result.Changes))
	}
	for _, note := range cut(result.Notes, shownRemarks) {
		s.printWrapped("Note: ", "  ", note)
	}
	if len(result.Recovery) > 0 && result.Status != audit.Refused {
		if result.Status != audit.Planned {
			s.printListAs(toneDanger, "Lost to the purge", cut(result.Lost, shownKeys))
		}
		s.printf("To bring back what was purged:")
		for _, command := range result.Recovery {
			s.printCommand("  ", command)
		}
	}
	if result.Status != audit.Refused {
		s.printMissing(result.Missing)
	}
	if path := s.String(planOutFlag); path != "" && result.Status == audit.Planned {
		s.printProse("The plan is saved in %s.", path)
		s.printf("Digest: %s", result.Digest)
		s.printf("To carry it out, add --reason TEXT to:")
		s.printCommand("  ", s.invocation()+" "+shell.Join("apply", path, "--digest", result.Digest))
	}
	if result.AuditHead != "" {
		s.printf("Audit head: %s", result.AuditHead)
	}
	if undoable {
		s.printf("To take it back:")
		s.printCommand("  ", undo)
	}
	return nil
}

func (s *session) printMissing(missing []plan.Missing) {
	var commands []string
	for _, m := range missing {
		if m.Command != "" && !slices.Contains(commands, m.Command) {
			commands = append(commands, m.Command)
		}
	}
	if len(commands) > 0 {
		s.printProse("To bring what these objects need, and this cluster lacks:")
	}
	for _, command := range commands {
		s.printCommand("  ", command)
	}
}

func describeChanges(changes []audit.Change) string {
	counts := map[backup.Action]int{}
	for _, change := range changes {
		counts[backup.Action(change.Action)]++
	}
	var parts []string
	for _, action := range []backup.Action{backup.Delete, backup.Create, backup.Update} {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%sd %s", action, amount.Count(counts[action], "key")))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "this run changed no key")
}
