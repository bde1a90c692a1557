package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// Authors are the logs that say who made a change. The zero value has none, and goes by managedFields alone.
type Authors struct {
	Requests *Requests
	Own      OwnWrites
}

// Write is a change, with what tells who made it.
type Write struct {
	past.Change
	Ref    registry.Ref
	Moment past.Moment
	// Before and After are the object on either side. Each is zero if it was absent, or is not known.
	Before, After registry.Value
	// MayBeRestored says that the object may have been put back straight into etcd, with the managedFields of its earlier life.
	MayBeRestored bool
}

// Author is all that is known of who made a change.
type Author struct {
	// Own is set if etcdrescue made it. The API server never saw that, so the rest are then zero.
	Own *OwnWrite
	// User is from the API server's audit log.
	User string
	// Manager and Time are from the entry of managedFields that records the write.
	Manager string
	Time    time.Time
	// Bypassed means that the write may not have gone through the API server, so that managedFields say nothing of it.
	Bypassed bool
}

// String is the best name that there is, or "".
func (a Author) String() string {
	if a.Own != nil {
		return a.Own.String()
	}
	return cmp.Or(a.User, a.Manager)
}

// Of names the author of a write.
func (a Authors) Of(w Write) Author {
	_, kind := classify(w.Change, stateOf(etcdstore.KeyValue{}, w.Before), stateOf(w.KeyValue, w.After))
	return a.of(w, kind)
}

func (a Authors) of(w Write, kind requestKind) Author {
	if own, ok := a.Own.Find(w.Key, w.ModRevision, w.Moment); ok {
		return Author{Own: &own, Bypassed: true}
	}
	earliest, latest := widen(w.Moment)
	author := Author{User: a.Requests.who(w.Ref, kind, earliest, latest), Bypassed: w.MayBeRestored}
	entry := w.managedEntry()
	switch {
	case entry == nil || w.MayBeRestored:
	case entry.Time.Time.Before(earliest):
		// A restored object carries the timestamps of its earlier life.
		author.Bypassed = true
	default:
		author.Manager = entry.Manager
		author.Time = entry.Time.UTC()
	}
	return author
}

// managedEntry finds the entry of managedFields that records a write: an entry's time moves when its manager writes. It is nil if
// none moved, as the write came within the same second or bypassed the API server, and if two managers share the newest time.
func (w Write) managedEntry() *metav1.ManagedFieldsEntry {
	// With neither the state before nor the clock, nothing shows that even the newest entry is of this write.
	if !w.Created && w.Before.Encoding == "" && w.Moment.Earliest.IsZero() {
		return nil
	}
	before := managedFields(w.Before)
	moved := slices.DeleteFunc(managedFields(w.After), func(e metav1.ManagedFieldsEntry) bool {
		return e.Time == nil || slices.ContainsFunc(before, func(b metav1.ManagedFieldsEntry) bool {
			return b.Manager == e.Manager && b.Operation == e.Operation && b.Subresource == e.Subresource && b.Time.Equal(e.Time)
		})
	})
	if len(moved) == 0 {
		return nil
	}
	newest := slices.MaxFunc(moved, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
	rivals := func(e metav1.ManagedFieldsEntry) bool {
		return e.Time.Equal(newest.Time) && e.Manager != newest.Manager
	}
	if slices.ContainsFunc(moved, rivals) {
		return nil
	}
	return &newest
}

func managedFields(value registry.Value) []metav1.ManagedFieldsEntry {
	if value.Encoding == "" {
		return nil
	}
	meta, _ := value.ObjectMeta() // with none, the manager is simply not known
	return meta.ManagedFields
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
type OwnWrites struct {
	byRevision map[ownKey][]OwnWrite
	// conflicts holds, by key, the revisions at which a restore or an undelete was refused for a conflict there.
	conflicts map[string][]int64
}

type ownKey struct {
	key      string
	revision int64
}

// ReadOwnWrites collects the writes to one cluster, which is identified by the UID of kube-system.
func ReadOwnWrites(log *audit.Log, cluster types.UID) OwnWrites {
	own := OwnWrites{byRevision: map[ownKey][]OwnWrite{}, conflicts: map[string][]int64{}}
	for _, operation := range log.Operations() {
		for _, r := range operation.Records {
			if len(r.Command) == 0 || (r.Cluster != cluster && r.Cluster != "") {
				continue
			}
			for _, objection := range r.Objections {
				if objection.Guard == "conflict" && (r.Command[0] == "undelete" || r.Command[0] == "restore") {
					own.conflicts[objection.Key] = append(own.conflicts[objection.Key], r.Revision)
				}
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

// wrote reports whether [OwnWrites.Find] may find a write, which spares the search for its time.
func (o OwnWrites) wrote(key string, revision int64) bool {
	return len(o.byRevision[ownKey{key, revision}]) > 0
}

// conflicted reports whether what a key held, from one revision until before another, kept an earlier object from returning.
func (o OwnWrites) conflicted(key string, from, until int64) bool {
	return slices.ContainsFunc(o.conflicts[key], func(revision int64) bool { return from <= revision && revision < until })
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
