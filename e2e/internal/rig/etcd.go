package rig

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine/kinetest"
)

// EtcdOptions configures StartEtcd. The zero value gives an empty etcd.
type EtcdOptions struct {
	// Version is for tests that need one release. Empty follows the environment.
	Version EtcdVersion
	// Kine is the release to run if Version is Kine. Empty is the newest.
	Kine kinetest.Release
	// Snapshot is a saved, uncompressed snapshot to start from.
	Snapshot string
	// Flags follow the rig's own, and so override them.
	Flags []string
}

// Etcd is one etcd member in a process of its own.
type Etcd struct {
	URL     string
	Client  *clientv3.Client
	DataDir string

	// Path lists folders that Shell searches first.
	Path []string
	// Env lists NAME=VALUE entries that Shell adds last.
	Env []string
	// Variables lists NAME=VALUE entries for the server itself, from its next start on.
	Variables []string

	t         testing.TB
	dir       string
	server    *server
	programs  searchPath
	program   string
	args      []string
	kine      bool
	shellPath searchPath
	shellEnv  []string
}

// StartEtcd starts an etcd and waits until it answers.
func StartEtcd(t testing.TB, options EtcdOptions) *Etcd {
	t.Helper()
	return StartMembers(t, 1, options)[0]
}

func newEtcd(t testing.TB, options EtcdOptions, name, peer, initialCluster string) *Etcd {
	t.Helper()
	dir := t.TempDir()
	e := &Etcd{
		URL:      "http://127.0.0.1:" + freePort(t),
		DataDir:  filepath.Join(dir, "etcd"),
		t:        t,
		dir:      dir,
		server:   newServer(t, dir, "etcd"),
		programs: etcdPath(t, options.Version),
	}
	if e.kine = options.Version.orDefault() == Kine; e.kine {
		server := cmp.Or(options.Kine, kinetest.Newest).Prepare(t)
		e.URL, e.DataDir, e.program, e.args = server.Endpoint, server.Dir, server.Program, slices.Concat(server.Args, options.Flags)
	} else {
		e.prepareMember(options, name, peer, initialCluster)
	}
	e.shellPath = e.programs
	e.shellEnv = []string{
		"HOME=" + dir,
		"ETCDCTL_ENDPOINTS=" + e.URL,
		"ETCDRESCUE_STATE_DIR=" + filepath.Join(dir, "state"),
	}

	client, err := clientv3.New(clientv3.Config{Endpoints: []string{e.URL}, Logger: zap.NewNop()})
	must(t, err)
	e.Client = client
	t.Cleanup(func() { _ = client.Close() }) // Close reports its own cancellation as an error
	return e
}

func (e *Etcd) prepareMember(options EtcdOptions, name, peer, initialCluster string) {
	t := e.t
	e.program = e.programs.find(t, "etcd")
	member := []string{
		"--name=" + name, "--data-dir=" + e.DataDir,
		"--initial-cluster=" + initialCluster, "--initial-advertise-peer-urls=" + peer,
	}
	if options.Snapshot != "" {
		// Before etcd 3.5 there was no etcdutl, and etcdctl restored.
		restorer := e.programs.find(t, "etcdutl", "etcdctl")
		_, err := run(t, inheritedEnv(), "", restorer, append([]string{"snapshot", "restore", options.Snapshot}, member...)...)
		must(t, err)
	}
	e.args = slices.Concat(member, []string{
		"--listen-peer-urls=" + peer, "--listen-client-urls=" + e.URL, "--advertise-client-urls=" + e.URL,
	}, options.Flags)
}

// Start brings a stopped etcd back, with the same data and address.
func (e *Etcd) Start() { StartTogether(e) }

func (e *Etcd) launch() {
	if len(e.Variables) == 0 {
		e.server.start(e.t, e.program, e.args)
		return
	}
	e.server.start(e.t, "env", slices.Concat(e.Variables, []string{e.program}, e.args))
}

// StartUnanswering brings a stopped member back that will find no leader, and waits only until it has opened its ports.
func (e *Etcd) StartUnanswering() {
	e.t.Helper()
	e.launch()
	e.server.await(e.t, func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(e.URL, "http://"))
		if err != nil {
			return err
		}
		return connection.Close()
	})
}

// SetFlags replaces or adds flags, each as --NAME=VALUE, for the next start.
func (e *Etcd) SetFlags(flags ...string) {
	for _, flag := range flags {
		name, _, _ := strings.Cut(flag, "=")
		e.args = append(slices.DeleteFunc(e.args, func(arg string) bool { return strings.HasPrefix(arg, name+"=") }), flag)
	}
}

// Flags are those that it starts with.
func (e *Etcd) Flags() []string { return slices.Clone(e.args) }

func (e *Etcd) awaitLeader() {
	e.t.Helper()
	e.server.await(e.t, func(ctx context.Context) error {
		e.Client.ActiveConnection().ResetConnectBackoff()
		// An old kine has no status unless its SQLite is built with the table dbstat.
		if e.kine {
			_, err := e.Client.MemberList(ctx)
			return err
		}
		status, err := e.Client.Status(ctx, e.URL)
		if err != nil {
			return err
		}
		return holds(status.Leader != 0)
	})
}

// Stop shuts etcd down cleanly, so that the database in DataDir is complete.
func (e *Etcd) Stop() { e.server.stop(syscall.SIGTERM) }

// Kill ends etcd at once, so that a leader cannot hand over.
func (e *Etcd) Kill() { e.server.stop(os.Kill) }

// Dump returns every key with its value.
func (e *Etcd) Dump() map[string][]byte {
	e.t.Helper()
	reply, err := e.Client.Get(deadline(e.t), "", clientv3.WithFromKey())
	must(e.t, err)
	// An old kine lists only folders, and always has a key in this one.
	if len(reply.Kvs) == 0 && e.kine {
		reply, err = e.Client.Get(deadline(e.t), "/", clientv3.WithPrefix())
		must(e.t, err)
	}
	values := make(map[string][]byte, len(reply.Kvs))
	for _, kv := range reply.Kvs {
		values[string(kv.Key)] = kv.Value
	}
	return values
}

// Save writes a snapshot, with its checksum, to path.
func (e *Etcd) Save(path string) {
	e.t.Helper()
	stream, err := e.Client.Snapshot(deadline(e.t))
	must(e.t, err)
	file, err := os.Create(path)
	must(e.t, err)
	_, err = io.Copy(file, stream)
	must(e.t, errors.Join(err, file.Close(), stream.Close()))
}

// Ctl runs etcdctl and returns its standard output.
func (e *Etcd) Ctl(args ...string) string {
	e.t.Helper()
	flags := []string{"--endpoints=" + e.URL, "--dial-timeout=" + waitLimit.String(), "--command-timeout=" + waitLimit.String()}
	out, err := run(e.t, inheritedEnv(), "", e.programs.find(e.t, "etcdctl"), append(flags, args...)...)
	must(e.t, err)
	return out
}

// Shell runs a command line as an operator would paste it, and returns both output streams together.
// etcdctl, and on a Cluster kubectl, are on PATH and aimed at this rig. HOME and ETCDRESCUE_STATE_DIR
// are private to the rig.
func (e *Etcd) Shell(line string) (output string, exitCode int) {
	e.t.Helper()
	ctx := deadline(e.t)
	cmd := command(ctx, append(inheritedEnv(), e.shellVariables()...), "sh", "-c", line)
	// A group of its own lets a timeout end the shell's children too.
	cmd.SysProcAttr.Setpgid = true
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	out, err := cmd.CombinedOutput()
	var exit *exec.ExitError
	if err != nil && (ctx.Err() != nil || !errors.As(err, &exit)) {
		e.t.Fatalf("%s: %v\n%s", line, errors.Join(ctx.Err(), err), out)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func (e *Etcd) shellVariables() []string {
	path := strings.Join(slices.Concat(e.Path, e.shellPath, []string{os.Getenv("PATH")}), string(os.PathListSeparator))
	return slices.Concat(e.shellEnv, []string{"PATH=" + path}, e.Env)
}
