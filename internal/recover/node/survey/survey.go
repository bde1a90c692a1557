// Package survey looks at the machine on which it runs, and makes a node report. It changes nothing.
//
// It never opens, lists or stats anything on a volume, where a dead NFS server would block it. Mounts and
// their users come from /proc alone.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// DefaultTimeout is long enough for a runtime that is only busy.
const DefaultTimeout = 10 * time.Second

// ErrNoNode means that the machine has no trace of a kubelet.
var ErrNoNode = errors.New("this is no Kubernetes node")

// Options say where to look. What is empty comes from the running kubelet's flags and configuration, or else from the usual places.
type Options struct {
	// HostRoot is where the node's root folder is, with its /proc and /run. The other paths are the node's own.
	HostRoot      string
	NodeName      string
	KubeletFolder string
	RuntimeSocket string
	// Timeout bounds the wait for each runtime, and three times as much bounds the whole survey.
	Timeout time.Duration
}

var kubeletFolders = []string{"/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"}

type survey struct {
	Options
	report    node.Report
	pods      map[types.UID]*node.Pod
	processes processes
	// seesContainers is set if the runtimes were read without a gap, so that a pod in which no container was found has none.
	seesContainers bool
}

// Take makes a report. What it cannot read is one of the report's gaps, and no error.
func Take(ctx context.Context, options Options) (*node.Report, error) {
	options.HostRoot, options.Timeout = cmp.Or(options.HostRoot, "/"), cmp.Or(options.Timeout, DefaultTimeout)
	s := &survey{Options: options, pods: map[types.UID]*node.Pod{}, report: node.Report{
		Version: node.Version, Taken: time.Now().UTC(), Runtimes: []node.Runtime{}, Pods: []node.Pod{}, Staged: []node.Mount{}, Gaps: []string{},
	}}
	// A read of /proc can wait on a process that is itself stuck, and cannot be cancelled.
	done, limit := make(chan error, 1), 3*options.Timeout
	go func() { done <- s.take(ctx) }()
	select {
	case err := <-done:
		if err = cmp.Or(ctx.Err(), err); err != nil {
			return nil, err
		}
		return &s.report, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(limit):
		return nil, fmt.Errorf("reading %s and the kubelet's folder took more than %s", s.path("/proc"), limit)
	}
}

func (s *survey) take(ctx context.Context) error {
	if err := s.readProcesses(); err != nil {
		return err
	}
	gaps := len(s.report.Gaps)
	s.findKubelet()
	s.identify()
	s.readRuntimes(ctx)
	if s.report.Kubelet == nil && s.KubeletFolder == "" && len(s.report.Runtimes) == 0 {
		return fmt.Errorf("%w: under %s there is no kubelet, no folder of one and no container runtime", ErrNoNode, s.HostRoot)
	}
	runtimesWereRead := len(s.report.Gaps) == gaps
	s.readPodFolders()
	s.seesContainers = runtimesWereRead && s.runtimesExplainProcesses()
	s.readMounts()
	for _, uid := range slices.Sorted(maps.Keys(s.pods)) {
		s.report.Pods = append(s.report.Pods, *s.pods[uid])
	}
	return nil
}

// path is where one of the node's paths is for this process.
func (s *survey) path(parts ...string) string { return filepath.Join(s.HostRoot, path.Join(parts...)) }

// exists is also true of a path that this process may not look at, so that it is read, and the failure becomes a gap.
func (s *survey) exists(path string) bool {
	_, err := os.Stat(s.path(path))
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *survey) gap(format string, args ...any) {
	s.report.Gaps = append(s.report.Gaps, fmt.Sprintf(format, args...))
}

func (s *survey) pod(uid string) *node.Pod {
	if s.pods[types.UID(uid)] == nil {
		// The API server gives UUIDs. The kubelet gives a static pod a hash.
		s.pods[types.UID(uid)] = &node.Pod{UID: types.UID(uid), Static: !strings.Contains(uid, "-")}
	}
	return s.pods[types.UID(uid)]
}

func (s *survey) findKubelet() {
	var flags kubeletFlags
	kubelet := s.processes.kubelet()
	if kubelet != nil {
		s.report.Kubelet = &kubelet.Process
		flags = kubelet.flags()
	}
	s.NodeName = cmp.Or(s.NodeName, flags.hostname)
	s.KubeletFolder = cmp.Or(s.KubeletFolder, flags.rootDir)
	if i := slices.IndexFunc(kubeletFolders, s.exists); i >= 0 {
		s.KubeletFolder = cmp.Or(s.KubeletFolder, kubeletFolders[i])
	}
	endpoint := cmp.Or(s.RuntimeSocket, flags.runtimeEndpoint)
	if endpoint == "" {
		endpoint = s.configuredRuntime(kubelet, flags)
	}
	s.RuntimeSocket = strings.TrimPrefix(endpoint, "unix://")
}

func (s *survey) identify() {
	line := func(path string) string {
		content, _ := os.ReadFile(s.path(path)) // a report that lacks its identity matches no Node
		return strings.TrimSpace(string(content))
	}
	s.report.BootID = line("/proc/sys/kernel/random/boot_id")
	s.report.MachineID = line("/etc/machine-id")
	hostname := line("/proc/sys/kernel/hostname")
	if s.HostRoot != "/" {
		// The kernel answers with the name of the container that asks.
		hostname = cmp.Or(line("/etc/hostname"), hostname)
	}
	s.report.Node = strings.ToLower(cmp.Or(s.NodeName, hostname, "unknown"))
}

func (s *survey) readPodFolders() {
	if s.KubeletFolder == "" {
		s.gap("the kubelet's folder, which was not found")
		return
	}
	folders, err := os.ReadDir(s.path(s.KubeletFolder, "pods"))
	if err != nil {
		s.gap("the pods' folders: %v", err)
	}
	for _, folder := range folders {
		if folder.IsDir() {
			pod := s.pod(folder.Name())
			pod.Folder = path.Join("/", s.KubeletFolder, "pods", folder.Name())
			pod.Ran = pod.Ran || s.exists(path.Join(pod.Folder, "containers"))
		}
	}
	// A pod's logs outlast the runtime's record of its name. Without them it goes by its UID.
	logs, _ := os.ReadDir(s.path("/var/log/pods"))
	for _, folder := range logs {
		namespace, name, uid := splitLogFolder(folder.Name())
		if pod := s.pods[types.UID(uid)]; pod != nil && pod.Name == "" {
			pod.Namespace, pod.Name = namespace, name
		}
	}
}

// splitLogFolder reads NAMESPACE_NAME_UID.
func splitLogFolder(folder string) (namespace, name, uid string) {
	namespace, rest, _ := strings.Cut(folder, "_")
	name, uid, _ = strings.Cut(rest, "_")
	return namespace, name, uid
}
