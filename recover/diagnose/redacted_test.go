package diagnose_test

import (
	"bytes"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/internal/recover/redact"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// If this fails for a new check, add what it reads to the lists in package redact.
func TestEveryCheckFindsTheSameOnceRedacted(t *testing.T) {
	findings := func(index *cluster.Index) (all []string) {
		for _, f := range scan(index).Findings {
			all = append(all, fmt.Sprintln(f.Check, f.Severity, f.Key))
		}
		return all
	}
	all := maps.Clone(cases)
	for name, notes := range noteCases {
		c := all[name]
		c.incidents = slices.Concat(c.incidents, notes.incidents)
		c.lookalikes = slices.Concat(c.lookalikes, notes.lookalikes)
		all[name] = c
	}
	for name, c := range all {
		clusters := slices.Clone(c.lookalikes)
		for _, incident := range c.incidents {
			clusters = append(clusters, incident.cluster)
		}
		for _, text := range clusters {
			index := clustertest.Index(t, text)
			if diff := cmp.Diff(findings(index), findings(redactedIndex(t, index))); diff != "" {
				t.Errorf("%s: %.2000s\n%s", name, text, diff)
			}
		}
	}
}

func redactedIndex(t *testing.T, index *cluster.Index) *cluster.Index {
	t.Helper()
	from := source.Empty(source.Config{})
	from.File = asStored(t, index)
	from.Data = from.File
	path := filepath.Join(t.TempDir(), "redacted.db")
	if _, err := redact.Snapshot(t.Context(), durable.OS{}, from, path); err != nil {
		t.Fatal(err)
	}
	store, err := registry.Open(t.Context(), etcdtest.Open(t, path), registry.Options{})
	if err == nil {
		index, err = cluster.Load(t.Context(), store)
	}
	if err != nil {
		t.Fatal(err)
	}
	return index
}

// asStored gives a CRD that has v1beta1's shared schema that version too, as an API server would.
func asStored(t *testing.T, index *cluster.Index) *etcdstore.File {
	t.Helper()
	var events []etcdstore.Event
	if err := index.Store.History(t.Context(), etcdstore.Span{}, 0, func(e etcdstore.Event) error {
		if bytes.Contains(e.Value, []byte(`"validation":`)) {
			e.Value = bytes.Replace(e.Value, []byte(`"apiextensions.k8s.io/v1"`), []byte(`"apiextensions.k8s.io/v1beta1"`), 1)
		}
		events = append(events, e)
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	return etcdstore.FileOf(events, index.Store.Revision(), 0, etcdstore.Status{})
}
