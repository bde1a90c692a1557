package rig

import (
	"os"
	"testing"
)

// Process is a program of an etcd release, for a test that manages its own members. It ends with the test.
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
