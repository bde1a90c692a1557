package discover

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// Bucket is where k3s or RKE2 puts its backups.
type Bucket struct {
	Name, Folder string
	Settings     place.Settings
}

// Place is its s3:// path.
func (b Bucket) Place() string { return place.Join("s3://"+b.Name, b.Folder) }

// FindBucket gives nil if a node has none. secret reads a Secret in kube-system, and gives nil if it cannot.
func FindBucket(machine Host, secret func(name string) map[string][]byte) *Bucket {
	h := machine.open()
	for _, program := range []string{"k3s", "rke2"} {
		var config map[string]json.RawMessage
		for _, name := range rancherConfigFiles(h, program) {
			h.decode(name, &config)
		}
		settings := map[string]string{}
		for name, value := range config {
			var text string
			if json.Unmarshal(value, &text) != nil {
				text = string(value)
			}
			settings[name] = text
		}
		if !isTrue(settings["etcd-s3"]) {
			continue
		}
		// As in k3s, the Secret counts only if the file has no settings of its own.
		if name := settings["etcd-s3-config-secret"]; name != "" && settings["etcd-s3-bucket"] == "" {
			for name, value := range secret(name) {
				settings[name] = string(value)
			}
		}
		if settings["etcd-s3-bucket"] != "" {
			return h.bucketOf(func(name string) string { return settings["etcd-s3-"+name] })
		}
	}
	return nil
}

func isTrue(text string) bool {
	value, _ := strconv.ParseBool(text)
	return value
}

func (h *host) bucketOf(setting func(string) string) *Bucket {
	scheme := "https://"
	if isTrue(setting("insecure")) {
		scheme = "http://"
	}
	return &Bucket{Name: setting("bucket"), Folder: setting("folder"), Settings: place.Settings{
		Endpoint: scheme + cmp.Or(setting("endpoint"), "s3.amazonaws.com"), Region: cmp.Or(setting("region"), "us-east-1"),
		AccessKey: setting("access-key"), SecretKey: setting("secret-key"), SessionToken: setting("session-token"),
		CA: h.certificates(setting("endpoint-ca")), SkipVerify: isTrue(setting("skip-ssl-verify")),
		Proxy: setting("proxy"), Lookup: setting("bucket-lookup-type"),
	}}
}

// certificates takes what k3s does: PEM, that in base64, or a file's path.
func (h *host) certificates(setting string) []byte {
	if setting == "" || strings.Contains(setting, "-----BEGIN") {
		return []byte(setting)
	}
	if content, found := h.read(setting); found {
		return content
	}
	content, _ := base64.StdEncoding.DecodeString(setting) // the client refuses what is no PEM
	return content
}
