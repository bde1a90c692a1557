//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// pastPods is the one size at which the past is measured, as the size of a WAL does not depend on that of the cluster.
const pastPods = fullSize / 10

// timeline reads a stopped member's whole WAL with no backup, so that every outcome has to be inferred.
func (b *bench) timeline(ctx context.Context, db database) ([]line, error) {
	day, err := b.day(ctx, db)
	if err != nil {
		return nil, err
	}
	timeline := command{args: []string{b.product, "timeline", "--from", day.data}, before: func() error {
		_, err := day.hashWAL()
		return errors.Join(err, database{path: filepath.Join(day.data, "member", "snap", "db")}.cache())
	}, check: func(output io.Reader) error {
		text, err := io.ReadAll(output)
		if !strings.Contains(string(text), purgedNamespace) || !strings.Contains(string(text), "The record goes back to") {
			return errors.Join(fmt.Errorf("it lacks the purge of %s, or the record's start:\n%s", purgedNamespace, text), err)
		}
		return err
	}}
	l := timing("timeline of five WAL files", "their SHA-256", 8)
	l.atAnySize = true
	l, err = b.inRounds(func() (line, error) {
		cost, err := b.runOnce(ctx, timeline)
		if err != nil {
			return line{}, err
		}
		hash, err := day.hashWAL()
		return l.of(cost, hash), err
	})
	return []line{l}, err
}

func (d day) hashWAL() (usage, error) {
	files, err := d.walFiles()
	if err != nil {
		return usage{}, err
	}
	return hashFiles(files[:fullWALFiles]...)
}

// undelete plans the return of the purged namespace, with the day's member running and all its backups at hand.
func (b *bench) undelete(ctx context.Context, db database) ([]line, error) {
	day, err := b.day(ctx, db)
	if err != nil {
		return nil, err
	}
	l, err := b.planOnDay(ctx, day, fmt.Sprintf("undelete among %d backups", backupsADay), 4, "undelete", "ns/"+purgedNamespace)
	l.maxMemory = 0
	return []line{l}, err
}

// planOnDay measures a dry run that brings the purged namespace back.
func (b *bench) planOnDay(ctx context.Context, day day, work string, maxRatio float64, args ...string) (_ line, err error) {
	e, err := b.dayEtcd(ctx, day.dir)
	if err != nil {
		return line{}, err
	}
	defer func() { err = errors.Join(err, e.close()) }()
	if err := e.restart(ctx); err != nil {
		return line{}, err
	}
	live := []string{b.product, "--endpoints", e.url, "--state-dir", filepath.Join(e.dir, "state")}
	l := timing(work, "live scan", maxRatio)
	l.atAnySize = true
	return b.inTurn(ctx, l,
		command{args: slices.Concat(live, args, []string{"--from", day.data, "--from", day.backups, "--dry-run", "-o", "json"}), check: checkUndelete},
		command{args: append(live, "scan", "-o", "json"), exit: exitFound})
}

// checkUndelete wants every app's Deployment, ConfigMap and Secret, each proved exact.
func checkUndelete(output io.Reader) error {
	var plan struct {
		Copies []struct {
			Key   string
			Exact bool
		}
		Lost []json.RawMessage
	}
	if err := json.NewDecoder(output).Decode(&plan); err != nil {
		return err
	}
	exact := map[string]bool{}
	for _, found := range plan.Copies {
		exact[found.Key] = found.Exact
	}
	for i := range podsPerNamespace / podsPerApp {
		for _, segment := range []string{"deployments", "configmaps", "secrets"} {
			if key := fmt.Sprintf("/registry/%s/%s/%s", segment, purgedNamespace, appAt(i).name); !exact[key] {
				return fmt.Errorf("it has no exact copy of %s", key)
			}
		}
	}
	if len(plan.Lost) > 0 {
		return fmt.Errorf("it calls %d keys lost", len(plan.Lost))
	}
	return nil
}
