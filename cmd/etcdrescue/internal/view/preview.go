package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// Preview prints a plan, before anything is asked or done. saved is nil unless it is held to a saved one.
func Preview(out *terminal.Terminal, preview recover.Preview, snapshot string, saved *plan.Saved) {
	index, p := preview.Index, preview.Plan
	out.PrintWrapped("etcd:    ", "         ", sourceName(index, snapshot))
	out.PrintWrapped("cluster: ", "         ", fmt.Sprintf("%s, with %s, at revision %d",
		cmp.Or(string(index.Identity()), "no identity"), amount.Count(len(index.All("nodes")), "node"), index.Store.Revision()))
	if saved != nil {
		out.Printf("plan:    %s", saved.Digest)
		out.PrintLines(terminal.Plain, out.Screen.FitCommand("for:    ", shell.Join(slices.Concat(saved.Request.Words(), optionWords(saved.Options))...)))
	}
	if preview.Resumes != "" {
		out.PrintProse("This resumes the unfinished operation %s.", preview.Resumes)
	}
	for _, warning := range preview.Warnings {
		out.Warn(warning)
	}
	printStages(out, index, p)
	printDifferences(out, index, p.Differences)
	if p.Diff != "" {
		out.Printf("")
		printDiff(out, p.Diff)
	}
	if preview.Approved != nil && len(p.Stages) > 0 {
		var sweeps []string
		for _, sweep := range preview.Approved.Sweeps {
			sweeps = append(sweeps, sweep.Text)
		}
		out.PrintListAs(terminal.Faint, "Beyond these keys, as the cluster moves on, it may make only", sweeps)
	}
	out.PrintList("Backed up too, as controllers will delete them", cut(keysOf(p.Collateral), shownRemarks))
	out.PrintList("Copies", describeCopies(index, p.Copies))
	out.PrintListAs(terminal.Danger, "Lost, as no copy was found", cut(p.NoCopy, shownKeys))
	out.PrintListAs(terminal.Caution, unwrittenTitle, describeUnwritten(preview.Unwritten))
	out.PrintListAs(terminal.Faint, "Left alone", cut(describeSkips(index, p.Skipped), shownRemarks))
	out.PrintListAs(terminal.Danger, "Already purged", cut(p.Lost, shownRemarks))
	out.PrintList("Consequences", cut(p.Consequences, shownRemarks))
	printIrreversible(out, p)
	out.PrintListAs(terminal.Caution, "Accepted", describeObjections(p.Accepted))
	if kubectl := p.SafeKubectl(); kubectl != "" {
		out.Printf("")
		out.PrintProse("If the API server works, this would do instead:")
		out.PrintCommand("  ", kubectl)
	}
	out.Printf("")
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

func printStages(out *terminal.Terminal, index *cluster.Index, p *plan.Plan) {
	room := shownKeys / max(1, len(p.Stages))
	for i, stage := range p.Stages {
		out.PrintHeading(fmt.Sprintf("Stage %d of %d, %s:", i+1, len(p.Stages), amount.Count(len(stage), "key")))
		for _, change := range stage[:min(len(stage), room)] {
			if change.Edit == plan.MarkDeletion {
				printChange(out, backup.Delete, change.Key+" (marked, to go once it is cleaned up)")
			} else {
				printChange(out, change.Action, change.Key)
			}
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
			out.PrintLines(terminal.Plain, out.Screen.Fit("  ", "          ", fmt.Sprintf("%s (%d), which --dry-run -o json lists", what, rest[what])))
		}
	}
}

var actionTones = map[backup.Action]terminal.Tone{backup.Delete: terminal.Removed, backup.Create: terminal.Added, backup.Update: terminal.Caution}

func printChange(out *terminal.Terminal, action backup.Action, key string) {
	out.PrintPainted("  " + out.Screen.Paint(actionTones[action], fmt.Sprintf("%-6s", action)) + "  " + terminal.Escape(key))
}

// printIrreversible lists the effects that cost data first, so that cutting a long list drops the others.
func printIrreversible(out *terminal.Terminal, p *plan.Plan) {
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
		out.PrintHeading("Undo cannot reverse:")
	}
	for i, text := range cut(append(grave, others...), shownRemarks) {
		tone := terminal.Plain
		if i < len(grave) {
			tone = terminal.Danger
		}
		out.PrintWrappedAs(tone, "  - ", "    ", text)
	}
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

const unwrittenTitle = "Approved, and not written"

func describeUnwritten(unwritten []plan.Skip) (lines []string) {
	for _, skip := range unwritten {
		lines = append(lines, skip.Key+": "+skip.Why)
	}
	return cut(lines, shownKeys)
}

// sourceName is etcd's endpoints, or else the path of the snapshot that was named.
func sourceName(index *cluster.Index, snapshot string) string {
	return cmp.Or(strings.Join(index.Status.Endpoints, ", "), snapshot, "a file")
}
