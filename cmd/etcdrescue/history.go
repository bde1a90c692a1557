package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

func historyCommand() *cli.Command {
	return &cli.Command{
		Name: "history", Category: groupLook, Usage: "show each kept revision of one object, and who changed what", ArgsUsage: "TARGET",
		Description: "It follows the key through deletions and re-creations. `get --revision N` prints any revision whole.\n\nExamples:\n" +
			"  etcdrescue history deploy/web -n shop\n  etcdrescue history /registry/pods/ledger/db-0 --snapshot backup.db",
		Flags:  []cli.Flag{namespaceFlag(), pastRevisionFlag(), showSecretsFlag(), outputFlag()},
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
	_, reader, err := s.openReader(source.Config{AllHistory: true})
	if err != nil {
		return err
	}
	s.busy("reading history")
	history, err := registry.StartOver(s.ctx, reader.Store, s.Int64("revision"), func(store *registry.Store) (inspect.History, error) {
		reader.Store = store
		key, err := reader.ResolvePast(s.ctx, targets[0])
		if err != nil {
			return inspect.History{}, err
		}
		return inspect.KeyHistory(s.ctx, store, key, s.Bool("show-secrets"))
	})
	key := history.Key
	switch {
	case err != nil:
		return err
	case len(history.Revisions) == 0 && history.Compacted > 0:
		return withHint(fmt.Errorf("%s has not existed since revision %d, where compaction cut history off", key, history.Compacted), "look in an older snapshot")
	case len(history.Revisions) == 0:
		return withHint(fmt.Errorf("%s has never existed", key), "check the namespace, or search with `etcdrescue keys`")
	case s.wantsJSON():
		return s.printJSON(history)
	}
	s.printf("%s", key)
	if history.Compacted > 0 {
		s.printf("Compaction cut history off at revision %d.", history.Compacted)
	}
	for _, r := range history.Revisions {
		s.printf("")
		s.printf("%s", revisionHeading(r))
		s.printFieldChanges(r.Fields, r.Note)
	}
	return nil
}

func revisionHeading(r inspect.Revision) string {
	heading := fmt.Sprintf("revision %d: %s", r.Revision, r.Action)
	if r.Manager != "" {
		heading += " by " + r.Manager
	}
	if !r.Time.IsZero() {
		heading += " at " + r.Time.Format(time.RFC3339)
	}
	if r.Owner != "" {
		heading += " in fields managed by " + r.Owner
	}
	if r.Action == inspect.Kept {
		heading += fmt.Sprintf(", after %s that history no longer has", count(int(r.Version-1), "write"))
	}
	if r.UID != "" && r.Action != inspect.Updated {
		heading += fmt.Sprintf(" (uid %s)", r.UID)
	}
	return heading
}

func (s *session) printFieldChanges(fields []inspect.Field, note string) {
	if note != "" {
		s.printf("    (%s)", note)
	}
	for _, f := range fields {
		before, wasText := f.Old.(string)
		after, isText := f.New.(string)
		switch {
		case f.Old == nil:
			s.printf("    + %s: %s", f.Path, fieldValueText(f.New))
		case f.New == nil:
			s.printf("    - %s: %s", f.Path, fieldValueText(f.Old))
		case wasText && isText && strings.Count(before+after, "\n") > 2:
			s.printf("    ~ %s:", f.Path)
			for _, line := range strings.Split(strings.TrimSuffix(udiff.Unified("old", "new", before, after), "\n"), "\n")[2:] {
				s.printf("        %s", line)
			}
		default:
			s.printf("    ~ %s: %s -> %s", f.Path, fieldValueText(f.Old), fieldValueText(f.New))
		}
	}
}

func fieldValueText(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return bytes.TrimSpace(text.Bytes())
}
