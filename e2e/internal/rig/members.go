package rig

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// StartMembers starts an etcd cluster of n members, and waits until it has a leader.
func StartMembers(t testing.TB, n int, options EtcdOptions) []*Etcd {
	t.Helper()
	return StartUnlikeMembers(t, slices.Repeat([]EtcdOptions{options}, n)...)
}

// StartUnlikeMembers gives each member options of its own. Different snapshots make members that disagree, with no alarm.
func StartUnlikeMembers(t testing.TB, options ...EtcdOptions) []*Etcd {
	t.Helper()
	var peers, initial []string
	for i := range options {
		peers = append(peers, "http://127.0.0.1:"+freePort(t))
		initial = append(initial, fmt.Sprintf("m%d=%s", i, peers[i]))
	}
	var members []*Etcd
	for i, peer := range peers {
		members = append(members, newEtcd(t, options[i], fmt.Sprintf("m%d", i), peer, strings.Join(initial, ",")))
	}
	StartTogether(members...)
	return members
}

// StartTogether starts stopped members together, as none has a leader until most are up.
func StartTogether(members ...*Etcd) {
	for _, e := range members {
		e.launch()
	}
	for _, e := range members {
		e.awaitLeader()
	}
}

// Leads reports whether the member is its cluster's leader.
func (e *Etcd) Leads() bool {
	e.t.Helper()
	status, err := e.Client.Status(deadline(e.t), e.URL)
	must(e.t, err)
	return status.Leader == status.Header.MemberId
}

// Join adds a member to e's cluster, with an empty data folder, and starts it.
func (e *Etcd) Join(name string, learner bool, options EtcdOptions) *Etcd {
	e.t.Helper()
	peer, add := "http://127.0.0.1:"+freePort(e.t), e.Client.MemberAdd
	if learner {
		add = e.Client.MemberAddAsLearner
	}
	initial := []string{name + "=" + peer}
	// etcd refuses until its members have been connected for a few seconds.
	eventually(e.t, "etcd to take a member", func(ctx context.Context) error {
		reply, err := add(ctx, []string{peer})
		for i := 0; err == nil && i < len(reply.Members); i++ {
			if m := reply.Members[i]; m.Name != "" {
				initial = append(initial, m.Name+"="+m.PeerURLs[0])
			}
		}
		return err
	})
	options.Flags = append(slices.Clone(options.Flags), "--initial-cluster-state=existing")
	joined := newEtcd(e.t, options, name, peer, strings.Join(initial, ","))
	joined.Start()
	return joined
}

// MemberFlags gives the name and peer URL with which to restore a snapshot as this member.
func (e *Etcd) MemberFlags() (name, peerURL string) {
	for _, arg := range e.args {
		if value, found := strings.CutPrefix(arg, "--name="); found {
			name = value
		} else if value, found := strings.CutPrefix(arg, "--initial-advertise-peer-urls="); found {
			peerURL = value
		}
	}
	return name, peerURL
}

// FailsToStart starts a stopped member, waits for it to exit, and returns its log.
func (e *Etcd) FailsToStart() string {
	e.t.Helper()
	e.launch()
	e.Until("etcd to exit", func() bool { return !e.server.running() })
	log, err := os.ReadFile(e.server.logPath)
	must(e.t, err)
	return string(log)
}

// RaiseNoSpace arms the alarm as a member does that has run over its quota.
func (e *Etcd) RaiseNoSpace() {
	e.t.Helper()
	status, err := e.Client.Status(deadline(e.t), e.URL)
	must(e.t, err)
	_, err = etcdserverpb.NewMaintenanceClient(e.Client.ActiveConnection()).Alarm(deadline(e.t), &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: status.Header.MemberId, Alarm: etcdserverpb.AlarmType_NOSPACE,
	})
	must(e.t, err)
}

// UnusedURL is an address on loopback at which nothing listens.
func UnusedURL(t testing.TB) string { return "http://127.0.0.1:" + freePort(t) }

// Balance starts a TCP load balancer that hands each connection to the next member, and returns its URL.
func Balance(t testing.TB, members ...*Etcd) string {
	t.Helper()
	return proxy(t, members, func(client io.Reader) io.Reader { return client })
}

// OnlyGRPC starts a proxy that hangs up on HTTP/1, as the client port of k3s's etcd does, and returns its URL.
func OnlyGRPC(t testing.TB, member *Etcd) string {
	t.Helper()
	return proxy(t, []*Etcd{member}, func(client io.Reader) io.Reader {
		const http2 = "PRI"
		request := bufio.NewReader(client)
		if start, _ := request.Peek(len(http2)); string(start) != http2 {
			return strings.NewReader("")
		}
		return request
	})
}

// proxy passes on what filter leaves of each client's bytes.
func proxy(t testing.TB, members []*Etcd, filter func(client io.Reader) io.Reader) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:"+freePort(t))
	must(t, err)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for i := 0; ; i++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			member, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(members[i%len(members)].URL, "http://"))
			if err != nil {
				_ = client.Close()
				continue
			}
			running.Go(func() {
				_, _ = io.Copy(client, member)
				_ = client.Close()
			})
			running.Go(func() {
				_, _ = io.Copy(member, filter(client))
				_ = member.Close()
			})
		}
	})
	return "http://" + listener.Addr().String()
}
