package survey_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
	"github.com/etcdrescue/etcdrescue/internal/recover/node/survey"
)

// These tests lay out other distributions' files under a host root. e2e has the real kubelet and containerd.

type host struct {
	t    *testing.T
	root string
}

func newHost(t *testing.T) host {
	// The path of a socket must be short, and that of t.TempDir holds the test's name.
	root, err := os.MkdirTemp("", "host") //nolint:usetesting // see above
	h := host{t, root}
	h.check(err)
	t.Cleanup(func() { h.check(os.RemoveAll(root)) })
	h.write("/proc/stat", fmt.Sprintf("btime %d\n", time.Now().Add(-time.Hour).Unix()))
	h.write("/etc/hostname", "Worker-1\n")
	h.process(1, "systemd", 0)
	return h
}

func (h host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h host) prepare(path string) string {
	h.check(os.MkdirAll(filepath.Dir(h.root+path), 0o755))
	return h.root + path
}

func (h host) write(path, content string) {
	h.check(os.WriteFile(h.prepare(path), []byte(content), 0o600))
}

func (h host) process(pid int, command string, afterBoot time.Duration, args ...string) {
	folder := fmt.Sprint("/proc/", pid)
	h.write(folder+"/stat", fmt.Sprintf("%d (%s) S 1 %s%d %s", pid, command, strings.Repeat("0 ", 17), afterBoot.Milliseconds()/10, strings.Repeat("0 ", 30)))
	h.write(folder+"/cmdline", strings.Join(append([]string{command}, args...), "\x00"))
	h.write(folder+"/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n")
	h.check(os.Symlink("mnt:[1]", h.prepare(folder+"/ns/mnt")))
}

func (h host) listen(path string) net.Listener {
	listener, err := new(net.ListenConfig).Listen(h.t.Context(), "unix", h.prepare(path))
	h.check(err)
	h.t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (h host) take(timeout time.Duration) *node.Report {
	h.t.Helper()
	report, err := survey.Take(h.t.Context(), survey.Options{HostRoot: h.root, Timeout: timeout})
	h.check(err)
	return report
}

func TestAMachineWithoutAKubeletIsNoNode(t *testing.T) {
	for _, root := range []string{t.TempDir(), newHost(t).root} {
		if _, err := survey.Take(t.Context(), survey.Options{HostRoot: root}); !errors.Is(err, survey.ErrNoNode) {
			t.Errorf("got %v", err)
		}
	}
}

func TestTheKubeletsFlagsSayWhereToLook(t *testing.T) {
	h := newHost(t)
	h.process(7, "kubelet", 0, "--token", "hunter2", "--root-dir", "/data/kubelet", "-v=2", "--hostname-override=ip-10", "--container-runtime-endpoint=unix:///var/run/crio/crio.sock")
	h.write("/data/kubelet/pods/a-1/containers/app", "")
	h.write("/var/log/pods/shop_web_a-1/app/0.log", "")
	report := h.take(time.Minute)
	if got := fmt.Sprint(report.Node, " ", report.Runtimes[0].Socket, " ", report.Pods[0].Label(), " ", report.Pods[0].Folder); got != "ip-10 /run/crio/crio.sock shop/web /data/kubelet/pods/a-1" {
		t.Errorf("got %s", got)
	}
	// CRI-O has no task folders, so nothing tells what runs.
	if report.Runtimes[0].Down == "" || len(report.Gaps) != 1 || strings.Contains(fmt.Sprint(*report, *report.Kubelet), "hunter2") {
		t.Errorf("got %+v", report)
	}
}

func TestAFrozenRuntimeGivesWayToItsTasks(t *testing.T) {
	h := newHost(t)
	h.process(7, "k3s-agent", 0)
	h.write("/var/lib/kubelet/pods/a-1/etc-hosts", "")
	h.listen("/run/k3s/containerd/containerd.sock")
	task := func(id string, pid int, annotations string) {
		folder := "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/" + id
		h.write(folder+"/init.pid", fmt.Sprint(pid))
		h.write(folder+"/config.json", `{"process": {"env": ["TOKEN=hunter2"]}, "annotations": {`+strings.ReplaceAll(annotations, "@", "io.kubernetes.cri.")+"}}")
	}
	task("z", 20, `"@container-type": "sandbox", "@sandbox-log-directory": "/var/log/pods/shop_web_a-1"`)
	for pid, name := range map[int]string{21: "runs", 22: "ended", 23: "reused"} {
		task(name, pid, `"@container-type": "container", "@sandbox-id": "z", "@container-name": "`+name+`"`)
	}
	h.process(21, "nginx", time.Minute)
	h.process(23, "sshd", 2*time.Hour)
	report := h.take(2 * time.Second)
	if got := fmt.Sprint(report.Node, report.Pods[0].Running, report.Gaps, report.Problems()); got !=
		"worker-1[container runs (process 21)] [] [the container runtime at /run/k3s/containerd/containerd.sock does not answer: no answer in 2s]" {
		t.Errorf("got %s", got)
	}
}

func TestAContainerdWithoutCRIProvesNothing(t *testing.T) {
	h := newHost(t)
	h.process(7, "kubelet", 0)
	h.write("/var/lib/kubelet/pods/a-1/etc-hosts", "")
	server, listener := grpc.NewServer(), h.listen("/run/containerd/containerd.sock")
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	if report := h.take(time.Minute); len(report.Problems()) > 0 || !strings.Contains(fmt.Sprint(report.Gaps), "no runtime that speaks CRI") {
		t.Errorf("got %+v", report)
	}
}

func TestMountsAreFoundWithoutTouchingThem(t *testing.T) {
	h := newHost(t)
	h.process(7, "kubelet", 0)
	h.write("/var/lib/kubelet/pods/a-1/containers/app", "")
	// None of these exists under the root, so any look at one would fail.
	const share = "/mnt/big disk/kubelet/pods/a-1/volumes/kubernetes.io~nfs/share"
	h.write("/proc/7/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"+
		"2 1 0:50 / "+strings.ReplaceAll(share, " ", `\040`)+" rw - nfs4 server:/ rw\n"+
		"3 1 0:50 /sub /var/lib/kubelet/pods/a-1/volume-subpaths/share/app/0 rw - nfs4 server:/ rw\n"+
		"4 1 0:5 /sdb /var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/pv/a-1 rw - devtmpfs udev rw\n")
	h.write("/proc/1/mountinfo", "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:50 / "+strings.ReplaceAll(share, " ", `\040`)+" rw - nfs4 server:/ rw\n")
	h.process(30, "du", 0)
	h.check(os.Symlink(share+"/logs (deleted)", h.root+"/proc/30/cwd"))
	h.process(31, "bash", 0)
	h.check(os.Symlink(share+"2", h.root+"/proc/31/cwd"))
	if problems := h.take(time.Minute).Problems(); len(problems) > 0 {
		t.Errorf("with no runtime to ask, the pod may still run: %v", problems)
	}
	h.prepare("/run/containerd/io.containerd.runtime.v2.task/k8s.io/none")
	report := h.take(time.Minute)
	if want := "[the pod a-1 has stopped, but process 30 (du) has its working folder in " + share + "]"; fmt.Sprint(report.Problems()[1:]) != want || len(report.Pods[0].Mounts) != 3 {
		t.Errorf("got %v in %+v", report.Problems(), report.Pods)
	}
}

// idleRuntime speaks CRI, and has no container.
type idleRuntime struct {
	cri.UnimplementedRuntimeServiceServer
}

func (idleRuntime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{}, nil
}

func (idleRuntime) ListPodSandbox(context.Context, *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	return &cri.ListPodSandboxResponse{}, nil
}

func (idleRuntime) ListContainers(context.Context, *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	return &cri.ListContainersResponse{}, nil
}

// newIdleHost has the pod a-1, and at the usual socket a runtime that knows nothing of it.
func newIdleHost(t *testing.T) host {
	h := newHost(t)
	h.write("/var/lib/kubelet/pods/a-1/containers/app", "")
	server, listener := grpc.NewServer(), h.listen("/run/containerd/containerd.sock")
	cri.RegisterRuntimeServiceServer(server, idleRuntime{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return h
}

func TestTheKubeletsConfigurationNamesItsRuntime(t *testing.T) {
	const usual = "/run/containerd/containerd.sock"
	for name, test := range map[string]struct{ flags, socket, gap string }{
		"the file":         {"--config /etc/k.yaml", "/run/file.sock", "runtime at /run/file.sock"},
		"the last drop-in": {"--config /etc/k.yaml --config-dir /etc/k.d", "/run/20.sock", "runtime at /run/20.sock"},
		"the flag wins":    {"--config /etc/k.yaml --container-runtime-endpoint " + usual, usual, ""},
		"a silent file":    {"--config /etc/k.d/30.conf", usual, ""},
		"a missing file":   {"--config /etc/none.yaml", usual, "which runtime the kubelet uses"},
		"a missing folder": {"--config-dir /etc/none.d", usual, "which runtime the kubelet uses"},
		"a damaged file":   {"--config /etc/k.d/40.bak", usual, "which runtime the kubelet uses"},
		"no kubelet runs":  {"", "/run/usual-file.sock", "runtime at /run/usual-file.sock"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newIdleHost(t)
			for file, socket := range map[string]string{"/etc/k.yaml": "file", "/etc/k.d/10.conf": "10", "/etc/k.d/20/a.conf": "20", "/var/lib/kubelet/config.yaml": "usual-file"} {
				h.write(file, "containerRuntimeEndpoint: unix:///run/"+socket+".sock")
			}
			h.write("/etc/k.d/30.conf", "maxPods: 9")
			h.write("/etc/k.d/40.bak", "{")
			if test.flags != "" {
				h.process(7, "kubelet", 0, strings.Fields(test.flags)...)
			}
			report := h.take(time.Minute)
			if gaps := strings.Join(report.Gaps, ""); report.Runtimes[0].Socket != test.socket || !strings.Contains(gaps, test.gap) || (gaps == "") != (test.gap == "") {
				t.Errorf("got %v, with the gaps %q", report.Runtimes, report.Gaps)
			}
		})
	}
}

func TestAProcessOfAPodThatNoRuntimeRunsIsAGap(t *testing.T) {
	for group, isGap := range map[string]bool{
		"0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_1.slice/crio-f00.scope\n": true,
		"4:memory:/kubepods/besteffort/poda-1/f00\n":                                                   true,
		"0::/system.slice/docker-f00.scope/kubepods/podb-2/f00\n":                                      false,
		"0::/system.slice/sshd.service\n":                                                              false,
	} {
		h := newIdleHost(t)
		h.process(7, "k3s-agent", 0)
		h.process(30, "postgres", 0)
		h.write("/proc/30/cgroup", group)
		if gaps := h.take(time.Minute).Gaps; strings.Contains(fmt.Sprint(gaps), "process 30 (postgres)") != isGap {
			t.Errorf("%s gives the gaps %q", group, gaps)
		}
	}
}

func TestAVolumeIsFoundWhereverItsDriverMountsIt(t *testing.T) {
	const plugins = "/var/lib/kubelet/plugins/kubernetes.io/"
	h := newIdleHost(t)
	h.process(7, "kubelet", 0)
	table := "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
	for i, path := range []string{
		"csi/rbd/f00/globalmount/image", "csi/rbd/f00/globalmount/image/inner", "csi/pv/old/globalmount", "csi/volumeDevices/staging/raw/image",
		"csi/rbd/nameless/globalmount", "iscsi/iface-default/target-lun-0",
	} {
		table += fmt.Sprintf("%d 1 9:%[1]d / %s rw - ext4 /dev/rbd0 rw\n", i+2, plugins+path)
	}
	h.write("/proc/7/mountinfo", table+"9 1 9:9 / /var/lib/kubelet/pods/a-1/volumes/kubernetes.io~csi/pv/mount/lower rw - ext4 /dev/rbd1 rw\n")
	for folder, handle := range map[string]string{
		plugins + "csi/rbd/f00": "lower", plugins + "csi/pv/old": "old", plugins + "csi/volumeDevices/raw/data": "raw",
		"/var/lib/kubelet/pods/a-1/volumes/kubernetes.io~csi/pv": "published",
	} {
		h.write(folder+"/vol_data.json", `{"driverName": "rbd", "volumeHandle": "`+handle+`"}`)
	}
	report := h.take(time.Minute)
	var handles []string
	for _, mount := range report.Mounts() {
		handles = append(handles, mount.Handle)
	}
	if got := strings.Join(handles, ","); got != "lower,old,raw,,,published" || len(report.Staged[0].Submounts) != 1 {
		t.Errorf("got %s in %+v", got, report.Mounts())
	}
	if want := "[which CSI volume is mounted at " + plugins + "csi/rbd/nameless/globalmount]"; fmt.Sprint(report.Gaps) != want {
		t.Errorf("the gaps are %q", report.Gaps)
	}
}
