package timeline

import (
	"context"
	"math"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// recordPrefix starts the name of the Secret or ConfigMap in which Helm records one revision of a release.
const recordPrefix = "sh.helm.release.v1."

// The statuses that an uninstall gives a release's newest record: first one, and then the other if the history is kept.
const (
	uninstalling = "uninstalling"
	uninstalled  = "uninstalled"
)

type releaseID struct{ namespace, name string }

// uninstall is one run of `helm uninstall`. Helm marks the newest record, runs hooks, deletes the members, and then deletes the records.
type uninstall struct {
	releaseID
	// key is the newest record, and began the write that marked it.
	key   string
	began int64
	// finished is the revision at which Helm turned from the members to the records, and superseded the one at which the release
	// was next installed, rolled back or brought back. Each is MaxInt64 until then.
	finished, superseded int64
	// reinstalled is the key of the record by which the release was next installed anew, if it was.
	reinstalled string
	// predatesWindow is set if something that it deleted is older than the window of the search.
	predatesWindow bool
}

// uninstalls follows the changes of Helm's records, oldest first.
type uninstalls struct {
	all       []*uninstall
	byRelease map[releaseID][]*uninstall
}

func newUninstalls() *uninstalls { return &uninstalls{byRelease: map[releaseID][]*uninstall{}} }

// releaseOfRecord reads a record's name, which ends in the release's name and ".v" with a number.
func releaseOfRecord(ref registry.Ref) (releaseID, bool) {
	rest, hasPrefix := strings.CutPrefix(ref.Name, recordPrefix)
	end := strings.LastIndex(rest, ".v")
	if !hasPrefix || end < 0 || (ref.Resource != registry.Secrets && ref.Resource != registry.ConfigMaps) {
		return releaseID{}, false
	}
	return releaseID{ref.Namespace, rest[:end]}, true
}

// UninstallHasMarked reports whether an object is a record of Helm's that an uninstall has marked. o may be nil.
func UninstallHasMarked(o *cluster.Object) bool {
	return o != nil && o.Release() != nil && (o.Release().Status == uninstalling || o.Release().Status == uninstalled)
}

// note takes in a change of any key. It returns the uninstall that the change begins, or nil.
func (u *uninstalls) note(ctx context.Context, store *registry.Store, ref registry.Ref, c past.Change) *uninstall {
	id, isRecord := releaseOfRecord(ref)
	if !isRecord {
		return nil
	}
	open := u.at(id, c.ModRevision)
	var status string
	if !c.Deleted {
		release := cluster.Read(ctx, store, c.KeyValue).Release()
		if release == nil {
			return nil
		}
		status = release.Status
	}
	switch {
	case open == nil && status == uninstalling && !c.Created:
		begun := &uninstall{releaseID: id, key: c.Key, began: c.ModRevision, finished: math.MaxInt64, superseded: math.MaxInt64}
		u.all = append(u.all, begun)
		u.byRelease[id] = append(u.byRelease[id], begun)
		return begun
	case open == nil, status == uninstalling:
	case c.Deleted, status == uninstalled:
		open.finished = min(open.finished, c.ModRevision)
	default:
		open.superseded = c.ModRevision
		if status == "pending-install" {
			open.reinstalled = c.Key
		}
	}
	return nil
}

// at gives the release's uninstall that had begun by a revision, and had not been superseded. It is nil if there is none.
func (u *uninstalls) at(id releaseID, revision int64) *uninstall {
	for _, candidate := range u.byRelease[id] {
		if candidate.began <= revision && revision < candidate.superseded {
			return candidate
		}
	}
	return nil
}

// behind gives the uninstall that changed a record, or deleted a member, at a revision. It is nil if none did. A hook is no member.
func (u *uninstalls) behind(ctx context.Context, store *registry.Store, stored etcdstore.KeyValue, ref registry.Ref, revision int64) *uninstall {
	if len(u.all) == 0 {
		return nil
	}
	if id, isRecord := releaseOfRecord(ref); isRecord {
		return u.at(id, revision)
	}
	value, err := store.Read(ctx, stored)
	if err != nil {
		return nil
	}
	meta, err := value.ObjectMeta()
	if err != nil || meta.Annotations["helm.sh/hook"] != "" {
		return nil
	}
	id := releaseID{meta.Annotations["meta.helm.sh/release-namespace"], meta.Annotations["meta.helm.sh/release-name"]}
	if found := u.at(id, revision); found != nil && revision <= found.finished {
		return found
	}
	return nil
}
