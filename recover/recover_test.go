package recover_test

import (
	"errors"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestACorruptAlarmStopsEveryChange(t *testing.T) {
	w := demoWorld(t)
	before := w.keys()
	_, err := etcdserverpb.NewMaintenanceClient(w.Client.ActiveConnection()).Alarm(t.Context(),
		&etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_CORRUPT, MemberID: 1})
	must(t, err)
	for _, name := range []string{"delete", "cancel-delete", "free-space"} {
		if _, err := everyKindOfPlan[name](w)(t.Context(), w.rescuer()); !errors.Is(err, recover.ErrRefused) || !strings.Contains(err.Error(), "CORRUPT") {
			t.Errorf("%s: %v", name, err)
		}
	}
	w.want("after the refusals", before)
}

func TestLeasesAreKeptAndExpiredOnesSkipped(t *testing.T) {
	w := demoWorld(t)
	lease, err := w.Client.Grant(t.Context(), 3600)
	must(t, err)
	_, err = w.Client.Put(t.Context(), settings, string(configMap("shop", "settings", "1", "")), clientv3.WithLease(lease.ID))
	must(t, err)
	w.apply(w.patch("cm/settings shop", `{"data": {"a": "b"}}`))
	if got := w.keys()[settings].Lease; got != int64(lease.ID) {
		t.Fatalf("after an edit the lease is %x", got)
	}

	w.apply(plan.Delete{Targets: targets(t, "ns/shop")})
	_, err = w.Client.Revoke(t.Context(), lease.ID)
	must(t, err)
	w.undo("last")
	if now := w.keys(); now[settings].Value != nil || now["/registry/namespaces/shop"].Value == nil {
		t.Fatal("all but the expired key should have returned")
	}
}
