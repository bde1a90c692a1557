package command

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

type historyOptions struct {
	namespace string
	target    registry.Target
	show      inspect.HistoryOptions
	oneLine   bool
	window    windowOptions
	moment    momentOptions
	authors   authorOptions
	output    format
}

func historyCommand(g *globalOptions) *cli.Command {
	o := &historyOptions{}
	return &cli.Command{
		Name: "history", Category: cmdline.GroupLook, Usage: "show each kept revision of one object, and who changed what", ArgsUsage: "TARGET",
		Description: "It follows the key through deletions and re-creations. `get --revision N` prints any revision whole.\n\nExamples:\n" +
			"  etcdrescue history deploy/web -n shop --oneline --no-status\n" +
			"  etcdrescue history cm/settings -n shop --from /var/lib/etcd --since 6h\n" +
			"  etcdrescue history /registry/pods/ledger/db-0 --snapshot backup.db",
		Flags: o.moment.flags(o.window.flags(namespaceFlag(&o.namespace), showSecretsFlag(&o.show.ShowSecrets), outputFlag(&o.output),
			&cli.BoolFlag{Name: "oneline", Usage: "one line for each revision, with the paths of the fields that changed", Destination: &o.oneLine},
			&cli.BoolFlag{Name: "no-status", Usage: "leave out changes of status, and the writes that changed only status", Destination: &o.show.NoStatus},
			o.authors.flag())...),
		Action: g.lookAction(o),
	}
}

func (o *historyOptions) Complete(args arguments) error {
	targets, err := registry.ParseTargets(args.words, o.namespace)
	if err != nil {
		return err
	}
	if len(targets) > 1 {
		return exit.Usagef("history takes one object, and was given %d", len(targets))
	}
	o.target = targets[0]
	return o.window.complete(time.Now())
}

func (o *historyOptions) Run(ctx context.Context, env *environment) error {
	o.window.say(env.out)
	options := o.show
	opened, asked, err := openRecord(ctx, env, &o.moment)
	if err != nil {
		return err
	}
	if options.Authors.Requests, err = o.authors.readRequests(ctx, env.out, opened, o.window.since.Instant); err != nil {
		return err
	}
	env.out.Busy("reading history")
	var history inspect.History
	err = opened.ReadPast(ctx, func(store *registry.Store, record *past.Past) error {
		keys, err := served.PastKeys(ctx, store, record, []registry.Target{o.target})
		if err != nil {
			return err
		}
		if options.After, options.Until, err = o.window.window().Revisions(ctx, record, cmp.Or(asked, store.Revision())); err != nil {
			return err
		}
		if o.window.until.IsZero() {
			options.Until = asked
		}
		options.Authors.Own = ownWrites(ctx, env, store)
		history, err = inspect.PastHistory(ctx, store, record, keys[0], options)
		return err
	})
	if err != nil {
		return err
	}
	if len(history.Revisions) == 0 {
		return o.explainEmpty(history, asked, opened.HasPast())
	}
	o.output.print(env.out, history, func() { view.History(env.out, history, opened.HasPast(), o.oneLine) })
	return nil
}

// explainEmpty claims that a key did not exist only for a stretch that was read in full, up to the present.
func (o *historyOptions) explainEmpty(history inspect.History, asked int64, hasPast bool) error {
	key := history.Key
	switch {
	case asked > 0 || !o.window.until.IsZero():
		err := fmt.Errorf("nothing of %s is on record up to that moment", key)
		return exit.WithHint(err, "check the namespace, or leave out --at, --revision and --until to see what came later")
	case history.Compacted > 0 && (len(history.Gaps) > 0 || hasPast):
		return exit.WithHint(fmt.Errorf("nothing of %s is on record, and the record goes back to revision %d", key, history.Compacted), exit.ReachFurtherHint)
	case history.Compacted > 0:
		return exit.WithHint(fmt.Errorf("%s has not existed since revision %d, where compaction cut history off", key, history.Compacted), exit.ReachFurtherHint)
	case !o.window.since.IsZero() || len(history.Gaps) > 0:
		return exit.WithHint(fmt.Errorf("nothing of %s is on record there", key), "check the namespace, or search with `etcdrescue timeline`")
	}
	return exit.WithHint(fmt.Errorf("%s has never existed", key), "check the namespace, or search with `etcdrescue keys`")
}
