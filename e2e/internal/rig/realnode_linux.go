package rig

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

const (
	// RealNodeName is the node on which a real kubelet runs.
	RealNodeName = "real"
	// RealImage has busybox, and is the one image that the node starts with.
	RealImage = "rig.invalid/busybox:1"
	// ImportImage gives the node another, from the archive whose path follows.
	ImportImage = "ctr --namespace k8s.io images import --snapshotter native "
	// StaticPods is the folder in which that kubelet looks for manifests.
	StaticPods = "/var/lib/rig/manifests"

	// realNodeAddress is on the private loopback interface. A kubelet refuses 127.0.0.1.
	realNodeAddress = "192.0.2.1"
	nodeFiles       = "/var/lib/rig"
)

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + RealImage + `"
  # All three need rights that a user namespace lacks.
  disable_cgroup = true
  disable_apparmor = true
  restrict_oom_score_adj = true
  [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = "native"
  [plugins."io.containerd.grpc.v1.cri".cni]
    conf_dir = "` + nodeFiles + `/cni"
`

// kubeletConfig turns off what needs cgroups, iptables or a disk of its own. Its oomScoreAdj is to be the process's current one,
// as a user namespace has no right to lower that.
const kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: ` + StaticPods + `
volumePluginDir: ` + nodeFiles + `/flexvolume
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 2s
syncFrequency: 5s
fileCheckFrequency: 2s
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: "0%%"}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
oomScoreAdj: %s
`

// The node has neither systemd nor sshd. These stand in for them, so that a printed command runs as it is.
const (
	systemctlScript = `#!/bin/sh
unit=` + nodeFiles + `/$2
test -x "$unit.service" || { echo "Unit $2.service could not be found." >&2; exit 4; }
active() { test -s "$unit.pid" && kill -0 "$(cat "$unit.pid")" 2>/dev/null; }
stop() { active && kill -KILL "$(cat "$unit.pid")"; while active; do sleep 0.1; done; }
case $1 in
  status) active || exit 3 ;;
  kill) stop ;;
  restart) stop; setsid "$unit.service" </dev/null >>"/var/log/$2.log" 2>&1 & echo $! >"$unit.pid" ;;
  *) exit 2 ;;
esac
`
	sshScript = `#!/bin/sh
test "$1" = ` + RealNodeName + ` || { echo "ssh: Could not resolve hostname $1" >&2; exit 255; }
shift
exec sh -c "$*"
`
)

func nodePath(t testing.TB) searchPath {
	t.Helper()
	var path searchPath
	for _, dir := range []string{"bin", "usr/bin", "usr/sbin"} {
		path = append(path, filepath.Join(toolsFolder(t), "node", dir))
	}
	if dir := userFolder(t); dir != "" {
		return append(searchPath{dir}, path...)
	}
	return path
}

// StartRealNode starts a control plane with a scheduler, and the node RealNodeName with a real kubelet, containerd, runc and
// CSI node plugin. Only the CSI attacher is played. Its shell has ssh to that node, and systemctl for kubelet and containerd.
// Call [Isolate] first.
func StartRealNode(t testing.TB) *Cluster {
	t.Helper()
	if !sealed {
		t.Fatal("a kubelet runs only inside Isolate")
	}
	c := Start(t, Options{APIFlags: []string{"--kubelet-preferred-address-types=InternalIP"}})
	newServer(t, c.dir, "kube-scheduler").start(t, c.binaries.find(t, "kube-scheduler"),
		[]string{"--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false"})
	c.shellPath = slices.Concat(searchPath{nodeFiles + "/bin"}, c.shellPath, nodePath(t))
	c.writeNodeFiles()
	serveFolderDriver(t, nodeFiles+"/disks")
	c.nodes.repeat(kubeletInterval, c.nodes.syncAttachments)
	t.Cleanup(func() {
		for _, unit := range []string{"kubelet", "containerd"} {
			c.KillService(unit)
			logTailOnFailure(t, "/var/log/"+unit+".log")
		}
	})

	c.OnNode("systemctl restart containerd")
	c.Until("containerd to take the image", func() bool {
		_, code := c.Shell(ImportImage + nodeFiles + "/image.tar")
		return code == 0
	})
	c.OnNode("systemctl restart kubelet")
	c.AwaitRealNode()
	return c
}

func (c *Cluster) writeNodeFiles() {
	c.t.Helper()
	score, err := os.ReadFile("/proc/self/oom_score_adj")
	must(c.t, err)
	service := func(words ...string) string { return "#!/bin/sh\nexec " + shell.Join(words...) + "\n" }
	must(c.t, os.MkdirAll(StaticPods, 0o755))
	for name, content := range map[string]string{
		"bin/systemctl": systemctlScript,
		"bin/ssh":       sshScript,
		"image.tar":     string(busyboxImage(c.t, RealImage)),
		// Pods use the host's network, so no plugin ever runs. The node is not Ready without a configuration.
		"cni/rig.conflist":   `{"name": "rig", "cniVersion": "0.4.0", "plugins": [{"type": "loopback"}]}`,
		"containerd.toml":    containerdConfig,
		"containerd.service": service(nodePath(c.t).find(c.t, "containerd"), "--config", nodeFiles+"/containerd.toml"),
		"kubelet.yaml":       fmt.Sprintf(kubeletConfig, strings.TrimSpace(string(score))),
		"kubelet.service": service(c.binaries.find(c.t, "kubelet"),
			"--config", nodeFiles+"/kubelet.yaml", "--kubeconfig", c.Kubeconfig, "--node-ip", realNodeAddress),
	} {
		path := filepath.Join(nodeFiles, name)
		must(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
		must(c.t, os.WriteFile(path, []byte(content), 0o755))
	}
}

// AwaitRealNode waits until the real node is Ready and has no taint.
func (c *Cluster) AwaitRealNode() {
	c.t.Helper()
	await(c, c.Kube.CoreV1().Nodes(), RealNodeName, "be ready", func(node *corev1.Node) bool {
		return len(node.Spec.Taints) == 0 && slices.ContainsFunc(node.Status.Conditions, isReady)
	})
}

// OnNode runs a command line on the real node, and returns its output.
func (c *Cluster) OnNode(line string) string {
	c.t.Helper()
	output, code := c.Shell(line)
	if code != 0 {
		c.t.Fatalf("%s: exit code %d\n%s", line, code, output)
	}
	return strings.TrimSpace(output)
}

// KillService kills the real node's kubelet or containerd, and none of its children.
func (c *Cluster) KillService(unit string) {
	c.t.Helper()
	c.OnNode("systemctl kill " + unit)
}

// MoveRuntime gives containerd a socket that only the kubelet's configuration file names, and returns it. A second containerd, with
// no container, then answers at the usual one.
func (c *Cluster) MoveRuntime() (socket string) {
	c.t.Helper()
	const usual, moved = "/run/containerd/containerd.sock", "/run/containerd/moved.sock"
	must(c.t, os.Rename(usual, moved))
	c.OnNode("sed -i s," + usual + "," + moved + ", " + nodeFiles + "/kubelet.yaml && systemctl restart kubelet")
	config := nodeFiles + "/idle.toml"
	// The first containerd's shims report to its ttrpc socket, which must stay its own.
	must(c.t, os.WriteFile(config, []byte(containerdConfig+"[ttrpc]\naddress = \"/run/idle/ttrpc.sock\"\n"), 0o600))
	newServer(c.t, c.dir, "idle-containerd").start(c.t, nodePath(c.t).find(c.t, "containerd"),
		[]string{"--config", config, "--root", nodeFiles + "/idle", "--state", "/run/idle", "--address", usual})
	c.Until("the second containerd to answer", func() bool {
		_, code := c.Shell("ctr --connect-timeout 1s version")
		return code == 0
	})
	return moved
}

// Disk is the folder that holds the data of a volume from AddVolume.
func Disk(volume string) string {
	return filepath.Join(nodeFiles, "disks", csiSource(volume).VolumeHandle)
}

// RealPod returns a pod for the real node that runs a shell script, with its UID in $POD and each claim at /CLAIM.
func RealPod(namespace, name, script string, claims ...string) *corev1.Pod {
	pod := NewPod(namespace, name, "", claims...)
	pod.Spec.HostNetwork = true
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: RealNodeName}
	app := &pod.Spec.Containers[0]
	app.Image, app.ImagePullPolicy, app.Command = RealImage, corev1.PullNever, []string{"sh", "-c", script}
	app.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}}}
	for _, claim := range claims {
		app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: claim, MountPath: "/" + claim})
	}
	return pod
}

// StartPod creates a pod, and returns it once the kubelet reports it ready.
func (c *Cluster) StartPod(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	create(c, c.Kube.CoreV1().Pods(pod.Namespace), pod)
	return c.AwaitPod(pod.Namespace, pod.Name, "be ready", podReady)
}

// AwaitPod returns a pod once it meets the condition, which state puts in words.
func (c *Cluster) AwaitPod(namespace, name, state string, condition func(*corev1.Pod) bool) (pod *corev1.Pod) {
	c.t.Helper()
	eventually(c.t, "pod "+name+" to "+state, func(ctx context.Context) (err error) {
		if pod, err = c.Kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{}); err != nil || condition(pod) {
			return err
		}
		return fmt.Errorf("its status is %v", &pod.Status)
	})
	return pod
}
