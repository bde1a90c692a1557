//go:build e2e

package e2e

import (
	"bufio"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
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

// forensicManifest spells testdata/kinds.yaml for a release.
func forensicManifest(t *testing.T, minor int) string {
	content, err := os.ReadFile("testdata/kinds.yaml")
	if err != nil {
		t.Fatal(err)
	}
	manifest := string(content)
	for _, change := range []struct {
		since       int
		now, before string
	}{
		{21, "batch/v1, kind: CronJob", "batch/v1beta1, kind: CronJob"}, {21, "policy/v1,", "policy/v1beta1,"},
		{23, "autoscaling/v2\n", "autoscaling/v2beta2\n"}, {24, "protocol: UDP", "protocol: TCP"},
	} {
		if minor < change.since {
			manifest = strings.Replace(manifest, change.now, change.before, 1)
		}
	}
	return manifest
}

// forensicTree drops what releases before 1.34 print and this build's types leave out: nulls, and a list's empty selfLink.
func forensicTree(t *testing.T, text string) string {
	var tree any
	if err := yaml.Unmarshal([]byte(text), &tree); err != nil {
		t.Fatal(err)
	}
	var prune func(node any)
	prune = func(node any) {
		items, _ := node.([]any)
		fields, _ := node.(map[string]any)
		maps.DeleteFunc(fields, func(name string, value any) bool { return value == nil || (name == "selfLink" && value == "") })
		for _, child := range slices.AppendSeq(items, maps.Values(fields)) {
			prune(child)
		}
	}
	prune(tree)
	pruned, err := yaml.Marshal(tree)
	if err != nil {
		t.Fatal(err)
	}
	return string(pruned)
}

func TestForensicsAgreeWithKubectl(t *testing.T) {
	product := rig.Product(t)
	cluster := rig.Start(t, rig.Options{})
	cluster.AddNode("node-a")
	cluster.HealthyApp("shop", "node-a")
	cluster.AddNamespace("kinds")
	cluster.Apply(forensicManifest(t, cluster.Minor()))
	cluster.Kubectl("wait", "--for=condition=Established", "crd/widgets.example.com")
	cluster.Apply("---\n" + `{apiVersion: example.com/v1, kind: Widget, metadata: {name: a, namespace: kinds}, spec: {size: 3, ratio: 0.5, checks: [{type: Ready, status: "True"}]}}`)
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

	sameObjects := func(t *testing.T, what, want, got string) {
		t.Helper()
		if cluster.Minor() < 34 {
			want, got = forensicTree(t, want), forensicTree(t, got)
		}
		same(t, what, want, got)
	}

	t.Run("no field is unknown, so edit takes every object", func(t *testing.T) {
		for key, stored := range cluster.With(t).Dump() {
			if value, err := registry.ParseValue(stored); err == nil && value.Known() {
				if unknown, err := value.UnknownFields(); len(unknown) > 0 || err != nil {
					t.Errorf("%s has %v, %v", key, unknown, err)
				}
			}
		}
	})

	t.Run("get", func(t *testing.T) {
		c, all := cluster.With(t), strings.ReplaceAll(forensicKinds, " ", ",")
		for _, line := range []string{
			all + " -A -o name", "deployments,wd -A -o jsonpath={.items[*].metadata.resourceVersion}", "pvc -A -o go-template={{range.items}}{{.spec.volumeName}},{{end}}",
			"pods -A -l app --field-selector status.phase=Running --sort-by .metadata.resourceVersion -o custom-columns=A:.metadata.name,B:.spec.nodeName",
		} {
			same(t, line, c.Kubectl(strings.Fields("get "+line)...), ours(t, strings.Fields("get "+line+" --snapshot "+snapshot)...))
		}
		alike := all
		if c.Minor() < 21 {
			// This release stores three kinds in another version than it serves, and a StatefulSet has no availableReplicas yet.
			alike = regexp.MustCompile(`(ingresses|\w+webhookconfigurations|statefulsets),`).ReplaceAllString(all, "")
		}
		for _, line := range []string{alike + " -A -o json --show-managed-fields", alike + " -A -o yaml", "widgets.v1beta1.example.com a -n kinds -o json"} {
			kubectlLine := line
			if c.Minor() < 21 { // whose kubectl always shows them
				kubectlLine, line = strings.TrimSuffix(line, " --show-managed-fields"), line+" --show-managed-fields"
			}
			want, got := c.Kubectl(strings.Fields("get "+kubectlLine)...), ours(t, strings.Fields("get "+line+" --snapshot "+snapshot)...)
			sameObjects(t, line, want, got)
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
		lines := []string{
			"get deployments,services,wd -A -o wide --chunk-size 1", "get pods -n shop -o yaml", "get secrets -A --sort-by .metadata.name",
			"describe pods,deployments,statefulsets,pvc,services -n shop", "describe wd/a secret/db job/once -n kinds",
		}
		if c.Minor() >= 21 { // an older kubectl asks for the node's Lease in a beta version
			lines = append(lines, "describe node node-a")
		}
		for _, line := range lines {
			got, err := served(line)
			if err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			if want := c.Kubectl(strings.Fields(line)...); strings.HasSuffix(line, "yaml") {
				sameObjects(t, line, want, got)
			} else {
				same(t, line, forensicAgeless(want), forensicAgeless(got))
			}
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
