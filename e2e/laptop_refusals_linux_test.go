//go:build e2e

package e2e

import (
	"os"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// leastRBAC gives an account the roles that the manual lists, and no other.
func leastRBAC(l laptop) {
	c := l.c
	page, err := os.ReadFile("../docs/kubeconfig.md")
	check(l.t, err)
	_, roles, _ := strings.Cut(string(page), "```yaml\n")
	roles, _, _ = strings.Cut(roles, "```")
	c.Kubectl("create", "serviceaccount", "on-call", "-n", "default")
	token := strings.TrimSpace(c.Kubectl("create", "token", "on-call", "-n", "default"))
	c.OnNode("cp $KUBECONFIG " + l.disk + "/config && kubectl --kubeconfig " + l.disk + "/config config set-credentials admin --token " + token)
	limited, account := " --kubeconfig "+l.disk+"/config", "--serviceaccount=default:on-call"
	may := func(args ...string) {
		c.Until("RBAC to take effect", func() bool {
			_, err := c.TryKubectl(append([]string{"auth", "can-i", "--as=system:serviceaccount:default:on-call"}, args...)...)
			return err == nil
		})
	}

	l.plugin(1, "scan"+limited, "lacks a permission", "nodes", "docs/kubeconfig.md")
	c.Apply(roles)
	c.Kubectl("create", "clusterrolebinding", "on-call", "--clusterrole=etcdrescue", account)
	may("list", "nodes")
	l.plugin(1, "scan"+limited, "in the namespace kube-system: create pods, get pods, delete pods, create pods/exec, create pods/portforward")
	c.Kubectl("create", "rolebinding", "on-call", "-n", "kube-system", "--role=etcdrescue", account)
	may("create", "pods", "-n", "kube-system")
	l.plugin(0, "timeline -n blog"+limited, "blog")
	l.plugin(0, "node "+rig.RealNodeName+limited)
}

func refusalsFromALaptop(l laptop) {
	c := l.c
	const role = "node-role.kubernetes.io/control-plane"
	c.Kubectl("label", "node", rig.RealNodeName, role+"-")
	l.plugin(1, "scan", "managed cluster", "provider's backups")
	c.Kubectl("label", "node", rig.RealNodeName, role+"=")

	c.AddNamespace("secure")
	c.Kubectl("label", "ns", "secure", "pod-security.kubernetes.io/enforce=baseline")
	untilRefused(c, "run probe -n secure --image=x --privileged")
	l.plugin(1, "scan --helper-namespace secure", "the cluster refuses the pod", "violates PodSecurity", "--helper-namespace")

	c.AddNamespace("guarded")
	denies := c.ServeWebhook(admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "no host folders here"}}, time.Now().AddDate(1, 0, 0))
	registerWebhook(c, "Validating", "policy", denies, "guarded", `["CREATE"]`, "pods", "")
	untilRefused(c, "run probe -n guarded --image=x")
	l.plugin(1, "scan --helper-namespace guarded", "the cluster refuses the pod", "policy.example.com", "no host folders here")
	c.Kubectl("delete", "validatingwebhookconfiguration", "policy")

	l.plugin(1, "scan --helper-image 127.0.0.1:1/busybox:1", "127.0.0.1:1/busybox:1 cannot be pulled", "--helper-image")
	l.plugin(1, "scan --helper-image "+rig.OwnImage, "does not start", "any image with busybox")
	l.plugin(1, "scan --node typo", "no Node named typo")

	manifest, err := os.ReadFile(rig.APIManifest)
	check(l.t, err)
	defer func() { check(l.t, os.WriteFile(rig.APIManifest, manifest, 0o600)) }()
	for endpoint, want := range map[string]string{"https://192.0.2.50:2379": "etcd runs on other machines", "unix:///run/kine.sock": "behind kine"} {
		check(l.t, os.WriteFile(rig.APIManifest, []byte(strings.Replace(string(manifest), "https://127.0.0.1:2379", endpoint, 1)), 0o600))
		l.plugin(1, "scan", want, "run etcdrescue on")
	}
}
