//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

var deletedOut = flag.String("deleted-out", "", "keep the regenerated files of a deleted namespace in this `folder`")

// TestRegenerateDeletedFixture makes testdata/deleted.*: the data folder of a member that was compacted and defragmented
// after some deletions, and the API server's audit log. Give it a neutral host name, as [TestRegenerateDemoSnapshot] says.
func TestRegenerateDeletedFixture(t *testing.T) {
	if *deletedOut == "" {
		t.Skip("it only makes files; TestUndelete stages the same, and more")
	}
	c, auditLog := auditedCluster(t, rig.EtcdOptions{})
	kubectl := func(args ...string) { c.Kubectl(append(args, asOperator...)...) }
	c.HealthyApp("shop", "node-a")
	c.Kubectl("patch", "pv", "pv-shop-orders", "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
	c.Kubectl("patch", "cm", "settings", "-n", "shop", "-p", `{"metadata": {"finalizers": null}}`)
	c.AddConfigMap("shop", "obsolete")
	c.AddNamespace("blog")
	c.AddConfigMap("blog", "theme")
	pod := c.AddDeployment(rig.Workload{Namespace: "blog", Name: "web", Node: "node-a"})
	c.AddDeployment(rig.Workload{Namespace: "blog", Name: "search", Node: "node-a"})
	d := rig.CRD{Group: "mq.example.com", Plural: "queues", Kind: "Queue"}
	c.AddCRD(d)
	c.AddCustomResource(d, "blog", "comments")
	markTime(c)

	kubectl("delete", "cm", "obsolete", "-n", "shop")
	kubectl("delete", "crd", d.Name())
	kubectl("delete", "pod", pod, "-n", "blog")
	c.Apply(`{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate", "namespace": "blog"}, "spec": {"ttlSecondsAfterFinished": 0,
		"completions": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "app", "image": "registry.example/app:1"}]}}}}`)
	c.Until("the Job to be retired", func() bool { return c.Gone("job", "migrate", "-n", "blog") })
	kubectl("delete", "cm/theme", "deploy/search", "-n", "blog")
	markTime(c)

	kubectl("patch", "cm", "settings", "-n", "shop", "-p", `{"data": {"greeting": "edited"}}`)
	kubectl("delete", "ns", "shop")
	markTime(c)
	c.StopControllers()
	c.StopAPI()
	compactAndDefragment(t, c)
	c.Stop()

	out, err := filepath.Abs(filepath.Join(*deletedOut, "deleted"))
	if err != nil {
		t.Fatal(err)
	}
	if output, code := c.Shell(fmt.Sprintf("tar -C %s --owner=0 --group=0 --exclude='*.tmp' -c member | gzip -9n >%s.member.tar.gz && gzip -9n <%s >%[2]s.audit.log.gz",
		c.DataDir, out, auditLog)); code != 0 {
		t.Fatal(output)
	}
}
