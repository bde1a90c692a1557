package registry_test

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// upstreamValues are k8s.io/api's samples, which have every field set. Those without metadata are never stored.
func upstreamValues(t testing.TB, pattern string) (values []registry.Value) {
	module, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output()
	succeed(t, err)
	paths, err := filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "testdata", "HEAD", pattern+".pb"))
	succeed(t, err)
	for _, path := range paths {
		stored, err := os.ReadFile(path)
		succeed(t, err)
		value, err := registry.ParseValue(stored)
		succeed(t, err)
		message, _ := value.Typed()
		if _, hasMetadata := message.(metav1.Object); hasMetadata {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		t.Fatalf("k8s.io/api has no sample like %s", pattern)
	}
	return values
}

func succeed(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func enveloped(t testing.TB, like registry.Value, body []byte) []byte {
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: like.APIVersion, Kind: like.Kind}, Raw: body}).Marshal()
	succeed(t, err)
	return append([]byte("k8s\x00"), envelope...)
}

// damage changes one field somewhere in a message, and keeps the lengths around it right so that the change is reached.
func damage(random *rand.Rand, message []byte) []byte {
	var fields [][]byte
	for rest := message; len(rest) > 0; {
		_, _, size := protowire.ConsumeField(rest)
		if size < 0 {
			size = len(rest)
		}
		fields, rest = append(fields, rest[:size]), rest[size:]
	}
	if len(fields) == 0 {
		return []byte{byte(random.Uint32())}
	}
	i := random.IntN(len(fields))
	field := slices.Clone(fields[i])
	number, wireType, tagSize := protowire.ConsumeTag(field)
	content, size := protowire.ConsumeBytes(field[max(tagSize, 0):])
	switch roll := random.IntN(24); {
	case roll > 5 && wireType == protowire.BytesType && size > 0:
		field = protowire.AppendBytes(protowire.AppendTag(nil, number, wireType), damage(random, content))
	case roll%6 == 0:
		field = nil
	case roll%6 == 1:
		field = field[:random.IntN(len(field))]
	case roll%6 == 2:
		field[0] ^= 1 << random.IntN(8)
	case roll%6 == 3:
		field = protowire.AppendBytes(protowire.AppendTag(field, number, protowire.BytesType), nil)
	default:
		field[random.IntN(len(field))] = byte(random.Uint32())
	}
	fields[i] = field
	return slices.Concat(fields...)
}

func TestWireReadersAgreeWithTheTypedDecoder(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 5))
	verdicts := map[bool]int{}
	for _, sample := range upstreamValues(t, "*") {
		if !agreesWithTypedDecoder(t, sample.Bytes()) {
			t.Errorf("the sample of %s does not decode", sample.Kind)
		}
		if unknown, err := sample.UnknownFields(); len(unknown) > 0 || err != nil {
			t.Errorf("%s in %s has the unknown fields %v, %v", sample.Kind, sample.APIVersion, unknown, err)
		}
		rounds := 40
		if sample.Kind == "Pod" || sample.Kind == "Event" {
			rounds = 1500
		}
		for range rounds {
			verdicts[agreesWithTypedDecoder(t, enveloped(t, sample, damage(random, sample.Body())))]++
		}
		agreesWithTypedDecoder(t, append([]byte("k8s\x00"), damage(random, sample.Bytes()[4:])...))
	}
	if verdicts[true] < 1000 || verdicts[false] < 1000 {
		t.Errorf("the damage is one-sided: %v", verdicts)
	}
}

func FuzzWireReaders(f *testing.F) {
	for _, sample := range slices.Concat(upstreamValues(f, "core.v1.Event"), upstreamValues(f, "core.v1.Pod"), upstreamValues(f, "core.v1.LimitRange")) {
		f.Add(sample.Kind, sample.Body())
	}
	f.Add("Pod", []byte("\x0a\x03\x0a\x01a\x12\x0f\x0a\x0a\x0a\x01v\x12\x05\x52\x03\x0a\x01c\x52\x01n"))
	// A volume whose source, and the claim in it, come twice.
	f.Add("Pod", []byte("\x12\x0d\x0a\x0b\x12\x07\x52\x03\x0a\x01c\x52\x00\x12\x00"))
	f.Add("Unknown", []byte("\x0a\x03\x0a\x01a\x12\x02\x08\x01"))
	f.Add("", []byte(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"a","finalizers":["b"]}}`))
	f.Add("", []byte("\xd9\xd9\xf7\xa1\x44kind\x43Pod"))
	f.Add("", []byte("k8s\x00\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x00"))
	// A group that ends with another number than it began with.
	f.Add("Pod", []byte("\x0a\x06\x0a\x01a\xfb\x01\x0c"))
	// A varint of more than 64 bits.
	f.Add("", []byte("k8s\x00\x78\x9d\x9d\x9d\x9d\x9d\x9d\x9d\x9d\x9d\x50\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x00"))
	// A field whose number has more than 32 bits.
	f.Add("", []byte("k8s\x00\x80\x81\xbb\xbb\xbb\xbb\xb8P\x00\x0a\x09\x0a\x02v1\x12\x03Pod\x12\x00"))
	f.Fuzz(func(t *testing.T, kind string, data []byte) {
		if kind != "" {
			data = enveloped(t, registry.Value{APIVersion: "v1", Kind: kind}, data)
		}
		agreesWithTypedDecoder(t, data)
	})
}

// agreesWithTypedDecoder runs every reader on a value, and reports whether the typed decoder takes it.
func agreesWithTypedDecoder(t *testing.T, stored []byte) bool {
	t.Helper()
	value, err := registry.ParseValue(stored)
	// The API server rejects an empty envelope before it asks the decoder.
	if envelope, isProtobuf := strings.CutPrefix(string(stored), "k8s\x00"); isProtobuf && envelope != "" {
		var want runtime.Unknown
		if wantErr := want.Unmarshal([]byte(envelope)); (wantErr == nil) != (err == nil) || (err == nil && (want.Kind != value.Kind || !slices.Equal(want.Raw, value.Body()))) {
			t.Fatalf("the envelope gives %v, and the decoder %v: %q", err, wantErr, stored)
		}
	}
	if err != nil {
		return false
	}
	meta, metaErr := value.Meta()
	pod, podErr := value.Pod("pod")
	event, eventErr := value.Event()
	projected := value.Project(registry.Mask{1: {1: registry.Whole, 14: registry.Whole}})
	_, _ = value.Numbered()
	_, _ = value.UnknownFields()
	validErr := value.Validate("things.example.com")

	message, wantErr := value.Typed()
	object, isStored := message.(metav1.Object)
	same := func(what string, err error, want, got any) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Fatalf("%s of a %s: %v (-decoder +wire):\n%s\n%.600q", what, value.Kind, err, diff, stored)
		}
	}
	if isStored {
		same("the verdict", nil, wantErr == nil, validErr == nil)
	}
	if !isStored || wantErr != nil || value.Encoding != registry.Protobuf {
		return false
	}
	same("the metadata", metaErr, metaOf(object), meta)
	part, err := projected.ObjectMeta()
	same("a projection", err, metav1.ObjectMeta{Name: object.GetName(), Finalizers: object.GetFinalizers()}, part)
	switch typed := message.(type) {
	case *corev1.Pod:
		same("the summary", podErr, summaryOf(typed), pod)
	case *corev1.Event:
		same("the type", eventErr, typed.Type == corev1.EventTypeWarning, event.Warning)
	}
	return true
}

func metaOf(object metav1.Object) registry.Meta {
	meta := registry.Meta{
		Name: object.GetName(), Namespace: object.GetNamespace(), UID: object.GetUID(), Created: object.GetCreationTimestamp().Time, Finalizers: object.GetFinalizers(),
	}
	if deleted := object.GetDeletionTimestamp(); deleted != nil {
		meta.Deleted = deleted.Time
	}
	if grace := object.GetDeletionGracePeriodSeconds(); grace != nil {
		meta.GraceSeconds = *grace
	}
	for _, o := range object.GetOwnerReferences() {
		meta.Owners = append(meta.Owners, registry.Owner{
			APIVersion: o.APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID,
			Controller: o.Controller != nil && *o.Controller, Blocks: o.BlockOwnerDeletion != nil && *o.BlockOwnerDeletion,
		})
	}
	return meta
}

func summaryOf(pod *corev1.Pod) *registry.PodSummary {
	summary := &registry.PodSummary{Node: pod.Spec.NodeName, Phase: pod.Status.Phase}
	if !pod.Spec.HostNetwork {
		summary.IP = pod.Status.PodIP
	}
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			summary.Claims = append(summary.Claims, claim.ClaimName)
		} else if volume.Ephemeral != nil {
			summary.Claims = append(summary.Claims, "pod-"+volume.Name)
		}
	}
	return summary
}
