package main

import (
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/node"
)

func stuckAfterFlag() cli.Flag {
	return &cli.DurationFlag{
		Name: "stuck-after", Value: diagnose.DefaultStuckAfter, Usage: "an object is stuck once its deletionTimestamp is this long past",
		Action: notNegative("stuck-after"),
	}
}

func skipHashCheckFlag() cli.Flag {
	return &cli.BoolFlag{Name: "skip-hash-check", Usage: "go on even if the snapshot's checksum is wrong"}
}

func parseCheck(name string) (diagnose.CheckName, error) {
	var names []string
	for _, check := range diagnose.Checks() {
		names = append(names, string(check.Name))
	}
	if !slices.Contains(names, name) {
		slices.Sort(names)
		return "", withHint(usagef("there is no check %q", name), "choose from: %s", strings.Join(names, ", "))
	}
	return diagnose.CheckName(name), nil
}

func (s *session) diagnoseOptions() diagnose.Options {
	return diagnose.Options{StuckAfter: s.Duration("stuck-after"), Tool: s.invocation(), Health: s.health}
}

// loadIndex reads the whole cluster. A snapshot's checksum is verified at the same time. If it is wrong, that error
// is returned in place of any other, as the damage probably caused the others.
func (s *session) loadIndex() (*cluster.Index, error) { return s.loadIndexWith(source.Config{}, nil) }

// loadIndexWith calls meanwhile, unless that is nil, while the checksum may still be running, as it takes longer than the index.
// meanwhile must print nothing, and its result counts only if there is no error.
func (s *session) loadIndexWith(config source.Config, meanwhile func(*cluster.Index)) (*cluster.Index, error) {
	reports, err := s.nodeReports()
	if err != nil {
		return nil, err
	}
	verify := !s.Bool("skip-hash-check")
	config.WillVerify = verify
	opened, err := s.openSource(config)
	if err != nil {
		return nil, err
	}
	if !verify && opened.Can().Checksum {
		s.sayf("warning: the checksum was not checked, so damage that still decodes would be taken for the cluster's own data")
	}
	index, err := s.readCluster(opened, reports)
	if err == nil && meanwhile != nil {
		meanwhile(index)
	}
	if verify {
		if wrong := opened.Verify(s.ctx); errors.Is(wrong, etcdstore.ErrChecksum) {
			return nil, withHint(wrong, "use another copy, or look at this one regardless with --skip-hash-check")
		} else if wrong != nil {
			return nil, wrong
		}
	}
	return index, err
}

func (s *session) readCluster(opened *source.Source, reports []*node.Report) (*cluster.Index, error) {
	defer s.startHealthCheck(opened)()
	store, err := opened.Store(s.ctx, 0)
	if err != nil {
		return nil, err
	}
	s.busy("reading every key")
	index, err := cluster.Load(s.ctx, store)
	if err != nil {
		return nil, err
	}
	matched, err := index.MatchReports(s.ctx, reports)
	return index.WithReports(matched), err
}

func (s *session) printCaveats(caveats []string) {
	for _, caveat := range caveats {
		s.printWrapped("Caveat: ", "  ", caveat)
	}
}

// startHealthCheck asks live etcd's members for their health in the background, and compares their data only if the
// database is small enough for that to be quick. s.health is set once wait returns.
func (s *session) startHealthCheck(opened *source.Source) (wait func()) {
	var running sync.WaitGroup
	if opened.Live != nil {
		running.Go(func() {
			var err error
			if s.health, err = opened.Live.Health(s.ctx, etcdstore.QuickHashLimit); err != nil {
				s.health = &etcdstore.Health{NotCompared: err.Error()}
			}
		})
	}
	return running.Wait
}
