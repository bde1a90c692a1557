package inspect

import (
	"iter"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// Protobuf is searched as it is stored: decoding every pod would take longer than a whole scan.

// messageSchema is a message's fields by number, with their names in JSON.
type messageSchema struct{ fields []*schemaField }

type schemaField struct {
	// name is empty for a message whose fields are inline.
	name     string
	form     fieldForm
	repeated bool
	// optional is set if even its zero value is in the JSON.
	optional bool
	// message is set for formMessage, entry (the map's value) for formMap, and goType for formOwnJSON.
	message *messageSchema
	entry   *schemaField
	goType  reflect.Type
}

type fieldForm int

const (
	formUnsearched fieldForm = iota
	formText
	formNumber
	formTime
	formMessage
	formMap
	// formOwnJSON is a type whose JSON does not follow its fields.
	formOwnJSON
)

var kindSchemas sync.Map

// schemaOfKind is nil unless a value is protobuf that this build has a type for.
func schemaOfKind(value registry.Value) *messageSchema {
	if value.Encoding != registry.Protobuf || !value.Known() {
		return nil
	}
	kind := [2]string{value.APIVersion, value.Kind}
	cached, _ := kindSchemas.Load(kind)
	if s, known := cached.(*messageSchema); known {
		return s
	}
	message, err := value.Typed()
	if err != nil {
		return nil
	}
	s := schemaBuilder{}.message(reflect.TypeOf(message).Elem())
	kindSchemas.Store(kind, s)
	return s
}

// schemaBuilder holds the schemas that it has begun, as a type may contain itself.
type schemaBuilder map[reflect.Type]*messageSchema

func (b schemaBuilder) message(t reflect.Type) *messageSchema {
	if b[t] != nil {
		return b[t]
	}
	s := &messageSchema{}
	b[t] = s
	for field := range t.Fields() {
		tag := strings.Split(field.Tag.Get("protobuf")+",", ",")
		if number, err := strconv.Atoi(tag[1]); err == nil && field.Type != reflect.TypeFor[[]metav1.ManagedFieldsEntry]() {
			s.fields = append(s.fields, make([]*schemaField, max(0, number+1-len(s.fields)))...)
			s.fields[number] = b.field(field.Type)
			s.fields[number].name, _, _ = strings.Cut(field.Tag.Get("json"), ",")
		}
	}
	return s
}

type unmarshaler interface{ Unmarshal(data []byte) error }

func (b schemaBuilder) field(t reflect.Type) *schemaField {
	_, writesJSON := reflect.PointerTo(t).MethodByName("MarshalJSON")
	isMessage := reflect.PointerTo(t).Implements(reflect.TypeFor[unmarshaler]())
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[metav1.Time]():
		return &schemaField{form: formTime}
	case t == reflect.TypeFor[resource.Quantity]():
		return &schemaField{form: formMessage, message: &messageSchema{fields: []*schemaField{1: {form: formText}}}}
	case isMessage && (writesJSON || kind != reflect.Struct):
		return &schemaField{form: formOwnJSON, goType: t}
	case kind == reflect.Struct:
		return &schemaField{form: formMessage, message: b.message(t)}
	case kind == reflect.Map:
		return &schemaField{form: formMap, entry: b.field(t.Elem())}
	case kind == reflect.String || (kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8):
		return &schemaField{form: formText}
	case kind == reflect.Pointer || kind == reflect.Slice:
		inner := b.field(t.Elem())
		inner.optional, inner.repeated = true, kind == reflect.Slice
		return inner
	case kind == reflect.Int32 || kind == reflect.Int64:
		return &schemaField{form: formNumber}
	}
	return &schemaField{form: formUnsearched}
}

// wireFields stops at damage. A value is searched only once it has been validated.
func wireFields(message []byte) iter.Seq2[int, wire.Field] {
	return func(yield func(int, wire.Field) bool) {
		for f, ok := wire.Next(message); ok && yield(int(f.Number), f); f, ok = wire.Next(message) {
			message = message[f.Size:]
		}
	}
}

func wireField(message []byte, number int) (last wire.Field) {
	for n, value := range wireFields(message) {
		if n == number {
			last = value
		}
	}
	return last
}

func (w *fieldWalker) walkMessage(message []byte, s *messageSchema) {
	// The items of a list follow one another, as every Kubernetes encoder writes them.
	var items *list
	previous, position := 0, 0
	for number, value := range wireFields(message) {
		if position++; number != previous {
			items, previous, position = nil, number, 0
		}
		if number >= len(s.fields) || s.fields[number] == nil {
			continue
		}
		field := s.fields[number]
		if (!field.optional && len(value.Bytes) == 0 && value.Integer == 0) || !w.pattern.mayBeInWire(value.Bytes) {
			continue
		}
		depth := len(w.trail)
		if field.name != "" {
			w.enter(place{name: field.name})
		}
		if field.repeated {
			if items == nil {
				items = wireList(message, number, field.message)
			}
			w.enter(place{list: items, position: position})
		}
		w.walkValue(value, field)
		w.trail = w.trail[:depth]
	}
}

func (w *fieldWalker) walkValue(value wire.Field, field *schemaField) {
	switch field.form {
	case formText:
		w.look(value.Bytes)
	case formNumber:
		w.lookAtNumber(int64(value.Integer))
	case formTime:
		if w.pattern.mayBeEncoded && len(value.Bytes) > 0 {
			w.look(time.Unix(int64(wireField(value.Bytes, 1).Integer), 0).UTC().AppendFormat(nil, time.RFC3339))
		}
	case formMessage:
		w.walkMessage(value.Bytes, field.message)
	case formMap:
		name, entry, found := wireField(value.Bytes, 1).Bytes, wireField(value.Bytes, 2), len(w.matches)
		w.enter(place{name: string(name)})
		if w.walkValue(entry, field.entry); field.entry.form != formText {
			entry.Bytes = nil
		}
		if len(w.matches) == found {
			w.lookAtName(name, entry.Bytes)
		}
		w.leave()
	case formOwnJSON:
		if tree, err := decodeAs(field.goType, value.Bytes); err == nil {
			w.walkTree(tree, true)
		} else {
			w.look(value.Bytes)
		}
	case formUnsearched:
	}
}

func decodeAs(t reflect.Type, message []byte) (tree any, err error) {
	typed, _ := reflect.New(t).Interface().(unmarshaler)
	if err := typed.Unmarshal(message); err != nil {
		return nil, err
	}
	data, err := json.Marshal(typed)
	if err == nil {
		err = json.Unmarshal(data, &tree)
	}
	return tree, err
}

// wireList is the repeats of one field of a message. item is nil unless they are messages themselves.
func wireList(message []byte, number int, item *messageSchema) *list {
	return &list{texts: func(name string) (texts []string) {
		for n, value := range wireFields(message) {
			if n == number {
				texts = append(texts, item.text(value.Bytes, name))
			}
		}
		return texts
	}}
}

// text is empty unless a message has text in a field of that name.
func (s *messageSchema) text(message []byte, name string) string {
	if s == nil {
		return ""
	}
	for number, field := range s.fields {
		switch {
		case field == nil || field.repeated:
		case field.name == name && field.form == formText:
			return string(wireField(message, number).Bytes)
		case field.name == "":
			if text := field.message.text(wireField(message, number).Bytes, name); text != "" {
				return text
			}
		}
	}
	return ""
}
