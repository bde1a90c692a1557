package registry

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"
	kjson "sigs.k8s.io/json"
)

// EncodeValue turns an object's JSON into a value as the API server would store it.
// Protobuf needs a known kind, and a field that this build lacks is then an error.
func EncodeValue(data []byte, encoding Encoding) (Value, error) {
	source, err := parseJSON(Value{Encoding: JSON, plain: data, body: data})
	if err != nil {
		return Value{}, err
	}
	if source.APIVersion == "" || source.Kind == "" {
		return Value{}, errors.New("the object has no apiVersion or no kind")
	}
	var message Message
	if source.Known() || encoding == Protobuf {
		if message, err = source.Typed(); err != nil {
			return Value{}, err
		}
	}
	if encoding == Protobuf {
		return encodeProtobuf(source, message)
	}
	object, err := source.Object()
	if err != nil {
		return Value{}, err
	}
	return encodeTree(object, encoding)
}

func encodeProtobuf(source Value, message Message) (Value, error) {
	strict, err := kjson.UnmarshalStrict(source.body, message.DeepCopyObject())
	if err = errors.Join(append(strict, err)...); err != nil {
		return Value{}, err
	}
	body, err := message.Marshal()
	if err != nil {
		return Value{}, err
	}
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: source.APIVersion, Kind: source.Kind}, Raw: body}).Marshal()
	if err != nil {
		return Value{}, err
	}
	return ParseValue(slices.Concat(protobufMagic, envelope))
}

func encodeTree(object map[string]any, encoding Encoding) (Value, error) {
	if encoding == CBOR {
		data, err := cbor.Marshal(object)
		if err != nil {
			return Value{}, err
		}
		return ParseValue(slices.Concat(cborMagic, data))
	}
	data, err := json.Marshal(object)
	if err != nil {
		return Value{}, err
	}
	return ParseValue(append(data, '\n'))
}
