package command

import (
	"context"
	"errors"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/inspect"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type diffOptions struct {
	sides   [2]diffSide
	targets []registry.Target
	compare inspect.DiffOptions
	moment  momentOptions
	output  format
}

func diffCommand(g *globalOptions) *cli.Command {
	o := &diffOptions{}
	return &cli.Command{
		Name: "diff", Category: cmdline.GroupLook, Usage: "show what differs between two snapshots, revisions or members", ArgsUsage: "A B [TARGET...]",
		Description: "A side is a snapshot's path, `live`, or a member's URL, and may end in @REVISION or @TIME. A bare REVISION\n" +
			"or @TIME refers to the source that the flags name, and --at or --revision to each side that has no moment of its own.\n" +
			"Two URLs are compared exactly, at the newest revision that both have. With targets, only those are compared;\n" +
			"a namespace or CRD comes with its content. The exit code is 3 if they differ.\n\nExamples:\n" +
			"  etcdrescue diff @02:00 live deploy/web -n shop\n" +
			"  etcdrescue diff monday.db tuesday.db\n  etcdrescue diff backup.db live -n shop\n  etcdrescue diff 4200 live\n  etcdrescue diff @02:00 @03:00 -n shop\n" +
			"  etcdrescue diff https://10.0.0.1:2379 https://10.0.0.2:2379",
		Flags: o.moment.flags(
			namespaceFlag(&o.compare.Namespace), showSecretsFlag(&o.compare.ShowSecrets), outputFlag(&o.output),
			&cli.BoolFlag{Name: "all", Usage: "include routine churn: leases, events and heartbeats", Destination: &o.compare.Churn},
			&cli.BoolFlag{Name: "members", Usage: "check that two copies of one database agree exactly, at a revision that both have", Destination: &o.compare.Exact},
		),
		Action: g.lookAction(o),
	}
}

// diffSide is one argument of diff. An empty Source is the one that the flags name.
type diffSide struct {
	inspect.Side
	// at is a time that has yet to be turned into Revision, and atName how it was asked for.
	at     plan.Time
	atName string
}

func parseDiffSide(arg string, now time.Time) (side diffSide, err error) {
	side.Source = arg
	if arg == "" {
		return side, exit.Usagef("a side of the diff is empty")
	}
	if _, err := os.Stat(arg); err == nil {
		return side, nil
	}
	at := strings.LastIndex(arg, "@")
	name, when := arg[:max(at, 0)], arg[at+1:]
	if revision, err := strconv.ParseUint(when, 10, 63); err == nil {
		side.Side = inspect.Side{Source: name, Revision: int64(revision)}
		return side, nil
	}
	// After a leading @, or after live@, only a TIME can be meant, so a bad one is reported as such.
	if _, isTime := moment.Parse(when, now); at >= 0 && (isTime || name == "" || name == "live") {
		side.Source = name
		side.atName = "@" + when
		side.at, err = parsePastTime("@", when, now)
	}
	return side, err
}

var etcdURL = regexp.MustCompile(`^(https?|unixs?)://`)

func (d diffSide) isURL() bool { return etcdURL.MatchString(d.Source) }

func (d diffSide) hasMoment() bool { return d.Revision != 0 || !d.at.IsZero() }

func (o *diffOptions) Complete(args arguments) (err error) {
	if err := args.want(2, math.MaxInt); err != nil {
		return err
	}
	if len(args.words) > 2 {
		if o.targets, err = registry.ParseTargets(args.words[2:], o.compare.Namespace); err != nil {
			return err
		}
	}
	now := time.Now()
	for i := range o.sides {
		if o.sides[i], err = parseDiffSide(args.words[i], now); err != nil {
			return err
		}
	}
	if err := o.spreadMoment(); err != nil {
		return err
	}
	a, b := o.sides[0], o.sides[1]
	twoRevisions := a.Revision != 0 && b.Revision != 0 && a.Revision != b.Revision
	twoTimes := !a.at.IsZero() && !b.at.IsZero() && !a.at.Instant.Equal(b.at.Instant)
	if twoRevisions || twoTimes {
		if o.compare.Exact {
			return exit.Usagef("--members compares at one revision, and was given two")
		}
	} else if a.isURL() && b.isURL() && a.Source != b.Source {
		o.compare.Exact = true
	}
	return nil
}

// spreadMoment gives --at or --revision to each side that has no moment of its own.
func (o *diffOptions) spreadMoment() error {
	if o.moment.given() && o.sides[0].hasMoment() && o.sides[1].hasMoment() {
		return exit.Usagef("both sides have a moment of their own, so --at or --revision would apply to neither")
	}
	for i := range o.sides {
		switch side := &o.sides[i]; {
		case side.hasMoment():
		case o.moment.revision != nil:
			side.Revision = *o.moment.revision
		default:
			side.at = o.moment.at
			side.atName = "--at " + o.moment.at.Typed
		}
	}
	return nil
}

func (o *diffOptions) Run(ctx context.Context, env *environment) error {
	sides, stores, err := o.openSides(ctx, env)
	if err == nil && o.compare.Exact {
		stores, err = inspect.AtCommonRevision(ctx, sides, stores)
	}
	if err != nil {
		return err
	}
	for i, store := range stores {
		sides[i].Revision = store.Revision()
	}
	keys, err := inspect.KeysOnEitherSide(ctx, stores, o.targets)
	if errors.Is(err, inspect.ErrOnNeitherSide) {
		return exit.WithHint(err, "check the name, and give the namespace with -n")
	} else if err != nil {
		return err
	}
	results := view.DiffText(env.out, sides, o.compare.Exact)
	if o.output == formatJSON {
		results = view.DiffJSON(env.out, sides, o.compare.Exact)
	}
	env.out.Busy("comparing")
	summary, err := inspect.DiffKeys(ctx, stores[0], stores[1], keys, o.compare, results.Add)
	if err != nil {
		return err
	}
	results.Finish(summary)
	return foundIf(summary.Differs())
}

func (o *diffOptions) openSides(ctx context.Context, env *environment) (sides [2]inspect.Side, stores [2]*registry.Store, err error) {
	// The side that may be discovered is opened first, as its prefixes and keys serve the other too.
	order := []int{0, 1}
	if o.sides[1].Source == "live" || (o.sides[1].Source == "" && o.sides[0].Source != "live") {
		order = []int{1, 0}
	}
	sources := map[string]*source.Source{}
	for _, i := range order {
		side := o.sides[i]
		if sources[side.Source] == nil {
			first := sources[o.sides[order[0]].Source]
			if sources[side.Source], err = o.openSource(ctx, env, side, first); err != nil {
				return sides, stores, err
			}
		}
		opened := sources[side.Source]
		if !side.at.IsZero() {
			if side.Revision, err = opened.RevisionAt(ctx, side.atName, side.at.Instant); err != nil {
				return sides, stores, err
			}
		}
		if stores[i], err = opened.NearestStore(ctx, side.Revision); err != nil {
			return sides, stores, err
		}
		// A comparison of members must fail on a compaction, rather than go on at another revision.
		if !o.compare.Exact {
			stores[i].View = follow(env, opened, stores[i].View, side.Revision)
		}
		sides[i] = side.Side
	}
	return sides, stores, nil
}

func (o *diffOptions) openSource(ctx context.Context, env *environment, side diffSide, beside *source.Source) (*source.Source, error) {
	switch {
	case side.Source == "" || side.Source == "live":
		return o.moment.from.open(ctx, env, source.Config{NeedLive: side.Source == "live", Beside: beside})
	case side.isURL():
		return env.openEndpoints(ctx, []string{side.Source}, source.Config{Beside: beside, From: o.moment.from.paths})
	}
	opened, err := env.openPath(ctx, side.Source, source.Config{WillVerify: true, Beside: beside})
	if err != nil {
		return nil, err
	}
	return opened, opened.Verify(ctx)
}
