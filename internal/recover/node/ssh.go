package node

import (
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

func ssh(name string) string {
	if strings.HasPrefix(name, "-") {
		return shell.Join("ssh", "--", name)
	}
	return shell.Join("ssh", name)
}

// Run gives the line that runs a command on a node. It quotes twice, as the remote shell splits the command again.
func Run(name string, words ...string) string {
	return ssh(name) + " " + shell.Quote(shell.Join(words...))
}

// Feed gives the line that hands a new report of a node to a command of this tool, which is already quoted.
func Feed(name, command string) string {
	report := ssh(name) + " etcdrescue node -o json"
	if tool := shell.Through(command); tool != nil {
		report = shell.Join(append(tool, "node", name, "-o", "json")...)
	}
	return report + " | " + command + " --node-report -"
}
