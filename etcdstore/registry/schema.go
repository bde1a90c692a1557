package registry

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Schema is the types that one version of a CRD gives its fields.
type Schema struct {
	Type        string             `json:"type"`
	IntOrString bool               `json:"x-kubernetes-int-or-string"`
	Properties  map[string]*Schema `json:"properties"`
	Items       *Schema            `json:"items"`
	Additional  *optionalSchema    `json:"additionalProperties"`
}

// optionalSchema may also be written as true or false, which says nothing of types.
type optionalSchema struct{ *Schema }

func (s *optionalSchema) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("{")) {
		return nil
	}
	return decodeJSON(data, &s.Schema)
}

// Schemas is [Value.Schemas] for a stored CRD that is already known to be readable.
func (s *Store) Schemas(ctx context.Context, kv etcdstore.KeyValue) (_ map[string]*Schema, err error) {
	// A CRD can be megabytes of JSON, which Read would scan once more only for its metadata.
	value := Value{Encoding: JSON, body: kv.Value}
	if !bytes.HasPrefix(kv.Value, []byte("{")) {
		if value, err = s.Read(ctx, kv); err != nil {
			return nil, err
		}
	}
	// Decoding fails on `items` that are a list of schemas, which only old CRDs have. The rest of the schema is still read.
	schemas, _ := value.Schemas()
	return schemas, nil
}

// Schemas reads the value as a CRD, and gives each version's schema. That is nil for a version without one.
func (v Value) Schemas() (map[string]*Schema, error) {
	type validation struct {
		Schema *Schema `json:"openAPIV3Schema"`
	}
	var stored struct {
		Spec struct {
			// v1beta1 keeps a schema here if all versions share it.
			Shared   validation `json:"validation"`
			Versions []struct {
				Name string     `json:"name"`
				Own  validation `json:"schema"`
			} `json:"versions"`
		} `json:"spec"`
	}
	data, err := v.JSON()
	if err == nil {
		err = decodeJSON(data, &stored)
	}
	schemas := map[string]*Schema{}
	for _, version := range stored.Spec.Versions {
		schemas[version.Name] = version.Own.Schema
		if version.Own.Schema == nil {
			schemas[version.Name] = stored.Spec.Shared.Schema
		}
	}
	return schemas, err
}

// Mismatch is a field of another type than its schema says.
type Mismatch struct {
	// Path has the field's names from the top down, and [AnyItem] for the items of a list.
	Path        []string
	Holds, Want string
}

// AnyItem stands in a path for some item of a list.
const AnyItem = "[]"

// Field is the path as text: "spec.ports[].port".
func (m Mismatch) Field() string {
	return strings.ReplaceAll(strings.Join(m.Path, "."), "."+AnyItem, AnyItem)
}

// Mismatches compares only types. A null, and a field that the schema does not have, always pass.
func (s *Schema) Mismatches(outline Outline) ([]Mismatch, error) {
	var object any
	if err := json.Unmarshal([]byte(outline), &object); err != nil {
		return nil, err
	}
	found := s.appendMismatches(nil, nil, object)
	slices.SortStableFunc(found, func(a, b Mismatch) int { return slices.Compare(a.Path, b.Path) })
	return slices.CompactFunc(found, func(a, b Mismatch) bool { return slices.Equal(a.Path, b.Path) }), nil
}

func (s *Schema) appendMismatches(found []Mismatch, path []string, value any) []Mismatch {
	if s == nil || value == nil {
		return found
	}
	if want := s.wantedInstead(typeName(value)); want != "" {
		return append(found, Mismatch{slices.Clone(path), typeName(value), want})
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			found = s.Items.appendMismatches(found, append(path, AnyItem), item)
		}
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			found = s.Field(name).appendMismatches(found, append(path, name), value[name])
		}
	}
	return found
}

// Field is the schema of an object's field, or nil.
func (s *Schema) Field(name string) *Schema {
	if s.Properties[name] == nil && s.Additional != nil {
		return s.Additional.Schema
	}
	return s.Properties[name]
}

// AllowsTypeOf looks only at the type of a JSON value, and not inside it.
func (s *Schema) AllowsTypeOf(value any) bool { return s.wantedInstead(typeName(value)) == "" }

func (s *Schema) wantedInstead(holds string) string {
	switch {
	case s.IntOrString && holds != "integer" && holds != "string":
		return "integer or string"
	case s.Type != "" && s.Type != holds && (s.Type != "number" || holds != "integer"):
		return s.Type
	}
	return ""
}

func typeName(value any) string {
	switch value.(type) {
	case map[string]any:
		return "object"
	case []any:
		return "array"
	case string:
		return "string"
	case bool:
		return "boolean"
	case int64:
		return "integer"
	}
	return "number"
}
