//go:build e2e

package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// undeleteReleases uninstalls a release with the real Helm in several ways, and each time wants it back and usable.
func undeleteReleases(t *testing.T, c *rig.Cluster, u tool) {
	c.AddHelm()
	c.AddNamespace("store")
	chart, err := filepath.Abs("testdata/chart")
	check(t, err)
	helm := func(args string, codes ...int) string {
		t.Helper()
		return u.paste("helm -n store "+args, codes...)
	}
	helm("install store "+chart, 0)

	takesBack := func(accident func(), upgradeFlags string) {
		t.Helper()
		helm("upgrade store "+chart+upgradeFlags, 0)
		password := field(c, "secret db -n store", "{.data.password}")
		history := helm("history store -o json", 0)
		accident()
		wantField(t, c, "secret db -n store", "{.data.password}", password)
		wantField(t, c, "clusterrolebinding store-reader", "{.roleRef.name}", "view")
		wantOutput(t, helm("list --deployed --short", 0), "store")
		if now := helm("history store -o json", 0); now != history {
			t.Fatalf("the history is\n%s\nand was\n%s", now, history)
		}
		helm("upgrade store "+chart, 0)
		helm("rollback store", 0)
	}
	wantNoHook := func() {
		t.Helper()
		if !c.Gone("clusterrolebinding", "store-cleanup") {
			t.Fatal("the hook's binding is back")
		}
	}

	takesBack(func() {
		helm("uninstall store", 0)
		output := u.says(0, "timeline --deleted -n store", "uninstall Helm release store -n store, with ", "undelete --release store -n store")
		if strings.Contains(output, "secret/") {
			t.Fatalf("the uninstall is not one line:\n%s", output)
		}
		u.follow("uninstalled-release", t.TempDir(), "shop", "store", "/var/lib/etcd", c.DataDir)
		wantNoHook()
	}, "")

	takesBack(func() {
		// Creation times are in whole seconds, and the hook's must not be rounded to before the window.
		since := awaitHeartbeat(c).Truncate(time.Second).Add(time.Second)
		awaitHeartbeat(c)
		helm("uninstall store", 0)
		u.change("undelete --since " + since.UTC().Format(time.RFC3339))
		wantNoHook()
	}, "")

	takesBack(func() {
		helm("uninstall store --keep-history", 0)
		u.refuses("conflict", "undelete --release store -n store")
		u.change("undelete --release store -n store --overwrite")
	}, "")

	takesBack(func() {
		helm("uninstall store --timeout 1s", 1)
		wantOutput(t, helm("upgrade store "+chart, 1), "has no deployed releases")
		record := field(c, "secrets -n store -l status=uninstalling", "{.items[0].metadata.name}")
		u.clears(u.reports("note", "release-uninstalling", c.Key("secrets/store/"+record)), "undelete --release")
	}, " --set hang=true")
}
