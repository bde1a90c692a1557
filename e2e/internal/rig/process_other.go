//go:build !linux

package rig

import "syscall"

// childAttributes has nothing to ask for: only Linux can tie a child's life to its parent's.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{} }
