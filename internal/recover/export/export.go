// Package export turns objects into manifests for a GitOps repository or for kubectl apply, one to a file.
//
// [Make] only reads, and [Export.Write] writes what it made. The folder cluster sorts before namespaces,
// so that `kubectl apply -R` creates a Namespace before its content.
package export

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	yaml "go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Export is a set of manifests, and what was left out of it.
type Export struct {
	Revision int64  `json:"revision"`
	Files    []File `json:"files"`
	// Skipped were left out on purpose, and Failed because they cannot be read.
	Skipped []Omission `json:"skipped"`
	Failed  []Omission `json:"failed"`
	// Notes are what to know before applying it.
	Notes []string `json:"notes"`
}

// File is one manifest.
type File struct {
	Key string `json:"key"`
	// Path is relative to the export's folder.
	Path    string `json:"path"`
	Content []byte `json:"-"`
}

// Omission is an object that has no file.
type Omission struct {
	Key string `json:"key"`
	Why string `json:"why"`
}

// Options say what an export may hold.
type Options struct {
	Secrets bool
}

type exporter struct {
	*Export
	Options
	reader *served.Reader
	index  *cluster.Index
	// chosen holds each object that was asked for, and whether that was by its name.
	chosen map[*cluster.Object]bool
	// noted holds the objects that each note is about.
	noted map[string][]*cluster.Object
}

// Make exports what the queries select. A Namespace or CRD that one names comes with its content.
// index must be of the reader's revision.
func Make(ctx context.Context, reader *served.Reader, index *cluster.Index, queries []served.Query, options Options) (*Export, error) {
	e := &exporter{
		Export:  &Export{Revision: index.Store.Revision(), Files: []File{}, Skipped: []Omission{}, Failed: []Omission{}, Notes: []string{}},
		Options: options, reader: reader, index: index, chosen: map[*cluster.Object]bool{}, noted: map[string][]*cluster.Object{},
	}
	for _, q := range queries {
		if err := e.choose(ctx, q); err != nil {
			return nil, err
		}
	}
	resources := map[registry.Resource]served.Resource{}
	for _, q := range queries {
		resources[q.Resource.Resource] = q.Resource
	}
	for _, o := range slices.SortedFunc(maps.Keys(e.chosen), func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) }) {
		if err := e.add(ctx, o, resources); err != nil {
			return nil, err
		}
	}
	for _, note := range slices.Sorted(maps.Keys(e.noted)) {
		e.Notes = append(e.Notes, index.Some(e.noted[note])+": "+note+".")
	}
	return e.Export, nil
}

func (e *exporter) choose(ctx context.Context, q served.Query) error {
	return served.Map(ctx, e.reader, q, func(served.Object) (struct{}, error) { return struct{}{}, nil }, func(found served.Object, _ struct{}) error {
		o := e.index.Get(found.Stored.Key)
		if o == nil || !o.IsAPIObject() {
			return fmt.Errorf("%w: %s is no API object, and only those can be exported", registry.ErrBadTarget, found.Stored.Key)
		}
		e.chosen[o] = e.chosen[o] || q.Key != ""
		if q.Key != "" {
			for _, inner := range e.index.Inside(o.Ref) {
				if _, known := e.chosen[inner]; !known {
					e.chosen[inner] = false
				}
			}
		}
		return nil
	})
}

func (e *exporter) includes(o *cluster.Object) bool {
	_, chosen := e.chosen[o]
	return chosen
}

// whyLeftOut says why an object gets no file, or "" if it gets one.
func (e *exporter) whyLeftOut(ctx context.Context, o *cluster.Object) string {
	if !e.chosen[o] {
		if why := e.whyGenerated(ctx, o); why != "" {
			return why
		}
	}
	if !e.Secrets && (o.Resource == registry.Secrets || (o.Kind == "Secret" && o.APIVersion == "v1")) {
		return "Secrets are exported only with --show-secrets"
	}
	return ""
}

func (e *exporter) whyGenerated(ctx context.Context, o *cluster.Object) string {
	if why := generated.Anew(ctx, e.index, o); why != "" {
		return why
	}
	// Unlike a copy, a manifest has no owner references, so an operator could not adopt what it once made.
	if o.Controller() != nil {
		return "its controller makes a new one"
	}
	return ""
}

// add gives an object a file, or says why it has none. resources holds the version in which each resource is exported.
func (e *exporter) add(ctx context.Context, o *cluster.Object, resources map[registry.Resource]served.Resource) (err error) {
	if why := e.whyLeftOut(ctx, o); why != "" {
		e.Skipped = append(e.Skipped, Omission{o.Key, why})
		return nil
	}
	resource, known := resources[o.Resource]
	if !known {
		if resource, err = e.reader.Resource(ctx, e.index.Catalog.Type(o.Resource)); err != nil {
			return err
		}
		resources[o.Resource] = resource
	}
	tree := func(found served.Object) (map[string]any, error) { return found.Tree(served.Form{Export: true}) }
	return served.Map(ctx, e.reader, served.Query{Resource: resource, Key: o.Key}, tree, func(found served.Object, tree map[string]any) error {
		if found.Err != nil {
			e.Failed = append(e.Failed, Omission{o.Key, found.Err.Error()})
			return nil
		}
		e.makePortable(o, found, &unstructured.Unstructured{Object: tree})
		content, err := yaml.Marshal(tree)
		e.Files = append(e.Files, File{Key: o.Key, Path: pathOf(o.Ref), Content: content})
		return err
	})
}
