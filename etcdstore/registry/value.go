package registry

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	apiregistrationv1beta1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1beta1"
)

// Encoding is how an object is serialised.
type Encoding string

// The encodings that an API server stores.
const (
	Protobuf Encoding = "protobuf"
	JSON     Encoding = "json"
	CBOR     Encoding = "cbor"
)

var (
	protobufMagic = []byte("k8s\x00")
	cborMagic     = []byte{0xd9, 0xd9, 0xf7}
)

var (
	// ErrUnknownEncoding means that a value is not protobuf, JSON or CBOR as Kubernetes writes them.
	ErrUnknownEncoding = errors.New("it is not Kubernetes protobuf, JSON or CBOR")
	// ErrUnknownKind means that this build has no Go type for a value. That does not make it corrupt.
	ErrUnknownKind = errors.New("this build has no type for the kind")
)

var scheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientscheme.AddToScheme, apiextensionsv1.AddToScheme, apiextensionsv1beta1.AddToScheme,
		apiregistrationv1.AddToScheme, apiregistrationv1beta1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(s))
	return s
})

// Message is a Kubernetes Go type with its generated protobuf methods.
type Message interface {
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal(data []byte) error
}

// Value is one stored object, decrypted, with only its envelope read.
type Value struct {
	Encoding         Encoding
	APIVersion, Kind string

	plain []byte
	// body is the protobuf message inside the envelope, or else the object as JSON.
	body []byte
	// meta is read along with the kind, unless the value is protobuf.
	meta *Meta
}

// ParseValue reads the envelope of a value that is not encrypted. It keeps plain and does not copy it.
func ParseValue(plain []byte) (Value, error) {
	switch {
	case len(plain) == 0:
		return Value{}, fmt.Errorf("%w: it is empty", ErrUnknownEncoding)
	case bytes.HasPrefix(plain, protobufMagic):
		return parseEnvelope(plain)
	case bytes.HasPrefix(plain, cborMagic):
		var object map[string]any
		if err := cbor.Unmarshal(plain, &object); err != nil {
			return Value{}, fmt.Errorf("bad CBOR: %w", err)
		}
		body, err := json.Marshal(object)
		if err != nil {
			return Value{}, fmt.Errorf("bad CBOR: %w", err)
		}
		return parseJSON(Value{Encoding: CBOR, plain: plain, body: body})
	case bytes.HasPrefix(bytes.TrimLeft(plain, " \t\r\n"), []byte("{")):
		return parseJSON(Value{Encoding: JSON, plain: plain, body: plain})
	}
	return Value{}, ErrUnknownEncoding
}

// parseEnvelope reads a runtime.Unknown without copying the object inside it.
func parseEnvelope(plain []byte) (Value, error) {
	envelope := plain[len(protobufMagic):]
	if len(envelope) == 0 {
		return Value{}, errors.New("bad protobuf: nothing follows its prefix")
	}
	if !envelopeShape().Accepts(envelope) {
		if err := new(runtime.Unknown).Unmarshal(envelope); err != nil {
			return Value{}, fmt.Errorf("bad protobuf: %w", err)
		}
	}
	v := Value{Encoding: Protobuf, plain: plain}
	var r wireReader
	for f := range r.fields(envelope) {
		switch f.Number {
		case 1:
			for f := range r.fields(f.Bytes) {
				switch f.Number {
				case 1:
					v.APIVersion = intern(f.Bytes)
				case 2:
					v.Kind = intern(f.Bytes)
				}
			}
		case 2:
			v.body = f.Bytes
		}
	}
	if r.err != nil {
		return Value{}, r.err
	}
	return v, nil
}

// Bytes is the value as stored, before any encryption.
func (v Value) Bytes() []byte { return v.plain }

// Body is the object's protobuf message without the envelope or, for the other encodings, its JSON.
func (v Value) Body() []byte { return v.body }

func (v Value) groupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(v.APIVersion, v.Kind)
}

// Known reports whether this build has a Go type for the value. It has none for custom resources.
func (v Value) Known() bool { return v.goKind() != nil }

// Typed decodes the value in its stored version. Fields that this build lacks are dropped, so never write the result back.
func (v Value) Typed() (Message, error) {
	object, _ := scheme().New(v.groupVersionKind())
	message, ok := object.(Message)
	if !ok {
		return nil, fmt.Errorf("%w %s in %s", ErrUnknownKind, v.Kind, v.APIVersion)
	}
	return message, v.Into(message)
}

// Into decodes the value into the given type, whichever version it names.
func (v Value) Into(message Message) error {
	var err error
	if v.Encoding == Protobuf {
		err = message.Unmarshal(v.body)
	} else {
		err = json.Unmarshal(v.body, message)
	}
	if err != nil {
		return fmt.Errorf("bad %s: %w", v.Encoding, err)
	}
	message.GetObjectKind().SetGroupVersionKind(v.groupVersionKind())
	return nil
}

// JSON is the object in its stored version. Protobuf of an unknown kind gives [ErrUnknownKind].
func (v Value) JSON() ([]byte, error) {
	if v.Encoding != Protobuf {
		return v.body, nil
	}
	message, err := v.Typed()
	if err != nil {
		return nil, err
	}
	return json.Marshal(message)
}

// Object is [Value.JSON] as a tree, with integers kept exact.
func (v Value) Object() (map[string]any, error) {
	data, err := v.JSON()
	if err != nil {
		return nil, err
	}
	var object map[string]any
	err = json.Unmarshal(data, &object)
	return object, err
}
