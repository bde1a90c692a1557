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
	"slices"
	"strconv"
	"syscall"
)

type bench struct {
	product, released, auger, tools, dir string
	rounds                               int
	// pods is the size that is being measured.
	pods int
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
	flag.StringVar(&b.released, "released", "", "the last release's `binary`, the baseline of the custom row")
	flag.StringVar(&b.auger, "auger", "", "auger's `binary`, the baseline of the JSON row; it needs 19 GB at 150,000 pods")
	flag.StringVar(&b.dir, "dir", "", "keep the databases in this `folder`, and reuse those that are there")
	sizes := []int{fullSize / 10, fullSize}
	flag.Func("pods", "measure at this `size` alone, rather than at 15000 and 150000", func(text string) error {
		pods, err := strconv.Atoi(text)
		if sizes = []int{pods}; err != nil || pods <= 0 || pods%(10*podsPerNamespace) != 0 {
			return fmt.Errorf("it must be a multiple of %d", 10*podsPerNamespace)
		}
		return nil
	})
	flag.IntVar(&b.rounds, "rounds", 3, "how often to run each command; a row near its limit runs three times as often")
	pattern := flag.String("rows", "", "run only the rows whose names match this `regexp`")
	flag.Parse()
	chosen, err := regexp.Compile(*pattern)
	switch {
	case err != nil:
		return fmt.Errorf("-rows: %w", err)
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
	for _, pods := range sizes {
		rows := slices.DeleteFunc(b.rows(pods), func(r row) bool { return !chosen.MatchString(r.name) })
		if len(rows) == 0 {
			continue
		}
		b.pods = pods
		table.begin(pods)
		for _, row := range rows {
			lines, err := row.measure(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", row.name, err)
			}
			table.print(row.name, lines)
		}
	}
	if table.pods == 0 {
		return errors.New("no row matches -rows")
	}
	return table.verdict()
}
