package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/inspect"
)

func searchCommand() *cli.Command {
	return &cli.Command{
		Name: "search", Category: groupLook, Usage: "find the objects and fields that hold a text, such as an image or a host", ArgsUsage: "TEXT",
		Description: "It looks at every value, and at names such as labels and the keys of a ConfigMap. Case matters, unless a\n" +
			"--regexp starts with (?i). The exit code is 3 if anything matches.\n\nExamples:\n" +
			"  etcdrescue search registry.example/app:1.42\n" +
			"  etcdrescue search db.internal -n shop --at 02:10\n" +
			"  etcdrescue search --regexp '(?i)log4j.*2\\.1[0-4]' --snapshot backup.db",
		Flags: momentFlags(namespaceFlag(), outputFlag(),
			&cli.BoolFlag{Name: "regexp", Usage: "TEXT is a regular expression, in Go's syntax"},
			&cli.BoolFlag{Name: "show-secrets", Usage: "search the values of Secrets too, and print those that match"}),
		Action: action(runSearch),
	}
}

func runSearch(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	pattern, err := inspect.NewPattern(s.Args().First(), s.Bool("regexp"))
	if err != nil {
		return usagef("%w", err)
	}
	opened, err := s.openReader(source.Config{})
	if err != nil {
		return err
	}
	opened.Store.View = s.follow(opened.source, opened.Store.View, opened.asked)
	revision := opened.Store.Revision()
	show, finish := func(matches []inspect.Match) error {
		ref, _ := opened.Store.Layout.Parse(matches[0].Key)
		s.printAs(toneHeading, "%s", strings.Join(cluster.WordsOf(opened.Catalog, ref), " "))
		for _, match := range matches {
			s.printf("    %s", strings.TrimSuffix(match.Path+": "+match.Value, ": "))
		}
		return nil
	}, func(summary inspect.SearchSummary) {
		if summary.Matched > 0 {
			s.printf("")
		}
		s.printProse("It is in %d of %s at revision %d.", summary.Matched, amount.Count(summary.Searched, "object"), revision)
	}
	if s.wantsJSON() {
		show, finish = s.streamMatchesJSON(revision)
	}
	s.busy("searching")
	options := inspect.SearchOptions{Namespace: s.String("namespace"), ShowSecrets: s.Bool("show-secrets")}
	summary, err := inspect.Search(s.ctx, opened.Reader, pattern, options, show)
	switch {
	case err != nil:
		return err
	case summary.Searched == 0 && options.Namespace != "":
		return withHint(fmt.Errorf("the namespace %s has nothing to search at revision %d", options.Namespace, revision), "`etcdrescue get ns` lists the namespaces")
	case summary.Searched == 0:
		return fmt.Errorf("%w at revision %d", cluster.ErrNoKeys, revision)
	}
	finish(summary)
	if s.sayUnsearched(summary); summary.Matched > 0 {
		return errFound
	}
	return nil
}

func (s *session) sayUnsearched(summary inspect.SearchSummary) {
	if summary.Secrets > 0 {
		s.sayf("note: the values of %s were not searched; --show-secrets does that", amount.Count(summary.Secrets, "Secret"))
	}
	if summary.Locked > 0 {
		s.sayf("warning: %s could be searched only by name; give the API server's file with --encryption-config", amount.Count(summary.Locked, "encrypted object"))
	}
	if summary.Unreadable > 0 {
		s.sayf("warning: %s could be searched only by name; `etcdrescue scan` lists the damage", amount.Count(summary.Unreadable, "unreadable object"))
	}
}

func (s *session) streamMatchesJSON(revision int64) (show func([]inspect.Match) error, finish func(inspect.SearchSummary)) {
	stream := &jsonStream{s: s, opening: fmt.Sprintf("{\n  \"revision\": %d,\n  \"matches\": [", revision)}
	show = func(matches []inspect.Match) error {
		for _, match := range matches {
			if err := stream.add(match); err != nil {
				return err
			}
		}
		return nil
	}
	return show, func(summary inspect.SearchSummary) { stream.finish(summary) }
}
