package redact

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// The fields that are kept of volume snapshots, which are custom resources that Kubernetes itself defines.
var (
	snapshotResources = []registry.Resource{cluster.Snapshots, cluster.SnapshotContents, cluster.GroupSnapshots, cluster.GroupSnapshotContents}
	snapshotFields    = []string{
		"spec.deletionPolicy", "spec.source.persistentVolumeClaimName", "spec.volumeSnapshotRef.uid", "spec.volumeGroupSnapshotRef.uid",
		"status.boundVolumeSnapshotContentName", "status.boundVolumeGroupSnapshotContentName",
		"status.volumeGroupSnapshotName", "status.volumeGroupSnapshotHandle", "status.readyToUse",
	}
	// snapshotFlags count by being there.
	snapshotFlags = map[string]any{
		"spec.source.snapshotHandle": string(placeholder), "spec.source.groupSnapshotHandles": map[string]any{}, "status.error.message": string(placeholder),
	}
)

func (r *redactor) readSchemas(ctx context.Context) error {
	return r.each(ctx, registry.Definitions, func(value registry.Value) {
		if definition, err := value.Definition(); err == nil {
			r.schemas[definition.Type().Resource], _ = value.Schemas() // the rest of a schema is still read
		}
	})
}

// customFields gives what is kept of a custom resource beside its metadata.
func (f *filter) customFields(value registry.Value, whole map[string]any) map[string]any {
	_, version, _ := strings.Cut(value.APIVersion, "/")
	stubs, _ := mistyped(f.schemas[f.ref.Resource][version], whole)
	kept, isObject := stubs.(map[string]any)
	if !isObject {
		kept = map[string]any{}
	}
	if !slices.Contains(snapshotResources, f.ref.Resource) {
		return kept
	}
	// A field that cannot be set lies under one that is mistyped, and so was not there.
	for _, path := range snapshotFields {
		switch field, _, _ := unstructured.NestedFieldNoCopy(whole, strings.Split(path, ".")...); field.(type) {
		case string, bool:
			_ = unstructured.SetNestedField(kept, field, strings.Split(path, ".")...)
		}
	}
	for path, stub := range snapshotFlags {
		if _, found, _ := unstructured.NestedFieldNoCopy(whole, strings.Split(path, ".")...); found {
			_ = unstructured.SetNestedField(kept, stub, strings.Split(path, ".")...)
		}
	}
	return kept
}

// mistyped keeps only the way to each field whose type is not its schema's, and there an empty value of the same type.
func mistyped(schema *registry.Schema, value any) (kept any, found bool) {
	if schema == nil || value == nil {
		return nil, false
	}
	if !schema.AllowsTypeOf(value) {
		return emptyLike(value), true
	}
	switch value := value.(type) {
	case []any:
		var items []any
		for _, item := range value {
			if stub, found := mistyped(schema.Items, item); found {
				items = append(items, stub)
			}
		}
		return items, len(items) > 0
	case map[string]any:
		fields := map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(value)) {
			stub, found := mistyped(schema.Field(name), value[name])
			if !found {
				continue
			}
			// The key of a map is data, and not part of the schema.
			if schema.Properties[name] == nil {
				name = fmt.Sprintf("%s-%d", placeholder, len(fields)+1)
			}
			fields[name] = stub
		}
		return fields, len(fields) > 0
	}
	return nil, false
}

func emptyLike(value any) any {
	switch value.(type) {
	case map[string]any:
		return map[string]any{}
	case []any:
		return []any{}
	case string:
		return ""
	case bool:
		return false
	case int64:
		return int64(0)
	}
	return 0.5
}
