package rig

import "syscall"

// childAttributes has the kernel kill the child even when the tests crash or time out.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
