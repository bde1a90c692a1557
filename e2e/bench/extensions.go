//go:build linux

package main

import (
	"context"
	"crypto/aes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensions "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// At the full size there are 500 CRDs with 50,000 objects, or 100,000 Secrets.
const (
	podsPerDefinition    = 300
	objectsPerDefinition = 100
	// sections gives a schema about 1,300 fields, as one that embeds a pod template has.
	sections = 60
)

// customResources scans a cluster of operators, in which one object has a field of the wrong type.
func (b *bench) customResources(ctx context.Context, pods int) ([]line, error) {
	db, err := b.generate(ctx, "custom", pods, database.addCustomResources)
	if err != nil {
		return nil, err
	}
	own, released, baseline := b.scan(db), command{}, "-released was not given"
	own.check = wantsFinding("field-mistyped", "/registry/"+groupOf(0)+"/widgets/default/mistyped")
	if b.released != "" {
		released, baseline = b.scan(db), "the last release"
		released.args[0] = b.released
	}
	l, err := b.inTurn(ctx, timing("scan of custom resources", baseline, 0.5), own, released)
	return []line{l}, err
}

// encryptedSecrets scans Secrets under aescbc, of which one is stuck: only a scan that decrypts them can tell.
func (b *bench) encryptedSecrets(ctx context.Context, pods int) ([]line, error) {
	db, err := b.generate(ctx, "encrypted", pods, database.addEncryptedSecrets)
	config := filepath.Join(b.dir, "encryption.yaml")
	if err = errors.Join(err, os.WriteFile(config, fmt.Appendf(nil, `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: key1, secret: %q}]}}, {identity: {}}]}]`,
		base64.StdEncoding.EncodeToString(throwawayKey)), 0o600)); err != nil {
		return nil, err
	}
	return b.againstStatus("scan of encrypted Secrets", 0, func(db database) command {
		c := b.scan(db)
		c.args, c.check = append(c.args, "--encryption-config", config), wantsFinding("finalizer-stuck", "/registry/secrets/default/stuck")
		return c
	})(ctx, db)
}

// wantsFinding is checkFindings, with one more problem.
func wantsFinding(check, key string) func(io.Reader) error {
	return func(output io.Reader) error {
		text, err := io.ReadAll(output)
		var got struct{ Findings []struct{ Check, Key string } }
		if err = errors.Join(err, json.Unmarshal(text, &got)); err != nil {
			return err
		}
		if !slices.Contains(got.Findings, struct{ Check, Key string }{check, key}) {
			return fmt.Errorf("it misses %s on %s", check, key)
		}
		return checkFindings(strings.NewReader(string(text)))
	}
}

func groupOf(i int) string { return fmt.Sprintf("operator-%03d.example.com", i) }

func (h *history) putJSON(key string, object any) {
	data, err := json.Marshal(object)
	h.err = errors.Join(h.err, err)
	h.putValue(key, data)
}

func (db database) addCustomResources(h *history, _ time.Time) {
	for i := range objectsPerDefinition {
		h.putNamespace(appAt(i * podsPerNamespace / podsPerApp).namespace)
	}
	for i := range db.pods / podsPerDefinition {
		group := groupOf(i)
		h.putJSON(registry.DefaultPrefix+"/apiextensions.k8s.io/customresourcedefinitions/widgets."+group, definition(group))
		for j := range objectsPerDefinition {
			h.putWidget(group, appAt(j*podsPerNamespace/podsPerApp).namespace, "main", j)
		}
	}
	h.putWidget(groupOf(0), "default", "mistyped", "three")
}

// definition is stored as v1beta1, as the API server stores it.
func definition(group string) *apiextensions.CustomResourceDefinition {
	type fields = map[string]apiextensions.JSONSchemaProps
	description := strings.Repeat("What this field of "+group+" is for. ", 3)
	leaf := func(kind string) apiextensions.JSONSchemaProps {
		return apiextensions.JSONSchemaProps{Type: kind, Description: description}
	}
	object := func(properties fields) apiextensions.JSONSchemaProps {
		return apiextensions.JSONSchemaProps{Type: "object", Description: description, Properties: properties}
	}
	list := func(item apiextensions.JSONSchemaProps) apiextensions.JSONSchemaProps {
		return apiextensions.JSONSchemaProps{Type: "array", Description: description, Items: &apiextensions.JSONSchemaPropsOrArray{Schema: &item}}
	}
	reference := object(fields{"name": leaf("string"), "key": leaf("string"), "optional": leaf("boolean")})
	spec := fields{"replicas": leaf("integer")}
	for i := range sections {
		spec[fmt.Sprint("section", i)] = object(fields{
			"image": leaf("string"), "args": list(leaf("string")), "port": leaf("integer"),
			"env": list(object(fields{"name": leaf("string"), "value": leaf("string"), "valueFrom": object(fields{"secret": reference, "configMap": reference, "field": reference})})),
		})
	}
	return &apiextensions.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apiextensions.k8s.io/v1beta1", Kind: "CustomResourceDefinition"},
		ObjectMeta: metadata("CustomResourceDefinition", "", "widgets."+group, 12),
		Spec: apiextensions.CustomResourceDefinitionSpec{
			Group: group, Scope: apiextensions.NamespaceScoped, Names: apiextensions.CustomResourceDefinitionNames{Plural: "widgets", Kind: "Widget"},
			Versions:   []apiextensions.CustomResourceDefinitionVersion{{Name: "v1", Served: true, Storage: true}},
			Validation: &apiextensions.CustomResourceValidation{OpenAPIV3Schema: new(object(fields{"spec": object(spec)}))},
		},
		Status: apiextensions.CustomResourceDefinitionStatus{
			StoredVersions: []string{"v1"},
			Conditions:     []apiextensions.CustomResourceDefinitionCondition{{Type: apiextensions.Established, Status: "True", LastTransitionTime: created}},
		},
	}
}

func (h *history) putWidget(group, namespace, name string, replicas any) {
	spec := map[string]any{"replicas": replicas}
	// Objects of one kind differ in which sections they have.
	for i := range 6 {
		spec[fmt.Sprint("section", (i*7+int(h.revision)%10)%sections)] = map[string]any{
			"image": "registry.example/" + namespace + ":1", "args": []string{"--listen", ":8080", "--verbose"}, "port": 8080,
			"env": []map[string]any{{"name": "REGION", "value": "north"}, {"name": "TOKEN", "valueFrom": map[string]any{"secret": map[string]string{"name": name, "key": "token"}}}},
		}
	}
	h.putJSON(registry.DefaultPrefix+"/"+group+"/widgets/"+namespace+"/"+name,
		map[string]any{"apiVersion": group + "/v1", "kind": "Widget", "metadata": metadata(group, namespace, name, 40), "spec": spec})
}

var throwawayKey = []byte(strings.Repeat("k", 32))

func (db database) addEncryptedSecrets(h *history, _ time.Time) {
	block, err := aes.NewCipher(throwawayKey)
	if h.err = errors.Join(h.err, err); err != nil {
		return
	}
	put := func(meta metav1.ObjectMeta) {
		secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"tls.crt": make([]byte, 3000), "tls.key": make([]byte, 1700)}}
		plain, err := encode("v1", "Secret", secret)
		sealed, sealErr := aestransformer.NewCBCTransformer(block).TransformToStorage(h.ctx, plain, value.DefaultContext(nil))
		h.err = errors.Join(h.err, err, sealErr)
		h.putValue(keyOf("secrets", secret), append([]byte("k8s:enc:aescbc:v1:key1:"), sealed...))
	}
	const perNamespace = 100
	for i := range db.pods * 2 / 3 {
		namespace := appAt(i / perNamespace * podsPerNamespace / podsPerApp).namespace
		if i%perNamespace == 0 {
			h.putNamespace(namespace)
		}
		put(metadata("Secret", namespace, fmt.Sprint("certificate-", i), 4))
	}
	stuck := metadata("Secret", "default", "stuck", 4)
	stuck.DeletionTimestamp, stuck.Finalizers = &created, []string{"example.com/gone"}
	put(stuck)
}
