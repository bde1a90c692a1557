package redact

import (
	"reflect"
	"regexp"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/shape"
	"github.com/etcdrescue/etcdrescue/internal/wire"
)

const metadataField, annotationsField = 1, 12

type kindName struct{ apiVersion, kind string }

// typeName matches a kind or an apiVersion.
var typeName = regexp.MustCompile(`^[A-Za-z0-9./-]{0,317}$`)

// maskOf gives what is kept of a value's kind. Of one without a Go type, that is the metadata.
func (r *redactor) maskOf(value registry.Value) *mask {
	name := kindName{value.APIVersion, value.Kind}
	if m := r.masks[name]; m != nil {
		return m
	}
	goType, list := reflect.TypeFor[metav1.PartialObjectMetadata](), ""
	if message, _ := value.Typed(); message != nil {
		goType, list = reflect.TypeOf(message).Elem(), keptOf(value.Kind)
	}
	m := compile(parseList("metadata:metadata "+list), shape.Of(goType), map[compiled]*mask{})
	if typeName.MatchString(name.apiVersion) && typeName.MatchString(name.kind) {
		m.name = name
	}
	r.masks[name] = m
	return m
}

// appendObject writes what is kept of an object, padded to a size. CBOR becomes JSON.
func (r *redactor) appendObject(out []byte, key string, ref registry.Ref, value registry.Value, size int) ([]byte, error) {
	m := r.maskOf(value)
	f := &filter{redactor: r, ref: ref, hasMessages: needsMessages(ref, value)}
	r.changes.begin()
	if value.Encoding == registry.Protobuf {
		return appendEnvelope(out, m.name, f.object(key, m, value.Body()), size), nil
	}
	convert := f.custom
	if value.Known() {
		convert = f.builtin
	}
	object, err := convert(key, m, value)
	if err != nil {
		return nil, err
	}
	return appendFill(append(out, object...), ' ', size-len(object)), nil
}

// object filters a whole message.
func (f *filter) object(key string, m *mask, message []byte) []byte {

	var metadata []byte
	rest := make([]byte, 0, 1024)
	for field := range fieldsOf(message) {
		if field.Number == metadataField && field.Type == protowire.BytesType && m.hasMetadata() {
			metadata = f.appendMessage(metadata, m.fields[metadataField].inner, field.Bytes)
		} else {
			rest = f.appendField(rest, m, field)
		}
	}
	if count := f.changes.count(key); count != "" {
		metadata = appendEntry(metadata, annotationsField, []byte(changesAnnotation), []byte(count))
	}
	return append(appendBytes(make([]byte, 0, len(metadata)+len(rest)+8), metadataField, metadata), rest...)
}

// builtin takes JSON by way of protobuf, so that one list serves both.
func (f *filter) builtin(key string, m *mask, value registry.Value) ([]byte, error) {
	whole, err := value.Typed()
	if err != nil {
		return nil, err
	}
	message, err := whole.Marshal()
	if err != nil {
		return nil, err
	}
	kept, err := registry.ParseValue(appendEnvelope(nil, m.name, f.object(key, m, message), 0))
	if err != nil {
		return nil, err
	}
	return kept.JSON()
}

// custom keeps a custom resource's metadata, and the little that custom.go lists.
func (f *filter) custom(key string, m *mask, value registry.Value) ([]byte, error) {
	whole, err := value.Object()
	if err != nil {
		whole = nil // it is still an object, as with a number that is out of range
	}
	if err := f.noteContent(whole); err != nil {
		return nil, err
	}
	partial := metav1.PartialObjectMetadata{ObjectMeta: metadataOf(value)}
	message, err := partial.Marshal()
	if err != nil {
		return nil, err
	}
	partial = metav1.PartialObjectMetadata{}
	if err := partial.Unmarshal(f.object(key, m, message)); err != nil {
		return nil, err
	}
	kept := f.customFields(value, whole)
	kept["apiVersion"] = m.name.apiVersion
	kept["kind"] = m.name.kind
	kept["metadata"] = &partial.ObjectMeta
	return json.Marshal(kept)
}

// metadataOf does without the fields that are malformed, as the API server does for a custom resource.
func metadataOf(value registry.Value) metav1.ObjectMeta {
	if whole, err := value.ObjectMeta(); err == nil {
		return whole
	}
	m, _ := value.Meta() // it cannot fail for JSON that was parsed
	meta := metav1.ObjectMeta{Name: m.Name, Namespace: m.Namespace, UID: m.UID, Finalizers: m.Finalizers, CreationTimestamp: metav1.NewTime(m.Created)}
	if !m.Deleted.IsZero() {
		meta.DeletionTimestamp = new(metav1.NewTime(m.Deleted))
		meta.DeletionGracePeriodSeconds = &m.GraceSeconds
	}
	for _, o := range m.Owners {
		meta.OwnerReferences = append(meta.OwnerReferences, metav1.OwnerReference{
			APIVersion: o.APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID, Controller: &o.Controller, BlockOwnerDeletion: &o.Blocks,
		})
	}
	return meta
}

// appendEnvelope writes a runtime.Unknown, and pads it with a field that its decoder skips.
func appendEnvelope(out []byte, name kindName, message []byte, size int) []byte {
	const paddingField, paddingHeader = 15, 5
	start := len(out)
	out = appendEntry(append(out, "k8s\x00"...), 1, []byte(name.apiVersion), []byte(name.kind))
	out = appendBytes(out, 2, message)
	n := size - (len(out) - start) - paddingHeader
	if n < 0 || n >= 1<<28 {
		return out
	}
	// The length takes four bytes whatever it is, so that any size can be met.
	out = protowire.AppendTag(out, paddingField, protowire.BytesType)
	out = append(out, byte(n)|0x80, byte(n>>7)|0x80, byte(n>>14)|0x80, byte(n>>21))
	return appendFill(out, 0, n)
}

func appendBytes(out []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, number, protowire.BytesType), content)
}

// appendEntry writes a message of two fields, such as a map's entry.
func appendEntry(out []byte, number protowire.Number, key, value []byte) []byte {
	out = protowire.AppendTag(out, number, protowire.BytesType)
	out = protowire.AppendVarint(out, uint64(2+protowire.SizeBytes(len(key))+protowire.SizeBytes(len(value))))
	return appendBytes(appendBytes(out, 1, key), 2, value)
}

// fieldsOf stops at the first field that is malformed, so that the rest is gone.
func fieldsOf(message []byte) func(yield func(wire.Field) bool) {
	return func(yield func(wire.Field) bool) {
		for len(message) > 0 {
			field, ok := wire.Next(message)
			if !ok || !yield(field) {
				return
			}
			message = message[field.Size:]
		}
	}
}
