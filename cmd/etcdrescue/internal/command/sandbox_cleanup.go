package command

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// cleanupProcess removes a folder once this process has ended, even by SIGKILL. An unpacked backup is
// simply unlinked once it is open, but etcd and an editor open their files by name while they run.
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

// guardedFolder is a temporary folder that goes as soon as this process has ended. If the machine dies too, the next run removes it.
type guardedFolder struct {
	*scratch.Folder
	cleanup *cleanupProcess
}

func newGuardedFolder(out *terminal.Terminal, purpose string) (guardedFolder, error) {
	folder, err := scratch.NewFolder(purpose)
	if err != nil {
		return guardedFolder{}, exit.WithHint(err, "set TMPDIR to a folder that you can write, with room to spare")
	}
	cleanup, err := startCleanupProcess(folder.Path)
	if err != nil {
		out.Warn(fmt.Sprintf("if this is killed, %s stays until the next run: %v", folder.Path, err))
		cleanup = nil
	}
	return guardedFolder{folder, cleanup}, nil
}

func (f guardedFolder) Close() error {
	err := f.Folder.Close()
	if f.cleanup != nil {
		// It has nothing left to do, so its failure, as after a signal, is none of the command's.
		_ = f.cleanup.Close()
	}
	return err
}

// confineTemporaryFiles sends every temporary file of this command to one folder, which does not outlive it.
func confineTemporaryFiles(env *environment) error {
	folder, err := newGuardedFolder(env.out, "sandbox")
	if err != nil {
		return err
	}
	env.closeLater(folder)
	return os.Setenv("TMPDIR", folder.Path)
}
