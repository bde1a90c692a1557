package atrest_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest/kmstest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

const (
	header    = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	identity  = "{identity: {}}"
	secretKey = "/registry/secrets/shop/token"
)

var plain = []byte(`{"apiVersion":"v1","kind":"Secret","metadata":{"name":"token","namespace":"shop"}}`)

func secret(seed string) string {
	return base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%32s", seed))
}

// provider has one key, whose secret follows from its name.
func provider(kind, name string) string { return providerWith(kind, name, secret(name)) }

func providerWith(kind, name, secret string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %q}]}}", kind, name, secret)
}

func rule(resource string, providers ...string) string {
	return fmt.Sprintf("- resources: [%q]\n  providers: [%s]\n", resource, strings.Join(providers, ", "))
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "encryption.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// load takes the rules of each file.
func load(t *testing.T, files ...string) *atrest.Keyring {
	t.Helper()
	var paths []string
	for _, rules := range files {
		paths = append(paths, write(t, header+rules))
	}
	ring, err := atrest.Load(paths...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ring.Close() })
	return ring
}

func sealed(t *testing.T, cipher registry.Cipher, key string) []byte {
	t.Helper()
	stored, err := cipher.Seal(t.Context(), registry.Secrets, key, plain)
	if err != nil {
		t.Fatal(err)
	}
	return stored
}

func wantOpens(t *testing.T, cipher registry.Cipher, stored []byte) {
	t.Helper()
	if got, err := cipher.Open(t.Context(), registry.Secrets, secretKey, stored); err != nil || !bytes.Equal(got, plain) {
		t.Fatalf("opened %q, %v", got, err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestOpensWhatAnAPIServerWrote(t *testing.T) {
	const fixture = "../../../e2e/testdata/encrypted-1.34"
	ring, err := atrest.Load(fixture + ".encryption.json")
	if err != nil {
		t.Fatal(err)
	}
	store, err := registry.Open(t.Context(), etcdtest.Open(t, etcdtest.Gunzip(t, fixture+".db.gz")), registry.Options{Cipher: ring})
	if err != nil {
		t.Fatal(err)
	}
	kinds := map[string]string{}
	err = store.Walk(t.Context(), etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		provider, _, encrypted := registry.EncryptedWith(kv.Value)
		if !encrypted {
			return nil
		}
		value, err := store.Read(t.Context(), kv)
		kinds[provider] = value.Kind
		return errors.Join(err, second(value.Typed()))
	})
	if want := map[string]string{"aescbc": "Secret", "aesgcm": "ConfigMap", "secretbox": "Deployment"}; err != nil || !maps.Equal(kinds, want) {
		t.Fatalf("got %v, %v", kinds, err)
	}
}

func second[T any](_ T, err error) error { return err }

func TestRotationWritesWithTheFirstKeyAndReadsWithAll(t *testing.T) {
	for _, kind := range []string{"aescbc", "aesgcm", "secretbox"} {
		old := sealed(t, load(t, rule("secrets", provider(kind, "old"))), secretKey)
		rotated := load(t, rule("secrets", provider(kind, "new"), identity, provider(kind, "old")))
		wantOpens(t, rotated, old)
		fresh := sealed(t, rotated, secretKey)
		if !bytes.HasPrefix(fresh, []byte("k8s:enc:"+kind+":v1:new:")) || bytes.Contains(fresh, []byte("token")) {
			t.Fatalf("%s stored %q", kind, fresh)
		}
		retired := load(t, rule("secrets", provider(kind, "new")))
		wantOpens(t, retired, fresh)
		wantError(t, second(retired.Open(t.Context(), registry.Secrets, secretKey, old)), "no such key")
		for cut := range len(fresh) {
			if _, err := retired.Open(t.Context(), registry.Secrets, secretKey, fresh[:cut]); err == nil && kind != "aescbc" {
				t.Fatalf("%s opened the first %d bytes", kind, cut)
			}
		}
	}
}

// About one value in 256 passes the padding check under a wrong key.
func TestAWrongCBCKeyOfTheSameNameIsPassedOver(t *testing.T) {
	right, wrong := provider("aescbc", "key"), providerWith("aescbc", "key", secret("another"))
	writer, both, mistaken := load(t, rule("secrets", right)), load(t, rule("secrets", wrong, right)), load(t, rule("secrets", wrong))
	for range 3000 {
		stored := sealed(t, writer, secretKey)
		wantOpens(t, both, stored)
		wantError(t, second(mistaken.Open(t.Context(), registry.Secrets, secretKey, stored)), "not the one that encrypted it")
	}
}

func TestRulesApplyAsInTheAPIServer(t *testing.T) {
	ring := load(t, rule("events", identity)+rule("deployments.apps", provider("aesgcm", "exact"))+rule("novelties.future.k8s.io", provider("aesgcm", "future"))+
		rule("*.apps", provider("aesgcm", "apps"))+rule("*.", provider("aesgcm", "core"))+rule("*.*", provider("aesgcm", "all")))
	for resource, want := range map[registry.Resource]string{
		registry.Events: "", "deployments.apps": "exact", "statefulsets.apps": "apps", registry.Pods: "core",
		"clusters.db.example.com": "all", "novelties": "future",
	} {
		stored, err := ring.Seal(t.Context(), resource, secretKey, plain)
		if _, name, _ := registry.EncryptedWith(stored); err != nil || name != want {
			t.Errorf("%s was sealed with %q, want %q: %v", resource, name, want, err)
		}
	}
	secretsOnly := load(t, rule("secrets", provider("aescbc", "key")))
	wantError(t, second(secretsOnly.Open(t.Context(), registry.ConfigMaps, secretKey, sealed(t, secretsOnly, secretKey))), "no rule for configmaps")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	rules := rule("secrets", provider("aescbc", "key"))
	clean, stored := header+rules, sealed(t, load(t, rules), secretKey)
	json := `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [{"resources": ["secrets"],
		"providers": [{"aescbc": {"keys": [{"name": "key", "secret": "` + secret("key") + `"}]}}]}]}`
	for name, test := range map[string]struct{ content, warning string }{
		"CRLF":              {content: strings.ReplaceAll(clean, "\n", "\r\n")},
		"BOM":               {content: "\ufeff" + clean},
		"comments":          {content: "# keys\n---\n" + strings.ReplaceAll(clean, "\n", " # why\n") + "---\n# the end\n"},
		"JSON":              {content: json},
		"JSON with a BOM":   {content: "\ufeff" + json},
		"the oldest kind":   {content: "apiVersion: v1\nkind: EncryptionConfig\nresources:\n" + rules},
		"several documents": {clean + "---\n" + header + rule("secrets", provider("aescbc", "ignored")), "first YAML document"},
		"an unknown field":  {clean + "owner: platform\n", `unknown field "owner"`},
	} {
		t.Run(name, func(t *testing.T) {
			ring, err := atrest.Load(write(t, test.content))
			if err != nil {
				t.Fatal(err)
			}
			wantOpens(t, ring, stored)
			if got := strings.Join(ring.Warnings(), "\n"); !strings.Contains(got, test.warning) || (got == "") != (test.warning == "") {
				t.Fatalf("warnings: %q", got)
			}
		})
	}
}

func TestBadFilesNameTheCauseAndNeverTheKey(t *testing.T) {
	key := secret("key")
	good := provider("aescbc", "key")
	for want, content := range map[string]string{
		"is empty":            "\n",
		"needs `apiVersion":   "resources:\n" + rule("secrets", good),
		"its first document":  "apiVersion: v1\nkind: Pod\n---\n" + header + rule("secrets", good),
		"cannot be parsed":    header + "- resources: [secrets\n  providers: " + good,
		"value hidden":        header + "- {? [" + key + "] : x}",
		"lists no resources":  header,
		"needs both":          header + rule("secrets"),
		"exactly one of":      header + rule("secrets", "{identity: }"),
		"is not base64":       header + rule("secrets", providerWith("aescbc", "key", key+"!")),
		"has 30 bytes":        header + rule("secrets", providerWith("secretbox", "key", key[:40])),
		"masked":              header + rule("*.*", good) + rule("secrets", good),
		"no valid wildcard":   header + rule("*", good),
		"needs an endpoint":   header + rule("secrets", "{kms: {apiVersion: v2, name: vault, endpoint: /run/kms.sock}}"),
		"neither v1 nor v2":   header + rule("secrets", "{kms: {apiVersion: v3, name: vault}}"),
		"too large to be one": strings.Repeat("#", 5<<20),
		"aescbc has no keys":  header + rule("secrets", "{aescbc: {}}"),
		"keys[0] has no name": header + rule("secrets", "{aescbc: {keys: [{secret: "+key+"}]}}"),
		"unmarshal string":    header + rule("secrets", "{aescbc: {keys: "+key+"}}"),
	} {
		_, err := atrest.Load(write(t, content))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key[:12]) {
			t.Errorf("want %q and no key, got: %v", want, err)
		}
	}
}

func TestKMSIsDialledOnlyWhenAValueNeedsIt(t *testing.T) {
	plugin := kmstest.Start(t)
	rules := rule("secrets", fmt.Sprintf("{kms: {apiVersion: v2, name: vault, timeout: 1m, endpoint: %q}}", plugin.Endpoint), provider("aescbc", "old"))
	stored := sealed(t, load(t, rules), secretKey)
	if !bytes.HasPrefix(stored, []byte("k8s:enc:kms:v2:vault:")) {
		t.Fatalf("stored %q", stored)
	}

	reader, before := load(t, rules), plugin.Decrypts.Load()
	wantOpens(t, reader, stored)
	wantOpens(t, reader, stored)
	wantError(t, second(reader.Open(t.Context(), registry.Secrets, secretKey+"-moved", stored)), "authentication failed")
	plugin.Forget()
	refused := load(t, rules)
	for range 3 {
		wantError(t, second(refused.Open(t.Context(), registry.Secrets, secretKey, stored)), "refused: no such data key")
	}
	if calls := plugin.Decrypts.Load() - before; calls != 2 {
		t.Fatalf("the plugin was asked %d times, want once by each keyring", calls)
	}

	plugin.Stop()
	without := load(t, rules)
	wantOpens(t, without, sealed(t, load(t, rule("secrets", provider("aescbc", "old"))), secretKey))
	wantError(t, second(without.Open(t.Context(), registry.Secrets, secretKey, stored)), "does not answer")
	wantError(t, second(without.Seal(t.Context(), registry.Secrets, secretKey, plain)), "does not answer")

	v1 := load(t, rule("secrets", "{kms: {name: legacy, endpoint: \""+plugin.Endpoint+"\"}}"))
	wantError(t, second(v1.Seal(t.Context(), registry.Secrets, secretKey, plain)), "KMS v1 is not supported")
}

func TestNeverSealsWithAKeyThatTheClusterHasLeftBehind(t *testing.T) {
	older, newer := provider("aesgcm", "old"), provider("aesgcm", "new")
	// Each stored value is written by one provider, oldest first.
	const damaged, halved = "damaged", "halved"
	for name, test := range map[string]struct {
		stored []string
		files  []string
		// want is the name of the key that seals; "-" is a refusal.
		want string
	}{
		"an empty cluster":            {nil, []string{rule("secrets", newer)}, "new"},
		"a rotation under way":        {[]string{older}, []string{rule("secrets", newer, older)}, "new"},
		"encryption just turned on":   {[]string{identity}, []string{rule("secrets", newer, identity)}, "new"},
		"a file from before rotation": {[]string{older, newer}, []string{rule("secrets", older, identity)}, "-"},
		"the old file given first":    {[]string{newer}, []string{rule("secrets", older), rule("secrets", newer)}, "new"},
		"a key made anew":             {[]string{providerWith("aesgcm", "new", secret("another"))}, []string{rule("secrets", newer)}, "-"},
		"a file without the resource": {[]string{newer}, []string{rule("configmaps", newer)}, "-"},
		"encryption turned off":       {[]string{older, identity}, []string{rule("secrets", older)}, "-"},
		"one damaged value":           {[]string{newer, damaged}, []string{rule("secrets", newer)}, "new"},
		"one halved value":            {[]string{newer, halved}, []string{rule("secrets", newer)}, "new"},
	} {
		t.Run(name, func(t *testing.T) {
			var events []etcdstore.Event
			for i, by := range test.stored {
				kv := etcdstore.KeyValue{Key: fmt.Sprintf("%s-%d", secretKey, 9-i), ModRevision: int64(i + 1)}
				switch by {
				case damaged:
					kv.Value = []byte("k8s:enc:aesgcm:v1:new:?")
				case halved:
					kv.Value = []byte("k8s:e")
				default:
					kv.Value = sealed(t, load(t, rule("secrets", by)), kv.Key)
				}
				events = append(events, etcdstore.Event{KeyValue: kv})
			}
			store, err := registry.Open(t.Context(), etcdstore.FileOf(events, 9, 0, etcdstore.Status{}), registry.Options{})
			if err != nil {
				t.Fatal(err)
			}
			stored, err := load(t, test.files...).ForCluster().SealIn(t.Context(), store, registry.Secrets, secretKey, plain)
			_, got, _ := registry.EncryptedWith(stored)
			if errors.Is(err, atrest.ErrNotInUse) {
				got = "-"
			}
			if got != test.want {
				t.Fatalf("sealed with %q, want %q: %v", got, test.want, err)
			}
		})
	}
}
