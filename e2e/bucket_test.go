//go:build e2e

package e2e

import (
	"bytes"
	"compress/lzw"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
	"github.com/etcdrescue/etcdrescue/internal/backup/record/recordtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
)

// bucketRig is an etcd from which a Secret has gone, a backup that has it, and an empty bucket.
type bucketRig struct {
	tool
	*rig.S3
	access *place.Access
	backup []byte
}

func newBucketRig(t *testing.T) *bucketRig {
	t.Parallel()
	b := &bucketRig{tool: tool{rig.StartEtcd(t, rig.EtcdOptions{}), t}, S3: rig.StartS3(t)}
	b.access = b.Access()
	b.tool.Env = append(b.tool.Env, b.Env()...)
	b.put("namespaces/default", "Namespace", "")
	b.put("secrets/default/db", "Secret", "")
	b.put("configmaps/default/later", "ConfigMap", "")
	var err error
	b.backup, err = os.ReadFile(b.snapshot())
	check(t, err)
	_, err = b.Client.Delete(t.Context(), "/registry/secrets/default/db")
	check(t, err)
	b.compactAll()
	return b
}

func (b *bucketRig) put(path, kind, more string) {
	_, namespace, _ := strings.Cut(filepath.Dir(path), "/")
	b.write("/registry/"+path, fmt.Appendf(nil, `{"apiVersion":"v1","kind":%q,"metadata":{"namespace":%q,"name":%q,"uid":%q}%s}`,
		kind, namespace, filepath.Base(path), path, more))
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(t, os.WriteFile(path, content, 0o600))
}

func (b *bucketRig) store(key string, content []byte) {
	local := filepath.Join(b.t.TempDir(), "object")
	check(b.t, os.WriteFile(local, content, 0o600))
	check(b.t, b.access.Upload(b.t.Context(), "s3://backups/"+key, local))
}

func TestOnceBucketsOfEachLayoutAreRead(t *testing.T) {
	b, keys := newBucketRig(t), t.TempDir()
	recipient, err := age.ParseX25519Recipient(newKey(t, keys))
	check(t, err)
	var packed bytes.Buffer
	packing := lzw.NewWriter(&packed, lzw.LSB, 8)
	_, err = packing.Write(b.backup)
	check(t, errors.Join(err, packing.Close()))
	zipped := packtest.Zip(t, packtest.Files{"backup/snapshot": b.backup})
	for layout, files := range map[string]map[string][]byte{
		"k3s":      {"etcd-snapshot-cp1-1700000000.zip": zipped, ".metadata/etcd-snapshot-cp1-1700000000.zip": []byte("{}")},
		"rke2":     {"on-demand-cp1-1700000000": b.backup},
		"rke1":     {"2026-01-02T03:04:05Z_etcd.zip": zipped},
		"talos":    {"prod-2026-01-02T03:04:05Z.snap.zst.age": packtest.Age(t, packtest.Zstd(t, b.backup), recipient)},
		"gardener": {"v2/Full-00000000-00000004-1700000000.Z.final": packed.Bytes()},
		"kops": {
			"backups/etcd/main/2026-01-02T03:04:05Z-000001/etcd.backup.gz":    packtest.Gzip(t, b.backup),
			"backups/etcd/main/2026-01-02T03:04:05Z-000001/_etcd_backup.meta": []byte("{}"),
			"backups/etcd/events/2026-01-02T03:04:06Z-000001/etcd.backup.gz":  packtest.Gzip(t, b.backup[:100]),
		},
	} {
		for key, content := range files {
			b.store(layout+"/"+key, content)
		}
		from := "s3://backups/" + layout + " --identity " + keys + "/key.txt"
		for command, text := range map[string]string{"undelete secret/db --dry-run --from ": "possibly stale", "snapshot verify ": "checksum ok", "snapshot list ": "snapshot"} {
			if output := b.says(0, command+from, text); strings.Contains(output, "warning") {
				t.Errorf("%s%s warns:\n%s", command, from, output)
			}
		}
	}
	const object = "s3://backups/rke2/on-demand-cp1-1700000000"
	b.says(0, "get secrets --snapshot "+object, "db")
	b.says(3, "diff "+object+" live", "db")
	b.says(0, "restore secret/db --dry-run --from "+object, "db")
	b.says(1, "get secrets --snapshot s3://backups/rke2", "it is a folder")
	b.change("undelete secret/db --from s3://backups/k3s")

	b.says(2, "snapshot save s3://backups/own/one.db", "every Secret in the clear")
	b.says(0, "snapshot save s3://backups/own/one.db --unsealed")
	b.says(1, "snapshot save s3://backups/own/one.db --unsealed", "already exists")
	b.says(0, "snapshot save s3://backups/own/two.db.age --recipient "+recipient.String())
	b.says(0, "snapshot verify s3://backups/own --identity "+keys+"/key.txt", "one.db", "two.db.age")
	b.says(1, "snapshot prune s3://backups/own", "holds no archive")
}

func TestOnceBucketsFailInWordsOfTheirOwn(t *testing.T) {
	b := newBucketRig(t)
	b.store("many/z.db", b.backup)
	for i := range 1100 {
		b.store(fmt.Sprintf("many/note-%04d.txt", i), []byte("note"))
	}
	b.says(0, "snapshot verify s3://backups/many", "z.db")
	fails := func(code int, line string, texts ...string) {
		t.Helper()
		output := b.paste(line, code)
		wantOutput(t, output, texts...)
		if strings.Contains(output, b.Settings.SecretKey) || strings.Contains(output, b.Settings.AccessKey) || strings.Contains(output, "hunter2") {
			t.Errorf("%s prints a credential:\n%s", line, output)
		}
	}
	const read = "etcdrescue get secrets --snapshot s3://backups/many/z.db"
	fails(1, "etcdrescue timeline --from s3://missing/x", "there is no such bucket")
	fails(1, "etcdrescue record --unsealed --to s3://missing/x", "there is no such bucket")
	fails(1, "etcdrescue timeline --from s3://backups/nothing", "s3://backups/nothing", "does not exist")
	fails(1, "AWS_SECRET_ACCESS_KEY=hunter2 "+read, "does not accept the credentials")
	fails(1, "AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY= "+read, "no credentials", "--s3-instance-role")
	fails(2, "etcdrescue timeline --from gs://backups/x", "gs:// is not supported")
	fails(2, "etcdrescue timeline --from s3://key:hunter2@backups/x", "only a bucket's name")
	config := filepath.Join(t.TempDir(), "config")
	writeFile(t, config, fmt.Appendf(nil, "[profile ops]\nendpoint_url = %s\nregion = us-east-1\naws_access_key_id = %s\naws_secret_access_key = %s\n",
		b.Settings.Endpoint, b.Settings.AccessKey, b.Settings.SecretKey))
	// The endpoint is also in the environment, so that a fault in reading the file cannot send the request elsewhere.
	b.paste("AWS_ACCESS_KEY_ID= AWS_SECRET_ACCESS_KEY= AWS_REGION= AWS_PROFILE=ops AWS_CONFIG_FILE="+config+" "+read, 0)

	b.Inject(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		rig.Refuse(w, r, http.StatusBadRequest, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>")
	})
	fails(1, read, "another region, eu-west-1", "AWS_REGION")
	onDownload := func(fault rig.Fault) {
		b.Inject(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/z.db") {
				fault(w, r, server)
			} else {
				server.ServeHTTP(w, r)
			}
		})
	}
	onDownload(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		rig.Refuse(w, r, http.StatusForbidden, "InvalidObjectState", "")
	})
	fails(1, read, "archive storage class", "restore it first")

	// Each transfer is throttled once, and then breaks off after a part.
	var requests atomic.Int32
	onDownload(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if requests.Add(1)%2 == 1 {
			rig.Refuse(w, r, http.StatusServiceUnavailable, "SlowDown", "")
			return
		}
		whole := httptest.NewRecorder()
		server.ServeHTTP(whole, r)
		for name, values := range whole.Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(whole.Code)
		_, _ = w.Write(whole.Body.Next(len(b.backup)/3 + 1))
	})
	if b.paste(read, 0); requests.Load() < 6 {
		t.Errorf("it took only %d requests", requests.Load())
	}
}

func TestOnceBucketsOfK3sAreDiscovered(t *testing.T) {
	b, root := newBucketRig(t), t.TempDir()
	b.store("snaps/etcd-snapshot-cp1-1700000000", b.backup)
	b.tool.Env = []string{"ETCDCTL_ENDPOINTS=", "ETCDRESCUE_HOST_ROOT=" + root}
	settings := map[string]string{
		"endpoint": strings.TrimPrefix(b.Settings.Endpoint, "http://"), "insecure": "true", "bucket": rig.Bucket, "folder": "snaps",
		"access-key": b.Settings.AccessKey, "secret-key": b.Settings.SecretKey,
	}
	inFile, inSecret := "", []string{}
	for name, value := range settings {
		inFile += fmt.Sprintf("etcd-s3-%s: %s\n", name, value)
		inSecret = append(inSecret, fmt.Sprintf(`"etcd-s3-%s":%q`, name, base64.StdEncoding.EncodeToString([]byte(value))))
	}
	b.put("secrets/kube-system/s3", "Secret", `,"data":{`+strings.Join(inSecret, ",")+"}")
	for _, config := range []string{inFile, "etcd-s3-config-secret: s3\n"} {
		writeFile(t, filepath.Join(root, "etc/rancher/k3s/config.yaml"), []byte("datastore-endpoint: "+b.URL+"\netcd-s3: true\n"+config))
		b.says(0, "undelete secret/db --dry-run", "the past is also read from s3://backups/snaps", "possibly stale")
		b.says(0, "status", "1 backup in s3://backups/snaps")
	}
}

func TestOnceBucketsThatAreDownOrForbidDeletes(t *testing.T) {
	b := newBucketRig(t)
	r := recordtest.New(t, "s3://backups/prod")
	r.Access, r.Pace.Spool = b.Access(), 4<<10
	allowWrites := func(w http.ResponseWriter, request *http.Request, server http.Handler) {
		if request.Method == http.MethodDelete {
			rig.Refuse(w, request, http.StatusForbidden, "AccessDenied", "")
		} else {
			server.ServeHTTP(w, request)
		}
	}
	writeUntil := func(text string) {
		b.Until("the recorder to say "+text, func() bool {
			for range 5 {
				b.put("configmaps/default/busy-"+time.Now().Format("150405.000000"), "ConfigMap", "")
				time.Sleep(r.Pace.Flush)
			}
			return r.HasSaid(text)
		})
	}
	b.Inject(allowWrites)
	r.Start(b.URL)
	writeUntil("may not list or delete")
	b.Inject(func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		rig.Refuse(w, request, http.StatusBadRequest, "Down", "")
	})
	writeUntil(record.ErrSpoolFull.Error())
	b.Inject(allowWrites)
	r.Await("takes files again")
	r.Await("going on from revision")
	r.Stop()
	b.says(0, "snapshot verify s3://backups/prod", fmt.Sprint("to ", b.get("any").Header.Revision, ", in"))
	b.says(3, "snapshot verify s3://backups/prod --max-age 1ms", "--max-age")
	b.Inject(nil)
	b.says(0, "snapshot prune s3://backups/prod", "Removed")
	b.says(0, "diff s3://backups/prod live")
}
