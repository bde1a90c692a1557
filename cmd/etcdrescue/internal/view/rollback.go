package view

import (
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

// Rollback says what a whole restore does not take back, how to compare the restored data with what it replaces, and what comes next.
func Rollback(out *terminal.Terminal, restored string, again Invocation) {
	out.Printf("")
	out.PrintProseAs(terminal.Caution, "This takes back only what is in etcd:")
	for _, line := range []string{
		"Volumes keep the data that they have now. A volume, load balancer or machine that was deleted stays gone, though its object returns.",
		"What was created since is forgotten: its pods are killed, and its disks and load balancers are left with no object.",
		"A Secret that was rotated since gets its old value, which may no longer work. Access that was revoked is granted again.",
		"Jobs and deletions that have finished may run again.",
	} {
		out.PrintWrapped("  - ", "    ", line)
	}
	out.Printf("")
	out.PrintProse("Before you stop anything, see what has changed since. If etcd is down, give its old data folder in place of live:")
	out.PrintCommand("  ", again.ChangeCommand("diff", restored, "live"))
	out.PrintProse("If only some objects are wrong, `etcdrescue restore` brings those back and leaves the rest.")
	out.PrintProse("Otherwise stop every API server and every old member, start etcd on the new folders, then the API servers.")
}
