package plan

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// Words display the request as a command line that asks for the same.
func (s Spec) Words() []string {
	words := append([]string{string(s.Kind)}, targetWords(s.Targets)...)
	option := func(flag, value string) {
		if value != "" {
			words = append(words, shell.Flag(flag, value)...)
		}
	}
	toggle := func(flag string, on bool) {
		if on {
			words = append(words, flag)
		}
	}
	if s.Selection != nil {
		words = append(words, s.Selection.words()...)
	}
	words = append(words, s.Subjects...)
	if types := joinResources(s.Filter.Resources); types != "" {
		words = append(words, types)
	}
	if s.Operation != "" {
		words = append(words, s.Operation)
	}
	toggle("--cascade=orphan", s.Orphan)
	option("--finalizer", s.Finalizer)
	option("--release", s.Release)
	option("-n", s.Namespace)
	option("--since", s.Since.exactly())
	option("--until", s.Until.exactly())
	option("-l", s.Filter.Labels)
	option("--field-selector", s.Filter.Fields)
	for _, name := range s.Filter.By {
		option("--by", name)
	}
	for _, key := range s.Filter.Exclude {
		option("--exclude", key)
	}
	option("--exclude", joinResources(s.Filter.ExcludeResources))
	for _, path := range s.Filter.AuditLogs {
		option("--audit-log", path)
	}
	words = append(words, fromWords(s.From)...)
	if s.Revision > 0 {
		option("--revision", strconv.FormatInt(s.Revision, 10))
	} else {
		option("--at", s.At.exactly())
	}
	toggle("--include-generated", s.Generated)
	toggle("--drop-owners", s.DropOwners)
	for _, path := range s.Fields {
		option("--field", path)
	}
	option("--to-namespace", s.ToNamespace)
	return words
}

func joinResources(resources []registry.Resource) string {
	names := make([]string, len(resources))
	for i, resource := range resources {
		names[i] = string(resource)
	}
	return strings.Join(names, ",")
}

func (t Time) exactly() string {
	if t.IsZero() {
		return ""
	}
	return t.Instant.UTC().Format(time.RFC3339Nano)
}

func targetWords(targets []registry.Target) (words []string) {
	var namespaces []string
	for _, t := range targets {
		words = append(words, cmp.Or(t.Key, t.Type+"/"+t.Name))
		if t.Namespace != "" {
			namespaces = append(namespaces, t.Namespace)
		}
	}
	for _, namespace := range slices.Compact(namespaces) {
		words = append(words, "-n", namespace)
	}
	return words
}

func (s *Selection) words() []string {
	words := []string{s.Type}
	if s.AllNamespaces {
		words = append(words, "-A")
	} else if s.Namespace != "" {
		words = append(words, "-n", s.Namespace)
	}
	if s.Labels != "" {
		words = append(words, "-l", s.Labels)
	}
	if s.Fields != "" {
		words = append(words, shell.Flag("--field-selector", s.Fields)...)
	}
	if s.Finding != "" {
		words = append(words, "--finding", string(s.Finding))
	}
	if !s.Narrowed() {
		words = append(words, "--all")
	}
	return words
}

func fromWords(paths []string) (words []string) {
	for _, path := range paths {
		words = append(words, "--from", path)
	}
	return words
}
