package diagnose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

func problemsOf(report diagnose.Report) (found []string) {
	for _, f := range report.Findings {
		if f.Severity == diagnose.Problem {
			found = append(found, fmt.Sprint(f.Check, " ", strings.TrimPrefix(f.Key, "/registry/")))
		}
	}
	return found
}

func TestControlPlaneDown(t *testing.T) {
	const (
		controllers = "leases/kube-system/kube-controller-manager"
		scheduler   = "leases/kube-system/kube-scheduler"
		apiServer   = "leases/kube-system/apiserver-a"
		stuck       = "namespaces/going {metadata: {$stuck}, spec: {finalizers: [kubernetes]}}\n"
	)
	renewed := func(lease string, ago time.Duration) string {
		return fmt.Sprintf("%s {spec: {renewTime: %q}}\n", lease, time.Now().Add(-ago).UTC().Format("2006-01-02T15:04:05.000000Z"))
	}
	// The wall clock is the time of live etcd, and a slow test must not make a fresh Lease stale.
	const fresh, stale = -time.Hour, time.Hour
	live := etcdstore.Status{Endpoints: []string{"live"}}
	for name, c := range map[string]struct {
		status  etcdstore.Status
		cluster string
		root    string
		says    string
	}{
		"all run":                      {live, renewed(controllers, fresh) + renewed(apiServer, fresh), "", ""},
		"one API server of two":        {live, renewed(controllers, fresh) + renewed(apiServer, stale), "", "One API server has stopped"},
		"a sandbox":                    {etcdstore.Status{Endpoints: live.Endpoints, Sandbox: true}, renewed(controllers, stale), "", ""},
		"a Lease that has not run out": {etcdstore.Status{}, scheduler + " {spec: {renewTime: $old, leaseDurationSeconds: 7200}}", "", ""},
		"the scheduler, in a snapshot": {etcdstore.Status{}, scheduler + " {spec: {renewTime: $old}}", scheduler, "Pending"},
		"the API server":               {live, renewed(controllers, stale) + renewed(apiServer, stale), apiServer, "No API server has written"},
		"one of two that is unknown":   {live, renewed(controllers, stale), controllers, "Either the API server"},
		"controllers, by its address":  {live, renewed(controllers, stale) + "masterleases/127.0.0.1 leased x", controllers, "kube-controller-manager has stopped"},
		"k3s's service is named": {
			live, renewed(controllers, stale) + "minions/edge {status: {nodeInfo: {kubeletVersion: v1.34.3+k3s1}}}", controllers, "journalctl -u 'k3s*'",
		},
		"RKE2's is a static pod": {
			live, renewed(controllers, stale) + "masterleases/127.0.0.1 leased x\nminions/edge {status: {nodeInfo: {kubeletVersion: v1.34.3+rke2r1}}}", controllers,
			"/var/lib/rancher/rke2/bin/crictl -r unix:///run/k3s/containerd/containerd.sock stop ",
		},
	} {
		report := diagnose.ScanDatastore(clustertest.IndexWith(t, c.status, c.cluster), diagnose.Options{})
		var want []string
		if c.root != "" {
			want = []string{"control-plane-down " + c.root}
		}
		if got := problemsOf(report); !slices.Equal(got, want) || !strings.Contains(fmt.Sprint(report.Findings), c.says) {
			t.Errorf("%s: want %v saying %q, got %v", name, want, c.says, report.Findings)
		}
	}

	groups := scan(clustertest.Index(t, stuck+controllers+" {spec: {renewTime: $old}}\n"+apiServer+" {spec: {renewTime: $now}}")).Groups()
	if len(groups) != 1 || groups[0].Cause.Check != "control-plane-down" || len(groups[0].Symptoms) != 1 {
		t.Errorf("the stuck namespace is not put down to the controller manager: %v", groups)
	}
}

func TestMemberChecks(t *testing.T) {
	members := func(states ...etcdstore.MemberState) (all []etcdstore.Member) {
		for i, state := range states {
			all = append(all, etcdstore.Member{Name: string(rune('a' + i)), State: state})
		}
		return all
	}
	ca := func(left time.Duration) etcdstore.Certificate {
		return etcdstore.Certificate{Name: "ca.crt", Authority: true, File: true, Expires: time.Now().Add(left)}
	}
	const up = etcdstore.MemberReachable
	compared := func(revisions []int64, hashes []uint32, odd ...string) etcdstore.Health {
		h := etcdstore.Health{Members: members(up, up, up)}
		h.Compared, h.Revisions, h.Hashes = []string{"a", "b", "c"}[:len(revisions)], revisions, hashes
		if len(odd) > 0 {
			h.Keys = []etcdstore.Disagreement{{Key: "/registry/x", Odd: odd}}
		}
		return h
	}
	for name, c := range map[string]struct {
		status etcdstore.Status
		health etcdstore.Health
		want   []string
		says   string
	}{
		"all agree":            {health: compared([]int64{5, 5, 5}, []uint32{1, 1, 1})},
		"one is odd":           {health: compared([]int64{5, 5, 5}, []uint32{1, 2, 1}, "b"), want: []string{"members-disagree etcd/b"}, says: "differs: /registry/x"},
		"two, and no majority": {health: compared([]int64{5, 5}, []uint32{1, 2}, "a", "b"), want: []string{"members-disagree etcd"}, says: "no majority"},
		"only history differs": {health: compared([]int64{5, 5, 5}, []uint32{1, 1, 2}), says: "only their history"},
		"only revisions":       {health: compared([]int64{5, 5, 9}, nil), want: []string{"members-disagree etcd/c"}, says: "different revisions"},
		"an alarm":             {status: etcdstore.Status{Alarms: []etcdstore.Alarm{etcdstore.AlarmCorrupt}}, want: []string{"members-disagree etcd"}},
		"too large to hash":    {health: etcdstore.Health{TooLarge: true}, says: "left to `etcdrescue status`"},
		"out of reach":         {health: etcdstore.Health{Members: members(up, etcdstore.MemberUnreachable)}, says: "runs, but cannot be reached"},
		"silent":               {health: etcdstore.Health{Members: members(up, up, etcdstore.MemberUnknown)}, want: []string{"member-down etcd/c"}, says: "nothing shows that it runs"},
		"down":                 {health: etcdstore.Health{Members: members(up, up, etcdstore.MemberDown)}, want: []string{"member-down etcd/c"}, says: "One more failure"},
		"cut off": {
			health: etcdstore.Health{Members: append(members(up, up), etcdstore.Member{Name: "c", State: up, Leaderless: true})}, want: []string{"member-down etcd/c"}, says: "is cut off",
		},
		"not listed":                 {health: etcdstore.Health{NotCompared: "listing failed"}, want: []string{"member-down etcd"}, says: "listing failed"},
		"an old CA beside a new one": {health: etcdstore.Health{Certificates: []etcdstore.Certificate{ca(-time.Hour), ca(1000 * time.Hour)}}},
		"a CA that ends soon":        {health: etcdstore.Health{Certificates: []etcdstore.Certificate{ca(time.Hour)}}, says: "ca.crt expires at"},
		"a CA that has ended": {
			health: etcdstore.Health{Certificates: []etcdstore.Certificate{ca(-time.Hour)}}, want: []string{"certificate-expired etcd/certificates"}, says: "does not renew the CA",
		},
		"no quorum": {status: etcdstore.Status{NoQuorum: true}, want: []string{"quorum-lost etcd"}},
	} {
		index := clustertest.IndexWith(t, c.status, "")
		report := diagnose.Scan(index, diagnose.Options{Health: &c.health}).InNamespace(index.Store.Layout, "shop")
		if got := problemsOf(report); !slices.Equal(got, c.want) || !strings.Contains(fmt.Sprint(report), c.says) {
			t.Errorf("%s: want %v saying %q, got %v", name, c.want, c.says, report)
		}
	}
}
