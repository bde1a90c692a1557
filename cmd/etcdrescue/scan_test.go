package main

import (
	"encoding/json"
	"path/filepath"
	"slices"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func expectedFindings(ts *testscript.TestScript, _ bool, args []string) {
	var report diagnose.Report
	var expected struct {
		Findings map[string]diagnose.CheckName
		Healthy  []string
	}
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &report))
	ts.Check(json.Unmarshal([]byte(ts.ReadFile(filepath.Join(ts.Getenv("FIXTURES"), args[0]+".expected.json"))), &expected))
	for key, check := range expected.Findings {
		if !slices.ContainsFunc(report.Findings, func(f diagnose.Finding) bool {
			return f.Key == key && f.Check == check && f.Severity == diagnose.Problem && len(f.Evidence) > 0 && len(f.Fixes) > 0
		}) {
			ts.Fatalf("no %s on %s with evidence and a fix", check, key)
		}
	}
	for _, f := range report.Findings {
		if f.Severity == diagnose.Problem && slices.Contains(expected.Healthy, f.Key) {
			ts.Fatalf("%s on the healthy key %s", f.Check, f.Key)
		}
	}
}
