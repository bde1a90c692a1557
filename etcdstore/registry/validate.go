package registry

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/internal/shape"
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
	case v.Encoding == Protobuf && kind.shape().Accepts(v.body), v.Encoding != Protobuf && v.acceptsDefinition():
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
	found := r.appendUnknown(nil, shape.Of(reflect.TypeOf(message).Elem()), v.body, "")
	slices.Sort(found)
	return slices.Compact(found), r.err
}

// appendUnknown lists the fields that a shape lacks, as in "spec.containers.#99".
func (r *wireReader) appendUnknown(found []string, s *shape.Message, message []byte, path string) []string {
	for f := range r.fields(message) {
		switch field := s.Field(f.Number); {
		// Until 1.25 retired it, every object had an empty metadata.clusterName, which said nothing.
		case f.Number == 15 && f.Type == protowire.BytesType && len(f.Bytes) == 0 && s == metadataShape():
		case field.Form == shape.Unknown:
			found = append(found, fmt.Sprintf("%s#%d", path, f.Number))
		case field.Form == shape.Nested && field.Name == "":
			found = r.appendUnknown(found, field.Message, f.Bytes, path)
		case field.Form == shape.Nested:
			found = r.appendUnknown(found, field.Message, f.Bytes, path+field.Name+".")
		}
	}
	return found
}
