//go:build e2e

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest/kmstest"
)

// confidential is in every encrypted object, and must never be found outside etcdrescue's output.
const confidential = "correct-horse-battery-staple"

// sealedKind is a resource with a provider of its own.
type sealedKind struct {
	rule, provider string
	// since is the first minor version of Kubernetes that has the provider or the rule.
	since                  int
	resource, prefix, body string
}

func encryptionKey(name string) string {
	sum := sha256.Sum256([]byte(name))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func localProvider(provider, key string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %q}]}}", provider, key, encryptionKey(key))
}

func sealedKinds(kmsEndpoint string) []sealedKind {
	const template = `"template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}`
	return []sealedKind{
		{"secrets", localProvider("aescbc", "first"), 0, "secrets", "aescbc:v1:first", `"apiVersion": "v1", "kind": "Secret", "data": {"a": "Yg=="}`},
		{"configmaps", localProvider("aesgcm", "first"), 0, "configmaps", "aesgcm:v1:first", `"apiVersion": "v1", "kind": "ConfigMap"`},
		{"serviceaccounts", localProvider("secretbox", "first"), 0, "serviceaccounts", "secretbox:v1:first", `"apiVersion": "v1", "kind": "ServiceAccount"`},
		{"podtemplates", fmt.Sprintf("{kms: {apiVersion: v2, name: vault, timeout: 1m, endpoint: %q}}", kmsEndpoint), 27, "podtemplates", "kms:v2:vault",
			`"apiVersion": "v1", "kind": "PodTemplate", ` + template},
		{"*.apps", localProvider("aesgcm", "wild"), 27, "deployments", "aesgcm:v1:wild",
			`"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"selector": {"matchLabels": {"a": "b"}}, ` + template + "}"},
	}
}

func (k sealedKind) create(c *rig.Cluster, name string) {
	c.Apply(fmt.Sprintf(`{%s, "metadata": {"namespace": "vault", "name": %q, "annotations": {"note": %q}}}`, k.body, name, confidential))
}

// writeEncryption saves the file as Notepad would, with a second document that neither reader may heed.
func writeEncryption(t *testing.T, kinds []sealedKind, secretsProvider string) string {
	t.Helper()
	const header = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"
	text := "\ufeff# Keys at rest\n" + header
	for _, kind := range kinds {
		if kind.rule == "secrets" {
			kind.provider = secretsProvider
		}
		text += fmt.Sprintf("- resources: [%q] # one each\n  providers: [%s, {identity: {}}]\n", kind.rule, kind.provider)
	}
	text += "---\n" + header + "- {resources: [namespaces], providers: [" + localProvider("aescbc", "ignored") + "]}\n"
	path := filepath.Join(t.TempDir(), "encryption.yaml")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "\n", "\r\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func wantSealed(t *testing.T, c *rig.Cluster, key, prefix string) {
	t.Helper()
	if stored := c.Dump()[key]; !bytes.HasPrefix(stored, []byte("k8s:enc:"+prefix+":")) {
		t.Fatalf("%s is stored as %.40q, want %s", key, stored, prefix)
	}
}

// TestEncryptionAtRest's steps follow one cluster through a rotation to the loss of its key.
func TestEncryptionAtRest(t *testing.T) {
	plugin := kmstest.Start(t)
	cluster := rig.Start(t, rig.Options{NoControllers: true})
	var kinds []sealedKind
	for _, kind := range sealedKinds(plugin.Endpoint) {
		if cluster.Minor() >= kind.since {
			kinds = append(kinds, kind)
		}
	}
	secrets := kinds[0]
	first := writeEncryption(t, kinds, secrets.provider)
	second := writeEncryption(t, kinds, localProvider("aesgcm", "second"))
	third := writeEncryption(t, kinds, localProvider("secretbox", "third"))
	const change = " -n vault --yes --reason test --encryption-config "

	cluster.StopAPI()
	cluster.StartAPI("--encryption-provider-config=" + first)
	cluster.Kubectl("create", "namespace", "vault")
	for _, kind := range kinds {
		kind.create(cluster, "item")
	}
	snapshot := filepath.Join(t.TempDir(), "before.db")
	cluster.Save(snapshot)

	for _, kind := range kinds {
		t.Run(kind.prefix, func(t *testing.T) {
			c := cluster.With(t)
			u := tool{c.Etcd, t}
			key, target := c.Key(kind.resource, "vault", "item"), kind.resource+"/item"
			wantSealed(t, c, key, kind.prefix)
			wantGetAsKubectl(t, c, target+" -n vault", "--encryption-config "+first)

			c.Kubectl("delete", target, "-n", "vault")
			u.says(0, "restore "+target+" --from "+snapshot+change+first)
			u.says(0, "edit "+target+" --patch 'metadata: {annotations: {more: "+confidential+"-again}}'"+change+first)
			wantSealed(t, c, key, kind.prefix)
			wantOutput(t, c.Kubectl("get", target, "-n", "vault", "-o", "json"), confidential+`"`, confidential+"-again")
		})
	}

	t.Run("a restore from before a rotation", func(t *testing.T) {
		c := cluster.With(t)
		u := tool{c.Etcd, t}
		c.Kubectl("delete", "secret/item", "-n", "vault")
		c.StopAPI()
		c.StartAPI("--encryption-provider-config=" + second)
		secrets.create(c, "later")
		secrets.create(c, "last")

		restore := "restore secret/item --from " + snapshot + change
		for _, keys := range []string{first, second} {
			output, code := u.shell("etcdrescue " + restore + keys)
			if _, written := c.Dump()[c.Key("secrets/vault/item")]; written || (code != 1 && code != 4) {
				t.Fatalf("with one of the two files: exit code %d, written %t\n%s", code, written, output)
			}
		}
		u.says(0, restore+first+" --encryption-config "+second)
		wantSealed(t, c, c.Key("secrets/vault/item"), "aesgcm:v1:second")
		wantOutput(t, c.Kubectl("get", "secret/item", "-n", "vault", "-o", "json"), confidential)
	})

	t.Run("a lost key", func(t *testing.T) {
		c := cluster.With(t)
		u := tool{c.Etcd, t}
		c.StopAPI()
		c.StartAPINoWait("--encryption-provider-config=" + third)
		c.Until("the API server to fail on Secrets", func() bool {
			_, err := c.TryKubectl("get", "secret/later", "-n", "vault")
			return err != nil && strings.Contains(err.Error(), "Internal error")
		})
		if c.APIReady() {
			t.Fatal("the API server is ready without its key")
		}
		want := rig.Findings{}
		for _, name := range []string{"item", "later", "last"} {
			want[c.Key("secrets/vault", name)] = "value-locked"
		}
		if diff := cmp.Diff(want, u.problems("--encryption-config "+third)); diff != "" {
			t.Fatal(diff)
		}
		// The very commands that scan prints after the search for the key: the first removes one Secret, and the second the rest.
		for i, fix := range u.finds("value-locked", c.Key("secrets/vault/item"), "--encryption-config "+third).Fixes[1:] {
			u.paste(fix.Command+" --yes", 0)
			if left := strings.Count(c.Ctl("get", "--prefix", "--keys-only", c.Key("secrets")), "/vault/"); left != []int{2, 0}[i] {
				t.Fatalf("%d Secrets are left after %s", left, fix.Command)
			}
		}
		c.Until("the API server to be ready", c.APIReady)
		u.says(0, "scan --encryption-config "+third)

		// The key turns up.
		c.StopAPI()
		u.says(0, "undo last --yes --reason test --encryption-config "+second)
		c.StartAPI("--encryption-provider-config=" + second)
		wantOutput(t, c.Kubectl("get", "secret/later", "-n", "vault", "-o", "json"), confidential)
	})

	t.Run("nothing readable in the state folder", func(t *testing.T) {
		state, _ := cluster.With(t).Shell(`printf %s "$ETCDRESCUE_STATE_DIR"`)
		secret := []string{confidential}
		for _, name := range []string{"first", "wild", "second", "third"} {
			raw := sha256.Sum256([]byte(name))
			secret = append(secret, encryptionKey(name), string(raw[:]))
		}
		wantNothingReadable(t, state, secret...)
	})
}

// wantNothingReadable also looks for each text inside base64, at each of the three alignments.
func wantNothingReadable(t *testing.T, folder string, texts ...string) {
	t.Helper()
	var forms []string
	for _, text := range texts {
		forms = append(forms, text)
		for offset := range 3 {
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(text[offset:offset+18])))
		}
	}
	files := 0
	err := filepath.WalkDir(folder, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		files++
		content, err := os.ReadFile(path)
		for _, form := range forms {
			if bytes.Contains(content, []byte(form)) {
				t.Errorf("%s holds %q", path, form)
			}
		}
		return err
	})
	if err != nil || files == 0 {
		t.Fatalf("read %d files: %v", files, err)
	}
}
