// Package shape gives the protobuf schema of a Kubernetes Go type, so that a value can be checked and searched without being decoded.
package shape

import (
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Message is a message's fields.
type Message struct {
	// Fields are by number. Those of a map's entry are its key, at 1, and its value, at 2.
	Fields []Field
	// entry marks a map entry, whose generated decoder is laxer and stranger than any other.
	entry bool
	// byTag has the forms of the fields with a one-byte tag, for the wire type that each should have.
	byTag [0x80]Form
}

// Field is one field of a message. The zero value is one that the type lacks.
type Field struct {
	// Name is the field's in JSON. It is empty for a message whose fields are inline there.
	Name string
	Form Form
	JSON Rendering
	// Repeated marks a list. Optional is set if even a zero value is in the JSON.
	Repeated, Optional bool
	// Type is that of one value, without pointers. Message is set if Form is Nested.
	Type    reflect.Type
	Message *Message
}

// Form is how a field lies on the wire.
type Form uint8

// The forms.
const (
	Unknown Form = iota
	Varint
	Fixed64
	Bytes
	Nested
	// Quantity is bytes that must also parse as one.
	Quantity
)

// Rendering is what a field becomes in JSON.
type Rendering uint8

// The renderings.
const (
	// AsOther is none of the rest, such as a boolean.
	AsOther Rendering = iota
	AsText
	AsInteger
	AsTime
	// AsFields is a message whose JSON follows its fields, and AsOwn one whose JSON does not.
	AsFields
	AsOwn
	AsMap
)

// Field gives the field with a number.
func (s *Message) Field(number protowire.Number) *Field {
	if int(number) < len(s.Fields) {
		return &s.Fields[number]
	}
	return &unknownField
}

var unknownField Field

// built holds every shape that has been begun, as a type may contain itself.
var built = struct {
	sync.Mutex
	byType map[reflect.Type]*Message
}{byType: map[reflect.Type]*Message{}}

// Of gives the shape of a message's Go type. It takes a lock, so keep the result for a hot path.
func Of(t reflect.Type) *Message {
	built.Lock()
	defer built.Unlock()
	return build(t)
}

func build(t reflect.Type) *Message {
	if s := built.byType[t]; s != nil {
		return s
	}
	s := &Message{entry: t.Kind() == reflect.Map}
	built.byType[t] = s
	s.Fields = fieldsOf(t)
	for number, field := range s.Fields[:min(len(s.Fields), len(s.byTag)>>3)] {
		switch field.Form {
		case Varint:
			s.byTag[protowire.EncodeTag(protowire.Number(number), protowire.VarintType)] = field.Form
		case Bytes, Nested:
			s.byTag[protowire.EncodeTag(protowire.Number(number), protowire.BytesType)] = field.Form
		}
	}
	return s
}

func fieldsOf(t reflect.Type) (fields []Field) {
	switch {
	case t == reflect.TypeFor[metav1.Time]() || t == reflect.TypeFor[metav1.MicroTime]():
		return []Field{1: {Form: Varint}, 2: {Form: Varint}}
	case t == reflect.TypeFor[resource.Quantity]():
		return []Field{1: {Form: Quantity, JSON: AsText}}
	case t.Kind() == reflect.Slice: // a named list with a message of its own, such as ExtraValue
		return []Field{1: describe(t.Elem())}
	case t.Kind() == reflect.Map:
		return []Field{1: describe(t.Key()), 2: describe(t.Elem())}
	}
	for field := range t.Fields() {
		tag := strings.Split(field.Tag.Get("protobuf")+",", ",")
		number, err := strconv.Atoi(tag[1])
		if err != nil {
			continue
		}
		fields = append(fields, make([]Field, max(0, number+1-len(fields)))...)
		fields[number] = describe(field.Type)
		fields[number].Name, _, _ = strings.Cut(field.Tag.Get("json"), ",")
	}
	return fields
}

// describe goes by the Go type, because the wire types in the struct tags are often wrong.
func describe(t reflect.Type) Field {
	_, marshalsItself := t.MethodByName("Marshal")
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		field := describe(t.Elem())
		field.Optional = true
		return field
	case kind == reflect.Struct || kind == reflect.Map || marshalsItself:
		return Field{Form: Nested, JSON: renderingOfMessage(t), Type: t, Message: build(t)}
	case kind == reflect.String || (kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8):
		return Field{Form: Bytes, JSON: AsText, Type: t}
	case kind == reflect.Slice:
		field := describe(t.Elem())
		field.Optional = true
		field.Repeated = true
		return field
	case kind == reflect.Float64:
		return Field{Form: Fixed64, Type: t}
	case kind == reflect.Int32 || kind == reflect.Int64:
		return Field{Form: Varint, JSON: AsInteger, Type: t}
	}
	return Field{Form: Varint, Type: t}
}

func renderingOfMessage(t reflect.Type) Rendering {
	_, writesJSON := reflect.PointerTo(t).MethodByName("MarshalJSON")
	switch {
	case t == reflect.TypeFor[metav1.Time]():
		return AsTime
	case t == reflect.TypeFor[resource.Quantity]():
		return AsFields // its one field is its text
	case t.Kind() == reflect.Map:
		return AsMap
	case writesJSON || t.Kind() != reflect.Struct:
		return AsOwn
	}
	return AsFields
}
