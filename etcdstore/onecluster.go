package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

// ErrTwoClusters means that the endpoints are not all members of one etcd cluster.
var ErrTwoClusters = errors.New("different etcd clusters")

func twoClusters(a, b, evidence string) error {
	return fmt.Errorf("%s and %s belong to %w: %s", a, b, ErrTwoClusters, evidence)
}

// memberReading is a member's state just after a linearizable read, when it has every entry that its cluster had committed before.
type memberReading struct {
	*link
	status *etcdserverpb.StatusResponse
	// clientURLs are what each started member of its cluster advertises, by member ID.
	clientURLs map[uint64][]string
}

// oneCluster checks that members with a leader and the same cluster ID really are one cluster, and returns one link for each.
//
// The ID is only a hash of the first peer URLs and the token. Two default servers share it, and so do a cluster and its restored
// copy. So each member is read in turn, and then the first again: within one cluster, no reading is behind the one before it.
func (l *Live) oneCluster(ctx context.Context, links []*link) ([]*link, error) {
	var seen []memberReading
	var failures []error
	for _, m := range links {
		if s, err := m.takeReading(ctx); err != nil {
			failures = append(failures, fmt.Errorf("%s is left out, as it cannot serve a current read: %w", m.endpoint, err))
		} else {
			seen = append(seen, s)
		}
	}
	if len(seen) == 0 {
		return nil, errors.Join(failures...)
	}
	l.unreachable = append(l.unreachable, failures...)
	again, err := seen[0].takeReading(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading from %s: %w", seen[0].endpoint, err)
	}
	readings := append(slices.Clone(seen), again)
	for i, later := range readings[1:] {
		if evidence := readings[i].contradicts(later); evidence != "" {
			return nil, twoClusters(readings[i].endpoint, later.endpoint, "their cluster IDs are equal, but "+evidence)
		}
	}
	// Two idle copies of one member cannot be told apart. Only the first is used, so their data is never mixed.
	var kept []*link
	members := map[uint64]bool{}
	for _, s := range seen {
		if id := s.status.Header.MemberId; !members[id] {
			members[id], kept = true, append(kept, s.link)
		}
	}
	return kept, nil
}

// contradicts says why a later reading cannot be of the same cluster. It is empty if it can.
func (s memberReading) contradicts(later memberReading) string {
	first, second := s.status, later.status
	switch {
	case second.RaftIndex < first.RaftIndex:
		return fmt.Sprintf("the first had committed Raft entry %d, and after that the second only %d", first.RaftIndex, second.RaftIndex)
	// Two members of one cluster can differ in their revision, if one is corrupt. One member cannot go back.
	case first.Header.MemberId == second.Header.MemberId && second.Header.Revision < first.Header.Revision:
		return fmt.Sprintf("the first was at revision %d, and after that the second only at %d", first.Header.Revision, second.Header.Revision)
	}
	for _, id := range slices.Sorted(maps.Keys(s.clientURLs)) {
		if urls, known := later.clientURLs[id]; known && !slices.Equal(s.clientURLs[id], urls) {
			return fmt.Sprintf("the first has the member %x at %s, and the second at %s", id, s.clientURLs[id], urls)
		}
	}
	return ""
}

func (m *link) takeReading(ctx context.Context) (memberReading, error) {
	s := memberReading{link: m, clientURLs: map[uint64][]string{}}
	_, err := m.ping(ctx, 0)
	// A read that is denied still serves: etcd catches up with the leader before it checks permissions.
	if err != nil && !errors.Is(err, rpctypes.ErrPermissionDenied) {
		return s, err
	}
	if s.status, err = m.status(ctx); err != nil {
		return s, err
	}
	list, err := m.memberList(ctx)
	if err != nil {
		return s, err
	}
	for _, member := range list.Members {
		if len(member.ClientURLs) > 0 {
			s.clientURLs[member.ID] = slices.Sorted(slices.Values(member.ClientURLs))
		}
	}
	return s, nil
}
