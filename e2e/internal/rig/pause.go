package rig

import "syscall"

// DefaultQPS gives kube-controller-manager its own rate limits back, in Options.ControllerFlags.
var DefaultQPS = []string{"--kube-api-qps=20", "--kube-api-burst=30"}

// PauseControllers freezes kube-controller-manager, as a starved or swapping machine would, until resume is called.
func (c *Cluster) PauseControllers() (resume func()) {
	c.t.Helper()
	process := c.controllers.cmd.Process
	must(c.t, process.Signal(syscall.SIGSTOP))
	resume = func() { _ = process.Signal(syscall.SIGCONT) } // it fails only if the process has exited
	c.t.Cleanup(resume)
	return resume
}
