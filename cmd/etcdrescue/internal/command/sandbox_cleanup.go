package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
)

// cleanupProcess removes a folder once this process has ended, even by SIGKILL. An unpacked backup is
// simply unlinked once it is open, but a sandbox's files cannot be, as etcd opens them by name while it runs.
type cleanupProcess struct {
	shell *exec.Cmd
	// lifeline is the shell's standard input. The kernel closes it when this process dies.
	lifeline io.Closer
}

func startCleanupProcess(folder string) (*cleanupProcess, error) {
	// It has a session of its own, and the folder is not among its arguments, so that
	// a kill of this process's group, or of everything called etcdrescue, does not kill it too.
	shell := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _; rm -rf -- "$FOLDER"`)
	shell.Env = []string{"FOLDER=" + folder, "PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	lifeline, err := shell.StdinPipe()
	if err != nil {
		return nil, err
	}
	return &cleanupProcess{shell: shell, lifeline: lifeline}, shell.Start()
}

// Close lets the process do its work, and waits for it.
func (c *cleanupProcess) Close() error { return errors.Join(c.lifeline.Close(), c.shell.Wait()) }

// confineTemporaryFiles sends every temporary file of this command to one folder, which does not outlive it.
func confineTemporaryFiles(env *environment) (folder string, err error) {
	if folder, err = os.MkdirTemp("", "etcdrescue-sandbox-"); err != nil {
		return "", exit.WithHint(err, "set TMPDIR to a folder with room for the database")
	}
	env.closeLater(closerFunc(func() error { return os.RemoveAll(folder) }))
	if cleanup, err := startCleanupProcess(folder); err != nil {
		env.out.Warn(fmt.Sprintf("if this is killed, remove %s yourself: %v", folder, err))
	} else {
		env.closeLater(cleanup)
	}
	return folder, os.Setenv("TMPDIR", folder)
}
