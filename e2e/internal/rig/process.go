package rig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/porttest"
)

const (
	// waitLimit bounds every wait. Only a failing test waits that long, so it can be generous enough for an overloaded machine.
	waitLimit    = 3 * time.Minute
	pollInterval = 250 * time.Millisecond
	logTailLines = 25
)

// server is a program that can be stopped and started again, always with the same log file.
type server struct {
	name    string
	logPath string
	cmd     *exec.Cmd // nil while stopped
	exited  chan struct{}
}

func newServer(t testing.TB, dir, name string) *server {
	s := &server{name: name, logPath: filepath.Join(dir, name+".log")}
	t.Cleanup(func() {
		s.stop(os.Kill)
		logTailOnFailure(t, s.logPath)
	})
	return s
}

func (s *server) start(t testing.TB, program string, args []string) {
	t.Helper()
	if s.running() {
		t.Fatalf("%s is already running", s.name)
	}
	log, err := os.OpenFile(s.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	// Not the test's context: that ends before the clean-ups that may still need the server.
	cmd := command(context.Background(), inheritedEnv(), program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		// The parent-death signal follows the thread that forked, so that thread must stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
		}
	}()
	must(t, <-started)
	s.cmd, s.exited = cmd, exited
	must(t, log.Close())
}

func (s *server) stop(signal os.Signal) {
	if s.cmd == nil {
		return
	}
	// Signalling fails only when the process has already exited.
	_ = s.cmd.Process.Signal(signal)
	select {
	case <-s.exited:
	case <-time.After(waitLimit):
		_ = s.cmd.Process.Kill()
		<-s.exited
	}
	s.cmd = nil
}

func (s *server) running() bool {
	if s.cmd == nil {
		return false
	}
	select {
	case <-s.exited:
		return false
	default:
		return true
	}
}

// await waits for ready to succeed, and gives up at once if the server exits.
func (s *server) await(t testing.TB, ready func(context.Context) error) {
	t.Helper()
	eventually(t, s.name+" to be ready", func(ctx context.Context) error {
		t.Helper()
		if !s.running() {
			t.Fatalf("%s exited while starting: %s", s.name, s.cmd.ProcessState)
		}
		return ready(ctx)
	})
}

func logTailOnFailure(t testing.TB, path string) {
	if !t.Failed() {
		return
	}
	text, err := os.ReadFile(path)
	if err != nil || len(text) == 0 {
		return // it never ran, or had nothing to say
	}
	lines := strings.Split(strings.TrimSpace(string(text)), "\n")
	tail := lines[max(0, len(lines)-logTailLines):]
	// The bar lets .ci/run tell a server's lines from the test's own.
	t.Logf("end of %s:\n| %s", filepath.Base(path), strings.Join(tail, "\n| "))
}

func command(ctx context.Context, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = env
	cmd.SysProcAttr = childAttributes()
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// run returns a program's standard output. Its standard error goes into the error.
func run(t testing.TB, env []string, stdin, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd := command(deadline(t), env, program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s %s: %w\n%s", filepath.Base(program), strings.Join(args, " "), err, &stderr)
	}
	return stdout.String(), nil
}

// inheritedEnv drops whatever could point a child at the developer's own cluster or bucket, or at a proxy.
func inheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return strings.HasPrefix(name, "ETCD") || strings.HasPrefix(name, "KUBE") || strings.HasPrefix(name, "AWS_") || strings.HasSuffix(name, "_PROXY")
	})
}

func freePort(t testing.TB) string {
	t.Helper()
	port, err := porttest.Free(deadline(t))
	must(t, err)
	return port
}
