package main

import (
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func ignoreFlag() cli.Flag {
	return &cli.StringSliceFlag{Name: "ignore", Usage: "leave out the findings of `CHECK[=KEY]`, but not what they hold up; repeat it for each"}
}

// ignoreRule matches a check's finding on one etcd key, or on every key if key is empty.
type ignoreRule struct {
	check diagnose.CheckName
	key   string
}

type ignoreRules map[ignoreRule]bool

func (s *session) ignoreRules() (ignoreRules, error) {
	rules := ignoreRules{}
	for _, text := range s.commaList("ignore") {
		name, key, hasKey := strings.Cut(text, "=")
		check, err := parseCheck(name)
		if err != nil {
			return nil, err
		}
		// An empty shell variable must not silence the whole check, and a kubectl name would silence nothing.
		if hasKey && !strings.HasPrefix(key, "/") && key != diagnose.DatastoreKey && !strings.HasPrefix(key, diagnose.DatastoreKey+"/") {
			return nil, withHint(usagef("--ignore %s= needs an etcd key after it, not %q", name, key), "`etcdrescue scan -o json` gives each finding's key")
		}
		rules[ignoreRule{check, key}] = true
	}
	return rules, nil
}

func (rules ignoreRules) apply(report diagnose.Report) (kept diagnose.Report, ignored int) {
	kept = report
	kept.Findings = slices.DeleteFunc(slices.Clone(report.Findings), func(f diagnose.Finding) bool {
		return rules[ignoreRule{f.Check, ""}] || rules[ignoreRule{f.Check, f.Key}]
	})
	return kept, len(report.Findings) - len(kept.Findings)
}
