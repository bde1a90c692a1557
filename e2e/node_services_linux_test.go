//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

func healthyNode(n realNode) {
	static, once := rig.RealPod(n.ns, "static", polite), rig.RealPod("", "", "true").Spec
	static.APIVersion, static.Kind, once.RestartPolicy = "v1", "Pod", corev1.RestartPolicyNever
	manifest, err := yaml.Marshal(static)
	if err == nil {
		err = os.WriteFile(filepath.Join(rig.StaticPods, "static.yaml"), manifest, 0o600)
	}
	if err == nil {
		job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "once"}, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: once}}}
		_, err = n.c.Kube.BatchV1().Jobs(n.ns).Create(n.t.Context(), job, metav1.CreateOptions{})
	}
	if err != nil {
		n.t.Fatal(err)
	}
	deleted := n.start("deleted", polite, nil)
	n.start("app", polite, nil, "data")
	n.hold("", "cd "+n.mountOf("globalmount"))
	mirror := n.c.AwaitPod(n.ns, "static-real", "run", isRunning)
	n.c.Kubectl("wait", "job/once", "-n", n.ns, "--for=condition=Complete", "--timeout=3m")

	earlier := n.withReport()
	n.delete("deleted")
	n.awaitGone("deleted")
	n.Until("only the runtime's record to be left", func() bool { return n.onMachine(deleted).Folder == "" })
	if n.onMachine(deleted).Name != "deleted" {
		n.t.Log("the deleted pod's sandbox has already been collected")
	}
	n.says(0, "node", "Nothing is plainly wrong", n.ns+"/static-real", "containerd")
	for _, flag := range []string{earlier, n.withReport()} {
		if output := n.says(0, "scan --stuck-after 1m"+flag, "No problems in"); strings.Contains(output, "Caveat") {
			n.t.Fatal(output)
		}
	}

	pods := n.report().Pods
	pid := pods[slices.IndexFunc(pods, func(pod node.Pod) bool { return pod.Static })].Running[0].PID
	output := n.says(0, "delete --accept node-alive,not-stuck "+n.target("static-real")+n.withReport()+confirmed, "mirrors a static pod")
	n.c.AwaitPod(n.ns, "static-real", "return", func(pod *corev1.Pod) bool { return pod.UID != mirror.UID })
	if !alive(pid) || strings.Contains(output, "grace period") {
		n.t.Fatalf("the static pod's container is alive: %t\n%s", alive(pid), output)
	}
}

func deadRuntime(n realNode) {
	kept, doomed := n.start("kept", polite, nil), n.start("doomed", polite, nil)
	pid := n.onMachine(kept).Running[0].PID

	const signal = "kill -%s $(cat /var/lib/rig/containerd.pid)"
	n.c.OnNode(fmt.Sprintf(signal, "STOP"))
	n.says(3, "node --runtime-timeout 2s", "does not answer: no answer in 2s", fmt.Sprintf("app(%d)", pid))

	n.c.KillService("containerd")
	n.delete("doomed", "--grace-period=1")
	n.finds("runtime-down", n.c.Key("minions/real"), n.withReport())
	if there := n.onMachine(doomed); len(there.Running) != 1 || there.Name != "doomed" {
		n.t.Fatalf("containerd's task folders give %+v", there)
	}
	n.finds("runtime-down", n.c.Key("minions/real"))
	n.says(3, "scan --stuck-after 0s -n "+n.ns, "from 1 root cause")
	fixes := n.diagnoses(n.target("doomed"), "the container runtime on real is down", "container runtime is down", "container app (process")
	n.pasteAll(fixes, "systemctl restart containerd")
	n.awaitGone("doomed")
	n.c.AwaitRealNode()
	n.awaitClear()
	if !alive(pid) {
		n.t.Fatal("a container did not outlast its runtime")
	}
}

func deadKubelet(n realNode) {
	old := n.startStatefulSet(2)
	pid := n.onMachine(old).Running[0].PID
	n.c.KillService("kubelet")
	n.delete("db-0")
	n.finds("node-unreachable", n.c.Key("minions/real"))
	n.says(3, "node", "no kubelet runs")
	fenced := "delete --fenced real "
	n.says(0, fenced+"--dry-run "+n.target("db-0"))
	n.refuses("node-alive", fenced+"--accept node-alive "+n.target("db-0")+n.withReport())
	n.refuses("node-alive", fenced+"node/real"+n.withReport())
	fixes := n.diagnoses(n.target("db-0"), "The machine is up, but no kubelet runs on it")
	if slices.ContainsFunc(fixes, func(fix string) bool { return strings.Contains(fix, "--fenced") }) {
		n.t.Fatalf("--fenced is offered for a machine that is up: %q", fixes)
	}

	// Without the report, a false --fenced is believed.
	n.change(fenced + n.target("db-0"))
	fixes = n.awaitAnswer("ssh real etcdrescue node -o json | etcdrescue explain --node-report - "+n.target("db-0"),
		"[container-orphaned]", "becomes a second writer", "No working kubelet is there to stop it")
	if writers := n.lastWriters(); !slices.Equal(writers, []string{string(old.UID)}) {
		n.t.Fatalf("%v write, want the pod that has no record", writers)
	}
	// A kubelet that starts registers its node again.
	n.c.Kubectl("delete", "node", rig.RealNodeName)
	n.pasteAll(fixes, "systemctl restart kubelet")
	n.Until("the kubelet to stop the old container", func() bool { return !alive(pid) })
	n.c.AwaitRealNode()
	n.awaitClear()
}
