package command

import (
	"context"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

type searchOptions struct {
	search  inspect.SearchOptions
	regexp  bool
	pattern *inspect.Pattern
	moment  momentOptions
	output  format
}

func searchCommand(g *globalOptions) *cli.Command {
	o := &searchOptions{}
	return &cli.Command{
		Name: "search", Category: cmdline.GroupLook, Usage: "find the objects and fields that hold a text, such as an image or a host", ArgsUsage: "TEXT",
		Description: "It looks at every value, and at names such as labels and the keys of a ConfigMap. Case matters, unless a\n" +
			"--regexp starts with (?i). The exit code is 3 if anything matches.\n\nExamples:\n" +
			"  etcdrescue search registry.example/app:1.42\n" +
			"  etcdrescue search db.internal -n shop --at 02:10\n" +
			"  etcdrescue search --regexp '(?i)log4j.*2\\.1[0-4]' --snapshot backup.db",
		Flags: o.moment.flags(namespaceFlag(&o.search.Namespace), outputFlag(&o.output),
			&cli.BoolFlag{Name: "regexp", Usage: "TEXT is a regular expression, in Go's syntax", Destination: &o.regexp},
			&cli.BoolFlag{Name: "show-secrets", Usage: "search the values of Secrets too, and print those that match", Destination: &o.search.ShowSecrets}),
		Action: g.lookAction(o),
	}
}

func (o *searchOptions) Complete(args arguments) error {
	text, err := args.one()
	if err != nil {
		return err
	}
	if o.pattern, err = inspect.NewPattern(text, o.regexp); err != nil {
		return exit.Usagef("%w", err)
	}
	return nil
}

func (o *searchOptions) Run(ctx context.Context, env *environment) error {
	opened, err := openReader(ctx, env, &o.moment, source.Config{})
	if err != nil {
		return err
	}
	opened.Store.View = follow(env, opened.source, opened.Store.View, opened.asked)
	revision := opened.Store.Revision()
	results := view.SearchText(env.out, opened.Store.Layout, opened.Catalog, revision)
	if o.output == formatJSON {
		results = view.SearchJSON(env.out, revision)
	}
	env.out.Busy("searching")
	summary, err := inspect.Search(ctx, opened.Reader, o.pattern, o.search, results.Add)
	switch {
	case err != nil:
		return err
	case summary.Searched == 0 && o.search.Namespace != "":
		err := fmt.Errorf("the namespace %s has nothing to search at revision %d", o.search.Namespace, revision)
		return exit.WithHint(err, "`etcdrescue get ns` lists the namespaces")
	case summary.Searched == 0:
		return fmt.Errorf("%w at revision %d", cluster.ErrNoKeys, revision)
	}
	results.Finish(summary)
	view.Unsearched(env.out, summary)
	return foundIf(summary.Matched > 0)
}
