// Package clustertest makes small clusters from text, for the tests of checks and guards.
package clustertest

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// base is in every cluster: a running control plane, the namespace shop, and a node in each state that can have an object.
const base = `
namespaces/kube-system {}
namespaces/kube-node-lease {}
namespaces/shop {spec: {finalizers: [kubernetes]}}
leases/kube-system/kube-controller-manager {spec: {renewTime: $now}}
minions/alive {status: {conditions: [{type: Ready, status: "True"}]}}
leases/kube-node-lease/alive {spec: {renewTime: $now}}
`

// Lost adds the unreachable node lost.
const Lost = `
minions/lost {status: {conditions: [{type: Ready, status: Unknown}]}}
leases/kube-node-lease/lost {spec: {renewTime: $old}}
`

var shorthand = strings.NewReplacer(
	"$now", `"2030-01-01T12:00:00.000000Z"`, "$old", `"2030-01-01T11:00:00.000000Z"`, "$later", `"2030-01-01T13:00:00.000000Z"`,
	"$stuck", `deletionTimestamp: "2030-01-01T11:00:00Z"`, "$justDeleted", `deletionTimestamp: "2030-01-01T11:59:00Z"`,
	"$inGrace", `deletionTimestamp: "2030-01-01T13:00:00Z", deletionGracePeriodSeconds: 7200`,
)

// Index reads a write from each line: a key without /registry/, then the object in YAML, "raw TEXT" or "deleted".
// The kind, name and namespace come from the key, and the UID is the name. See shorthand for times.
func Index(t testing.TB, text string) *cluster.Index {
	t.Helper()
	return IndexWith(t, etcdstore.Status{}, text)
}

// Key puts a path under /registry/, unless it starts with a slash.
func Key(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "/registry/" + path
}

// IndexWith is [Index] for an etcd with a size or alarms.
func IndexWith(t testing.TB, status etcdstore.Status, text string) *cluster.Index {
	t.Helper()
	var events []etcdstore.Event
	created := map[string]int64{}
	for line := range strings.Lines(shorthand.Replace(base + text)) {
		path, body, found := strings.Cut(strings.TrimSpace(line), " ")
		if !found {
			continue
		}
		key, revision := Key(path), int64(len(events)+2)
		if created[key] == 0 {
			created[key] = revision
		}
		e := etcdstore.Event{KeyValue: etcdstore.KeyValue{Key: key, CreateRevision: created[key], ModRevision: revision}, Deleted: body == "deleted"}
		if raw, isRaw := strings.CutPrefix(body, "raw "); isRaw {
			e.Value = []byte(raw)
		} else if leased, isLeased := strings.CutPrefix(body, "leased "); isLeased {
			e.Value = []byte(leased)
			e.Lease = 1
		} else if !e.Deleted {
			e.Value = encode(t, key, body)
		}
		events = append(events, e)
	}
	store, err := registry.Open(t.Context(), etcdstore.FileOf(events, int64(len(events)+1), 0, status), registry.Options{})
	check(t, err)
	index, err := cluster.Load(t.Context(), store)
	check(t, err)
	return index
}

func encode(t testing.TB, key, body string) []byte {
	t.Helper()
	var object unstructured.Unstructured
	check(t, yaml.Unmarshal([]byte(body), &object.Object))
	layout := registry.NewLayout(registry.DefaultPrefix)
	ref, _ := layout.Parse(key)
	encoding := registry.JSON
	if kind := registry.NewCatalog(layout).Type(ref.Resource); kind != nil {
		object.SetAPIVersion(strings.TrimPrefix(ref.Resource.Group()+"/v1", "/"))
		object.SetKind(kind.Kind)
		encoding = registry.Protobuf
	}
	for field, value := range map[string]string{"name": ref.Name, "namespace": ref.Namespace, "uid": ref.Name} {
		if _, given, _ := unstructured.NestedString(object.Object, "metadata", field); !given {
			check(t, unstructured.SetNestedField(object.Object, value, "metadata", field))
		}
	}
	data, err := json.Marshal(object.Object)
	check(t, err)
	if ref.Resource == registry.Definitions {
		encoding = registry.JSON
	}
	value, err := registry.EncodeValue(data, encoding)
	check(t, err)
	return value.Bytes()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
