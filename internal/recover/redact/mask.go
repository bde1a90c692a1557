package redact

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/shape"
	"github.com/etcdrescue/etcdrescue/internal/wire"
)

// list is what is kept of a message, by the fields' names in JSON. In its text:
//
//	name         keeps a field that is text, a number, a time, a quantity, or a list or map of those
//	name{...}    keeps a message, a list of them or a map of them, with the fields in the braces
//	name:other   does so with the fields of a list in sharedLists
//	name=rule    keeps what a function in rules leaves of a text, or of each entry of a map
//
// A message is never kept whole, so a field that Kubernetes adds is gone until it is listed.
type list struct{ items map[string]item }

type item struct {
	inner  *list
	shared string
	rule   string
}

func parseList(text string) *list {
	words := strings.Fields(strings.NewReplacer("{", " { ", "}", " } ").Replace(text))
	var parse func() *list
	parse = func() *list {
		l := &list{items: map[string]item{}}
		for len(words) > 0 {
			word := words[0]
			words = words[1:]
			if word == "}" {
				break
			}
			var it item
			word, it.rule, _ = strings.Cut(word, "=")
			word, it.shared, _ = strings.Cut(word, ":")
			if len(words) > 0 && words[0] == "{" {
				words = words[1:]
				it.inner = parse()
			}
			l.items[word] = it
		}
		return l
	}
	return parse()
}

var parsedLists = sync.OnceValue(func() map[string]*list {
	parsed := map[string]*list{}
	for name, text := range sharedLists {
		parsed[name] = parseList(text)
	}
	return parsed
})

// mask is a list for one Go type, by the fields' numbers.
type mask struct {
	fields []maskField
	// name is set for a whole object, unless it is none that a kind could have.
	name kindName
}

type maskField struct {
	// form is Unknown for a field that is gone.
	form  shape.Form
	inner *mask
	rule  rule
	isMap bool
	// quiet marks a field in which a change that is hidden does not count as one: the status, and the API server's bookkeeping.
	quiet bool
}

// compiled lets a list contain itself, as a schema's does.
type compiled struct {
	list  *list
	shape *shape.Message
}

func compile(l *list, s *shape.Message, done map[compiled]*mask) *mask {
	if m := done[compiled{l, s}]; m != nil {
		return m
	}
	m := &mask{fields: make([]maskField, len(s.Fields))}
	done[compiled{l, s}] = m
	for number, field := range s.Fields {
		it, listed := l.items[field.Name]
		switch {
		case listed:
			m.fields[number] = compileField(it, field, done)
		case field.Name == "" && field.Form == shape.Nested:
			m.fields[number] = maskField{form: shape.Nested, inner: compile(l, field.Message, done)}
		}
		m.fields[number].quiet = slices.Contains([]string{"status", "managedFields", "resourceVersion"}, field.Name)
	}
	return m
}

func compileField(it item, field shape.Field, done map[compiled]*mask) maskField {
	if it.shared != "" {
		it.inner = parsedLists()[it.shared]
	}
	kept := maskField{form: field.Form, rule: rules[it.rule], isMap: field.JSON == shape.AsMap}
	switch {
	case it.rule != "" && kept.rule == nil:
		return maskField{}
	case kept.rule != nil || field.Form != shape.Nested:
	case kept.isMap:
		kept.inner = &mask{fields: []maskField{1: {form: shape.Bytes}, 2: compileField(it, field.Message.Fields[2], done)}}
	case it.inner != nil:
		kept.inner = compile(it.inner, field.Message, done)
	default:
		kept.inner = scalarMask(field.Message)
	}
	return kept
}

// scalarMask is for a time, a quantity or the like, which is one value in JSON. Any other message is left empty.
func scalarMask(s *shape.Message) *mask {
	m := &mask{fields: make([]maskField, len(s.Fields))}
	for number, field := range s.Fields {
		if field.Name == "" && field.Form != shape.Nested {
			m.fields[number].form = field.Form
		}
	}
	return m
}

// filter applies masks to one object.
type filter struct {
	*redactor
	ref         registry.Ref
	hasMessages bool
	// quiet counts the quiet fields that the filter is inside, and depth all of them.
	quiet, depth int
}

func (f *filter) appendMessage(out []byte, m *mask, message []byte) []byte {
	for len(message) > 0 {
		field, ok := wire.Next(message)
		if !ok {
			break
		}
		out = f.appendField(out, m, field)
		message = message[field.Size:]
	}
	return out
}

// appendField writes a field anew, so that nothing gets through but the value that was looked at.
func (f *filter) appendField(out []byte, m *mask, field wire.Field) []byte {
	var kept maskField
	if int(field.Number) < len(m.fields) {
		kept = m.fields[field.Number]
	}
	if kept.quiet {
		f.quiet++
	}
	switch {
	case kept.form == shape.Varint && field.Type == protowire.VarintType:
		out = protowire.AppendVarint(protowire.AppendTag(out, field.Number, field.Type), field.Integer)
	case kept.form == shape.Unknown || kept.form == shape.Varint || field.Type != protowire.BytesType || f.depth > shape.MaxDepth:
		f.noteHidden(field)
	case kept.rule != nil:
		out = f.appendByRule(out, kept, field)
	case kept.form == shape.Nested:
		out = f.appendNested(out, kept.inner, field)
	default:
		out = appendBytes(out, field.Number, field.Bytes)
	}
	if kept.quiet {
		f.quiet--
	}
	return out
}

func (f *filter) appendNested(out []byte, m *mask, field wire.Field) []byte {
	// One byte is left for the length, which is nearly always enough.
	out = append(protowire.AppendTag(out, field.Number, field.Type), 0)
	start := len(out)
	f.depth++
	out = f.appendMessage(out, m, field.Bytes)
	f.depth--
	var buffer [binary.MaxVarintLen64]byte
	length := protowire.AppendVarint(buffer[:0], uint64(len(out)-start))
	return slices.Replace(out, start-1, start, length...)
}

func (f *filter) appendByRule(out []byte, kept maskField, field wire.Field) []byte {
	// A map's entry has its key first. Any other message that takes a rule has just one field.
	var parts [3][]byte
	if kept.form == shape.Nested {
		for part := range fieldsOf(field.Bytes) {
			if int(part.Number) < len(parts) {
				parts[part.Number] = part.Bytes
			}
		}
	}
	key, text := []byte(nil), field.Bytes
	if kept.isMap {
		key, text = parts[1], parts[2]
	} else if kept.form == shape.Nested {
		text = parts[1]
	}
	newKey, newText, ok := kept.rule(f, key, text)
	if !ok || string(newKey) != string(key) || string(newText) != string(text) {
		f.noteHidden(field)
	}
	switch {
	case !ok:
		return out
	case kept.isMap:
		return appendEntry(out, field.Number, newKey, newText)
	case kept.form == shape.Nested:
		return appendBytes(out, field.Number, appendBytes(nil, 1, newText))
	}
	return appendBytes(out, field.Number, newText)
}

// hasMetadata is false of the few types that are no objects, such as options.
func (m *mask) hasMetadata() bool {
	return len(m.fields) > metadataField && m.fields[metadataField].inner != nil
}
