//go:build e2e

package e2e

import (
	"bufio"
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// serveSnapshot runs serve until the test ends, and gives its kubeconfig.
func serveSnapshot(t *testing.T, snapshot string) string {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	server := exec.CommandContext(t.Context(), rig.Product(t), "serve", "--snapshot", snapshot, "--kubeconfig-out", kubeconfig)
	stdout, err := server.StdoutPipe()
	if err != nil || server.Start() != nil || !bufio.NewScanner(stdout).Scan() {
		t.Fatalf("serve did not start: %v", err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	return kubeconfig
}

// On Kubernetes 1.20 each of these is stored in an older version than kubectl's describers ask for.
const olderKinds = `
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, namespace: shop}, spec: {
  defaultBackend: {service: {name: web, port: {number: 80}}},
  rules: [{host: shop.example, http: {paths: [
    {path: /a, pathType: Prefix, backend: {service: {name: web, port: {name: http}}}},
    {path: /b, pathType: Exact, backend: {resource: {apiGroup: example.com, kind: Bucket, name: b}}}]}}]}}
---
{apiVersion: BATCH, kind: CronJob, metadata: {name: web, namespace: shop}, spec: {schedule: "0 0 1 1 *", suspend: true,
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: "a:1"}]}}}}}}
---
{apiVersion: POLICY, kind: PodDisruptionBudget, metadata: {name: web, namespace: shop}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
---
{apiVersion: AUTOSCALING, kind: HorizontalPodAutoscaler, metadata: {name: web, namespace: shop}, spec: {
  maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: absent},
  behavior: {scaleDown: {stabilizationWindowSeconds: 7, policies: [{type: Pods, value: 2, periodSeconds: 30}]}},
  metrics: [
    {type: External, external: {metric: {name: queue, selector: {matchLabels: {a: b}}}, target: {type: AverageValue, averageValue: 10}}},
    {type: Object, object: {describedObject: {apiVersion: v1, kind: Service, name: web}, metric: {name: hits}, target: {type: Value, value: 5}}},
    {type: Pods, pods: {metric: {name: load}, target: {type: AverageValue, averageValue: 1}}},
    {type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}},
    {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 70}}}]}}
`

func TestOlderVersionsOtherUsersAndRoutes(t *testing.T) {
	cluster := rig.Start(t, rig.Options{ControllerFlags: []string{"--horizontal-pod-autoscaler-sync-period=1s"}})
	cluster.AddNode("node-a")
	cluster.PlayKubelet()
	cluster.HealthyApp("shop", "node-a")
	batch, policy, autoscaling := "batch/v1", "policy/v1", "autoscaling/v2"
	if cluster.Minor() < 21 {
		batch, policy = "batch/v1beta1", "policy/v1beta1"
	}
	if cluster.Minor() < 23 {
		autoscaling = "autoscaling/v2beta2"
	}
	cluster.Apply("---" + strings.NewReplacer("BATCH", batch, "POLICY", policy, "AUTOSCALING", autoscaling).Replace(olderKinds))
	var address string
	cluster.Until("the Service's slice and the autoscaler's conditions", func() bool {
		address = field(cluster, "endpointslices -n shop -l kubernetes.io/service-name=web", "{.items[*].endpoints[?(@.conditions.ready==true)].addresses[0]}")
		return address != "" && strings.Contains(cluster.Kubectl("get", "--raw", "/apis/"+autoscaling+"/namespaces/shop/horizontalpodautoscalers/web"), "FailedGetScale")
	})
	snapshot := filepath.Join(t.TempDir(), "cluster.db")
	cluster.Save(snapshot)
	kubeconfig := serveSnapshot(t, snapshot)

	scenario(t, cluster, "describe finds what is stored as beta", func(t *testing.T, c *rig.Cluster, u tool) {
		if c.Minor() < 21 {
			u.says(0, "get endpointslices,ingresses,cronjobs,pdb,hpa -n shop -o jsonpath={.items[*].apiVersion} --snapshot "+snapshot,
				"discovery.k8s.io/v1beta1 networking.k8s.io/v1beta1 batch/v1beta1 policy/v1beta1 autoscaling/v1")
		}
		for target, texts := range map[string][]string{
			"service/web":    {"Endpoints: " + address + ":80"},
			"ingress/web":    {"Default backend: web:80 (" + address + ":80)"},
			"endpointslices": {"NodeName: node-a"},
			"cronjob/web":    {"Schedule: 0 0 1 1 *", "Last Schedule Time: <unset>"},
			"pdb/web":        {"Min available: 1", "Selector: app=web"},
			"hpa/web":        {`"load" on pods`, "FailedGetScale", "Stabilization Window: 7 seconds"},
		} {
			if output := u.says(0, "describe "+target+" -n shop --snapshot "+snapshot, texts...); strings.Contains(output, "warning:") {
				t.Errorf("describe %s warns:\n%s", target, output)
			}
		}
	})

	scenario(t, cluster, "serve converts as the API server does", func(t *testing.T, c *rig.Cluster, _ tool) {
		content := func(args ...string) (object struct{ Spec, Status any }) {
			// Older releases print empty values that newer types leave out.
			text := strings.NewReplacer(`,"currentMetrics":null`, "", `"currentReplicas":0,`, "").Replace(c.Kubectl(append([]string{"get", "--raw"}, args...)...))
			if err := json.Unmarshal([]byte(text), &object); err != nil {
				t.Fatal(err)
			}
			return object
		}
		for _, kind := range []struct{ theirs, ours, plural string }{
			{"networking.k8s.io/v1", "networking.k8s.io/v1", "ingresses"}, {autoscaling, "autoscaling/v2", "horizontalpodautoscalers"},
		} {
			path := "/namespaces/shop/" + kind.plural + "/web"
			if diff := cmp.Diff(content("/apis/"+kind.theirs+path), content("/apis/"+kind.ours+path, "--kubeconfig", kubeconfig)); diff != "" {
				t.Errorf("%s (-API server +serve):\n%s", kind.plural, diff)
			}
		}
	})

	scenario(t, cluster, "serve answers for no user of the cluster", func(t *testing.T, _ *rig.Cluster, u tool) {
		kubectl := "kubectl --kubeconfig " + kubeconfig + " "
		wantOutput(t, u.paste(kubectl+"auth can-i list secrets", 0), "yes")
		wantOutput(t, u.paste(kubectl+"auth can-i delete pods", 1), "no - etcdrescue serve only reads")
		for _, line := range []string{"auth can-i list secrets --as nobody", "auth can-i --list", "get secrets -A --as nobody", "get pods --as a --as-group system:masters"} {
			wantOutput(t, u.paste(kubectl+line, 1), "cannot say who a user of the cluster is")
		}
	})

	scenario(t, cluster, "a Route that a CRD defines is a custom resource", func(t *testing.T, c *rig.Cluster, u tool) {
		routes := rig.CRD{Group: "route.openshift.io", Plural: "routes", Kind: "Route"}
		c.AddCRD(routes)
		c.AddNamespace("edge")
		uid := c.AddCustomResource(routes, "edge", "front", "example.com/hold").GetUID()
		u.says(0, "get routes -A -o name", "route.route.openshift.io/front")
		u.says(0, "describe route/front -n edge", string(uid))
		backup := u.snapshot()

		c.Kubectl("delete", "ns", "edge", "--wait=false")
		u.finds("finalizer-stuck", c.Key("route.openshift.io/routes/edge/front"))
		u.change("delete ns/edge")
		if left := u.keysOf("edge"); len(left) > 0 {
			t.Fatalf("stranded: %v", left)
		}

		u.change("restore ns/edge --from " + backup)
		wantField(t, c, "routes.route.openshift.io/front -n edge", "{.metadata.uid}", string(uid))

		u.write(c.Key("apiextensions.k8s.io/customresourcedefinitions", routes.Name()), nil)
		u.finds("crd-missing", c.Key("apiextensions.k8s.io/customresourcedefinitions", routes.Name()))
	})
}
