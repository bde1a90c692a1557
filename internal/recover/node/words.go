package node

import (
	"fmt"
	"time"
)

// Label names a pod as well as the node can.
func (p *Pod) Label() string {
	if p.Name == "" {
		return string(p.UID)
	}
	return p.Namespace + "/" + p.Name
}

func (c Container) String() string {
	text := "container " + c.Name
	if c.PID > 0 {
		text += fmt.Sprintf(" (process %d)", c.PID)
	}
	return text
}

// Describe says since when the container runs, and what else was started in it.
func (c Container) Describe() []string {
	lines := []string{fmt.Sprintf("%s has run since %s", c, c.Started.Format(time.RFC3339))}
	for _, exec := range c.Execs {
		lines = append(lines, fmt.Sprintf("%s was started in container %s at %s, by a hook, a probe or kubectl exec", exec, c.Name, exec.Started.Format(time.RFC3339)))
	}
	return lines
}

var uses = map[string]string{"cwd": "has its working folder in", "root": "has its root in", "exe": "runs a program from", "fd": "has a file open in"}

// Describe says what keeps the mount, a line for each.
func (m Mount) Describe() (lines []string) {
	for _, holder := range m.Holders {
		use, known := uses[holder.Use]
		if !known {
			use = "uses"
		}
		lines = append(lines, fmt.Sprintf("%s %s %s", holder.Process, use, m.Path))
	}
	for _, submount := range m.Submounts {
		lines = append(lines, submount+" is mounted inside a volume")
	}
	if len(lines) == 0 {
		return []string{fmt.Sprintf("%s is mounted (%s)", m.Path, m.Type)}
	}
	return lines
}

// Problems lists what is plainly wrong on the node, whatever etcd holds.
func (r *Report) Problems() (problems []string) {
	if r.Kubelet == nil {
		problems = append(problems, "no kubelet runs")
	}
	for _, runtime := range r.Runtimes {
		if runtime.Down != "" {
			problems = append(problems, fmt.Sprintf("the container runtime at %s does not answer: %s", runtime.Socket, runtime.Down))
		}
	}
	for _, pod := range r.Pods {
		for _, mount := range BusyMounts(pod.Mounts) {
			for _, line := range mount.Describe() {
				problems = append(problems, fmt.Sprintf("the pod %s has stopped, but %s", pod.Label(), line))
			}
		}
	}
	for _, mount := range BusyMounts(r.Staged) {
		for _, line := range mount.Describe() {
			problems = append(problems, fmt.Sprintf("no pod here has the volume %s, but %s", mount.Handle, line))
		}
	}
	return problems
}
