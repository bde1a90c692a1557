package plan_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// These are the command lines that saved plans of version 1 and older audit records hold.
func TestStoredCommandsAreMigrated(t *testing.T) {
	for _, line := range []string{
		"delete ns/a /registry/pods/b/c -n b --cascade=orphan",
		"delete pods -A -l app=web --finding pod-stuck",
		"delete events -n shop --all",
		"remove-finalizer svc/a -n b --finalizer=-f",
		"restore all -n shop --all --from /a --from /b --revision 7 --include-generated --drop-owners",
		"restore cm/a --from /a --revision 7 --field data.a --field data.b",
		"restore ns/a --revision 7 --to-namespace b",
		"undelete -n shop --since 2026-12-25T02:13:00.5Z --until 2026-12-25T03:00:00Z --drop-owners --from /a",
		"undelete /registry/namespaces/shop",
		"undo 20261225-031500-k3vq",
	} {
		words := strings.Fields(line)
		spec, err := plan.MigrateCommand(words)
		if err != nil || !slices.Equal(slices.Sorted(slices.Values(spec.Words())), slices.Sorted(slices.Values(words))) {
			t.Errorf("%s is read as %q: %v", line, spec.Words(), err)
		}
	}
	for _, line := range []string{"", "delete", "delete ns/a --yes", "delete ns/a --endpoints x", "snapshot prune", "restore ns/a", "undelete -n shop", "undo a b"} {
		if spec, err := plan.MigrateCommand(strings.Fields(line)); err == nil {
			t.Errorf("%q is read as %+v", line, spec)
		}
	}
}
