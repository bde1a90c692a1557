package timeline

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// OwnWrite is a change that this tool made.
type OwnWrite struct {
	Operation, Command, User string
	// From and To are when its run began and ended.
	From, To time.Time
}

func (w OwnWrite) String() string {
	return fmt.Sprintf("etcdrescue %s (%s, operation %s)", w.Command, w.User, w.Operation)
}

// takesBack reports whether the write only reversed another.
func (w OwnWrite) takesBack() bool {
	return slices.Contains([]string{"undo", "undelete", "revert", "restore", "cancel-delete"}, w.Command)
}

// narrow tightens a moment to the start and end of the run that made the write. That helps where the cluster's clock has stopped.
func (w OwnWrite) narrow(m past.Moment) past.Moment {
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
	byRevision map[keyAt][]OwnWrite
	// conflicts holds, by key, the revisions at which a restore or an undelete was refused for a conflict there.
	conflicts map[string][]int64
}

// keyAt names one change.
type keyAt struct {
	key      string
	revision int64
}

// ReadOwnWrites collects the writes to one cluster, which is identified by the UID of kube-system.
func ReadOwnWrites(log *audit.Log, cluster types.UID) OwnWrites {
	own := OwnWrites{byRevision: map[keyAt][]OwnWrite{}, conflicts: map[string][]int64{}}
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
					at := keyAt{change.Key, transaction.Revision}
					own.byRevision[at] = append(own.byRevision[at], write)
				}
			}
		}
	}
	return own
}

// wrote reports whether [OwnWrites.Find] may find a write, which spares the search for its time.
func (o OwnWrites) wrote(key string, revision int64) bool {
	return len(o.byRevision[keyAt{key, revision}]) > 0
}

// conflicted reports whether what a key held, from one revision until before another, kept an earlier object from returning.
func (o OwnWrites) conflicted(key string, from, until int64) bool {
	return slices.ContainsFunc(o.conflicts[key], func(revision int64) bool { return from <= revision && revision < until })
}

// Find gives the write of a key at a revision. A rehearsal on a sandbox can write the same key at the same revision, so the time must fit too.
func (o OwnWrites) Find(key string, revision int64, m past.Moment) (OwnWrite, bool) {
	earliest, latest := widen(m)
	for _, write := range o.byRevision[keyAt{key, revision}] {
		if !write.To.Before(earliest) && (latest.IsZero() || !write.From.After(latest)) {
			return write, true
		}
	}
	return OwnWrite{}, false
}
