package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// The chain is long enough to spend the budget of forecasts. Its last link is the root cause.
func TestLongChain(t *testing.T) {
	const length = 600
	var text strings.Builder
	text.WriteString("configmaps/shop/c0 {metadata: {$stuck, finalizers: [foregroundDeletion]}}\n")
	for i := 1; i < length; i++ {
		finalizer := "foregroundDeletion"
		if i == length-1 {
			finalizer = "example.com/hold"
		}
		fmt.Fprintf(&text, "configmaps/shop/c%d {metadata: {$stuck, finalizers: [%s], %s}}\n", i, finalizer, ownedBy("v1", "ConfigMap", fmt.Sprint("c", i-1)))
	}
	text.WriteString("secrets/shop/lone {metadata: {$stuck, finalizers: [example.com/hold]}}\n")
	hasRemedy := func(f diagnose.Finding) bool {
		return slices.ContainsFunc(f.Fixes, func(fix diagnose.Fix) bool { return fix.Role == diagnose.Remedy })
	}

	report := scan(clustertest.Index(t, text.String()))
	for _, f := range report.Findings {
		for _, fix := range f.Fixes {
			if fix.Role == diagnose.Remedy && len(fix.Effects) == 0 {
				t.Fatalf("%s has no forecast", fix.Command)
			}
		}
	}
	for _, path := range []string{fmt.Sprint("configmaps/shop/c", length-1), "secrets/shop/lone"} {
		if !hasRemedy(findingOn(report, path)) {
			t.Errorf("the root cause %s has no remedy", path)
		}
	}
	top := findingOn(report, "configmaps/shop/c0")
	if next := top.Advice().Next; hasRemedy(top) || len(next) != 1 || next[0].Command != "etcdrescue explain configmap/c0 -n shop" {
		t.Errorf("past the budget it offers %q", actions(top.Fixes))
	}

	e := explain(t, text.String(), "configmaps/shop/c0")
	if own := findingOn(diagnose.Report{Findings: e.Findings}, "configmaps/shop/c0"); len(e.Findings) != length || !hasRemedy(own) {
		t.Errorf("explain has %d findings, and offers %q", len(e.Findings), actions(own.Fixes))
	}
	link := e.Chain
	for len(link.BlockedBy) > 0 {
		link = link.BlockedBy[0]
	}
	if !link.Cut || link.Key != "/registry/configmaps/shop/c20" {
		t.Errorf("the tree ends at %+v", link)
	}
}
