package inspect

import (
	stdjson "encoding/json"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/etcdrescue/etcdrescue/recover/internal/fieldpath"
	"github.com/etcdrescue/etcdrescue/recover/kubeapi/served"
)

// fieldWalker goes through an object's Go value, typed or not, as if through its JSON. It is for one goroutine.
type fieldWalker struct {
	pattern *Pattern
	layouts map[reflect.Type]*structLayout
	// verdicts spares the regular expression the texts that every pod repeats.
	verdicts map[string]int

	key     string
	secret  bool
	trail   []place
	matches []Match
}

// place is a field's name or, if list is set, an item.
type place struct {
	name     string
	list     *list
	position int
}

// list is a list that is being walked.
type list struct {
	items reflect.Value
	// labels is nil until something in it matches.
	labels []string
}

func newFieldWalker(pattern *Pattern) *fieldWalker {
	return &fieldWalker{pattern: pattern, layouts: map[reflect.Type]*structLayout{}, verdicts: map[string]int{}}
}

func (w *fieldWalker) search(key string, object any, secret bool) []Match {
	w.key, w.secret, w.matches = key, secret, nil
	w.walk(reflect.ValueOf(object))
	slices.SortFunc(w.matches, func(a, b Match) int { return strings.Compare(a.Path, b.Path) })
	return w.matches
}

func (w *fieldWalker) walkAt(at place, v reflect.Value) {
	w.trail = append(w.trail, at)
	w.walk(v)
	w.trail = w.trail[:len(w.trail)-1]
}

func (w *fieldWalker) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		w.walk(v.Elem())
	case reflect.String:
		w.look(v.String())
	case reflect.Int, reflect.Int32, reflect.Int64:
		if w.pattern.mayBeEncoded {
			w.look(strconv.FormatInt(v.Int(), 10))
		}
	case reflect.Float64:
		w.look(strconv.FormatFloat(v.Float(), 'f', -1, 64))
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			w.look(string(v.Bytes()))
			return
		}
		items := &list{items: v}
		for i := range v.Len() {
			w.walkAt(place{list: items, position: i}, v.Index(i))
		}
	case reflect.Map:
		w.walkMap(v)
	case reflect.Struct:
		w.walkStruct(v)
	}
}

// walkMap searches the names too, as they are someone's own: labels, or the keys of a ConfigMap.
func (w *fieldWalker) walkMap(v reflect.Value) {
	for entry := v.MapRange(); entry.Next(); {
		name, value, found := entry.Key().String(), entry.Value(), len(w.matches)
		w.trail = append(w.trail, place{name: name})
		if w.walk(value); len(w.matches) == found && w.index(name) >= 0 {
			match := Match{Key: w.key, Path: w.path().String()}
			if text, isText := value.Interface().(string); w.hidden() {
				match.Value = served.Hidden
			} else if isText {
				match.Value = excerpt(text, 0)
			}
			w.matches = append(w.matches, match)
		}
		w.trail = w.trail[:len(w.trail)-1]
	}
}

func (w *fieldWalker) walkStruct(v reflect.Value) {
	layout := w.layoutOf(v.Type())
	if layout.marshals {
		w.walkMarshaler(v)
		return
	}
	for _, field := range layout.fields {
		switch value := v.Field(field.index); {
		case value.Kind() != reflect.Struct && value.IsZero():
		case field.name == "":
			w.walk(value)
		default:
			w.walkAt(place{name: field.name}, value)
		}
	}
}

// walkMarshaler is for a type that writes its own JSON. The commonest two are spared the detour.
func (w *fieldWalker) walkMarshaler(v reflect.Value) {
	if !v.CanAddr() {
		addressable := reflect.New(v.Type()).Elem()
		addressable.Set(v)
		v = addressable
	}
	switch value := v.Addr().Interface().(type) {
	case *metav1.Time:
		if w.pattern.mayBeEncoded && !value.IsZero() {
			w.look(value.UTC().Format(time.RFC3339))
		}
	case *resource.Quantity:
		w.look(value.String())
	case stdjson.Marshaler:
		data, err := value.MarshalJSON()
		var decoded any
		if err == nil && json.Unmarshal(data, &decoded) == nil {
			w.walk(reflect.ValueOf(decoded))
		} else {
			w.look(string(data))
		}
	}
}

func (w *fieldWalker) hidden() bool { return w.secret && isSecretValue(w.path()) }

func (w *fieldWalker) look(text string) {
	if at := w.index(text); at >= 0 && !w.hidden() {
		w.matches = append(w.matches, Match{Key: w.key, Path: w.path().String(), Value: excerpt(text, at)})
	}
}

func (w *fieldWalker) index(text string) int {
	const longest, most = 256, 1 << 14
	switch required := w.pattern.required; {
	case len(text) < len(required.text) || (!required.anyCase && !strings.Contains(text, required.text)):
		return -1
	case w.pattern.expression == nil || len(text) > longest:
		return w.pattern.index(text)
	}
	at, known := w.verdicts[text]
	if !known {
		if len(w.verdicts) == most {
			clear(w.verdicts)
		}
		at = w.pattern.index(text)
		w.verdicts[text] = at
	}
	return at
}

func (w *fieldWalker) path() fieldpath.Path {
	path := make(fieldpath.Path, len(w.trail))
	for i, at := range w.trail {
		if path[i].Name = at.name; at.list == nil {
			continue
		}
		if at.list.labels == nil {
			at.list.labels = w.label(at.list.items)
		}
		path[i].Item = at.list.labels[at.position]
	}
	return path
}

// label names a list's items as diff would: by a field in which they all differ, or else by position.
func (w *fieldWalker) label(items reflect.Value) []string {
	labels := make([]string, items.Len())
	for _, name := range fieldpath.LabelFields {
		seen := map[string]bool{}
		for i := range labels {
			text := w.textField(items.Index(i), name)
			if text == "" {
				break
			}
			labels[i], seen[text] = name+"="+text, true
		}
		if len(seen) == len(labels) {
			return labels
		}
	}
	for i := range labels {
		labels[i] = strconv.Itoa(i)
	}
	return labels
}

// textField is empty unless item has text in a field of that name.
func (w *fieldWalker) textField(item reflect.Value, name string) string {
	for item.Kind() == reflect.Pointer || item.Kind() == reflect.Interface {
		item = item.Elem()
	}
	switch item.Kind() {
	case reflect.Map:
		fields, _ := item.Interface().(map[string]any)
		text, _ := fields[name].(string)
		return text
	case reflect.Struct:
		for _, field := range w.layoutOf(item.Type()).fields {
			if field.name == name {
				if value := reflect.Indirect(item.Field(field.index)); value.Kind() == reflect.String {
					return value.String()
				}
			} else if field.name == "" {
				if text := w.textField(item.Field(field.index), name); text != "" {
					return text
				}
			}
		}
	}
	return ""
}

// structLayout is a Go type's fields by their names in JSON.
type structLayout struct {
	marshals bool
	fields   []structField
}

// structField has no name if its own fields are inline.
type structField struct {
	name  string
	index int
}

func (w *fieldWalker) layoutOf(t reflect.Type) *structLayout {
	if layout := w.layouts[t]; layout != nil {
		return layout
	}
	layout := &structLayout{marshals: reflect.PointerTo(t).Implements(reflect.TypeFor[stdjson.Marshaler]())}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && !field.Anonymous {
			name = field.Name
		}
		if field.IsExported() && name != "-" && field.Type != reflect.TypeFor[[]metav1.ManagedFieldsEntry]() {
			layout.fields = append(layout.fields, structField{name, field.Index[0]})
		}
	}
	w.layouts[t] = layout
	return layout
}
