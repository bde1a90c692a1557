package registry

import (
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/util/json"
)

// asAPIServer allows duplicate names and invalid UTF-8, as the API server's decoder does.
var asAPIServer = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// decodeJSON first tries a decoder that is several times as fast as the API server's, but stricter.
// If that refuses the data, the API server's decoder has the last word.
func decodeJSON[T any](data []byte, into *T) error {
	if jsonv2.Unmarshal(data, into, asAPIServer) == nil {
		return nil
	}
	*into = *new(T)
	return json.Unmarshal(data, into)
}

// skipped discards a large JSON member in one read. If the struct had no field for the member, the decoder would skip it
// token by token, which is slower.
type skipped struct{}

func (*skipped) UnmarshalJSON([]byte) error { return nil }

// inOnePass decodes nested schemas straight from the stream. Their own UnmarshalJSON methods would parse the bytes again at each level.
var inOnePass = jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(
	jsonv2.UnmarshalFromFunc(func(d *jsontext.Decoder, s *apiextensions.JSONSchemaPropsOrArray) error {
		return jsonv2.UnmarshalDecode(d, &s.Schema)
	}),
	jsonv2.UnmarshalFromFunc(func(d *jsontext.Decoder, s *apiextensions.JSONSchemaPropsOrBool) error {
		if d.PeekKind() == '{' {
			return jsonv2.UnmarshalDecode(d, &s.Schema)
		}
		return jsonv2.UnmarshalDecode(d, &s.Allows)
	}),
))

// acceptsDefinition reports whether the API server is sure to decode a stored CRD. False means only "ask its decoder".
func (v Value) acceptsDefinition() bool {
	return v.APIVersion == apiextensions.SchemeGroupVersion.String() && v.Kind == "CustomResourceDefinition" &&
		jsonv2.Unmarshal(v.body, new(apiextensions.CustomResourceDefinition), asAPIServer, inOnePass) == nil
}
