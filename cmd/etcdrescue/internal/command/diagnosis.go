package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/burst"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// diagnosisOptions are those of a command that judges the whole cluster.
type diagnosisOptions struct {
	moment        momentOptions
	stuckAfter    time.Duration
	nodeReports   []string
	skipHashCheck bool
}

// flags adds them to a command's own.
func (o *diagnosisOptions) flags(own ...cli.Flag) []cli.Flag {
	return o.moment.flags(append(own, stuckAfterFlag(&o.stuckAfter), nodeReportFlag(&o.nodeReports), skipHashCheckFlag(&o.skipHashCheck))...)
}

// examined is a cluster that has been read for a diagnosis.
type examined struct {
	source *source.Source
	// asked is the revision of --revision or --at, or 0 for the newest.
	asked   int64
	index   *cluster.Index
	options diagnose.Options
}

// load reads the whole cluster. A snapshot's checksum is verified at the same time. If it is wrong, that error is returned
// in place of any other, as the damage probably caused the others.
//
// It calls meanwhile, unless that is nil, while the checksum may still be running, as that takes longer than the index.
// meanwhile must print nothing, and its result counts only if there is no error.
func (o *diagnosisOptions) load(ctx context.Context, env *environment, config source.Config, meanwhile func(examined)) (examined, error) {
	if o.moment.given() && len(o.nodeReports) > 0 {
		return examined{}, exit.Usagef("--node-report tells of a node as it is now, so it cannot be compared with --at or --revision")
	}
	reports, err := readNodeReports(o.nodeReports)
	if err != nil {
		return examined{}, err
	}
	config.WillVerify = !o.skipHashCheck
	opened, err := o.moment.from.open(ctx, env, config)
	if err != nil {
		return examined{}, err
	}
	if o.skipHashCheck && opened.Can().Checksum {
		env.out.Warn("the checksum was not checked, so damage that still decodes would be taken for the cluster's own data")
	}
	p, err := o.read(ctx, env, opened, reports)
	if err == nil && meanwhile != nil {
		meanwhile(p)
	}
	if o.skipHashCheck {
		return p, err
	}
	wrong := opened.Verify(ctx)
	if errors.Is(wrong, etcdstore.ErrChecksum) {
		return p, exit.WithHint(wrong, "use another copy, or look at this one regardless with --skip-hash-check")
	}
	return p, cmp.Or(wrong, err)
}

func (o *diagnosisOptions) read(ctx context.Context, env *environment, opened *source.Source, reports []*node.Report) (p examined, err error) {
	p = examined{source: opened, options: diagnose.Options{StuckAfter: o.stuckAfter, Tool: env.global.invocation().Tool}}
	if p.asked, err = o.moment.revisionIn(ctx, opened); err != nil {
		return p, err
	}
	p.options.Look = strings.TrimSpace(env.global.invocation().LookCommand(o.momentFlags(p)...))
	var health *etcdstore.Health
	var checking sync.WaitGroup
	// The members' health says nothing of the past.
	if opened.Live != nil && p.asked == 0 {
		checking.Go(func() { health = quickHealth(ctx, opened.Live) })
	}
	p.index, err = loadIndex(ctx, env.out, opened, p.asked, reports)
	checking.Wait()
	p.options.Health = health
	return p, err
}

// quickHealth compares the members' data only if the database is small enough for that to be quick.
func quickHealth(ctx context.Context, live *etcdstore.Live) *etcdstore.Health {
	health, err := live.Health(ctx, etcdstore.QuickHashLimit)
	if err != nil {
		return &etcdstore.Health{NotCompared: err.Error()}
	}
	return health
}

func loadIndex(ctx context.Context, out *terminal.Terminal, opened *source.Source, revision int64, reports []*node.Report) (*cluster.Index, error) {
	store, err := wholeStore(ctx, opened, revision)
	if err != nil {
		return nil, err
	}
	if revision != 0 {
		out.Note(fmt.Sprintf("this judges revision %d; a fix that it suggests would act on the cluster as it is now", revision))
	}
	out.Busy("reading every key")
	index, err := cluster.Load(ctx, store)
	if err != nil {
		return nil, err
	}
	matched, err := index.MatchReports(ctx, reports)
	return index.WithReports(matched), err
}

// scan runs the checks, and keeps the findings that were asked for.
func (p examined) scan(ctx context.Context, filter diagnose.Filter) view.ScanResult {
	var burstErr error
	if filter.Wants(diagnose.DeletionBurst) {
		ctx, cancel := context.WithTimeout(ctx, burstTimeout)
		p.options.Burst, burstErr = burst.Find(ctx, p.index)
		cancel()
	}
	report, ignored := filter.Apply(p.index, diagnose.Scan(p.index, p.options))
	if burstErr != nil {
		report.Caveats = append(report.Caveats, fmt.Sprintf("Recent history could not be read, so a burst of deletions would not be seen: %v.", burstErr))
	}
	return view.NewScanResult(p.index, report, ignored)
}

// burstTimeout keeps an etcd that is slow with its history from holding up the findings.
const burstTimeout = 15 * time.Second

// momentFlags are what a suggested command needs in order to read the same.
func (o *diagnosisOptions) momentFlags(p examined) []string {
	flags := o.moment.from.words()
	if p.asked != 0 {
		flags = append(flags, "--revision", strconv.FormatInt(p.asked, 10))
	}
	return flags
}

// rescan is what a suggested command needs in order to judge the same.
func (o *diagnosisOptions) rescan(env *environment, p examined) view.Rescan {
	flags := o.momentFlags(p)
	if o.stuckAfter != diagnose.DefaultStuckAfter {
		flags = append(flags, "--stuck-after", o.stuckAfter.String())
	}
	return view.Rescan{Invocation: env.global.invocation(), Flags: flags, NodeReports: o.nodeReports, Live: p.options.Health != nil}
}

func parseCheck(name string) (diagnose.CheckName, error) {
	var names []string
	for _, check := range diagnose.Checks() {
		names = append(names, string(check.Name))
	}
	if !slices.Contains(names, name) {
		slices.Sort(names)
		return "", exit.WithHint(exit.Usagef("there is no check %q", name), "choose from: %s", strings.Join(names, ", "))
	}
	return diagnose.CheckName(name), nil
}

func ignoreFlag(ignored *[]diagnose.Ignore) cli.Flag {
	return &cli.StringSliceFlag{
		Name: "ignore", Usage: "leave out the findings of `CHECK[=KEY]`, but not what they hold up; repeat it for each",
		Action: func(_ *cli.Context, given []string) (err error) {
			*ignored, err = parseEach(commaList(given), parseIgnore)
			return err
		},
	}
}

func parseIgnore(text string) (diagnose.Ignore, error) {
	name, key, hasKey := strings.Cut(text, "=")
	check, err := parseCheck(name)
	// An empty shell variable must not silence the whole check, and a kubectl name would silence nothing.
	if err == nil && hasKey && !diagnose.IsFindingKey(key) {
		err = exit.WithHint(exit.Usagef("--ignore %s= needs an etcd key after it, not %q", name, key), "`etcdrescue scan -o json` gives each finding's key")
	}
	return diagnose.Ignore{Check: check, Key: key}, err
}

func parseEach[T any](texts []string, parse func(string) (T, error)) (values []T, err error) {
	for _, text := range texts {
		value, err := parse(text)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}
