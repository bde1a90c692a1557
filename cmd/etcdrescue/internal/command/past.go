package command

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// pastOptions are --from, for a command that may read more of the past than etcd keeps.
type pastOptions struct {
	// typed is as it was given, and paths is the same made absolute.
	typed, paths []string
}

func (o *pastOptions) flag() *cli.StringSliceFlag {
	return &cli.StringSliceFlag{
		Name: "from", Usage: "read the past from `PATH`: an archive, a backup, a folder or s3:// prefix of them, or a member's data folder; repeat it for each",
		DefaultText: "found on a control-plane node", Action: o.set,
	}
}

func (o *pastOptions) set(_ *cli.Context, typed []string) (err error) {
	o.typed = typed
	for _, path := range typed {
		if err := checkPath(path); err != nil {
			return err
		}
		if path != "-" {
			if path, err = place.Abs(path); err != nil {
				return err
			}
		}
		o.paths = append(o.paths, path)
	}
	return nil
}

// words repeat the flags, for a command that is suggested.
func (o *pastOptions) words() (words []string) {
	for _, path := range o.typed {
		words = append(words, "--from", path)
	}
	return words
}

// open opens the cluster with its past. A past that was named can stand in for a cluster that does not answer.
func (o *pastOptions) open(ctx context.Context, env *environment, config source.Config) (*source.Source, error) {
	config.From = o.paths
	config.OrPastAlone = config.OrPastAlone || len(o.paths) > 0
	return env.openCluster(ctx, config)
}

const timeExamples = "02:13, '2026-12-25 02:13', RFC 3339, or 40m ago as 40m"

// momentOptions are --from, --at and --revision, which every command that reads a cluster takes.
type momentOptions struct {
	from     pastOptions
	at       plan.Time
	revision *int64
}

// flags adds them to a command's own.
func (o *momentOptions) flags(own ...cli.Flag) []cli.Flag {
	return append(own,
		&cli.Int64Flag{Name: "revision", Usage: "read the past, at revision `N`", DefaultText: "the newest", Action: o.setRevision},
		&cli.StringFlag{Name: "at", Usage: "read the past, at `TIME`: " + timeExamples, Action: o.setAt},
		o.from.flag())
}

func (o *momentOptions) setRevision(_ *cli.Context, revision int64) error {
	if revision < 0 {
		return exit.Usagef("--revision cannot be negative")
	}
	o.revision = &revision
	return o.checkOneMoment()
}

func (o *momentOptions) setAt(_ *cli.Context, text string) (err error) {
	if o.at, err = parsePastTime("--at ", text, time.Now()); err != nil {
		return err
	}
	return o.checkOneMoment()
}

func (o *momentOptions) checkOneMoment() error {
	if o.revision != nil && !o.at.IsZero() {
		return exit.Usagef("give --at or --revision, and not both")
	}
	return nil
}

// given reports whether --at or --revision was.
func (o *momentOptions) given() bool { return o.revision != nil || !o.at.IsZero() }

// revisionIn is the revision that was asked for, or 0 for the newest.
func (o *momentOptions) revisionIn(ctx context.Context, opened *source.Source) (int64, error) {
	switch {
	case o.revision != nil:
		return *o.revision, nil
	case o.at.IsZero():
		return 0, nil
	}
	return opened.RevisionAt(ctx, "--at "+o.at.Typed, o.at.Instant)
}

// open opens the cluster, and finds the revision that was asked for.
func (o *momentOptions) open(ctx context.Context, env *environment, config source.Config) (opened *source.Source, asked int64, err error) {
	if opened, err = o.from.open(ctx, env, config); err != nil {
		return nil, 0, err
	}
	asked, err = o.revisionIn(ctx, opened)
	return opened, asked, err
}

// wholeStore reads a moment for a command that judges all of the cluster. What is missing from a partial one would pass for a fault.
func wholeStore(ctx context.Context, opened *source.Source, revision int64) (*registry.Store, error) {
	store, err := opened.StoreAsOf(ctx, revision)
	if errors.Is(err, past.ErrGap) {
		return nil, exit.WithHint(err, "this needs the whole cluster as it was: give --from a backup from before then; `etcdrescue get` makes do with what is on record")
	}
	return store, err
}

// parsePastTime reads a TIME that must have come. lead is how it was introduced, such as "--at ".
func parsePastTime(lead, text string, now time.Time) (plan.Time, error) {
	t, ok := moment.Parse(text, now)
	// The zero time would pass for no time at all.
	if !ok || t.IsZero() {
		return plan.Time{}, notATime(lead, text)
	}
	if moment.InFuture(t, now) {
		err := exit.Usagef("%s%s is %s, which is in the future", lead, text, moment.Format(t))
		return plan.Time{}, exit.WithHint(err, "a TIME without a zone is in this machine's; end it in Z for UTC")
	}
	return plan.Time{Typed: text, Instant: t.UTC()}, nil
}

func notATime(lead, text string) error {
	return exit.WithHint(exit.Usagef("%s takes a TIME, not %q", strings.TrimSpace(lead), text), moment.Forms)
}
