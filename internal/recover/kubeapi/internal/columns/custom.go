package columns

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/jsonpath"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

var plainTable = Table{Columns: define("Name,Age"), cells: func(o served.Object, now clock) ([]string, error) {
	meta, err := o.Value.Meta()
	return []string{cmp.Or(o.Ref.Name, meta.Name, o.Stored.Key), now.since(meta.Created)}, err
}}

// customTable follows a CRD's printer columns. The API server's own convertor is tied to the wall clock.
func customTable(resource served.Resource) Table {
	var printed []apiextensionsv1.CustomResourceColumnDefinition
	if resource.CRD != nil {
		for _, version := range resource.CRD.Spec.Versions {
			if version.Name == resource.Version {
				printed = version.AdditionalPrinterColumns
			}
		}
	}
	if len(printed) == 0 {
		return plainTable
	}
	table := Table{Columns: define("Name")}
	for _, column := range printed {
		table.Columns = append(table.Columns, metav1.TableColumnDefinition{Name: column.Name, Type: "string", Priority: column.Priority, Description: column.Description})
	}
	table.cells = func(o served.Object, now clock) ([]string, error) {
		tree, err := o.Tree(served.Form{})
		cells := []string{o.Ref.Name}
		for _, column := range printed {
			cells = append(cells, customCell(column, tree, now))
		}
		return cells, err
	}
	return table
}

// customCell is empty if the path finds nothing of the column's type.
func customCell(column apiextensionsv1.CustomResourceColumnDefinition, tree map[string]any, now clock) string {
	path := jsonpath.New(column.Name).AllowMissingKeys(true) // a JSONPath has state, so rows cannot share one
	if path.Parse("{"+column.JSONPath+"}") != nil {
		return "<invalid>"
	}
	results, err := path.FindResults(tree)
	if err != nil || len(results) == 0 || len(results[0]) == 0 || results[0][0].Interface() == nil {
		return ""
	}
	found := results[0][0].Interface()
	if column.Type == "string" {
		var text strings.Builder
		if path.PrintResults(&text, []reflect.Value{reflect.ValueOf(found)}) != nil {
			return ""
		}
		return text.String()
	}
	switch value := found.(type) {
	case int64:
		if column.Type == "integer" || column.Type == "number" {
			return number(value)
		}
	case float64:
		switch column.Type {
		case "integer":
			return number(int64(value))
		case "number":
			return fmt.Sprint(value)
		}
	case bool:
		if column.Type == "boolean" {
			return fmt.Sprint(value)
		}
	case string:
		if t, err := time.Parse(time.RFC3339, value); column.Type == "date" && err == nil {
			return now.since(t)
		} else if column.Type == "date" {
			return "<invalid>"
		}
	}
	return ""
}
