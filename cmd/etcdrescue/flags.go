package main

import (
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/internal/amount"
)

// commaList reads a flag that repeats, or takes commas. A value with "=" in it is kept whole, as a key may hold a comma.
func (s *session) commaList(flag string) (values []string) {
	for _, value := range s.StringSlice(flag) {
		if strings.Contains(value, "=") {
			values = append(values, value)
		} else {
			values = append(values, strings.Split(value, ",")...)
		}
	}
	return values
}

// splitAtCommas splits each value at commas and spaces, and drops what is empty.
func splitAtCommas(values []string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(values, " "), ",", " "))
}

// wantArgs checks the number of arguments against the command's usage line.
func (s *session) wantArgs(least, most int) error {
	if n := s.NArg(); n < least || n > most {
		return withHint(usagef("%s was given %s", s.Command.Name, amount.Count(n, "argument")), "usage: %s %s", s.Command.HelpName, s.Command.ArgsUsage)
	}
	return nil
}

func namespaceFlag() cli.Flag {
	return &cli.StringFlag{Name: "namespace", Aliases: []string{"n"}, Usage: "the `NAMESPACE` to work in"}
}

func allNamespacesFlag() cli.Flag {
	return &cli.BoolFlag{Name: "all-namespaces", Aliases: []string{"A"}, Usage: "work in every namespace"}
}

func selectorFlag() cli.Flag {
	return &cli.StringFlag{Name: "selector", Aliases: []string{"l"}, Usage: "only objects whose labels match `SELECTOR`"}
}

func showSecretsFlag() cli.Flag {
	return &cli.BoolFlag{Name: "show-secrets", Usage: "print the values of Secrets"}
}

func notNegative(flag string) func(*cli.Context, time.Duration) error {
	return func(_ *cli.Context, d time.Duration) error {
		if d < 0 {
			return usagef("--%s cannot be negative", flag)
		}
		return nil
	}
}
