//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// refusedLastDelete has a webhook that is meant to forbid forced deletions, and so refuses the kubelet's own.
func refusedLastDelete(n realNode) {
	n.start("app", polite, nil)
	denies := n.c.ServeWebhook(admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "pods must shut down gracefully"}}, time.Now().AddDate(0, 11, 0))
	registerWebhook(n.c, "Validating", "no-force", denies, n.ns, `["DELETE"]`, "pods",
		`, "matchConditions": [{"name": "forced", "expression": "has(request.options.gracePeriodSeconds) && request.options.gracePeriodSeconds == 0"}]`)
	// The rig has no Node authorizer, from which a kubelet has this right.
	n.c.Kubectl("create", "rolebinding", "kubelet", "-n", n.ns, "--clusterrole=system:node", "--user=system:node:"+rig.RealNodeName)
	untilRefused(n.c, "delete pod app --force --grace-period=0 -n "+n.ns)
	n.delete("app", "--grace-period=2")

	var output string
	n.Until("the webhook to be named", func() bool {
		output = n.paste("etcdrescue scan --stuck-after 0s --check pod-stuck -n "+n.ns, 0, 3)
		return strings.Contains(output, "refuses")
	})
	wantOutput(n.t, output, "no-force.example.com most likely refuses the last DELETE", "it has no volume", "Next: try the kubelet's request", "Then, if need be: take DELETE out")
	f := n.finds("pod-stuck", n.c.Key("pods", n.ns, "app"))
	wantOutput(n.t, n.paste(f.Fixes[0].Command, 1), "pods must shut down gracefully")
	n.clears(f, "/webhooks/0/rules")
	n.awaitGone("app")
}

// configuredRuntime moves the runtime to a socket that only the kubelet's configuration file names, and puts an idle one in its place.
func configuredRuntime(n realNode) {
	pod := n.start("app", stubborn, nil)
	pid := n.onMachine(pod).Running[0].PID
	socket := n.c.MoveRuntime()
	n.delete("app")
	n.says(0, "node", socket, fmt.Sprintf("app(%d)", pid))
	n.refuses("node-alive", "delete "+n.target("app")+n.withReport())
	n.pasteAll(n.diagnoses(n.target("app"), "has not exited on SIGTERM"), "kill -KILL")
	n.Until("the container to end", func() bool { return !alive(pid) })
}
