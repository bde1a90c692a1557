package output

import (
	"bytes"
	"io"

	yaml "go.yaml.in/yaml/v2"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// stream writes each object's text as it comes, inside a list's frame if it has one.
type stream struct {
	w                          io.Writer
	head, between, tail, empty string
	started                    bool
}

func (*stream) begin(served.Query) error { return nil }

func (s *stream) write(r rendered) error {
	lead := s.between
	if !s.started {
		lead, s.started = s.head, true
	}
	if _, err := io.WriteString(s.w, lead); err != nil {
		return err
	}
	_, err := s.w.Write(r.text)
	return err
}

func (s *stream) end() error {
	last := s.tail
	if !s.started {
		last = s.empty
	}
	_, err := io.WriteString(s.w, last)
	return err
}

type raw struct{ stream }

func (f *raw) render(o served.Object) (rendered, error) { return f.renderKey(o), nil }
func (*raw) renderKey(o served.Object) rendered         { return rendered{text: o.Stored.Value} }

type names struct {
	stream
	escape func(string) string
	prefix string
}

func (f *names) begin(q served.Query) error {
	f.prefix = q.Resource.Qualified() + "/"
	return nil
}

func (f *names) render(o served.Object) (rendered, error) { return f.renderKey(o), nil }

func (f *names) renderKey(o served.Object) rendered {
	name := f.prefix + o.Ref.Name
	if o.Ref.Name == "" {
		name = o.Stored.Key
	}
	return rendered{text: []byte(f.escape(name) + "\n")}
}

type jsonFormat struct {
	stream
	form  served.Form
	depth int
}

func newJSON(w io.Writer, form served.Form, single bool) format {
	if single {
		return &jsonFormat{stream: stream{w: w, tail: "\n"}, form: form}
	}
	const head = "{\n    \"apiVersion\": \"v1\",\n    \"items\": ["
	const tail = "],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n"
	return &jsonFormat{stream{w: w, head: head + "\n        ", between: ",\n        ", tail: "\n    " + tail, empty: head + tail}, form, 2}
}

func (f *jsonFormat) render(o served.Object) (rendered, error) {
	data, err := o.JSON(f.form)
	if err != nil {
		return rendered{}, err
	}
	return rendered{text: appendIndented(nil, data, f.depth)}, nil
}

type yamlFormat struct {
	stream
	form   served.Form
	single bool
}

func newYAML(w io.Writer, form served.Form, single bool) format {
	if single {
		return &yamlFormat{stream{w: w}, form, true}
	}
	const tail = "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
	return &yamlFormat{stream{w: w, head: "apiVersion: v1\nitems:\n", tail: tail, empty: "apiVersion: v1\nitems: []\n" + tail}, form, false}
}

// render uses the encoder beneath kubectl's printer, whose detour through JSON fails on some control characters.
func (f *yamlFormat) render(o served.Object) (r rendered, err error) {
	tree, err := o.Tree(f.form)
	switch {
	case err != nil:
	case f.single:
		r.text, err = yaml.Marshal(tree)
	default:
		r.text, err = yaml.Marshal(map[string][]map[string]any{"items": {tree}})
		r.text = bytes.TrimPrefix(r.text, []byte("items:\n"))
	}
	return r, err
}
