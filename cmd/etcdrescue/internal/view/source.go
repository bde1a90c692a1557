package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// Discovered says a node's settings as the flags that would give them. It leaves out those that a flag overrides.
func Discovered(out *terminal.Terminal, node *discover.Node, overridden func(flag string) bool) {
	out.Sayf("Found %s in %s:", node.Distribution, node.Evidence)
	say := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" && !overridden(flag) {
				out.Say([]string{"  --" + flag + " " + value})
			}
		}
	}
	if len(node.Endpoints) == 0 {
		say("snapshot", node.Database)
	}
	say("endpoints", strings.Join(node.Endpoints, ","))
	say("cacert", node.CACert)
	say("cert", node.Cert)
	say("key", node.Key)
	say("prefix", node.Prefixes...)
	say("encryption-config", node.EncryptionConfig)
	for _, other := range node.Elsewhere {
		out.Note(fmt.Sprintf("%s are kept in another etcd, at %s, and are not read", other.Resource, strings.Join(other.Endpoints, ",")))
	}
}

// WarnOfCompactions reports each change of revision that a reader had to make.
func WarnOfCompactions(out *terminal.Terminal, follower *etcdstore.Follower) {
	for _, move := range follower.Moves() {
		place := "from " + move.Key + " on"
		if key, after := strings.CutSuffix(move.Key, "\x00"); after || key == "" {
			place = "after " + cmp.Or(key, "that")
		}
		out.Warn(fmt.Sprintf("etcd compacted revision %d meanwhile, so what was read %s is of revision %d; run this again to read everything at a single revision",
			move.From, place, move.To))
	}
}

// InexactCopies holds, by key, how well each deleted object is known whose last state is not known exactly.
type InexactCopies map[string]past.Certainty

// Add notes one.
func (c InexactCopies) Add(inexact *past.Copy) { c[inexact.Key] = inexact.Certainty }

// Warn names them all.
func (c InexactCopies) Warn(out *terminal.Terminal) {
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if c[key] == past.Lost {
			out.Warn(key + " was deleted, and no copy of it was found")
		} else {
			out.Warn(fmt.Sprintf("the copy of %s is %s", key, c[key]))
		}
	}
}

// Context heads a plan that goes through a kubeconfig. name is otherwise empty.
func Context(out *terminal.Terminal, name string) {
	if name != "" {
		out.PrintWrapped("context: ", "         ", name)
	}
}
