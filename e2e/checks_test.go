//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

const definitions = "apiextensions.k8s.io/customresourcedefinitions"

// TestPrintedFixesWork stages each incident, runs a command that scan printed, and sees the finding clear.
// node-unreachable is in TestDelete, space-low in TestOutOfSpace and value-locked in TestEncryptionAtRest.
func TestPrintedFixesWork(t *testing.T) {
	cluster := workingCluster(t)

	scenario(t, cluster, "finalizer-stuck", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.OperatorGone("billing", rig.CRD{Group: "billing.example.com", Plural: "ledgers", Kind: "Ledger"})
		u.finds("namespace-stuck", c.Key("namespaces/billing"))
		u.says(3, "explain ns/billing --stuck-after 0s", "├─ ledgers.billing.example.com/main -n billing", `was set by "rig"`)
		u.fixes("finalizer-stuck", c.Key("services/specs/billing/edge"), "kubectl patch")
		u.fixes("finalizer-stuck", c.Key("billing.example.com/ledgers/billing/main"), "remove-finalizer")
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "billing") })
	})

	scenario(t, cluster, "namespace-stuck", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "held"}, "spec": {"finalizers": ["example.com/gone"]}}`)
		c.Kubectl("delete", "ns", "held", "--wait=false")
		c.Until("the purge", func() bool {
			return len(u.keysOf("held")) == 1 && field(c, "ns held", "{.spec.finalizers[*]}") == "example.com/gone"
		})
		u.fixes("namespace-stuck", c.Key("namespaces/held"), "/finalize")
	})

	for i, fix := range []string{"kubectl create namespace", "etcdrescue restore"} {
		scenario(t, cluster, "namespace-orphaned by "+fix, func(_ *testing.T, c *rig.Cluster, u tool) {
			name := fmt.Sprintf("old-team-%d", i)
			c.BareKeyDelete(name, "node-a")
			u.fixes("namespace-orphaned", c.Key("namespaces", name), fix)
			c.Kubectl("label", "configmap", "app", "-n", name, "usable=yes")
		})
	}

	scenario(t, cluster, "pod-orphaned", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.BareKeyDelete("left", "node-a")
		u.refuses("node-alive", "delete ns/left")
		u.fixes("pod-orphaned", c.Key("pods/left/worker"), "etcdrescue delete")
		u.fixes("namespace-orphaned", c.Key("namespaces/left"), "etcdrescue delete")
	})

	scenario(t, cluster, "pod-stuck", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.BusyMount("logs", "node-a")
		u.finds("pod-stuck", c.Key("pods/logs/writer"))
		u.says(3, "explain pod/writer -n logs --stuck-after 0s", "cannot unmount a busy volume")
		u.fixes("pod-stuck", c.Key("pods/logs/writer"), "--force")
	})

	scenario(t, cluster, "volume-stuck", func(t *testing.T, c *rig.Cluster, u tool) {
		c.VolumeDeletedByMistake("photos", "node-a")
		// A string in field 999, as a later Kubernetes might store, goes at the end of the object inside the envelope.
		key, future := c.Key("persistentvolumes/pv-photos-media"), []byte("\xba\x3e\x0bfrom-future")
		u.write(key, appendToObject(t, u.Dump()[key], future))
		u.fixes("volume-stuck", key, "cancel-delete")
		wantField(t, c, "pv pv-photos-media", "{.status.phase}{.metadata.deletionTimestamp}", "Bound")
		if !bytes.Contains(u.Dump()[key], future) {
			t.Fatal("the unknown field was dropped")
		}
		u.says(4, "edit pv/pv-photos-media --patch '{metadata: {labels: {a: b}}}'"+confirmed, "does not know")
	})

	scenario(t, cluster, "binding-broken", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("media")
		c.AddVolume("media", "films", "pv-films", corev1.PersistentVolumeReclaimDelete)
		u.write(c.Key("persistentvolumes/pv-films"), nil)
		u.fixes("binding-broken", c.Key("persistentvolumeclaims/media/films"), "etcdrescue restore")
		wantField(t, c, "pv pv-films", "{.spec.persistentVolumeReclaimPolicy}", "Retain")
		c.Until("the claim to bind again", func() bool { return field(c, "pvc films -n media", "{.status.phase}") == "Bound" })
	})

	scenario(t, cluster, "attachment-stuck", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "stale"},
			"spec": {"attacher": "disk.csi.example", "nodeName": "node-a", "source": {"persistentVolumeName": "long-gone"}}}`)
		u.fixes("attachment-stuck", c.Key("volumeattachments/stale"), "kubectl delete")
	})

	scenario(t, cluster, "owner-missing", func(t *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "stray", "namespace": "default",
			"ownerReferences": [{"apiVersion": "gone.example.com/v1", "kind": "Ghost", "name": "g", "uid": "1"}]}}`)
		u.fixes("owner-missing", c.Key("configmaps/default/stray"), "kubectl patch")
		wantField(t, c, "cm stray", "{.metadata.name}{.metadata.ownerReferences}", "stray")
	})

	scenario(t, cluster, "crd-stuck", func(t *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "mq.example.com", Plural: "queues", Kind: "Queue"}
		c.AddCRD(d)
		c.AddCustomResource(d, "default", "jobs", "mq.example.com/drain")
		c.Kubectl("delete", "crd", d.Name(), "--wait=false")
		u.finds("finalizer-stuck", c.Key("mq.example.com/queues/default/jobs"))
		u.fixes("crd-stuck", c.Key(definitions, d.Name()), "cancel-delete")
		wantField(t, c, "queues jobs", "{.metadata.name}{.metadata.deletionTimestamp}", "jobs")
		c.AddCustomResource(d, "default", "accepted-again")
		c.Kubectl("delete", "crd", d.Name(), "--wait=false")
		u.fixes("crd-stuck", c.Key(definitions, d.Name()), "etcdrescue delete")
		if left := u.keysOf("mq.example.com"); len(left) > 0 {
			t.Fatalf("keys are left: %v", left)
		}
	})

	scenario(t, cluster, "crd-missing", func(_ *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "dns.example.com", Plural: "zones", Kind: "Zone", ClusterScoped: true}
		c.AddCRD(d)
		c.AddCustomResource(d, "", "internal")
		u.write(c.Key(definitions, d.Name()), nil)
		u.fixes("crd-missing", c.Key(definitions, d.Name()), "etcdrescue restore")
		c.Until("the object to be served", func() bool {
			_, err := c.TryKubectl("get", "--raw", "/apis/dns.example.com/v1/zones/internal")
			return err == nil
		})
		u.write(c.Key(definitions, d.Name()), nil)
		u.fixes("crd-missing", c.Key(definitions, d.Name()), "etcdrescue delete")
	})

	scenario(t, cluster, "version-dropped", func(_ *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "cache.example.com", Plural: "caches", Kind: "Cache"}
		c.AddCRD(d)
		c.AddCustomResource(d, "default", "old")
		key := c.Key("cache.example.com/caches/default/old")
		for _, fix := range []string{"etcdrescue edit", "kubectl patch"} {
			u.write(key, bytes.Replace(u.Dump()[key], []byte("cache.example.com/v1"), []byte("cache.example.com/v1alpha1"), 1))
			u.fixes("version-dropped", key, fix)
			c.Until("lists to work", func() bool {
				_, err := c.TryKubectl("get", "--raw", "/apis/cache.example.com/v1/caches")
				return err == nil
			})
		}
	})

	scenario(t, cluster, "value-unreadable", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.UnreadableValue("edge", "front")
		u.fixes("value-unreadable", c.Key("ingress/edge/front"), "--revision")
		c.Until("lists to work", func() bool {
			names, _ := c.TryKubectl("get", "ingress", "-A", "-o", "name")
			return strings.Contains(names, "front")
		})
	})

	scenario(t, cluster, "value-unreadable inside a container", func(t *testing.T, c *rig.Cluster, u tool) {
		c.Apply(`{"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "deep", "namespace": "default"},
			"template": {"spec": {"containers": [{"name": "app", "image": "only-here"}]}}}`)
		key := c.Key("podtemplates/default/deep")
		value := u.Dump()[key]
		value[bytes.LastIndex(value, []byte("only-here"))-2] ^= 0x02 // the image's wire type
		u.write(key, value)
		if _, err := c.TryKubectl("get", "podtemplate", "deep"); err == nil {
			t.Fatal("the API server still reads the value")
		}
		u.fixes("value-unreadable", key, "etcdrescue delete")
	})

	scenario(t, cluster, "key-mismatch", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddConfigMap("default", "original")
		u.write(c.Key("configmaps/default/copy"), u.Dump()[c.Key("configmaps/default/original")])
		u.fixes("key-mismatch", c.Key("configmaps/default/copy"), "etcdrescue delete")
		wantField(t, c, "cm original", "{.metadata.name}", "original")
	})

	scenario(t, cluster, "masterlease-stale", func(_ *testing.T, c *rig.Cluster, u tool) {
		u.write(c.Key("masterleases/192.0.2.7"), u.Dump()[c.Key("configmaps/default/kube-root-ca.crt")])
		u.fixes("masterlease-stale", c.Key("masterleases/192.0.2.7"), "etcdrescue delete")
	})

	scenario(t, cluster, "webhook-dead for admission", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.Apply(admissionWebhook("policy", `{"service": {"namespace": "uninstalled", "name": "policy"}}`))
		c.Until("the webhook to fail requests", func() bool {
			_, err := c.TryKubectl("create", "quota", "q", "--dry-run=server")
			return err != nil
		})
		u.fixes("webhook-dead", c.Key("validatingwebhookconfigurations/policy"), "kubectl patch")
		c.Until("requests to pass", func() bool {
			_, err := c.TryKubectl("create", "quota", "q")
			return err == nil
		})
	})

	scenario(t, cluster, "webhook-dead for conversion", func(_ *testing.T, c *rig.Cluster, u tool) {
		d := rig.CRD{Group: "pki.example.com", Plural: "issuers", Kind: "Issuer"}
		c.DeadConversionWebhook("certs", d)
		u.fixes("webhook-dead", c.Key(definitions, d.Name()), "kubectl patch")
		c.Until("the object to be served", func() bool {
			_, err := c.TryKubectl("get", "--raw", "/apis/pki.example.com/v1/namespaces/certs/issuers/legacy")
			return err == nil
		})
	})

	scenario(t, cluster, "apiservice-dead", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.DeadAPIService("empty", "metrics.example.com")
		u.finds("namespace-stuck", c.Key("namespaces/empty"))
		u.says(3, "scan -n empty --stuck-after 0s", "1 root cause", "It holds up 1 more: namespace-stuck namespace/empty")
		u.fixes("apiservice-dead", c.Key("apiregistration.k8s.io/apiservices/v1beta1.metrics.example.com"), "kubectl delete")
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "empty") })
	})
}

func admissionWebhook(name, clientConfig string) string {
	return fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": %q},
		"webhooks": [{"name": "check.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail", "timeoutSeconds": 1,
		"clientConfig": %s, "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["resourcequotas"]}]}]}`, name, clientConfig)
}

func TestHealthyClusterHasNoProblem(t *testing.T) {
	c := workingCluster(t)
	u := tool{c.Etcd, t}
	c.AddNode("node-ahead")
	c.SkewNode("node-ahead", 2*time.Hour)
	c.AddNode("node-behind")
	c.SkewNode("node-behind", -2*time.Hour)
	c.HealthyApp("shop", "node-a")
	c.SlowShutdown("shop", "node-a")
	c.Kubectl("set", "image", "deployment/web", "app=registry.example/app:2", "-n", "shop")
	c.Kubectl("rollout", "status", "deployment/web", "-n", "shop")
	c.Kubectl("create", "job", "report", "--image=registry.example/app:1", "-n", "shop")
	c.Kubectl("wait", "--for=condition=complete", "job/report", "-n", "shop", "--timeout=2m")
	c.Apply(admissionWebhook("by-url", `{"url": "https://127.0.0.1:9/check"}`))
	c.Apply(fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd-node-a", "namespace": "kube-system",
		"annotations": {"kubernetes.io/config.mirror": "1"},
		"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "node-a", "uid": %q, "controller": true}]},
		"spec": {"nodeName": "node-a", "containers": [{"name": "etcd", "image": "registry.example/etcd:1"}]}}`, field(c, "node node-a", "{.metadata.uid}")))
	c.ServeAggregatedAPI("flunders.example.com")
	c.Apply(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "made-by-flunder", "namespace": "shop",
		"ownerReferences": [{"apiVersion": "flunders.example.com/v1", "kind": "Flunder", "name": "f", "uid": "1"}]}}`)
	c.Until("the rollout's old pod to go", func() bool {
		return len(strings.Fields(c.Kubectl("get", "pods", "-l", "app=web", "-n", "shop", "-o", "name"))) == 1
	})

	snapshot := t.TempDir() + "/healthy.db"
	u.says(0, "snapshot save "+snapshot)
	for _, source := range []string{"", " --snapshot " + snapshot} {
		u.says(0, "scan --stuck-after 5s"+source, "No problems")
	}
	u.says(0, "explain pod/draining -n shop", "preStop hook of app", "its grace period of 1h0m0s ends at")
	u.says(0, "explain pod/etcd-node-a -n kube-system", "mirrors a static pod")
	u.says(0, "explain "+strings.TrimSpace(c.Kubectl("get", "pods", "-l", "app=web", "-n", "shop", "-o", "name"))+" -n shop",
		"the Service web still sends it traffic", "the top owner, Deployment web")

	c.StopControllers()
	c.StopAPI()
	c.Until("the control plane's heartbeat to run out", func() bool { return strings.Contains(u.paste("etcdrescue scan", 0, 3), "last sign of life") })
	u.refuses("node-alive", "delete node/node-a --accept not-stuck")
}
