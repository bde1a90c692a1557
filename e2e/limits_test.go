//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// TestEtcdsLimitsAreKnownBeforehand restores from an etcd with the usual limits into one with tighter ones.
func TestEtcdsLimitsAreKnownBeforehand(t *testing.T) {
	const large = "/registry/configmaps/default/large"
	configMap := func(name string, size int) []byte {
		return fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"default","name":%q,"uid":%[1]q},"data":{"a":%q}}`, name, strings.Repeat("x", size))
	}
	start := func(t *testing.T, options rig.EtcdOptions) tool {
		etcd := rig.StartEtcd(t, options)
		etcd.Env = append(etcd.Env, "ETCDRESCUE_SETTLE=0s")
		u := tool{etcd, t}
		for _, name := range []string{"kube-system", "default"} {
			u.write("/registry/namespaces/"+name, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q,"uid":%[1]q}}`, name))
		}
		return u
	}
	roomy := start(t, rig.EtcdOptions{})
	roomy.write(large, configMap("large", 1<<20))
	for i := range 40 {
		roomy.write(fmt.Sprint("/registry/configmaps/default/small-", i), configMap(fmt.Sprint("small-", i), 100))
	}
	backup := roomy.snapshot()
	restore := "restore cm --all --from " + backup

	t.Run("the quota", func(t *testing.T) {
		u := start(t, rig.EtcdOptions{Flags: []string{"--quota-backend-bytes=1000000"}})
		u.says(4, restore+confirmed, "quota:", "The largest key is "+large)
		u.says(0, "restore cm/small-1 --from "+backup+confirmed)
		if alarms := u.Ctl("alarm", "list"); strings.Contains(alarms, "NOSPACE") {
			t.Fatalf("alarms: %s", alarms)
		}
	})

	t.Run("the size of a request", func(t *testing.T) {
		// Transactions that are too large only as a whole are halved until they fit.
		u := start(t, rig.EtcdOptions{Flags: []string{"--max-request-bytes=500000", "--max-txn-ops=16"}})
		u.says(4, restore+confirmed, "too-large: "+large)
		if r := u.change(restore + " --accept too-large"); len(r.Changes) != 40 || u.Dump()[large] != nil {
			t.Fatalf("it made %v", r.Changes)
		}
	})

	t.Run("a value that undo could not put back", func(t *testing.T) {
		u := start(t, rig.EtcdOptions{Snapshot: backup, Flags: []string{"--max-request-bytes=500000"}})
		u.says(4, "delete cm/large --accept not-stuck"+confirmed, "too-large: undo could not put "+large+" back")
		u.says(0, "delete cm/large --accept not-stuck --accept too-large"+confirmed, "Undo cannot reverse")
	})
}

// TestAChangeSurvivesNohup hangs up on the binary between two stages.
func TestAChangeSurvivesNohup(t *testing.T) {
	u := tool{demoMembers(t, 1)[0], t}
	const hangUp = ` >out 2>&1 & until [ -z "$(etcdctl get --keys-only /registry/namespaces/shop)" ]; do sleep 0.05; done; kill -HUP $!; wait $!; code=$?; cat out; exit $code`
	start := "cd " + t.TempDir() + "; %s etcdrescue " + deleteShop + confirmed + " --no-snapshot --settle 3s" + hangUp
	before := u.Dump()
	wantOutput(t, u.paste(fmt.Sprintf(start, "env --default-signal=HUP"), 5), "partly applied")
	u.change("undo last" + liftGuards)
	u.wantKeys("after undo", before)
	wantOutput(t, u.paste(fmt.Sprintf(start, "nohup"), 0), "is done")
}
