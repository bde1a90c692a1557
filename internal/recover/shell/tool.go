package shell

import (
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// Through gives the start of a command of this tool, with its global flags, if that reaches its cluster through a kubeconfig.
func Through(command string) (words []string) {
	all, _ := shellquote.Split(command) // what cannot be split is taken for a command on the node
	start := slices.Index(all, "etcdrescue") + 1
	end := start
	for start > 0 && end < len(all) && strings.HasPrefix(all[end], "--") {
		end++
	}
	if !slices.ContainsFunc(all[start:end], namesCluster) {
		return nil
	}
	return all[:end]
}

func namesCluster(flag string) bool {
	return strings.HasPrefix(flag, "--kubeconfig=") || strings.HasPrefix(flag, "--context=")
}

// Kubectl is a command of kubectl for the cluster that a command of this tool reaches.
func Kubectl(tool string, words ...string) string {
	flags := slices.DeleteFunc(Through(tool), func(word string) bool { return !namesCluster(word) })
	return Join(slices.Concat([]string{"kubectl"}, flags, words)...)
}
