package rig

import (
	"fmt"
	"strings"
	"testing"
)

// StartMembers starts an etcd cluster of n members, and waits until it has a leader.
func StartMembers(t testing.TB, n int, options EtcdOptions) []*Etcd {
	t.Helper()
	var peers, initial []string
	for i := range n {
		peers = append(peers, "http://127.0.0.1:"+freePort(t))
		initial = append(initial, fmt.Sprintf("m%d=%s", i, peers[i]))
	}
	var members []*Etcd
	for i, peer := range peers {
		members = append(members, newEtcd(t, options, fmt.Sprintf("m%d", i), peer, strings.Join(initial, ",")))
	}
	Revive(members...)
	return members
}

// Revive starts stopped members together, as none has a leader until most are up.
func Revive(members ...*Etcd) {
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
