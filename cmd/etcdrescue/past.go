package main

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

func fromFlag() cli.Flag {
	return &cli.StringSliceFlag{
		Name: "from", Usage: "read the past from `PATH`: a backup, a folder of them, or a member's data folder; repeat it for each",
		DefaultText: "found on a control-plane node",
	}
}

func atFlag() cli.Flag {
	return &cli.StringFlag{Name: "at", Usage: "read the past, at `TIME`: 02:13, '2026-12-25 02:13', RFC 3339, or 40m ago as 40m"}
}

func pastRevisionFlag() cli.Flag {
	return &cli.Int64Flag{
		Name: "revision", Usage: "read the past, at revision `N`", DefaultText: "the newest",
		Action: func(_ *cli.Context, revision int64) error {
			if revision < 0 {
				return usagef("--revision cannot be negative")
			}
			return nil
		},
	}
}

// momentFlags are those of a command that can look at one moment of the past.
func momentFlags(own ...cli.Flag) []cli.Flag {
	return append(own, pastRevisionFlag(), atFlag(), fromFlag())
}

func windowFlags(own ...cli.Flag) []cli.Flag {
	return append(own, fromFlag(), sinceFlag(), &cli.StringFlag{Name: "until", Usage: "only up to `TIME`", DefaultText: "now"})
}

func sinceFlag() cli.Flag {
	return &cli.StringFlag{Name: "since", Usage: "only from `TIME` on: 02:13, '2026-12-25 02:13', RFC 3339, or 40m ago as 40m"}
}

// pastPaths is --from as absolute paths. It is empty for a command whose --from names one file instead.
func (s *session) pastPaths() (paths []string, err error) {
	for _, path := range s.StringSlice("from") {
		if err := checkPath(path); err != nil {
			return nil, err
		}
		if path != "-" {
			if path, err = filepath.Abs(path); err != nil {
				return nil, err
			}
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// openPast gives the past of an open source.
func (s *session) openPast(opened *source.Source) (*past.Past, error) {
	s.busy("reading the past")
	return opened.Past(s.ctx)
}

// askedRevision reads --revision or --at. It is 0 if neither was given.
func (s *session) askedRevision(opened *source.Source) (int64, error) {
	switch {
	case !s.IsSet("at"):
		return s.Int64("revision"), nil
	case s.IsSet("revision"):
		return 0, usagef("give --at or --revision, and not both")
	}
	return s.revisionAt(opened, "--at ", s.String("at"))
}

// revisionAt gives the last revision that is known to have been written by a TIME, and says which it is.
func (s *session) revisionAt(opened *source.Source, lead, text string) (revision int64, err error) {
	t, ok := parseTime(text, time.Now())
	if !ok {
		return 0, notATime(lead, text)
	}
	if t.After(time.Now().Add(time.Minute)) {
		return 0, usagef("%s%s is %s, which is in the future", lead, text, utc(t))
	}
	s.busy("reading the past")
	var atMost int64
	err = opened.ReadPast(s.ctx, func(_ *registry.Store, record *past.Past) (err error) {
		revision, atMost, err = record.RevisionAt(s.ctx, t)
		return err
	})
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s%s is %s: %w", lead, text, utc(t), err)
	case atMost > revision:
		s.sayf("note: %s%s is %s, at revision %d; the clock cannot tell whether the revisions up to %d came before it too", lead, text, utc(t), revision, atMost)
	default:
		s.sayf("note: %s%s is %s, at revision %d", lead, text, utc(t), revision)
	}
	return revision, nil
}

// resolvePast gives the keys of targets. It also looks their types up in the past, as a CRD may have been deleted too.
func (s *session) resolvePast(store *registry.Store, record *past.Past, targets []registry.Target) (keys []string, err error) {
	if len(targets) == 0 {
		return nil, nil
	}
	reader, err := served.NewReader(s.ctx, store)
	if err != nil {
		return nil, err
	}
	reader.Past = &timeline.LastStates{Record: record}
	seen := map[string]bool{}
	for _, target := range targets {
		key, err := reader.ResolvePast(s.ctx, target)
		if err != nil {
			return nil, err
		}
		if !seen[key] {
			seen[key] = true
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (s *session) resolvePastTypes(store *registry.Store, record *past.Past, names []string) (resources []registry.Resource, err error) {
	var targets []registry.Target
	for _, name := range names {
		targets = append(targets, registry.Target{Type: name, Name: "any"})
	}
	keys, err := s.resolvePast(store, record, targets)
	for _, key := range keys {
		ref, _ := store.Layout.Parse(key)
		resources = append(resources, ref.Resource)
	}
	return resources, err
}

// ownWrites reads this tool's audit log, if there is one. If it cannot be read, the command goes on without naming this tool's changes.
func (s *session) ownWrites(store *registry.Store) timeline.OwnWrites {
	log, err := s.readAuditLog()
	if err != nil {
		s.sayf("warning: etcdrescue's own changes are not named: %v", err)
		return timeline.OwnWrites{}
	}
	return timeline.ReadOwnWrites(log, s.identityOf(store))
}

// identityOf is the UID of kube-system. It is empty if that cannot be read.
func (s *session) identityOf(store *registry.Store) types.UID {
	kv, _ := store.Get(s.ctx, store.Layout.Key(cluster.NamespaceRef("kube-system")))
	if kv == nil {
		return ""
	}
	return cluster.Read(s.ctx, store, *kv).UID
}

// fromWords repeats this command's --from flags, for a command that it suggests.
func (s *session) fromWords() (words []string) {
	for _, path := range s.StringSlice("from") {
		words = append(words, "--from", path)
	}
	return words
}
