package registry_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// editCase has an object's fields before and after the edits, as JSON.
type editCase struct {
	kind          string
	edits         []registry.Edit
	before, after string
}

func editCases() map[string]editCase {
	const dying = `"deletionTimestamp":"2025-01-01T00:00:00Z","deletionGracePeriodSeconds":30`
	one := func(edit registry.Edit) []registry.Edit { return []registry.Edit{edit} }
	return map[string]editCase{
		"one finalizer of several": {"Pod", one(registry.RemoveFinalizer("a")),
			`"metadata":{"name":"a","finalizers":["a","ab","a"]}`, `"metadata":{"name":"a","finalizers":["ab"]}`},
		"the last finalizer":       {"Pod", one(registry.RemoveFinalizer("a")), `"metadata":{"name":"a","finalizers":["a"]}`, `"metadata":{"name":"a"}`},
		"a finalizer that is gone": {"Pod", one(registry.RemoveFinalizer("a")), `"metadata":{"name":"a"}`, `"metadata":{"name":"a"}`},
		"an owner": {"Pod", one(registry.RemoveOwner("1")),
			`"metadata":{"ownerReferences":[{"name":"2","uid":"1"},{"name":"1","uid":"2"}]}`, `"metadata":{"ownerReferences":[{"name":"1","uid":"2"}]}`},
		"a reclaim policy": {"PersistentVolume", one(registry.RetainVolume()),
			`"metadata":{},"spec":{"persistentVolumeReclaimPolicy":"Delete","storageClassName":"b"}`, `"metadata":{},"spec":{"persistentVolumeReclaimPolicy":"Retain","storageClassName":"b"}`},
		"a namespace's finalizer": {"Namespace", one(registry.RemoveNamespaceFinalizer("a")),
			`"metadata":{"finalizers":["a"]},"spec":{"finalizers":["a","b"]}`, `"metadata":{"finalizers":["a"]},"spec":{"finalizers":["b"]}`},
		"a deletion": {"Pod", registry.ClearDeletion(registry.Pods),
			`"metadata":{` + dying + `,"finalizers":["orphan","a","foregroundDeletion"]},"status":{"phase":"Running"}`, `"metadata":{"finalizers":["a"]},"status":{"phase":"Running"}`},
		"a namespace's deletion": {"Namespace", registry.ClearDeletion(registry.Namespaces),
			`"metadata":{` + dying + `},"status":{"phase":"Terminating","conditions":[{"type":"a"}]}`, `"metadata":{},"spec":{"finalizers":["kubernetes"]},"status":{"phase":"Active"}`},
		"a CRD's deletion": {"CustomResourceDefinition", registry.ClearDeletion(registry.Definitions),
			`"metadata":{` + dying + `,"finalizers":["customresourcecleanup.apiextensions.k8s.io"]},"status":{"conditions":[{"type":"Terminating"},{"type":"Established"}]}`,
			`"metadata":{},"status":{"conditions":[{"type":"Established"}]}`},
	}
}

func (c editCase) encode(t testing.TB, fields string, encoding registry.Encoding) registry.Value {
	version := "v1"
	if c.kind == "CustomResourceDefinition" {
		version = "apiextensions.k8s.io/v1beta1"
	}
	value, err := registry.EncodeValue([]byte(`{"apiVersion":"`+version+`","kind":"`+c.kind+`",`+fields+`}`), encoding)
	succeed(t, err)
	return value
}

// withFieldsFromTheFuture adds a field that no release has to the object, and to its metadata, spec and status.
func withFieldsFromTheFuture(t *testing.T, value registry.Value) registry.Value {
	future := protowire.AppendString(protowire.AppendTag(nil, 999, protowire.BytesType), "from the future")
	body := slices.Clone(future)
	for rest := value.Body(); len(rest) > 0; {
		number, wireType, tagSize := protowire.ConsumeTag(rest)
		content, size := protowire.ConsumeBytes(rest[tagSize:])
		body, rest = protowire.AppendBytes(protowire.AppendTag(body, number, wireType), slices.Concat(future, content)), rest[tagSize+size:]
	}
	value, err := registry.ParseValue(append(enveloped(t, value, body), future...))
	succeed(t, err)
	return value
}

func TestEditsChangeOneFieldInEveryEncoding(t *testing.T) {
	for name, c := range editCases() {
		for _, encoding := range []registry.Encoding{registry.Protobuf, registry.JSON, registry.CBOR} {
			t.Run(name+"/"+string(encoding), func(t *testing.T) {
				future := `,"future":{"size":9007199254740993}`
				if encoding == registry.Protobuf {
					future = ""
				}
				before, want := c.encode(t, c.before+future, encoding), c.encode(t, c.after+future, encoding)
				got, err := before.Edit(c.edits...)
				succeed(t, err)
				wantTree, _ := want.Object()
				gotTree, err := got.Object()
				if diff := cmp.Diff(wantTree, gotTree); diff != "" || err != nil || got.Encoding != encoding {
					t.Errorf("in %s, %v (-want +got):\n%s", got.Encoding, err, diff)
				}
			})
		}
	}
}

func TestEditsKeepUnknownProtobufFields(t *testing.T) {
	for name, c := range editCases() {
		before := withFieldsFromTheFuture(t, c.encode(t, c.before, registry.Protobuf))
		original := slices.Clone(before.Bytes())
		after, err := before.Edit(c.edits...)
		succeed(t, err)
		unknown, err := after.UnknownFields()
		if want := []string{"#999", "metadata.#999", "spec.#999", "status.#999"}; !slices.Equal(unknown, want) || err != nil {
			t.Errorf("%s: the unknown fields are %v, %v", name, unknown, err)
		}
		if n := bytes.Count(after.Bytes(), []byte("from the future")); n != 5 || !bytes.Equal(before.Bytes(), original) {
			t.Errorf("%s: %d of 5 unknown fields are left, or the original has changed", name, n)
		}
	}
}

func TestTheEmptyClusterNameOfOlderReleasesIsNoUnknownField(t *testing.T) {
	for body, want := range map[string][]string{"\x0a\x02\x7a\x00": nil, "\x0a\x03\x7a\x01a": {"metadata.#15"}, "\x7a\x00": {"#15"}} {
		value, err := registry.ParseValue(enveloped(t, registry.Value{APIVersion: "v1", Kind: "ConfigMap"}, []byte(body)))
		succeed(t, err)
		if got, err := value.UnknownFields(); !slices.Equal(got, want) || err != nil {
			t.Errorf("%q has the unknown fields %v, %v, want %v", body, got, err, want)
		}
	}
}

func TestAnEditWithNothingToDoChangesNoByte(t *testing.T) {
	for _, sample := range upstreamValues(t, "*") {
		if edited, err := sample.Edit(registry.RemoveFinalizer("absent"), registry.RemoveOwner("absent")); err != nil || !bytes.Equal(edited.Bytes(), sample.Bytes()) {
			t.Errorf("%s in %s has changed: %v", sample.Kind, sample.APIVersion, err)
		}
	}
}

// FuzzWireEdits holds the edits on the wire equal to the same changes made to the decoded object.
func FuzzWireEdits(f *testing.F) {
	for _, c := range editCases() {
		f.Add(c.encode(f, c.before, registry.Protobuf).Body(), "a")
	}
	// A label whose value runs on into the finalizer.
	f.Add([]byte("\x0a\x0a\x5a\x05\x0a\x01k\x12\x03\x72\x01a"), "a")
	f.Add(upstreamValues(f, "core.v1.Namespace")[0].Body(), "finalizersValue")
	f.Fuzz(func(t *testing.T, body []byte, name string) {
		value, err := registry.ParseValue(enveloped(t, registry.Value{APIVersion: "v1", Kind: "Namespace"}, body))
		succeed(t, err)
		edited, err := value.Edit(append(registry.ClearDeletion(registry.Namespaces), registry.RemoveFinalizer(name), registry.RemoveOwner("1"))...)
		var want, got corev1.Namespace
		// To refuse is safe. To write something else than was meant is not.
		if err != nil || value.Into(&want) != nil {
			return
		}
		succeed(t, edited.Into(&got))
		// A label with a wrong length reads as the bytes that follow it, and so changes with them.
		if _, err := value.Project(registry.Mask{1: {11: registry.Whole, 12: registry.Whole}}).ObjectMeta(); err != nil {
			want.Labels, want.Annotations = got.Labels, got.Annotations
		}
		want.DeletionTimestamp, want.DeletionGracePeriodSeconds, want.Status = nil, nil, corev1.NamespaceStatus{Phase: corev1.NamespaceActive}
		want.Finalizers = slices.DeleteFunc(want.Finalizers, func(f string) bool { return f == name || f == "orphan" || f == "foregroundDeletion" })
		want.OwnerReferences = slices.DeleteFunc(want.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == "1" })
		others := func(finalizers []corev1.FinalizerName) []corev1.FinalizerName {
			return slices.DeleteFunc(finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
		}
		restored := slices.Contains(got.Spec.Finalizers, corev1.FinalizerKubernetes)
		want.Spec.Finalizers, got.Spec.Finalizers = others(want.Spec.Finalizers), others(got.Spec.Finalizers)
		if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" || !restored {
			t.Errorf("finalizer restored: %t (-want +got):\n%s", restored, diff)
		}
	})
}
