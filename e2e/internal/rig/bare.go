package rig

import (
	"os"
	"syscall"
	"testing"
)

// Process is a program that a test manages itself. It ends with the test.
type Process struct {
	t      testing.TB
	server *server
}

// StartEtcdProcess runs etcd with these arguments alone, and does not wait for it.
func StartEtcdProcess(t testing.TB, version EtcdVersion, dir, name string, args ...string) *Process {
	t.Helper()
	p := &Process{t, newServer(t, dir, name)}
	p.server.start(t, etcdPath(t, version).find(t, "etcd"), args)
	return p
}

// Running is false once it has exited.
func (p *Process) Running() bool { return p.server.running() }

// Kill ends it at once, and waits for that.
func (p *Process) Kill() { p.server.stop(os.Kill) }

// RestoreSnapshot runs a release's own `snapshot restore`.
func RestoreSnapshot(t testing.TB, version EtcdVersion, args ...string) {
	t.Helper()
	_, err := run(t, inheritedEnv(), "", etcdPath(t, version).find(t, "etcdutl", "etcdctl"), append([]string{"snapshot", "restore"}, args...)...)
	must(t, err)
}

// Background runs a command line as [Etcd.Shell] does, and does not wait for it.
func (e *Etcd) Background(line string) *Process {
	e.t.Helper()
	p := &Process{e.t, newServer(e.t, e.t.TempDir(), "background")}
	p.server.start(e.t, "env", append(e.shellVariables(), "sh", "-c", line))
	return p
}

// Stop asks it to end, and gives its exit code.
func (p *Process) Stop() int {
	cmd := p.server.cmd
	p.server.stop(syscall.SIGTERM)
	return cmd.ProcessState.ExitCode()
}

// Output is what it has printed so far.
func (p *Process) Output() string {
	output, err := os.ReadFile(p.server.logPath)
	must(p.t, err)
	return string(output)
}
