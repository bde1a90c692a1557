package registry

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
)

var versionPattern = regexp.MustCompile(`^v[1-9][0-9]?((alpha|beta)[1-9])?$`)

// Validate says why the API server could not decode the value as an object of resource, at any depth.
// Of a kind or version that this build has no type for, only the envelope and the metadata are checked.
func (v Value) Validate(resource Resource) error {
	if err := v.checkKind(resource); err != nil {
		return err
	}
	switch kind := v.goKind(); {
	case kind == nil && v.Encoding == Protobuf:
		_, err := v.ObjectMeta()
		return err
	case kind == nil:
		return nil
	case v.Encoding == Protobuf && kind.shape().accepts(v.body, 0), v.Encoding != Protobuf && v.acceptsDefinition():
		return nil
	}
	_, err := v.Typed()
	return err
}

func (v Value) checkKind(resource Resource) error {
	want := kubernetes.byResource[resource]
	if want == nil {
		if v.Kind == "" || v.APIVersion == "" {
			return errors.New("it has no apiVersion or no kind")
		}
		return nil
	}
	// The API server fills in a missing kind or version from the key.
	if v.Kind != "" && v.Kind != want.kind {
		return fmt.Errorf("it says it is a %q, where a %s belongs", v.Kind, want.kind)
	}
	if v.APIVersion == "" || v.Known() {
		return nil
	}
	// An older or newer cluster may store a version that this build lacks, but the core group has only ever had one.
	got, group := v.groupVersionKind(), resource.Group()
	if (got.Group != group && got.Group != "extensions") || !versionPattern.MatchString(got.Version) || (group == "" && got.Version != "v1") {
		return fmt.Errorf("its apiVersion %q is no version of %s", v.APIVersion, resource)
	}
	return nil
}

// UnknownFields lists the protobuf fields that a typed decode and encode would drop.
func (v Value) UnknownFields() ([]string, error) {
	if v.Encoding != Protobuf {
		return nil, nil
	}
	message, err := v.Typed()
	if err != nil {
		return nil, err
	}
	var r wireReader
	found := shapeOf(reflect.TypeOf(message).Elem()).appendUnknown(nil, &r, v.body, "")
	slices.Sort(found)
	return slices.Compact(found), r.err
}
