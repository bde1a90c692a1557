//go:build linux

// Command bench times etcdrescue beside its baselines on a generated cluster, and checks every answer.
// Run it from the top of the tree, with `make bench`. docs/performance.md explains the rows.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"
)

type bench struct {
	product, auger, tools, dir string
	pods, rounds               int
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run() (err error) {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	b := bench{tools: cmp.Or(os.Getenv("ETCDRESCUE_E2E_TOOLS"), filepath.Join(cache, "etcdrescue", "e2e"))}
	flag.StringVar(&b.product, "etcdrescue", "bin/etcdrescue", "the `binary` to measure")
	flag.StringVar(&b.auger, "auger", "", "auger's `binary`, the baseline of the JSON row; it needs 19 GB at 150,000 pods")
	flag.StringVar(&b.dir, "dir", "", "keep the databases in this `folder`, and reuse those that are there")
	flag.IntVar(&b.pods, "pods", 150000, "the cluster's size, a multiple of 1500; the growth row also uses a tenth of it")
	flag.IntVar(&b.rounds, "rounds", 3, "how often to run each command; the median counts")
	pattern := flag.String("rows", "", "run only the rows whose names match this `regexp`")
	flag.Parse()
	chosen, err := regexp.Compile(*pattern)
	switch {
	case err != nil:
		return fmt.Errorf("-rows: %w", err)
	case b.pods <= 0 || b.pods%(10*podsPerNamespace) != 0:
		return fmt.Errorf("-pods must be a multiple of %d", 10*podsPerNamespace)
	case b.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case b.dir != "":
		err = os.MkdirAll(b.dir, 0o700)
	default:
		b.dir, err = os.MkdirTemp("", "etcdrescue-bench-")
		defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	}
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	var table report
	for _, row := range b.rows() {
		if !chosen.MatchString(row.name) {
			continue
		}
		lines, err := row.measure(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		table.print(row.name, lines)
	}
	return table.verdict()
}
