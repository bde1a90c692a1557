// Package output prints objects in kubectl's formats.
//
// JSON, YAML, names and raw bytes are streamed. A table keeps its cells until their widths are
// known. Templates and sorting keep every object, as kubectl does.
package output

import (
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/kubectl/pkg/cmd/get"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// ErrBadFormat means that the options are wrong, whatever the cluster holds.
var ErrBadFormat = errors.New("bad output format")

// Options are kubectl get's flags for output.
type Options struct {
	// Format is the value of -o. Empty means a table.
	Format string
	SortBy string
	Form   served.Form

	NoHeaders, ShowLabels, ShowNamespace bool
	// Escape makes text from the cluster safe in a table's cell or a list of names.
	Escape func(string) string
}

// Result says what was printed and what was not.
type Result struct {
	Printed int
	// Skipped could not be read. Opaque are encrypted, and were listed by their keys alone.
	Skipped, Opaque []Problem
	Missing         []*served.NotFoundError
}

// Problem is an object that could not be read.
type Problem struct {
	Key    string
	Err    error
	Locked bool
}

// rendered is one object, ready to be written. Objects are rendered in parallel, and written in order.
type rendered struct {
	text  []byte
	cells []string
	tree  map[string]any
	// sortKey holds only the value to sort by.
	sortKey *unstructured.Unstructured
}

// format prints one run of objects.
type format interface {
	// begin is called before the objects of each query.
	begin(q served.Query) error
	render(o served.Object) (rendered, error)
	write(r rendered) error
	end() error
}

// keyFormat is a format that can list an object whose value could not be read.
type keyFormat interface {
	renderKey(o served.Object) rendered
}

// Printer prints in one format.
type Printer struct {
	options  Options
	template printers.ResourcePrinter
	sortPath string
}

// NewPrinter checks the options.
func NewPrinter(options Options) (*Printer, error) {
	p := &Printer{options: options}
	var err error
	switch options.Format {
	case "", "table", "wide", "name", "raw":
		if options.Form.Export {
			return nil, fmt.Errorf("%w: --export needs yaml, json or a template", ErrBadFormat)
		}
	case "json", "yaml":
	default:
		p.template, err = templatePrinter(options)
	}
	if err == nil && options.SortBy != "" {
		if p.sortPath, err = get.RelaxedJSONPathExpression(options.SortBy); err == nil {
			err = jsonpath.New("sort").Parse(p.sortPath)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadFormat, err)
	}
	return p, nil
}

func (p *Printer) format(w io.Writer, queries []served.Query, now time.Time) format {
	single := len(queries) == 1 && queries[0].Key != ""
	switch p.options.Format {
	case "", "table", "wide":
		return newTable(w, p.options, queries, now)
	case "name":
		return &names{stream: stream{w: w}, escape: p.options.Escape}
	case "raw":
		return &raw{stream{w: w}}
	case "json":
		return newJSON(w, p.options.Form, single)
	case "yaml":
		return newYAML(w, p.options.Form, single)
	}
	f := &template{w: w, printer: p.template, form: p.options.Form, single: single}
	if _, isTable := p.template.(*get.CustomColumnsPrinter); isTable {
		f.escape = p.options.Escape
	}
	return f
}

// PrintObjects prints objects that come from no cluster, in YAML, JSON or a template. It returns those that it could not.
func (p *Printer) PrintObjects(w io.Writer, objects []served.Object) (skipped []Problem, err error) {
	var queries []served.Query
	if len(objects) == 1 {
		queries = []served.Query{{Key: "-"}}
	}
	f := p.format(w, queries, time.Time{})
	for _, o := range objects {
		var r rendered
		if o.Err == nil {
			r, o.Err = f.render(o)
		}
		if o.Err != nil {
			skipped = append(skipped, Problem{Key: o.Stored.Key, Err: o.Err, Locked: o.Locked()})
		} else if err := f.write(r); err != nil {
			return skipped, err
		}
	}
	return skipped, f.end()
}

// Print prints what the queries select. An object that is missing or unreadable does not hide the others.
func (p *Printer) Print(ctx context.Context, w io.Writer, reader *served.Reader, queries []served.Query) (Result, error) {
	var result Result
	now, err := reader.Now(ctx)
	if err != nil {
		return result, err
	}
	f := p.format(w, queries, now)
	for _, q := range queries {
		if err := f.begin(q); err != nil {
			return result, err
		}
		err := p.printQuery(ctx, f, reader, q, &result)
		if missing, ok := errors.AsType[*served.NotFoundError](err); ok {
			result.Missing = append(result.Missing, missing)
		} else if err != nil {
			return result, err
		}
	}
	return result, f.end()
}

func (p *Printer) printQuery(ctx context.Context, f format, reader *served.Reader, q served.Query, result *Result) error {
	var held []rendered
	err := served.Map(ctx, reader, q, func(o served.Object) (rendered, error) {
		r, err := f.render(o)
		if err == nil && p.sortPath != "" {
			r.sortKey, err = p.sortKey(o)
		}
		return r, err
	}, func(o served.Object, r rendered) error {
		if o.Err != nil {
			problem := Problem{Key: o.Stored.Key, Err: o.Err, Locked: o.Locked()}
			byKey, canList := f.(keyFormat)
			_, isRaw := f.(*raw)
			if !canList || q.Selective() || (!isRaw && !problem.Locked) {
				result.Skipped = append(result.Skipped, problem)
				return nil
			}
			r = byKey.renderKey(o)
			if !isRaw {
				result.Opaque = append(result.Opaque, problem)
			}
			r.sortKey = &unstructured.Unstructured{Object: map[string]any{}}
		}
		result.Printed++
		if p.sortPath == "" {
			return f.write(r)
		}
		held = append(held, r)
		return nil
	})
	if err != nil || len(held) == 0 {
		return err
	}
	return p.writeSorted(f, held)
}

func (p *Printer) sortKey(o served.Object) (*unstructured.Unstructured, error) {
	tree, err := o.Tree(served.Form{})
	if err != nil {
		return nil, err
	}
	path, key := jsonpath.New("sort").AllowMissingKeys(true), map[string]any{}
	if err := path.Parse(p.sortPath); err != nil {
		return nil, err
	}
	// An index past the end of one object's list means only that it has no such field.
	if found, err := path.FindResults(tree); err == nil && len(found) > 0 && len(found[0]) > 0 && found[0][0].Interface() != nil {
		key["key"] = found[0][0].Interface()
	}
	switch value := key["key"].(type) {
	case int64: // a custom resource may hold 1 beside 1.5
		key["key"] = float64(value)
	case bool:
		key["key"] = strconv.FormatBool(value)
	}
	return &unstructured.Unstructured{Object: key}, nil
}

func (p *Printer) writeSorted(f format, held []rendered) error {
	keys := make([]runtime.Object, len(held))
	kinds := map[reflect.Kind]bool{}
	for i, r := range held {
		keys[i] = r.sortKey
		if r.sortKey.Object["key"] != nil {
			kinds[reflect.TypeOf(r.sortKey.Object["key"]).Kind()] = true
		}
	}
	// kubectl's sorter ends the process on values that it cannot compare.
	if len(kinds) > 1 || kinds[reflect.Map] || kinds[reflect.Slice] {
		return fmt.Errorf("%w: --sort-by needs a field that is always text or always a number, and %s is not", ErrBadFormat, p.sortPath)
	}
	order, err := get.SortObjects(nil, keys, "{.key}")
	if err != nil {
		return errors.New("--sort-by: " + strings.ReplaceAll(err.Error(), "{.key}", p.sortPath))
	}
	for i := range held {
		if err := f.write(held[order.OriginalPosition(i)]); err != nil {
			return err
		}
	}
	return nil
}
