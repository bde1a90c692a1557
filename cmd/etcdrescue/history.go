package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

func historyCommand() *cli.Command {
	return &cli.Command{
		Name: "history", Category: groupLook, Usage: "show each kept revision of one object, and who changed what", ArgsUsage: "TARGET",
		Description: "It follows the key through deletions and re-creations. `get --revision N` prints any revision whole.\n\nExamples:\n" +
			"  etcdrescue history deploy/web -n shop --oneline --no-status\n" +
			"  etcdrescue history cm/settings -n shop --from /var/lib/etcd --since 6h\n" +
			"  etcdrescue history /registry/pods/ledger/db-0 --snapshot backup.db",
		Flags: momentFlags(namespaceFlag(), sinceFlag(), showSecretsFlag(), outputFlag(),
			&cli.BoolFlag{Name: "oneline", Usage: "one line for each revision, with the paths of the fields that changed"},
			&cli.BoolFlag{Name: "no-status", Usage: "leave out changes of status, and the writes that changed only status"}),
		Action: action(runHistory),
	}
}

func runHistory(s *session) error {
	targets, err := registry.ParseTargets(s.Args().Slice(), s.String("namespace"))
	if err != nil {
		return err
	}
	if len(targets) > 1 {
		return usagef("history takes one object, and was given %d", len(targets))
	}
	history, err := s.readHistory(targets)
	switch {
	case err != nil:
		return err
	case len(history.Revisions) == 0:
		return s.explainEmptyHistory(history)
	case s.wantsJSON():
		return s.printJSON(history)
	}
	s.printHistory(history)
	return nil
}

// explainEmptyHistory claims that a key did not exist only for a stretch that was read in full, up to the present.
func (s *session) explainEmptyHistory(history inspect.History) error {
	switch {
	case s.IsSet("at") || s.Int64("revision") > 0:
		return withHint(fmt.Errorf("nothing of %s is on record up to that moment", history.Key), "check the namespace, or leave out --at and --revision to see what came later")
	case history.Compacted > 0 && (len(history.Gaps) > 0 || s.cluster.HasPast()):
		return withHint(fmt.Errorf("nothing of %s is on record, and the record goes back to revision %d", history.Key, history.Compacted), reachFurtherHint)
	case history.Compacted > 0:
		return withHint(fmt.Errorf("%s has not existed since revision %d, where compaction cut history off", history.Key, history.Compacted), reachFurtherHint)
	case s.IsSet("since") || len(history.Gaps) > 0:
		return withHint(fmt.Errorf("nothing of %s is on record there", history.Key), "check the namespace, or search with `etcdrescue timeline`")
	}
	return withHint(fmt.Errorf("%s has never existed", history.Key), "check the namespace, or search with `etcdrescue keys`")
}

func (s *session) readHistory(targets []registry.Target) (history inspect.History, err error) {
	since, _, err := s.window()
	if err != nil {
		return history, err
	}
	opened, err := s.openSource(source.Config{OrPastAlone: true})
	if err != nil {
		return history, err
	}
	options := inspect.HistoryOptions{ShowSecrets: s.Bool("show-secrets"), NoStatus: s.Bool("no-status")}
	if options.Until, err = s.askedRevision(opened); err != nil {
		return history, err
	}
	// A history cannot end at a revision that is not on record.
	if _, _, err := opened.NearestView(s.ctx, options.Until); err != nil {
		return history, err
	}
	s.busy("reading history")
	err = opened.ReadPast(s.ctx, func(store *registry.Store, record *past.Past) error {
		keys, err := s.resolvePast(store, record, targets)
		if err == nil {
			options.After, _, err = timeline.Window{Since: since}.Revisions(s.ctx, record, store.Revision())
		}
		if err == nil {
			options.Authors.Own = s.ownWrites(store)
			history, err = inspect.PastHistory(s.ctx, store, record, keys[0], options)
		}
		return err
	})
	return history, err
}

func (s *session) printHistory(history inspect.History) {
	s.printf("%s", history.Key)
	if history.Compacted > 0 && s.cluster.HasPast() {
		s.printf("The record goes back to revision %d.", history.Compacted)
	} else if history.Compacted > 0 {
		s.printf("Compaction cut history off at revision %d.", history.Compacted)
	}
	for _, gap := range history.Gaps {
		s.printWrapped("", "", describeGap(gap))
	}
	for _, r := range history.Revisions {
		if s.Bool("oneline") {
			s.printLines(tonePlain, s.screen.fit("", "  ", revisionHeading(r)+summarizeFields(r)))
			continue
		}
		s.printf("")
		s.printLines(toneHeading, s.screen.fit("", "  ", revisionHeading(r)))
		s.printFieldChanges(r.Fields, r.Note)
	}
	if history.Hidden > 0 {
		s.printf("")
		s.printf("Left out: %s of status alone.", amount.Count(history.Hidden, "write"))
	}
}

func revisionHeading(r inspect.Revision) string {
	heading := fmt.Sprintf("revision %d: %s", r.Revision, r.Action)
	if r.Manager != "" {
		heading += " by " + r.Manager
	}
	if r.Operation != "" {
		heading += " (operation " + r.Operation + ")"
	}
	if when := describeTimeInProse(r.Moment); when != "" {
		heading += " " + when
	} else if !r.Time.IsZero() {
		heading += " at " + r.Time.Format(time.RFC3339)
	}
	if r.Owner != "" {
		heading += " in fields managed by " + r.Owner
	}
	if r.Action == inspect.Kept && r.Version > 1 {
		heading += fmt.Sprintf(", after %s that history no longer has", amount.Count(int(r.Version-1), "write"))
	}
	if r.UID != "" && r.Action != inspect.Updated {
		heading += fmt.Sprintf(" (uid %s)", r.UID)
	}
	if r.Inferred {
		heading += " (inferred)"
	}
	return heading
}

// summarizeFields is the end of a revision's one line.
func summarizeFields(r inspect.Revision) string {
	const named = 3
	var paths []string
	for _, f := range r.Fields[:min(len(r.Fields), named)] {
		paths = append(paths, f.Path)
	}
	switch {
	case len(r.Fields) > named:
		return fmt.Sprintf(": %s and %d more", strings.Join(paths, ", "), len(r.Fields)-named)
	case len(paths) > 0:
		return ": " + strings.Join(paths, ", ")
	case r.Note != "":
		return ": " + r.Note
	}
	return ""
}
