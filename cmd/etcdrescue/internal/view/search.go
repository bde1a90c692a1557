package view

import (
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// SearchText prints, for each object, the fields that hold a text.
func SearchText(out *terminal.Terminal, layout registry.Layout, catalog *registry.Catalog, revision int64) Stream[[]inspect.Match, inspect.SearchSummary] {
	return Stream[[]inspect.Match, inspect.SearchSummary]{
		Add: func(matches []inspect.Match) error {
			ref, _ := layout.Parse(matches[0].Key)
			out.PrintAs(terminal.Heading, "%s", strings.Join(cluster.WordsOf(catalog, ref), " "))
			for _, match := range matches {
				out.Printf("    %s", strings.TrimSuffix(match.Path+": "+match.Value, ": "))
			}
			return nil
		},
		Finish: func(summary inspect.SearchSummary) {
			if summary.Matched > 0 {
				out.Printf("")
			}
			out.PrintProse("It is in %d of %s at revision %d.", summary.Matched, amount.Count(summary.Searched, "object"), revision)
		},
	}
}

// SearchJSON is [SearchText] as JSON.
func SearchJSON(out *terminal.Terminal, revision int64) Stream[[]inspect.Match, inspect.SearchSummary] {
	stream := out.StreamJSON("matches", terminal.JSONField{Name: "revision", Value: revision})
	return Stream[[]inspect.Match, inspect.SearchSummary]{
		Add: func(matches []inspect.Match) error {
			for _, match := range matches {
				if err := stream.Add(match); err != nil {
					return err
				}
			}
			return nil
		},
		Finish: func(summary inspect.SearchSummary) { stream.Finish(summary) },
	}
}

// Unsearched says what a search could not look into.
func Unsearched(out *terminal.Terminal, summary inspect.SearchSummary) {
	if summary.Secrets > 0 {
		out.Sayf("note: the values of %s were not searched; --show-secrets does that", amount.Count(summary.Secrets, "Secret"))
	}
	if summary.Locked > 0 {
		out.Sayf("warning: %s could be searched only by name; give the API server's file with --encryption-config", amount.Count(summary.Locked, "encrypted object"))
	}
	if summary.Unreadable > 0 {
		out.Sayf("warning: %s could be searched only by name; `etcdrescue scan` lists the damage", amount.Count(summary.Unreadable, "unreadable object"))
	}
}
