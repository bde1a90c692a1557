// Package node is the node report: what only a machine knows of its containers, pod folders and mounts.
//
// Package survey makes a [Report] on the machine, and package cluster matches it with a Node in etcd.
// docs/node.md describes the format.
package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Version is that of the format.
const Version = 1

// maxReportBytes is far more than the fullest node needs.
const maxReportBytes = 64 << 20

// Report is the state of a node at one time. It holds no environment variable, argument or file content of any workload.
type Report struct {
	Version int `json:"version"`
	// Node is the name under which the kubelet is taken to register.
	Node      string `json:"node"`
	BootID    string `json:"bootID"`
	MachineID string `json:"machineID,omitempty"`
	// Taken is when the survey began, by the node's clock.
	Taken time.Time `json:"taken"`
	// Kubelet is nil if none runs.
	Kubelet  *Process  `json:"kubelet,omitempty"`
	Runtimes []Runtime `json:"runtimes"`
	Pods     []Pod     `json:"pods"`
	// Staged are the volumes that are mounted once for the whole node.
	Staged []Mount `json:"staged"`
	// Gaps say what could not be read. If there are any, a container or mount that the report does not list may still exist.
	Gaps []string `json:"gaps"`
}

// Runtime is a container runtime that the node has.
type Runtime struct {
	Socket  string `json:"socket"`
	Version string `json:"version,omitempty"`
	// Down is the error, if it does not answer.
	Down string `json:"down,omitempty"`
}

// Pod is all that the node has under one UID.
type Pod struct {
	UID types.UID `json:"uid"`
	// Namespace and Name are empty if only the pod's folder is left.
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// Static is set for a pod from a manifest on the node. Its mirror in etcd has another UID.
	Static bool   `json:"static,omitempty"`
	Folder string `json:"folder,omitempty"`
	// Ran is set once the kubelet has made a container for it.
	Ran          bool `json:"ran,omitempty"`
	SandboxReady bool `json:"sandboxReady,omitempty"`
	// Running lists the containers that run, or whose state the runtime does not know.
	Running []Container `json:"running,omitempty"`
	Mounts  []Mount     `json:"mounts,omitempty"`
}

// Container is a running container.
type Container struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	// PID is 0 if the runtime does not tell.
	PID     int       `json:"pid,omitempty"`
	Started time.Time `json:"started"`
	// GraceSeconds is its pod's grace period, or 0 if that is not known.
	GraceSeconds int64 `json:"graceSeconds,omitempty"`
	// Execs are the processes that the runtime has started in it since: hooks, probes and kubectl exec.
	Execs []Process `json:"execs,omitempty"`
}

// Process is named by its program alone, as arguments may be secret.
type Process struct {
	PID     int       `json:"pid"`
	Command string    `json:"command"`
	Started time.Time `json:"started"`
}

func (p Process) String() string { return fmt.Sprintf("process %d (%s)", p.PID, p.Command) }

// Mount is a volume that is mounted for a pod, or staged for the node.
type Mount struct {
	Path string `json:"path"`
	Type string `json:"type"`
	// Driver and Handle are those of a CSI volume.
	Driver string `json:"driver,omitempty"`
	Handle string `json:"handle,omitempty"`
	// Holders and Submounts are what keeps it from being unmounted. They are looked for only where no pod needs it.
	Holders   []Holder `json:"holders,omitempty"`
	Submounts []string `json:"submounts,omitempty"`
}

// Holder is a process that uses a mount.
type Holder struct {
	Process
	// Use is "cwd", "root", "exe" or "fd".
	Use string `json:"use"`
}

// Mounts lists every mount in the report.
func (r *Report) Mounts() []Mount {
	mounts := slices.Clone(r.Staged)
	for _, pod := range r.Pods {
		mounts = append(mounts, pod.Mounts...)
	}
	return mounts
}

// Idle reports whether nothing of the pod runs, not even its sandbox.
func (p *Pod) Idle() bool { return len(p.Running) == 0 && !p.SandboxReady }

// Busy reports whether something is known to keep it mounted.
func (m Mount) Busy() bool { return len(m.Holders)+len(m.Submounts) > 0 }

// BusyMounts lists the mounts that something is known to keep.
func BusyMounts(mounts []Mount) []Mount {
	return slices.DeleteFunc(slices.Clone(mounts), func(m Mount) bool { return !m.Busy() })
}

// UniqueName is how a Node's status lists a CSI volume. It is empty for any other.
func (m Mount) UniqueName() string {
	if m.Handle == "" {
		return ""
	}
	return "kubernetes.io/csi/" + m.Driver + "^" + m.Handle
}

// Decode reads a report.
func Decode(reader io.Reader) (*Report, error) {
	content, err := io.ReadAll(io.LimitReader(reader, maxReportBytes))
	if err != nil {
		return nil, err
	}
	if len(content) == 0 {
		return nil, errors.New("it is empty")
	}
	// The version comes first, as a later one may give a field another type.
	var head struct{ Version int }
	if json.Unmarshal(content, &head) == nil && head.Version > Version {
		return nil, fmt.Errorf("it has format version %d, and this build reads version %d: use a newer etcdrescue", head.Version, Version)
	}
	var report Report
	if err = json.Unmarshal(content, &report); err == nil {
		err = report.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("it is not what `etcdrescue node -o json` prints: %w", err)
	}
	return &report, nil
}

// validate checks the required fields, and the PIDs and paths that go into printed commands, where kill -1 or a path such as -a would do harm.
func (r *Report) validate() error {
	if r.Version < 1 || r.Node == "" || r.Taken.IsZero() || r.Pods == nil || r.Gaps == nil {
		return errors.New("it lacks one of version, node, taken, pods and gaps")
	}
	var paths []string
	for _, pod := range r.Pods {
		if pod.UID == "" || slices.ContainsFunc(pod.Running, func(c Container) bool { return c.PID < 0 }) {
			return errors.New("a pod has no UID, or a negative PID")
		}
		if pod.Folder != "" {
			paths = append(paths, pod.Folder)
		}
	}
	for _, mount := range r.Mounts() {
		if slices.ContainsFunc(mount.Holders, func(h Holder) bool { return h.PID < 1 }) {
			return fmt.Errorf("a holder of %s has no PID", mount.Path)
		}
		paths = append(append(paths, mount.Path), mount.Submounts...)
	}
	if i := slices.IndexFunc(paths, func(p string) bool { return !path.IsAbs(p) }); i >= 0 {
		return fmt.Errorf("the path %q is not absolute", paths[i])
	}
	return nil
}
