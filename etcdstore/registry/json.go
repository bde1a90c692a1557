package registry

import (
	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/util/json"
)

// asAPIServer lets through the two faults of syntax that the API server does.
var asAPIServer = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// decodeJSON is several times as fast as the API server's decoder, and stricter. Whatever it refuses, that one judges.
func decodeJSON[T any](data []byte, into *T) error {
	if jsonv2.Unmarshal(data, into, asAPIServer) == nil {
		return nil
	}
	*into = *new(T)
	return json.Unmarshal(data, into)
}

// inOnePass decodes a schema's nested schemas where they stand. Their own methods read each level again.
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
