//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

func isRunning(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func hangingHook(n realNode) {
	withHook := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{
			Exec: &corev1.ExecAction{Command: []string{"sh", "-c", "sleep 3600; echo the-hooks-argument"}},
		}}
	}
	n.start("app", polite, withHook)
	n.delete("app")
	n.says(0, "explain "+n.target("app"), "the preStop hook of app may still be running", "--timeout=70m")
	fixes := n.diagnoses(n.target("app"), "the preStop hook of app is still running, as process")
	n.refuses("node-alive", "delete "+n.target("app")+" --accept node-alive"+n.withReport())
	if report := n.paste("etcdrescue node -o json", 0, 3); strings.Contains(report, "the-hooks-argument") || strings.Contains(report, "POD=") {
		n.t.Fatalf("the report holds an argument or an environment variable:\n%s", report)
	}
	// Only the hook is ended, so the container exits on the SIGTERM that follows.
	n.pasteAll(fixes, "kill -KILL -")
	n.awaitGone("app")

	// Left alone, a hook is cut short when the grace period ends.
	n.start("brief", polite, withHook)
	n.delete("brief", "--grace-period=2")
	n.awaitGone("brief")
}

func ignoredSIGTERM(n realNode) {
	pod := n.start("app", noting, func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, rig.RealPod("", "", polite).Spec.Containers[0])
		pod.Spec.Containers[1].Name = "quick"
	})
	n.delete("app")
	n.Until("the other container to exit", func() bool { return len(n.onMachine(pod).Running) == 1 })
	n.awaitSIGTERM(pod)
	n.says(0, "explain "+n.target("app"), "have been sent SIGTERM", "does not update these states", "container quick: running")
	n.pasteAll(n.diagnoses(n.target("app"), "container app (process", "has not exited on SIGTERM"), "kill -KILL")
	n.awaitGone("app")

	// Left alone, such a container is killed when its grace period ends.
	n.start("brief", stubborn, nil)
	n.delete("brief", "--grace-period=2")
	n.awaitGone("brief")

	// A forced delete shortens the grace period, but only if no deletion came before it.
	pid := n.onMachine(n.start("forced", stubborn, nil)).Running[0].PID
	n.delete("forced", "--force", "--grace-period=0")
	n.Until("the kubelet to kill it", func() bool { return !alive(pid) })
}

func busyMount(n realNode) {
	n.start("app", polite, nil, "data")
	mount := n.mountOf("mount")
	// An unmount reaches the copy in a slave namespace, and not the one in a private namespace.
	holders := []int{n.hold("", "cd "+mount), n.hold("", "exec 3>"+mount+"/open"), n.hold("unshare -m --propagation slave", "cd "+mount)}
	bystander := n.hold("unshare -m --propagation private", "cd "+mount)
	n.c.OnNode("mkdir " + mount + "/inner && mount -t tmpfs tmpfs " + mount + "/inner")
	if output := n.paste("etcdrescue node", 0, 3); strings.Contains(output, n.ns+"/app has stopped") {
		n.t.Fatalf("a running pod's mount is called busy:\n%s", output)
	}
	n.delete("app")
	n.awaitAnswer("etcdrescue explain --stuck-after 0s "+n.target("app"), "its containers have stopped", "cannot unmount a busy volume")
	if events := field(n.c, "events -n "+n.ns, "{.items[*].reason} {.items[*].message}"); strings.Contains(strings.ToLower(events), "unmount") {
		n.t.Fatalf("the kubelet does record an event: %s", events)
	}
	fixes := n.diagnoses(n.target("app"), "[mount-busy]", "has its working folder in", "has a file open in", "inner is mounted inside")
	n.says(3, "node", fmt.Sprintf("the pod %s/app has stopped, but process %d (sleep)", n.ns, holders[0]))
	n.refuses("node-alive", "delete "+n.target("app")+n.withReport())
	n.pasteAll(fixes, "'umount ")
	n.pasteAll(fixes, "'kill ")
	n.awaitGone("app")
	if slices.ContainsFunc(holders, alive) || !alive(bystander) {
		n.t.Fatalf("of %v and %d, the fixes should have ended all but the last", holders, bystander)
	}
	n.awaitClear()
}

func busyMountWithoutRecord(n realNode) {
	n.start("app", polite, nil, "data")
	holder := n.hold("", "cd "+n.mountOf("mount"))
	n.delete("app", "--grace-period=2")
	fixes := n.awaitAnswer("etcdrescue explain --stuck-after 0s "+n.target("app"), "[pod-stuck]", "It unmounts nothing")
	n.says(0, "delete --dry-run "+n.target("app"), "a busy mount stays")
	n.pasteAll(fixes, "etcdrescue delete")
	attachment := field(n.c, "volumeattachments", `{.items[?(@.spec.source.persistentVolumeName=="`+n.volume()+`")].metadata.name}`)
	n.finds("attachment-stuck", n.c.Key("volumeattachments", attachment))
	fixes = n.diagnoses("volumeattachment/"+attachment, "has no record, but its volume cannot be unmounted", fmt.Sprintf("process %d (sleep) holds it", holder))
	if n.mountOf("mount") == "" {
		n.t.Fatal("the mount went with the record")
	}
	n.pasteAll(fixes, fmt.Sprintf("'kill %d'", holder))
	n.Until("the volume to be detached", func() bool { return len(n.attachments()) == 0 })
	n.awaitClear()
}

func busyStagingMount(n realNode) {
	n.start("app", polite, nil, "data")
	holder := n.hold("", "cd "+n.mountOf("globalmount"))
	n.delete("app")
	n.awaitGone("app")
	if _, err := n.c.Kube.CoreV1().Pods(n.ns).Create(n.t.Context(), rig.NewPod(n.ns, "next", "played", "data"), metav1.CreateOptions{}); err != nil {
		n.t.Fatal(err)
	}
	n.awaitAnswer("etcdrescue explain --stuck-after 0s "+n.target("next"), "It cannot start", "Multi-Attach", "[attachment-stuck]", "where no pod uses it")
	fixes := n.diagnoses(n.target("next"), "mount-busy", fmt.Sprintf("pv/%s cannot be unmounted on real: process %d (sleep)", n.volume(), holder))
	n.pasteAll(fixes, fmt.Sprintf("'kill %d'", holder))
	n.Until("the volume to move", func() bool { return slices.Equal(n.attachments(), []string{"played"}) })
	n.awaitClear()
}

func (n realNode) startStatefulSet(grace int64) *corev1.Pod {
	n.t.Helper()
	n.c.AddVolume(n.ns, "data", n.volume(), corev1.PersistentVolumeReclaimRetain)
	labels, spec := map[string]string{"app": "db"}, rig.RealPod("", "", writer, "data").Spec
	spec.TerminationGracePeriodSeconds = &grace
	_, err := n.c.Kube.AppsV1().StatefulSets(n.ns).Create(n.t.Context(), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: appsv1.StatefulSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		n.t.Fatal(err)
	}
	return n.c.AwaitPod(n.ns, "db-0", "run", isRunning)
}

func secondWriter(n realNode) {
	old := n.startStatefulSet(3600)
	n.says(0, "delete --dry-run --accept node-alive,not-stuck "+n.target("db-0"), "up to the whole grace period", "two writers")
	n.delete("db-0")
	n.awaitSIGTERM(old)
	n.delete("db-0", "--force", "--grace-period=0")
	heir := n.c.AwaitPod(n.ns, "db-0", "be replaced", func(pod *corev1.Pod) bool { return pod.UID != old.UID && isRunning(pod) })
	n.Until("both pods to write", func() bool { return len(n.lastWriters()) == 2 })
	fixes := n.awaitAnswer("ssh real etcdrescue node -o json | etcdrescue explain --node-report - "+n.target("db-0"),
		"[container-orphaned]", string(old.UID), "It is a second writer, beside pod/db-0", "its whole grace period of 1h0m0s")
	// The finding is on the replacement's key, and is no reason to remove that.
	n.refuses("not-stuck", "delete "+n.target("db-0")+n.withReport())
	n.pasteAll(fixes, "kill -KILL")
	n.awaitClear()
	if writers := n.lastWriters(); !slices.Equal(writers, []string{string(heir.UID)}) {
		n.t.Fatalf("%v write, want only %s", writers, heir.UID)
	}
}

// leftoverFolder has a volume lose its mount, so that later writes land on the node's own disk.
func leftoverFolder(n realNode) {
	pod := n.start("app", polite, nil, "data")
	mount := n.mountOf("mount")
	n.c.OnNode("umount " + mount + " && echo precious >" + mount + "/misplaced")
	n.delete("app", "--force", "--grace-period=0")
	var fixes []string
	n.Until("pod-dir-orphaned", func() bool {
		for _, f := range n.findings(n.withReport()) {
			if f.Check == "pod-dir-orphaned" && strings.Contains(fmt.Sprint(f.Evidence), string(pod.UID)) {
				fixes = append(fixes, f.Fixes[len(f.Fixes)-1].Command)
			}
		}
		return fixes != nil
	})
	n.Until("the kubelet to give up on it", func() bool {
		_, code := n.Shell("grep -q '" + string(pod.UID) + ".*not empty' /var/log/kubelet.log")
		return code == 0
	})
	n.pasteAll(fixes, "'mv ")
	if n.onMachine(pod).Folder != "" || n.c.OnNode("cat "+strings.Replace(mount, "/pods/", "/orphaned-", 1)+"/misplaced") != "precious" {
		n.t.Fatal("the folder was not moved aside whole")
	}
}

// unconfirmedStop has admission refuse what the kubelet reports of a pod, so that only a node report can show that it has stopped.
func unconfirmedStop(n realNode) {
	n.start("app", polite, nil)
	held := n.start("writer", polite, func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/flush"} })
	n.c.Apply(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-status}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}]}
  validations: [{expression: "request.namespace != '` + n.ns + `'"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-status}
spec: {policyName: no-status, validationActions: [Deny]}`)
	n.Until("the policy to hold", func() bool {
		_, err := n.c.TryKubectl("patch", "pod/app", "-n", n.ns, "--subresource=status", "--dry-run=server", "-p", `{"status": {"message": "x"}}`)
		return err != nil
	})
	n.delete("app", "--grace-period=2")
	fixes := n.diagnoses(n.target("app"), "[pod-stuck]", "it has stopped and is unmounted")
	n.refuses("node-alive", "delete "+n.target("app"))

	saved := filepath.Join(n.t.TempDir(), "plan")
	n.says(0, "delete "+n.target("app")+" --plan-out "+saved+n.withReport())
	n.says(4, "apply "+saved+confirmed, "node-alive")
	n.says(0, "apply --dry-run "+saved+n.withReport(), "has stopped and is unmounted")

	n.pasteAll(fixes, "| etcdrescue delete")
	n.awaitGone("app")
	n.says(0, "audit show last", "the node report of real")

	n.delete("writer")
	n.Until("writer to stop", func() bool { return len(n.onMachine(held).Running) == 0 })
	n.follow("stuck-pod", n.t.TempDir(), "node-b", rig.RealNodeName, "logs", n.ns)
	n.awaitGone("writer")
}

// awaitSIGTERM waits for a pod whose script notes the signal, and returns its process.
func (n realNode) awaitSIGTERM(pod *corev1.Pod) (pid int) {
	n.t.Helper()
	pid = n.onMachine(pod).Running[0].PID
	n.Until("SIGTERM to reach "+pod.Name, func() bool {
		_, err := os.Stat(fmt.Sprintf("/proc/%d/root/signalled", pid))
		return err == nil
	})
	return pid
}

// awaitHousekeeping waits for the kubelet's next housekeeping pass, which removes the folder of a pod that it does not know.
func (n realNode) awaitHousekeeping() {
	const canary = "/var/lib/kubelet/pods/00000000-0000-0000-0000-000000000000"
	n.c.OnNode("mkdir " + canary)
	n.Until("the kubelet's housekeeping", func() bool { return !strings.Contains(n.c.OnNode("ls "+filepath.Dir(canary)), filepath.Base(canary)) })
}

func undoneDeletions(n realNode) {
	const quickly = " --no-snapshot --settle 0s"
	again, never := n.start("again", polite, nil), n.start("never", polite, func(pod *corev1.Pod) { pod.Spec.RestartPolicy = corev1.RestartPolicyNever })
	early, cancelled := n.start("early", noting, nil), n.start("cancelled", noting, nil)
	removal := n.change("delete --accept node-alive,not-stuck pod/again pod/never " + n.target("early") + quickly)
	n.delete("cancelled")
	pids := []int{n.awaitSIGTERM(early), n.awaitSIGTERM(cancelled)}
	n.Until("the kubelet to discard two pods' folders", func() bool { return n.onMachine(again).Folder == "" && n.onMachine(never).Folder == "" })
	// The kubelet can keep a pod's final status after its folder, until a later housekeeping pass, and nothing on the
	// machine shows that. A record that returns before then gets that status, and stays finished.
	for range 3 {
		n.awaitHousekeeping()
	}

	n.says(0, "undo "+removal.Operation+quickly+confirmed, "gets new containers only if", "Failed for good")
	n.says(0, "cancel-delete "+n.target("cancelled")+quickly+confirmed, "never starts it again")
	// This stands for the end of their hour of grace.
	n.c.OnNode(fmt.Sprintf("kill -KILL %d %d", pids[0], pids[1]))
	for _, name := range []string{"early", "cancelled"} {
		n.c.AwaitPod(n.ns, name, "fail", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
	}
	n.c.AwaitPod(n.ns, "never", "end", func(pod *corev1.Pod) bool { return !isRunning(pod) })
	n.c.AwaitPod(n.ns, "again", "get a new container", func(*corev1.Pod) bool { return len(n.onMachine(again).Running) == 1 })
	if running := slices.Concat(n.onMachine(early).Running, n.onMachine(cancelled).Running, n.onMachine(never).Running); len(running) > 0 {
		n.t.Fatalf("these run again: %v", running)
	}
}

// collectedPod needs no kubelet, as the point is that none takes part.
func collectedPod(n realNode) {
	n.c.AddNode("deleted")
	pod := rig.NewPod(n.ns, "app", "deleted")
	pod.Finalizers = []string{"example.com/keep"}
	n.c.AddPod(pod)
	n.c.StopNode("deleted")
	n.c.Kubectl("delete", "node", "deleted")
	n.c.AwaitPod(n.ns, "app", "be marked Failed", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodFailed })
	n.says(3, "explain "+n.target("app"), "so it may still run", "without stopping the containers")
}
