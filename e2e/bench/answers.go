//go:build linux

package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

// checkFindings wants the incidents of the base cluster, and no problem in all that was added to it.
func checkFindings(output io.Reader) error {
	var want struct{ Findings map[string]string }
	expected, err := os.ReadFile(baseFindings)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(expected, &want); err != nil {
		return err
	}
	var got struct {
		Findings []struct{ Check, Severity, Key string }
	}
	if err := json.NewDecoder(output).Decode(&got); err != nil {
		return err
	}
	// The others depend on the clock: deletions that are fresh in the file are stuck in a live etcd.
	independentOfClock := []string{"value-unreadable", "namespace-orphaned", "pod-orphaned", "node-unreachable"}
	maps.DeleteFunc(want.Findings, func(_, check string) bool { return !slices.Contains(independentOfClock, check) })
	for _, f := range got.Findings {
		if f.Severity == "problem" && (strings.Contains(f.Key, "/"+namespacePrefix) || strings.Contains(f.Key, "/"+nodePrefix)) {
			return fmt.Errorf("%s is healthy, and is reported as %s", f.Key, f.Check)
		}
		if want.Findings[f.Key] == f.Check {
			delete(want.Findings, f.Key)
		}
	}
	if len(want.Findings) > 0 {
		return fmt.Errorf("it misses %v", want.Findings)
	}
	return nil
}

// countLines wants that many lines to hold all the parts.
func countLines(want int, parts ...string) func(io.Reader) error {
	return func(output io.Reader) error {
		got, lines := 0, bufio.NewScanner(output)
		for lines.Scan() {
			if line := lines.Text(); !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				got++
			}
		}
		if got != want {
			return fmt.Errorf("%d lines hold %q, want %d", got, parts, want)
		}
		return lines.Err()
	}
}

func atLeastLines(want int, output io.Reader) error {
	lines := bufio.NewScanner(output)
	lines.Buffer(nil, 16<<20)
	for got := range want {
		if !lines.Scan() {
			return fmt.Errorf("it has %d lines, want %d", got, want)
		}
	}
	return nil
}

func (db database) checkStats(output io.Reader) error {
	var stats struct {
		Revision   int64
		Namespaces []struct {
			Name string
			Keys int
		}
	}
	if err := json.NewDecoder(output).Decode(&stats); err != nil {
		return err
	}
	got := 0
	for _, namespace := range stats.Namespaces {
		if strings.HasPrefix(namespace.Name, namespacePrefix) {
			got += namespace.Keys
		}
	}
	if want := 2*db.pods + objectsPerApp*db.pods/podsPerApp; got != want || stats.Revision != db.revisionAt(db.pods) {
		return fmt.Errorf("%d keys in the added namespaces at revision %d, want %d at %d", got, stats.Revision, want, db.revisionAt(db.pods))
	}
	return nil
}

// checkPodList wants every added pod, in order, with its own UID and node.
func (db database) checkPodList(output io.Reader) error {
	list := json.NewDecoder(output)
	for token := json.Token(nil); token != json.Delim('['); {
		var err error
		if token, err = list.Token(); err != nil {
			return err
		}
	}
	seen := 0
	for list.More() {
		var got struct {
			Metadata struct{ Namespace, UID string }
			Spec     struct{ NodeName string }
		}
		if err := list.Decode(&got); err != nil {
			return err
		}
		if !strings.HasPrefix(got.Metadata.Namespace, namespacePrefix) {
			continue
		}
		a := appAt(seen / podsPerApp)
		if got.Metadata.UID != string(uidOf("Pod", a.namespace, a.podName(seen%podsPerApp))) || got.Spec.NodeName != db.nodeOf(seen) {
			return fmt.Errorf("pod %d is %+v", seen, got)
		}
		seen++
	}
	if seen != db.pods {
		return fmt.Errorf("it lists %d of %d pods", seen, db.pods)
	}
	return nil
}

// checkChanges wants an operation that is done, and changed that many keys.
func checkChanges(want int) func(io.Reader) error {
	return func(output io.Reader) error {
		var result struct {
			Status  string
			Changes []struct{}
		}
		if err := json.NewDecoder(output).Decode(&result); err != nil {
			return err
		}
		if result.Status != "done" || len(result.Changes) != want {
			return fmt.Errorf("it is %q with %d changes, want %d done", result.Status, len(result.Changes), want)
		}
		return nil
	}
}
