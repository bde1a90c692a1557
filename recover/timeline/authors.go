package timeline

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Authors are the logs that say who made a change. etcdrescue's own audit log is asked first, as the API server never sees its writes.
// Where neither tells, a creation or an edit is credited to the manager that managedFields date to that moment.
// The zero value has no logs.
type Authors struct {
	Requests *Requests
	Own      OwnWrites
}

func (a Authors) of(key string, ref registry.Ref, revision int64, kind requestKind, m past.Moment) string {
	if write, ok := a.Own.Find(key, revision, m); ok {
		return write.String()
	}
	earliest, latest := widen(m)
	return a.Requests.who(ref, kind, earliest, latest)
}

// widen gives a moment's bounds with room for other clocks. A bound that is not known stays zero.
func widen(m past.Moment) (earliest, latest time.Time) {
	if !m.Earliest.IsZero() {
		earliest = m.Earliest.Add(-clockSlack)
	}
	if !m.Latest.IsZero() {
		latest = m.Latest.Add(clockSlack)
	}
	return earliest, latest
}

// Predates reports whether a timestamp is too old to be that of a write at the moment.
// A restored object carries such timestamps, from the writes of its earlier life.
func Predates(timestamp time.Time, m past.Moment) bool {
	earliest, _ := widen(m)
	return timestamp.Before(earliest)
}

// managerAt names the manager whose entry is the newest, if that dates from the moment.
func managerAt(value registry.Value, m past.Moment) string {
	meta, _ := value.ObjectMeta() // with none, the manager is simply not known
	var newest metav1.ManagedFieldsEntry
	for _, entry := range meta.ManagedFields {
		switch {
		case entry.Time == nil:
		case newest.Time == nil || entry.Time.After(newest.Time.Time):
			newest = entry
		case entry.Time.Equal(newest.Time) && entry.Manager != newest.Manager:
			newest.Manager = ""
		}
	}
	if newest.Time == nil || m.Earliest.IsZero() || Predates(newest.Time.Time, m) {
		return ""
	}
	return newest.Manager
}

// OwnWrite is a change that this tool made.
type OwnWrite struct {
	Operation, Command, User string
	// From and To are when its run began and ended.
	From, To time.Time
}

func (w OwnWrite) String() string {
	return fmt.Sprintf("etcdrescue %s (%s, operation %s)", w.Command, w.User, w.Operation)
}

// Narrow tightens a moment to the start and end of the run that made the write. That helps where the cluster's clock has stopped.
func (w OwnWrite) Narrow(m past.Moment) past.Moment {
	if m.Earliest.Before(w.From) && (m.Latest.IsZero() || w.From.Before(m.Latest)) {
		m.Earliest = w.From
	}
	if (m.Latest.IsZero() || m.Latest.After(w.To)) && w.To.After(m.Earliest) {
		m.Latest = w.To
	}
	return m
}

// OwnWrites are the changes that an audit log records for one cluster.
type OwnWrites struct{ byRevision map[ownKey][]OwnWrite }

type ownKey struct {
	key      string
	revision int64
}

// ReadOwnWrites collects the writes to one cluster, which is identified by the UID of kube-system.
func ReadOwnWrites(log *audit.Log, cluster types.UID) OwnWrites {
	own := OwnWrites{map[ownKey][]OwnWrite{}}
	for _, operation := range log.Operations() {
		for _, r := range operation.Records {
			if len(r.Command) == 0 || (r.Cluster != cluster && r.Cluster != "") {
				continue
			}
			write := OwnWrite{Operation: operation.ID, Command: r.Command[0], User: r.User, From: operation.Records[0].Time, To: r.Time}
			for _, transaction := range r.Made {
				for _, change := range transaction.Changes {
					at := ownKey{change.Key, transaction.Revision}
					own.byRevision[at] = append(own.byRevision[at], write)
				}
			}
		}
	}
	return own
}

// Find gives the write of a key at a revision. A rehearsal on a sandbox can write the same key at the same revision, so the time must fit too.
func (o OwnWrites) Find(key string, revision int64, m past.Moment) (OwnWrite, bool) {
	earliest, latest := widen(m)
	for _, write := range o.byRevision[ownKey{key, revision}] {
		if !write.To.Before(earliest) && (latest.IsZero() || !write.From.After(latest)) {
			return write, true
		}
	}
	return OwnWrite{}, false
}
