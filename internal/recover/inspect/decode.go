package inspect

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/bounds"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// Decode reads a raw value, or what etcdctl get prints: plain, with --print-value-only, or with -w json.
// key is for a value that comes without one, as some ciphers bind a value to its key. Only the store's layout and cipher are used.
func Decode(ctx context.Context, store *registry.Store, input []byte, key string) ([]served.Object, error) {
	var reply struct {
		Header json.RawMessage `json:"header"`
		Kind   string          `json:"kind"`
		KVs    []struct {
			Key         []byte `json:"key"`
			Value       []byte `json:"value"`
			ModRevision int64  `json:"mod_revision"`
		} `json:"kvs"`
	}
	var objects []served.Object
	// An editor may have put a BOM before etcdctl's JSON. No stored value starts with one.
	input = bytes.TrimPrefix(input, []byte("\ufeff"))
	switch {
	case len(bytes.TrimSpace(input)) == 0:
		return nil, errors.New("the input is empty; etcdctl prints nothing for a key that does not exist")
	case json.Unmarshal(input, &reply) == nil && reply.Kind == "" && (reply.Header != nil || reply.KVs != nil):
		for _, kv := range reply.KVs {
			objects = append(objects, served.Read(ctx, store, etcdstore.KeyValue{Key: string(kv.Key), Value: kv.Value, ModRevision: kv.ModRevision}))
		}
		if len(objects) == 0 {
			return nil, errors.New("etcdctl's reply holds no key")
		}
	case input[0] == '/':
		for len(input) > 0 {
			line, rest, _ := bytes.Cut(input, []byte("\n"))
			var o served.Object
			o, input = readPrinted(ctx, store, string(line), rest)
			objects = append(objects, o)
		}
	default:
		objects = append(objects, readLine(ctx, store, key, input))
	}
	return objects, nil
}

// readLine reads a value that may have a line break after it, or may itself end in that byte.
func readLine(ctx context.Context, store *registry.Store, key string, value []byte) served.Object {
	read := func(value []byte) served.Object {
		o := served.Read(ctx, store, etcdstore.KeyValue{Key: key, Value: value})
		if o.Err == nil && o.Value.Kind == "" {
			o.Err = errors.New("it is no Kubernetes object, as it has no kind")
		}
		return o
	}
	if trimmed, ok := bytes.CutSuffix(value, []byte("\n")); ok {
		if o := read(trimmed); o.Err == nil {
			return o
		}
	}
	return read(value)
}

// readPrinted takes one value from etcdctl's plain output, where nothing but the next key marks its end.
// A value may itself hold a line that looks like a key, so it is taken to end at the first such line up to which it decodes.
func readPrinted(ctx context.Context, store *registry.Store, key string, input []byte) (served.Object, []byte) {
	var first served.Object
	var afterFirst []byte
	for end := 0; ; {
		if i := bytes.Index(input[end:], []byte("\n/")); i >= 0 {
			end += i + 1
		} else {
			end = len(input)
		}
		o := readLine(ctx, store, key, input[:end])
		switch {
		case o.Err == nil:
			return o, input[end:]
		case first.Err == nil && (end == len(input) || startsWithKey(store.Layout, input[end:])):
			first, afterFirst = o, input[end:]
		}
		// Reading on cannot help a value whose start is wrong, and no value in etcd is larger than this.
		if end == len(input) || (first.Err != nil && (end > 16<<20 || o.Locked() || errors.Is(o.Err, registry.ErrUnknownEncoding))) {
			return first, afterFirst
		}
	}
}

func startsWithKey(layout registry.Layout, input []byte) bool {
	return slices.ContainsFunc(layout.Prefixes(), func(prefix string) bool { return bytes.HasPrefix(input, []byte(prefix+"/")) })
}

// Encode turns one manifest, YAML or JSON, into a stored value. With no encoding given, it chooses as an API server does.
func Encode(manifest []byte, encoding registry.Encoding) (registry.Value, error) {
	object, err := readManifest(manifest)
	if err != nil {
		return registry.Value{}, err
	}
	// An API server takes these from etcd's own records, and does not store them.
	if meta, ok := object["metadata"].(map[string]any); ok {
		delete(meta, "resourceVersion")
		delete(meta, "selfLink")
	}
	data, err := json.Marshal(object)
	if err != nil {
		return registry.Value{}, err
	}
	value, err := registry.EncodeValue(data, cmp.Or(encoding, registry.JSON))
	// Taken for a custom resource, "kind: configmap" would give a value that no API server can read.
	if version := schema.FromAPIVersionAndKind(value.APIVersion, "").GroupVersion(); err == nil && encoding == "" && !value.Known() && scheme.Scheme.IsVersionRegistered(version) {
		return registry.Value{}, fmt.Errorf("%w %q in %s: check its spelling, or choose JSON as the encoding", registry.ErrUnknownKind, value.Kind, value.APIVersion)
	}
	if err != nil || encoding != "" || !value.Known() || value.Kind == "CustomResourceDefinition" || value.Kind == "APIService" {
		return value, err
	}
	return registry.EncodeValue(data, registry.Protobuf)
}

func readManifest(manifest []byte) (object map[string]any, err error) {
	// The reader drops a last line that has no line break and just fills the buffer, so no line may fill it.
	documents := utilyaml.NewYAMLReader(bufio.NewReaderSize(bytes.NewReader(manifest), len(manifest)+1))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && !json.Valid(document) {
			if err = bounds.CheckAliases(document); err == nil {
				document, err = yaml.YAMLToJSONStrict(document)
			}
		}
		var next map[string]any
		if err == nil {
			err = utiljson.Unmarshal(document, &next)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("the input is no manifest: %w", err)
		case next == nil:
		case object != nil || next["kind"] == "List":
			return nil, errors.New("the input holds several objects, and a value is one")
		default:
			object = next
		}
	}
	if object == nil {
		return nil, errors.New("the input is empty")
	}
	return object, nil
}
