package redact

import (
	"bytes"
	"flag"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/shape"
)

var update = flag.Bool("update", false, "rewrite testdata/kept.txt")

const marker = "a-marker!"

func objectTypes(t testing.TB) map[kindName]*shape.Message {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientscheme.AddToScheme, apiextensionsv1.AddToScheme, apiextensionsv1beta1.AddToScheme, apiregistrationv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	shapes := map[kindName]*shape.Message{}
	for name, goType := range scheme.AllKnownTypes() {
		if _, isObject := reflect.New(goType).Interface().(metav1.Object); isObject {
			shapes[kindName{name.GroupVersion().String(), name.Kind}] = shape.Of(goType)
		}
	}
	return shapes
}

func testRedactor(t testing.TB) *redactor {
	store, err := registry.Open(t.Context(), etcdstore.FileOf(nil, 0, 0, etcdstore.Status{}), registry.Options{})
	if err != nil {
		t.Fatal(err)
	}
	r, err := newRedactor(t.Context(), store)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// filled is a message with the marker in every text, and in a field that no release has.
func filled(s *shape.Message, inside []*shape.Message) (message []byte) {
	for number, field := range s.Fields {
		switch {
		case field.Form == shape.Bytes:
			message = appendBytes(message, protowire.Number(number), []byte(marker))
		case field.Form == shape.Nested && !slices.Contains(inside, field.Message):
			message = appendBytes(message, protowire.Number(number), filled(field.Message, append(inside, s)))
		}
	}
	return appendBytes(message, 999, []byte(marker))
}

func marked(s *shape.Message, message []byte, path string, found sets.Set[string]) {
	for field := range fieldsOf(message) {
		known := s.Field(field.Number)
		inner := path
		if known.Name != "" {
			inner += "." + known.Name
		}
		switch {
		case known.Form == shape.Nested:
			marked(known.Message, field.Bytes, inner, found)
		case known.Form == shape.Unknown:
			found.Insert(inner + ".UNKNOWN")
		case bytes.Contains(field.Bytes, []byte(marker)):
			found.Insert(inner)
		}
	}
}

// A change to testdata/kept.txt is a change to what strangers get to see. Review it as that.
func TestOnlyTheReviewedTextsOfAnyKindRemain(t *testing.T) {
	r, found := testRedactor(t), sets.New[string]()
	for name, s := range objectTypes(t) {
		stored := appendEnvelope(nil, name, filled(s, nil), 0)
		_, kept, err := r.event(t.Context(), etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: "/registry/example.com/things/a", Value: stored}})
		if err != nil {
			t.Fatal(err)
		}
		value, err := registry.ParseValue(kept)
		if err == nil {
			_, err = value.Typed()
		}
		if err != nil {
			t.Fatalf("%v: %v", name, err)
		}
		paths := sets.New[string]()
		marked(s, value.Body(), "", paths)
		for path := range paths {
			if strings.HasPrefix(path, ".metadata.") {
				found.Insert("*" + path)
			} else {
				found.Insert(name.kind + path)
			}
		}
	}
	got := strings.Join(sets.List(found), "\n") + "\n"
	if *update {
		if err := os.WriteFile("testdata/kept.txt", []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile("testdata/kept.txt")
	if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestEveryListedFieldExistsInSomeVersion(t *testing.T) {
	exists := map[*list]sets.Set[string]{}
	visited := sets.New[compiled]()
	var visit func(*list, *shape.Message)
	visit = func(l *list, s *shape.Message) {
		if l == nil || s == nil || visited.Has(compiled{l, s}) {
			return
		}
		visited.Insert(compiled{l, s})
		if exists[l] == nil {
			exists[l] = sets.New[string]()
		}
		for _, field := range s.Fields {
			exists[l].Insert(field.Name)
			it := l.items[field.Name]
			if it.rule != "" && rules[it.rule] == nil || it.shared != "" && parsedLists()[it.shared] == nil {
				t.Errorf("%s has no such rule or list", field.Name)
			}
			switch {
			case field.Name == "":
				visit(l, field.Message)
			case it.shared != "":
				visit(parsedLists()[it.shared], field.Message)
			default:
				visit(it.inner, field.Message)
			}
		}
	}
	lists, kinds := map[string]*list{}, sets.New[string]()
	for name, s := range objectTypes(t) {
		text := "metadata:metadata " + keptOf(name.kind)
		if lists[text] == nil {
			lists[text] = parseList(text)
		}
		visit(lists[text], s)
		kinds.Insert(name.kind)
	}
	for l, names := range exists {
		if missing := sets.KeySet(l.items).Difference(names); len(missing) > 0 {
			t.Errorf("no type has %v, of the list %v", sets.List(missing), slices.Sorted(maps.Keys(l.items)))
		}
	}
	if missing := sets.KeySet(keptByKind).Difference(kinds); len(missing) > 0 {
		t.Errorf("there are no kinds %v", sets.List(missing))
	}
}

func FuzzAValueStaysReadableOrNot(f *testing.F) {
	for name, s := range objectTypes(f) {
		if name.apiVersion == "v1" && (name.kind == "Secret" || name.kind == "Service") {
			f.Add(appendEnvelope(nil, name, filled(s, nil), 0))
		}
	}
	for _, seed := range []string{
		"", "k8s", "k8s\x00", "{", "k8s:enc:", "k8s:enc:aescbc:v1:key:noise", "\xd9\xd9\xf7\xa0",
		`{"apiVersion":"v1","kind":"Status"}`, `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a"}}`,
		`{"apiVersion":"example.com/v1","kind":"Thing","metadata":{"name":"a","labels":7,"finalizers":["x"]}}`,
		`{"apiVersion":"example.com/v1","kind":"Thing","spec":1e999}`,
	} {
		f.Add([]byte(seed))
	}
	r := testRedactor(f)
	f.Fuzz(func(t *testing.T, stored []byte) {
		readable := func(kv etcdstore.KeyValue) bool {
			value, err := r.store.Read(t.Context(), kv)
			return err == nil && value.Validate("things.example.com") == nil
		}
		before := etcdstore.KeyValue{Key: "/registry/example.com/things/a", Value: stored}
		key, kept, err := r.event(t.Context(), etcdstore.Event{KeyValue: before})
		if err != nil || readable(before) != readable(etcdstore.KeyValue{Key: key, Value: kept}) {
			t.Errorf("%q became %q, %v", stored, kept, err)
		}
	})
}
