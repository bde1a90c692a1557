package output

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/kubectl/pkg/cmd/get"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

func templatePrinter(options Options) (printers.ResourcePrinter, error) {
	printer, err := genericclioptions.NewKubeTemplatePrintFlags().ToPrinter(options.Format)
	if genericclioptions.IsNoCompatiblePrinterError(err) {
		printer, err = (&get.CustomColumnsPrintFlags{NoHeaders: options.NoHeaders}).ToPrinter(options.Format)
	}
	if genericclioptions.IsNoCompatiblePrinterError(err) {
		return nil, fmt.Errorf("%q is none of wide, name, yaml, json, raw, jsonpath=..., custom-columns=... and go-template=...", options.Format) //nolint:revive,staticcheck // the dots are syntax
	}
	return printer, err
}

// template hands kubectl's own printer one object, or the list of them all.
type template struct {
	w       io.Writer
	printer printers.ResourcePrinter
	form    served.Form
	single  bool
	// escape is set for custom columns, which are a table. Other templates print values unchanged, for scripts.
	escape func(string) string
	items  []unstructured.Unstructured
}

func (*template) begin(served.Query) error { return nil }

func (f *template) render(o served.Object) (rendered, error) {
	tree, err := o.Tree(f.form)
	if f.escape != nil {
		tree = escapeFields(tree, f.escape)
	}
	return rendered{tree: tree}, err
}

func escapeFields(fields map[string]any, escape func(string) string) map[string]any {
	escaped := make(map[string]any, len(fields))
	for name, value := range fields {
		escaped[escape(name)] = escapeValue(value, escape)
	}
	return escaped
}

func escapeValue(value any, escape func(string) string) any {
	switch value := value.(type) {
	case string:
		return escape(value)
	case map[string]any:
		return escapeFields(value, escape)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = escapeValue(item, escape)
		}
		return items
	}
	return value
}

func (f *template) write(r rendered) error {
	f.items = append(f.items, unstructured.Unstructured{Object: r.tree})
	return nil
}

func (f *template) end() error {
	var err error
	switch {
	case !f.single:
		frame := map[string]any{"apiVersion": "v1", "kind": "List", "metadata": map[string]any{"resourceVersion": ""}}
		err = f.printer.PrintObj(&unstructured.UnstructuredList{Object: frame, Items: f.items}, f.w)
	case len(f.items) == 1:
		err = f.printer.PrintObj(&f.items[0], f.w)
	}
	if err != nil {
		// After its first line, a JSONPath error quotes every object.
		cause, _, _ := strings.Cut(err.Error(), " Printing more information")
		return errors.New(cause)
	}
	return nil
}
