package etcdstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/boltfile"
)

// MemberAlarm is an alarm with the member that raised it. An alarm is active until it has been disarmed for every such member.
type MemberAlarm struct {
	Member uint64
	Alarm  Alarm
}

// MemberAlarms are the alarms that are active at the newest revision.
func (f *File) MemberAlarms() []MemberAlarm { return slices.Clone(f.alarms) }

// Leases gives the time to live, in seconds, of each lease that exists at the newest revision.
func (f *File) Leases() (map[int64]int64, error) {
	leases := map[int64]int64{}
	err := f.walkBucket("lease", func(_, value []byte) error {
		var lease leasepb.Lease
		err := proto.Unmarshal(value, &lease)
		leases[lease.GetID()] = lease.GetTTL()
		return err
	})
	return leases, err
}

// walkBucket treats a missing bucket as empty. A [FileOf] has none at all.
func (f *File) walkBucket(name string, visit func(key, value []byte) error) error {
	if f.data == nil {
		return nil
	}
	return CatchFault(func() error {
		db, err := boltfile.Open(f.data)
		if err == nil {
			_, err = db.Walk(name, visit)
		}
		if err != nil && !errors.Is(err, boltfile.ErrNoBucket) {
			return fmt.Errorf("%s: %w: bucket %s: %w", f.name, ErrDamaged, name, err)
		}
		return nil
	})
}

// Voters are the members that vote, as the database lists them. One that etcd 3.4 has restored also lists those from before.
func (f *File) Voters() (voters []uint64, _ error) {
	err := f.walkBucket("members", func(_, value []byte) error {
		member, err := parseMember(value)
		if !member.Learner {
			voters = append(voters, member.ID)
		}
		return err
	})
	return voters, err
}

// parseMember reads a row of the bucket "members".
func parseMember(row []byte) (Member, error) {
	var m struct {
		ID                   uint64
		Name                 string
		IsLearner            bool
		ClientURLs, PeerURLs []string
	}
	err := json.Unmarshal(row, &m)
	return ListedMember(m.ID, m.Name, m.IsLearner, m.ClientURLs, m.PeerURLs), err
}
