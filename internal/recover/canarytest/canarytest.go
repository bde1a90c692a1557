// Package canarytest plants recognisable values wherever a cluster keeps secrets, and finds them again in any encoding.
package canarytest

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// The keys that [Plant] writes and that tests change. All objects are in the namespace vault.
const (
	Secret    = "/registry/secrets/vault/db"
	Doomed    = "/registry/secrets/vault/doomed"
	ConfigMap = "/registry/configmaps/vault/settings"
)

// Shown are the places whose values a command prints when it shows that object. It hides those of all others.
var Shown = []string{"config", "binary", "env", "arg", "annotation", "label", "probe", "custom", "mapkey", "status", "cbor", "event", "exit", "default", "url", "attribute"}

// Hidden are the other places.
var Hidden = []string{"secret", "older", "applied", "doomed", "helm", "bootstrap", "unknown", "foreign", "torn", "user", "role"}

// Value is what is planted in a place.
func Value(place string) string { return "CANARY-" + place + "-7f3a" }

var (
	canary      = regexp.MustCompile(`CANARY-([a-z]+)-7f3a`)
	placeholder = regexp.MustCompile(`\$(b64:)?[a-z]+`)
)

type object struct {
	key      string
	encoding registry.Encoding
	text     string
}

var objects = []object{
	{"/registry/namespaces/vault", registry.Protobuf, `{apiVersion: v1, kind: Namespace, metadata: {name: vault, uid: vault}, spec: {finalizers: [kubernetes]}}`},
	{Secret, registry.Protobuf, `{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: vault, uid: db}, data: {password: $b64:older}}`},
	{Secret, registry.Protobuf, `{apiVersion: v1, kind: Secret, type: Opaque, data: {password: $b64:secret}, metadata: {name: db, namespace: vault, uid: db,
		finalizers: [example.com/a, example.com/b], annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"stringData":{"password":"$applied"}}'}}}`},
	{Doomed, registry.Protobuf, `{apiVersion: v1, kind: Secret, metadata: {name: doomed, namespace: vault, uid: doomed}, data: {key: $b64:doomed}}`},
	{"/registry/secrets/vault/sh.helm.release.v1.app.v1", registry.Protobuf, `{apiVersion: v1, kind: Secret, type: helm.sh/release.v1, data: {release: $helm},
		metadata: {name: sh.helm.release.v1.app.v1, namespace: vault, uid: helm, labels: {owner: helm, name: app, status: deployed, version: "1"}}}`},
	{ConfigMap, registry.Protobuf, `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: vault, uid: settings},
		data: {url: $config}, binaryData: {blob: $b64:binary}}`},
	{"/registry/pods/vault/app", registry.Protobuf, `{apiVersion: v1, kind: Pod,
		metadata: {name: app, namespace: vault, uid: app, annotations: {note: $annotation}, labels: {token: $label}},
		spec: {containers: [{name: app, env: [{name: TOKEN, value: $env}], args: [--token=$arg], lifecycle: {preStop: {exec: {command: [$probe]}}}}]},
		status: {containerStatuses: [{name: app, state: {terminated: {exitCode: 1, message: $exit}}}]}}`},
	{"/registry/events/vault/app.1", registry.Protobuf, `{apiVersion: v1, kind: Event, metadata: {name: app.1, namespace: vault, uid: event},
		type: Warning, reason: Unhealthy, message: 'Liveness probe failed: $event', involvedObject: {uid: app}}`},
	{"/registry/persistentvolumes/vault", registry.Protobuf, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: vault, uid: volume},
		spec: {csi: {driver: d, volumeHandle: h, volumeAttributes: {password: $attribute}}}}`},
	{"/registry/mutatingwebhookconfigurations/vault", registry.Protobuf, `{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration,
		metadata: {name: vault, uid: hook}, webhooks: [{name: vault.example.com, failurePolicy: Ignore, clientConfig: {url: 'https://127.0.0.1/$url'}}]}`},
	{"/registry/apiextensions.k8s.io/customresourcedefinitions/safes.vault.example.com", registry.JSON, `{apiVersion: apiextensions.k8s.io/v1beta1,
		kind: CustomResourceDefinition, metadata: {name: safes.vault.example.com, uid: crd}, spec: {group: vault.example.com, scope: Namespaced,
		names: {plural: safes, kind: Safe}, versions: [{name: v1, served: true, storage: true}], validation: {openAPIV3Schema: {type: object,
		properties: {spec: {type: object, properties: {code: {type: string, default: $default}, users: {type: object, additionalProperties: {type: string}}}}}}}}}`},
	{"/registry/vault.example.com/safes/vault/a", registry.JSON, `{apiVersion: vault.example.com/v1, kind: Safe, metadata: {name: a, namespace: vault, uid: a},
		spec: {code: $custom, users: {$mapkey: x}}, status: {conditions: [{type: Ready, message: $status}]}}`},
	{"/registry/vault.example.com/safes/vault/b", registry.CBOR, `{apiVersion: vault.example.com/v1, kind: Safe, metadata: {name: b, namespace: vault, uid: b},
		spec: {code: $cbor}}`},
}

// Plant writes a value to every place. The user is added, and authentication stays off.
func Plant(t testing.TB, etcd *etcdtest.Etcd) {
	t.Helper()
	for _, o := range objects {
		etcd.Put(o.key, o.stored(t))
	}
	etcd.Put("/bootstrap/0123456789ab", []byte(Value("bootstrap")))
	etcd.Put("/vault/token", []byte(Value("unknown")))
	etcd.Put("/registry/tokens/root", []byte(Value("foreign")))
	etcd.Put("/registry/secrets/vault-torn/torn", []byte("k8s\x00\x0a\x7f"+Value("torn")))
	_, err := etcd.Client.UserAdd(t.Context(), Value("user"), "password")
	check(t, err)
	_, err = etcd.Client.RoleAdd(t.Context(), Value("role"))
	check(t, err)
}

// StoredSecret is the last value that [Plant] writes to [Secret].
func StoredSecret(t testing.TB) (value []byte) {
	t.Helper()
	for _, o := range objects {
		if o.key == Secret {
			value = o.stored(t)
		}
	}
	return value
}

func (o object) stored(t testing.TB) []byte {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(placeholder.ReplaceAllStringFunc(strings.ReplaceAll(o.text, "\t", " "), fill)))
	check(t, err)
	value, err := registry.EncodeValue(data, o.encoding)
	check(t, err)
	return value.Bytes()
}

func fill(word string) string {
	encode := base64.StdEncoding.EncodeToString
	if place, isBytes := strings.CutPrefix(word, "$b64:"); isBytes {
		return encode([]byte(Value(place)))
	}
	if word != "$helm" {
		return Value(word[1:])
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = fmt.Fprintf(w, `{"name":"app","config":{"password":%q}}`, Value("helm"))
	_ = w.Close() // a buffer takes every write
	return encode([]byte(encode(packed.Bytes())))
}

// Find lists the places whose values are in data: as they are, or in any nesting of base64, hexadecimal and gzip.
func Find(data []byte) []string {
	places := find(data, 4)
	slices.Sort(places)
	return slices.Compact(places)
}

func find(data []byte, depth int) (places []string) {
	for _, match := range canary.FindAllSubmatch(data, -1) {
		places = append(places, string(match[1]))
	}
	if depth == 0 {
		return places
	}
	if unpacked, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		inner, _ := io.ReadAll(unpacked) // what comes before any damage counts
		places = append(places, find(inner, depth-1)...)
	}
	for _, run := range encodedRuns(data) {
		// A byte before the text, such as a length, may look like part of it.
		for skip := range 4 {
			inner, _ := base64.RawStdEncoding.AppendDecode(nil, run[skip:])
			places = append(places, find(inner, depth-1)...)
			inner, _ = hex.AppendDecode(nil, run[skip:])
			places = append(places, find(inner, depth-1)...)
		}
	}
	return places
}

// encodedRuns gives the stretches of base64's alphabet that are long enough to hold a value.
func encodedRuns(data []byte) (runs [][]byte) {
	const shortest = 20
	start := 0
	for i := range len(data) + 1 {
		if i < len(data) && inAlphabet(data[i]) {
			continue
		}
		if i-start >= shortest {
			runs = append(runs, data[start:i])
		}
		start = i + 1
	}
	return runs
}

func inAlphabet(c byte) bool {
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '/' && c <= '9') || c == '+'
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
