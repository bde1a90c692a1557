package inspect

import (
	"iter"
	"reflect"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/shape"
	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// Protobuf is searched as it is stored: decoding every pod would take longer than a whole scan.

var kindSchemas sync.Map

// schemaOfKind is nil unless a value is protobuf that this build has a type for.
func schemaOfKind(value registry.Value) *shape.Message {
	if value.Encoding != registry.Protobuf || !value.Known() {
		return nil
	}
	kind := [2]string{value.APIVersion, value.Kind}
	cached, _ := kindSchemas.Load(kind)
	if s, known := cached.(*shape.Message); known {
		return s
	}
	message, err := value.Typed()
	if err != nil {
		return nil
	}
	s := shape.Of(reflect.TypeOf(message).Elem())
	kindSchemas.Store(kind, s)
	return s
}

type unmarshaler interface{ Unmarshal(data []byte) error }

var managedFieldsType = reflect.TypeFor[metav1.ManagedFieldsEntry]()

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

func (w *fieldWalker) walkMessage(message []byte, s *shape.Message) {
	// The items of a list follow one another, as every Kubernetes encoder writes them.
	var items *list
	previous, position := 0, 0
	for number, value := range wireFields(message) {
		position++
		if number != previous {
			items = nil
			previous = number
			position = 0
		}
		field := s.Field(value.Number)
		if field.JSON == shape.AsOther || field.Type == managedFieldsType {
			continue
		}
		if (!field.Optional && len(value.Bytes) == 0 && value.Integer == 0) || !w.pattern.mayBeInWire(value.Bytes) {
			continue
		}
		depth := len(w.trail)
		if field.Name != "" {
			w.enter(waypoint{name: field.Name})
		}
		if field.Repeated {
			if items == nil {
				items = wireList(message, number, field)
			}
			w.enter(waypoint{list: items, position: position})
		}
		w.walkValue(value, field)
		w.trail = w.trail[:depth]
	}
}

func (w *fieldWalker) walkValue(value wire.Field, field *shape.Field) {
	switch field.JSON {
	case shape.AsText:
		w.look(value.Bytes)
	case shape.AsInteger:
		w.lookAtNumber(int64(value.Integer))
	case shape.AsTime:
		if w.pattern.mayBeEncoded && len(value.Bytes) > 0 {
			w.look(time.Unix(int64(wireField(value.Bytes, 1).Integer), 0).UTC().AppendFormat(nil, time.RFC3339))
		}
	case shape.AsFields:
		w.walkMessage(value.Bytes, field.Message)
	case shape.AsMap:
		name, entry := wireField(value.Bytes, 1).Bytes, wireField(value.Bytes, 2)
		found := len(w.matches)
		w.enter(waypoint{name: string(name)})
		entryField := field.Message.Field(2)
		w.walkValue(entry, entryField)
		if entryField.JSON != shape.AsText {
			entry.Bytes = nil
		}
		if len(w.matches) == found {
			w.lookAtName(name, entry.Bytes)
		}
		w.leave()
	case shape.AsOwn:
		if tree, err := decodeAs(field.Type, value.Bytes); err == nil {
			w.walkTree(tree, true)
		} else {
			w.look(value.Bytes)
		}
	case shape.AsOther:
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

// wireList is the repeats of one field of a message.
func wireList(message []byte, number int, item *shape.Field) *list {
	return &list{texts: func(name string) (texts []string) {
		for n, value := range wireFields(message) {
			if n == number {
				texts = append(texts, textIn(item, value.Bytes, name))
			}
		}
		return texts
	}}
}

// textIn is empty unless a message has text in a field of that name.
func textIn(of *shape.Field, message []byte, name string) string {
	if of.JSON != shape.AsFields {
		return ""
	}
	for number, field := range of.Message.Fields {
		switch {
		case field.Repeated:
		case field.Name == name && field.JSON == shape.AsText:
			return string(wireField(message, number).Bytes)
		case field.Name == "":
			if text := textIn(&field, wireField(message, number).Bytes, name); text != "" {
				return text
			}
		}
	}
	return ""
}
