//go:build e2e

package e2e

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// shopFront is what a namespace has besides [rig.Cluster.HealthyApp]: ways in from outside, and every other kind of workload.
const shopFront = `# Old versions of kubectl take a file that starts with a brace for JSON.
{apiVersion: v1, kind: Service, metadata: {name: ported, namespace: shop}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: public, namespace: shop}, spec: {type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: front, namespace: shop}, spec: {rules: [{host: shop.example.com,
  http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot, namespace: shop}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: robot, namespace: shop},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: robot, namespace: shop}]}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: most, namespace: shop}, spec: {hard: {secrets: "50"}}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent, namespace: shop}, spec: {selector: {matchLabels: {app: agent}},
  template: {metadata: {labels: {app: agent}}, spec: {tolerations: [{operator: Exists}], containers: [{name: app, image: "registry.example/app:1"}]}}}}
---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, namespace: shop},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: "registry.example/app:1"}]}}}}
`

func TestParts(t *testing.T) {
	cluster := workingCluster(t)
	cluster.HealthyApp("shop", "node-a")
	cluster.Apply(shopFront)
	cluster.Kubectl("create", "cronjob", "yearly", "-n", "shop", "--image=registry.example/app:1", "--schedule=0 0 29 2 *")
	cluster.Kubectl("autoscale", "deploy/web", "-n", "shop", "--max=3")
	cluster.Until("the original's endpoints", func() bool { return field(cluster, "endpoints ported -n shop", "{.subsets[*].addresses[*].ip}") != "" })
	backup := tool{cluster.Etcd, t}.snapshot()

	scenario(t, cluster, "a copy takes nothing from its original, and can be undone", func(t *testing.T, c *rig.Cluster, u tool) {
		const volume = "{.spec.claimRef.namespace} {.spec.claimRef.uid} {.status.phase} {.spec.persistentVolumeReclaimPolicy}"
		original := func() string {
			return field(c, "pv pv-shop-orders", volume) + field(c, "svc,ing,pvc,deploy,sts,endpoints -n shop", "{.items[*].metadata.resourceVersion}")
		}
		before, allocated := original(), u.Dump()

		whole := u.change("restore ns/shop --to-namespace look --from " + backup)
		named := u.change("restore pvc/orders svc/public ing/front -n shop --to-namespace look --from " + backup)
		c.Until("the controllers to see the copy", func() bool {
			return len(strings.Fields(field(c, "rs,controllerrevisions -n look", "{.items[*].metadata.name}"))) == 3
		})
		c.AwaitControllers()

		wantField(t, c, "pods -n look", "{.items[*].metadata.name}", "")
		wantField(t, c, "cronjob yearly -n look", "{.spec.suspend}", "true")
		wantField(t, c, "svc -n look", "{.items[*].spec.clusterIP}{.items[*].spec.ports[*].nodePort}{.items[*].spec.healthCheckNodePort}", "None None None")
		wantField(t, c, "endpoints -n look", "{.items[*].subsets}", "")
		wantField(t, c, "ing front -n look", "{.spec.rules[*].host}", "shop.example.com.look.invalid")
		wantField(t, c, "pvc orders -n look", "{.status.phase}{.spec.volumeName}", "Pending")
		wantField(t, c, "rolebinding robot -n look", "{.subjects[*].namespace}", "look")
		for key, value := range u.Dump() {
			if (strings.Contains(key, "/ranges/") || strings.Contains(key, "/ipaddresses/")) && !bytes.Equal(value, allocated[key]) {
				t.Errorf("the copy has changed %s", key)
			}
		}
		// The API server validates an object whole on any update, as it never did these.
		c.Kubectl("label", "all,ing,pvc,cm,secrets,sa,rolebindings,quota", "--all", "-n", "look", "checked=yes", "--dry-run=server")
		c.Kubectl("label", "ns", "look", "checked=yes", "--dry-run=server")
		if problems := u.problems(); len(problems) > 0 || original() != before {
			t.Fatalf("the problems are %v, and the original was\n%s\nand is\n%s", problems, before, original())
		}

		u.change("undo " + named.Operation)
		u.change("undo " + whole.Operation)
		if left := u.keysOf("look"); len(left) > 0 || original() != before {
			t.Fatalf("undo left %v, and the original was\n%s\nand is\n%s", left, before, original())
		}

		// A second copy has the UIDs that the garbage collector has just seen go.
		u.change("restore deploy/web svc/ported -n shop --to-namespace look --from " + backup)
		c.Kubectl("scale", "deploy/web", "-n", "look", "--replicas=1")
		c.Until("the copy's Service to lead to its own pod", func() bool {
			return field(c, "endpoints -n look", "{.items[*].subsets[*].addresses[*].targetRef.namespace}") == "look"
		})
		wantField(t, c, "endpoints ported -n shop", "{.subsets[*].addresses[*].targetRef.namespace}", "shop")
		u.refuses("conflict", "undo last")
	})

	scenario(t, cluster, "one image returns, and is rolled out", func(_ *testing.T, c *rig.Cluster, u tool) {
		c.Kubectl("set", "image", "deploy/web", "-n", "shop", "app=registry.example/app:bad")
		c.Kubectl("set", "env", "deploy/web", "-n", "shop", "LATER=stays")
		u.change("restore deploy/web -n shop --field 'spec.template.spec.containers[name=app].image' --from " + backup)
		c.Until("a ReplicaSet with the old image and the new variable", func() bool {
			return strings.Contains(field(c, "rs -n shop", "{range .items[*].spec.template.spec.containers[0]}{.image}={.env[*].value} {end}"), "app:1=stays")
		})
	})

	scenario(t, cluster, "an export applies to a new cluster", func(t *testing.T, c *rig.Cluster, u tool) {
		dir := filepath.Join(t.TempDir(), "shop")
		u.says(0, "export ns/shop pv/pv-shop-orders --show-secrets --snapshot "+backup+" --out-dir "+dir)
		const kinds, names = "deploy,sts,ds,job,cronjob,hpa,svc,ing,cm,pvc,sa,rolebindings,quota -n shop", "{.items[*].metadata.name}"
		want := field(c, kinds, names)

		fresh := workingCluster(t)
		fresh.Kubectl("apply", "-R", "-f", dir)
		fresh.Kubectl("apply", "-R", "-f", dir) // as a GitOps controller does, again and again
		fresh.Until("the same objects, a bound claim and a running pod", func() bool {
			return field(fresh, kinds, names) == want && field(fresh, "pvc/orders deploy/web -n shop", "{.items[*].status.phase}{.items[*].status.readyReplicas}") == "Bound1"
		})
		wantField(t, fresh, "secret db-password -n shop", "{.data.password}", field(c, "secret db-password -n shop", "{.data.password}"))
	})
}
