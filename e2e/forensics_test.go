//go:build e2e

package e2e

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// Leases are left out because they change between any two reads.
const forensicKinds = "pods nodes namespaces services endpoints endpointslices configmaps secrets serviceaccounts events " +
	"deployments replicasets statefulsets daemonsets rc controllerrevisions jobs cronjobs pdb hpa ingresses netpol " +
	"pv pvc volumeattachments storageclasses csinodes roles rolebindings clusterrolebindings priorityclasses crds " +
	"validatingwebhookconfigurations mutatingwebhookconfigurations wd"

var (
	forensicAge     = regexp.MustCompile(`\b(\d+m)?\d+[sm]\b`)
	forensicPadding = regexp.MustCompile(`  +`)
)

func forensicAgeless(table string) string {
	return forensicPadding.ReplaceAllString(forensicAge.ReplaceAllString(table, "AGE"), "  ")
}

func TestForensicsAgreeWithKubectl(t *testing.T) {
	product := rig.Product(t)
	cluster := rig.Start(t, rig.Options{})
	cluster.AddNode("node-a")
	cluster.HealthyApp("shop", "node-a")
	cluster.AddNamespace("kinds")
	cluster.Kubectl("apply", "--validate=false", "-f", "testdata/kinds.yaml")
	cluster.Kubectl("wait", "--for=condition=Established", "crd/widgets.example.com")
	cluster.Apply(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: kinds}, spec: {size: 3, ratio: 0.5, checks: [{type: Ready, status: "True"}]}}`)
	cluster.Until("the job's pods", func() bool { return strings.Contains(cluster.Kubectl("get", "pods", "-n", "kinds"), "once-") })
	cluster.StopControllers()
	cluster.StopNode("node-a")
	snapshot := filepath.Join(t.TempDir(), "cluster.db")
	cluster.Save(snapshot)

	ours := func(t *testing.T, args ...string) string {
		t.Helper()
		var stderr strings.Builder
		command := exec.CommandContext(t.Context(), product, args...)
		command.Stderr = &stderr
		out, err := command.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, &stderr)
		}
		return string(out)
	}
	same := func(t *testing.T, what, want, got string) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" || want == "" {
			t.Errorf("%s (-kubectl +ours):\n%s", what, diff)
		}
	}

	t.Run("get", func(t *testing.T) {
		c, all := cluster.With(t), strings.ReplaceAll(forensicKinds, " ", ",")
		for _, args := range [][]string{
			{all, "-A", "-o", "json", "--show-managed-fields"}, {all, "-A", "-o", "yaml"}, {all, "-A", "-o", "name"},
			{"widgets.v1beta1.example.com", "a", "-n", "kinds", "-o", "json"},
			{"pods", "-A", "-l", "app", "--field-selector", "status.phase=Running", "--sort-by", ".metadata.uid", "-o", "custom-columns=A:.metadata.name,B:.spec.nodeName"},
		} {
			args = append([]string{"get"}, args...)
			same(t, strings.Join(args, " "), c.Kubectl(args...), ours(t, append(args, "--snapshot", snapshot)...))
		}
		// The columns are those of Kubernetes 1.34, and other releases have others.
		kinds := "deployments,replicasets,statefulsets,services,configmaps,secrets,wd"
		if c.Minor() == 34 {
			kinds = all + ",apiservices"
		}
		for _, format := range []string{"--output=wide", "--show-labels"} {
			same(t, format, forensicAgeless(c.Kubectl("get", kinds, "-A", format)), forensicAgeless(ours(t, "get", kinds, "-A", format, "--endpoints", c.URL)))
		}
	})

	t.Run("serve", func(t *testing.T) {
		c, kubeconfig := cluster.With(t), filepath.Join(t.TempDir(), "kubeconfig")
		server := exec.CommandContext(t.Context(), product, "serve", "--snapshot", snapshot, "--kubeconfig-out", kubeconfig)
		stdout, err := server.StdoutPipe()
		if err == nil {
			err = server.Start()
		}
		if err != nil || !bufio.NewScanner(stdout).Scan() {
			t.Fatalf("serve did not start: %v", err)
		}
		defer func() {
			if _ = server.Process.Signal(os.Interrupt); server.Wait() != nil {
				t.Error("serve did not stop cleanly")
			}
		}()
		served := func(line string) (string, error) {
			return c.TryKubectl(append(strings.Fields(line), "--kubeconfig", kubeconfig)...)
		}
		for _, line := range []string{
			"get deployments,services,wd -A -o wide --chunk-size 1", "get pods -n shop -o yaml", "get secrets -A --sort-by .metadata.name",
			"describe pods,deployments,statefulsets,pvc,services -n shop", "describe node node-a", "describe wd,secrets,jobs -n kinds",
		} {
			got, err := served(line)
			if err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			same(t, line, forensicAgeless(c.Kubectl(strings.Fields(line)...)), forensicAgeless(got))
		}
		for line, want := range map[string]string{
			"delete namespace shop": "read-only", "label node node-a a=b": "read-only", "get secrets -A --token wrong": "logged in",
		} {
			if _, err := served(line); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: %v", line, err)
			}
		}
	})

	t.Run("describe", func(t *testing.T) {
		for kind := range strings.FieldsSeq(forensicKinds) {
			names := ours(t, "get", kind, "-A", "-o", "name", "--snapshot", snapshot)
			if described := ours(t, "describe", kind, "-A", "--snapshot", snapshot); strings.Count("\n"+described, "\nName:") != strings.Count(names, "\n") {
				t.Errorf("describe %s does not cover:\n%s", kind, names)
			}
		}
	})

	t.Run("decode reads what etcdctl prints", func(t *testing.T) {
		c := cluster.With(t)
		want := c.Kubectl("get", "pods", "-A", "-o", "jsonpath={.items[*].metadata.uid}")
		for _, format := range []string{"simple", "json"} {
			got, _ := c.Shell("etcdctl get --prefix /registry/pods/ -w " + format + " | " + product + " decode -o 'jsonpath={.items[*].metadata.uid}'")
			same(t, format, want, got)
		}
	})

	t.Run("what was deleted can be exported and applied", func(t *testing.T) {
		c := cluster.With(t)
		const kinds = "deployments,statefulsets,daemonsets,jobs,services,secrets,pods,wd"
		for _, namespace := range []string{"shop", "kinds"} {
			before := c.Kubectl("get", kinds, "-n", namespace, "-o", "name")
			for pod := range strings.FieldsSeq(c.Kubectl("get", "pods", "-n", namespace, "-o", "name")) {
				c.Kubectl("patch", pod, "-n", namespace, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
			}
			c.Kubectl("delete", kinds, "-n", namespace, "--all", "--force", "--grace-period=0", "--wait=false")
			c.Apply(ours(t, "get", kinds, "-n", namespace, "--deleted", "--export", "--endpoints", c.URL))
			same(t, namespace, before, c.Kubectl("get", kinds, "-n", namespace, "-o", "name"))
		}
	})
}
