package survey

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcdrescue/internal/recover/node"
)

// kubeletPrograms are the kubelet, and the programs that have one built in.
var kubeletPrograms = []string{"kubelet", "k3s", "k3s-server", "k3s-agent", "kubelite"}

type process struct {
	node.Process
	proc   procfs.Proc
	parent int
	// mountNamespace is empty for a process that has no files, such as one that has ended.
	mountNamespace string
}

// processes are in the order of their PIDs.
type processes []*process

func (s *survey) readProcesses() error {
	root, err := procfs.NewFS(s.path("/proc"))
	var all procfs.Procs
	var kernel procfs.Stat
	if err == nil {
		all, err = root.AllProcs()
	}
	if err == nil {
		kernel, err = root.Stat()
	}
	if err != nil {
		return fmt.Errorf("%w, or its /proc is not at %s: %w", ErrNoNode, s.path("/proc"), err)
	}
	slices.SortFunc(all, func(a, b procfs.Proc) int { return a.PID - b.PID })
	var unread []error
	for _, proc := range all {
		stat, err := proc.Stat()
		if err == nil && (stat.State != "Z" || stat.NumThreads > 1) {
			const tick = 10 * time.Millisecond // USER_HZ is 100 everywhere
			started := time.Unix(int64(kernel.BootTime), 0).Add(time.Duration(stat.Starttime) * tick).UTC()
			p := &process{Process: node.Process{PID: proc.PID, Command: stat.Comm, Started: started}, proc: proc, parent: stat.PPID}
			p.mountNamespace, err = os.Readlink(s.procPath(proc.PID, "ns/mnt"))
			s.processes = append(s.processes, p)
		}
		if err != nil && !ended(err) {
			unread = append(unread, err)
		}
	}
	if len(unread) > 0 {
		s.gap("%d of %d processes, which takes root: %v", len(unread), len(all), unread[0])
	}
	return nil
}

func (s *survey) procPath(pid int, name string) string {
	return s.path("/proc", strconv.Itoa(pid), name)
}

// ended is true of the errors that a process gives by exiting while it is read.
func ended(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH) }

func (all processes) find(pid int) *process {
	if i, found := slices.BinarySearchFunc(all, pid, func(p *process, pid int) int { return p.PID - pid }); found {
		return all[i]
	}
	return nil
}

// kubelet prefers one in the host's mount namespace to one in a container, which may be that of a nested cluster.
func (all processes) kubelet() (found *process) {
	for _, p := range all {
		if !slices.Contains(kubeletPrograms, p.Command) {
			continue
		}
		if p.mountNamespace == all[0].mountNamespace {
			return p
		}
		if found == nil {
			found = p
		}
	}
	return found
}

// execs lists the processes that were put into a container from outside, other than its first.
func (all processes) execs(first int) (execs []node.Process) {
	container := all.find(first)
	if container == nil || container.mountNamespace == "" {
		return nil
	}
	for _, p := range all {
		if p != container && p.mountNamespace == container.mountNamespace && p.parent == container.parent {
			execs = append(execs, p.Process)
		}
	}
	return execs
}

// kubeletFlags are the only arguments of any process that are read.
type kubeletFlags struct{ hostname, rootDir, runtimeEndpoint, config, configDir string }

func (p *process) flags() (flags kubeletFlags) {
	set := pflag.NewFlagSet(p.Command, pflag.ContinueOnError)
	set.ParseErrorsAllowlist.UnknownFlags, set.Usage = true, func() {}
	set.StringVar(&flags.hostname, "hostname-override", "", "")
	set.StringVar(&flags.rootDir, "root-dir", "", "")
	set.StringVar(&flags.runtimeEndpoint, "container-runtime-endpoint", "", "")
	set.StringVar(&flags.config, "config", "", "")
	set.StringVar(&flags.configDir, "config-dir", "", "")
	// Where they cannot be read, the usual places are tried.
	args, _ := p.proc.CmdLine()
	_ = set.Parse(args)
	return flags
}
