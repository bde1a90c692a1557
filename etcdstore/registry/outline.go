package registry

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// Outline is a custom resource as JSON in which only the field names and the types are left. It has no metadata.
// Objects of one kind mostly have the same outline, so it is cheap to keep for all of them.
type Outline string

// outliner is reused, as a cluster may have a hundred thousand custom resources.
type outliner struct {
	decoder jsontext.Decoder
	out     []byte
}

var outliners = sync.Pool{New: func() any { return new(outliner) }}

// Outline is empty for protobuf.
func (v Value) Outline() (Outline, error) {
	if v.Encoding == Protobuf {
		return "", nil
	}
	o := outliners.Get().(*outliner)
	defer outliners.Put(o)
	o.decoder.Reset(bytes.NewBuffer(v.body), asAPIServer)
	o.out = o.out[:0]
	if err := o.value(); err != nil {
		return "", fmt.Errorf("bad JSON: %w", err)
	}
	return Outline(intern(o.out)), nil
}

func (o *outliner) value() error {
	kind := o.decoder.PeekKind()
	if kind == '{' || kind == '[' {
		return o.container(byte(kind))
	}
	text, err := o.decoder.ReadValue()
	switch {
	case kind == '"':
		o.out = append(o.out, `""`...)
	case kind == 'n':
		o.out = append(o.out, "null"...)
	case kind != '0':
		o.out = append(o.out, "true"...)
	case bytes.ContainsRune(text, '.') && !bytes.ContainsAny(text, "eE") && !bytes.HasSuffix(bytes.TrimRight(text, "0"), []byte(".")):
		o.out = append(o.out, "0.5"...)
	default:
		o.out = append(o.out, '0')
	}
	return err
}

// container writes an object or a list. Of a run of items with the same outline it keeps one.
func (o *outliner) container(open byte) error {
	if _, err := o.decoder.ReadToken(); err != nil {
		return err
	}
	o.out = append(o.out, open)
	var previous []byte
	for kind := o.decoder.PeekKind(); kind != '}' && kind != ']'; kind = o.decoder.PeekKind() {
		start := len(o.out)
		if err := o.member(open == '{'); err != nil {
			return err
		}
		if member := o.out[start:]; len(member) == 0 || bytes.Equal(member, previous) {
			o.out = o.out[:start]
		} else {
			previous = member
			o.out = append(o.out, ',')
		}
	}
	end, err := o.decoder.ReadToken()
	o.out = append(bytes.TrimSuffix(o.out, []byte(",")), byte(end.Kind()))
	return err
}

func (o *outliner) member(named bool) error {
	if named {
		name, err := o.decoder.ReadValue()
		if err != nil {
			return err
		}
		if o.decoder.StackDepth() == 1 && string(name) == `"metadata"` {
			_, err := o.decoder.ReadValue() // quicker than SkipValue
			return err
		}
		o.out = append(append(o.out, name...), ':')
	}
	return o.value()
}
