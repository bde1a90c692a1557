package registry

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// shape is a message's fields by number, taken from its Go type. It lets a value be checked without being decoded.
type shape struct {
	fields []fieldShape
	// entry marks a map entry, whose generated decoder is laxer and stranger than any other.
	entry bool
	// byTag has the forms of the fields with a one-byte tag, for the wire type that each should have.
	byTag [0x80]form
}

type fieldShape struct {
	name    string
	form    form
	message *shape
}

type form uint8

const (
	formUnknown form = iota
	formVarint
	formFixed64
	formBytes
	formMessage
	formQuantity
)

const maxShapeDepth = 100

var shapes struct {
	sync.Mutex
	building map[reflect.Type]*shape
	ready    sync.Map
}

var envelopeShape = sync.OnceValue(func() *shape { return shapeOf(reflect.TypeFor[runtime.Unknown]()) })

func shapeOf(t reflect.Type) *shape {
	if s, ok := shapes.ready.Load(t); ok {
		if s, ok := s.(*shape); ok {
			return s
		}
	}
	shapes.Lock()
	defer shapes.Unlock()
	if shapes.building == nil {
		shapes.building = map[reflect.Type]*shape{}
	}
	s := buildShape(t)
	shapes.ready.Store(t, s)
	return s
}

func buildShape(t reflect.Type) *shape {
	if s := shapes.building[t]; s != nil {
		return s
	}
	s := &shape{}
	shapes.building[t] = s
	switch {
	case t == reflect.TypeFor[metav1.Time]() || t == reflect.TypeFor[metav1.MicroTime]():
		s.fields = []fieldShape{1: {form: formVarint}, 2: {form: formVarint}}
	case t == reflect.TypeFor[resource.Quantity]():
		s.fields = []fieldShape{1: {form: formQuantity}}
	case t.Kind() == reflect.Slice: // a named list with a message of its own, such as ExtraValue
		s.fields = []fieldShape{1: describeField("", t.Elem())}
	case t.Kind() == reflect.Map:
		s.fields, s.entry = []fieldShape{1: describeField("", t.Key()), 2: describeField("", t.Elem())}, true
	default:
		for field := range t.Fields() {
			tag := strings.Split(field.Tag.Get("protobuf")+",", ",")
			if number, err := strconv.Atoi(tag[1]); err == nil {
				s.fields = append(s.fields, make([]fieldShape, max(0, number+1-len(s.fields)))...)
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				s.fields[number] = describeField(name, field.Type)
			}
		}
	}
	for number, field := range s.fields[:min(len(s.fields), len(s.byTag)>>3)] {
		switch field.form {
		case formVarint:
			s.byTag[protowire.EncodeTag(protowire.Number(number), protowire.VarintType)] = field.form
		case formBytes, formMessage:
			s.byTag[protowire.EncodeTag(protowire.Number(number), protowire.BytesType)] = field.form
		}
	}
	return s
}

// describeField goes by the Go type, because the wire types in the struct tags are often wrong.
func describeField(name string, t reflect.Type) fieldShape {
	_, isMessage := t.MethodByName("Marshal")
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return describeField(name, t.Elem())
	case kind == reflect.Struct || kind == reflect.Map || isMessage:
		return fieldShape{name, formMessage, buildShape(t)}
	case kind == reflect.String || (kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8):
		return fieldShape{name: name, form: formBytes}
	case kind == reflect.Slice:
		return describeField(name, t.Elem())
	case kind == reflect.Float64:
		return fieldShape{name: name, form: formFixed64}
	}
	return fieldShape{name: name, form: formVarint}
}

func (s *shape) field(number protowire.Number) fieldShape {
	if int(number) < len(s.fields) {
		return s.fields[number]
	}
	return fieldShape{}
}

// accepts reports whether the generated decoder is sure to accept message. False means only "ask the decoder".
func (s *shape) accepts(message []byte, depth int) bool {
	if depth > maxShapeDepth {
		return false
	}
	for len(message) > 0 {
		// Most of a scan is spent here, on fields with a one-byte tag and a one-byte length or value.
		if len(message) >= 2 && message[0]|message[1] < 0x80 {
			switch form, size := s.byTag[message[0]&0x7f], 2+int(message[1]); {
			case form == formBytes && size <= len(message):
				message = message[size:]
				continue
			case form == formMessage && size <= len(message):
				if size > 2 && !s.fields[message[0]>>3].message.accepts(message[2:size], depth+1) {
					return false
				}
				message = message[size:]
				continue
			case form == formVarint:
				message = message[2:]
				continue
			}
		}
		f, ok := wire.Next(message)
		if !ok {
			return false
		}
		message = message[f.Size:]
		switch field := s.field(f.Number); field.form {
		case formBytes:
			ok = f.Type == protowire.BytesType
		case formVarint:
			ok = f.Type == protowire.VarintType
		case formFixed64:
			ok = f.Type == protowire.Fixed64Type
		case formMessage:
			ok = f.Type == protowire.BytesType && field.message.accepts(f.Bytes, depth+1)
		case formQuantity:
			ok = f.Type == protowire.BytesType && isPlainQuantity(f.Bytes)
		case formUnknown:
			ok = !s.entry && f.Type != protowire.StartGroupType && f.Number <= protowire.MaxValidNumber
		}
		if !ok {
			return false
		}
	}
	return true
}

// isPlainQuantity accepts the canonical forms, such as "250m" and "1Gi".
func isPlainQuantity(text []byte) bool {
	digits := 0
	for digits < len(text) && text[digits] >= '0' && text[digits] <= '9' {
		digits++
	}
	switch string(text[digits:]) {
	case "", "n", "u", "m", "k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi":
		return digits > 0
	}
	return false
}

// appendUnknown lists the fields that the shape lacks, as in "spec.containers.#99".
func (s *shape) appendUnknown(found []string, r *wireReader, message []byte, path string) []string {
	for f := range r.fields(message) {
		switch field := s.field(f.Number); {
		// Until 1.25 retired it, every object had an empty metadata.clusterName, which said nothing.
		case f.Number == 15 && f.Type == protowire.BytesType && len(f.Bytes) == 0 && s == shapeOf(reflect.TypeFor[metav1.ObjectMeta]()):
		case field.form == formUnknown:
			found = append(found, fmt.Sprintf("%s#%d", path, f.Number))
		case field.form == formMessage && field.name == "":
			found = field.message.appendUnknown(found, r, f.Bytes, path)
		case field.form == formMessage:
			found = field.message.appendUnknown(found, r, f.Bytes, path+field.name+".")
		}
	}
	return found
}
