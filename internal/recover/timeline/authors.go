package timeline

import (
	"cmp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/reversal"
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
	// Own is set if etcdrescue made it. The API server never saw that, so Users and Manager are then empty.
	Own *OwnWrite
	// Users sent the requests in the API server's audit log that may have made it.
	Users []User
	// Manager is the field manager that managedFields show to have made it.
	Manager string
	// Moment is when, as closely as any of these tell.
	Moment past.Moment
	// Bypassed means that the write may not have gone through the API server, so that managedFields say nothing of it.
	Bypassed bool
}

// User names the user, or several with "or" between them. It is empty if the audit log does not tell.
func (a Author) User() string { return strings.Join(a.userNames(), " or ") }

func (a Author) userNames() (names []string) {
	for _, user := range a.Users {
		names = append(names, user.String())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// names are those by which a [Filter] could select the change.
func (a Author) names() []string {
	switch {
	case a.Own != nil:
		return []string{ownName}
	case a.Manager == "":
		return a.userNames()
	}
	return append(a.userNames(), a.Manager)
}

// String is the best name that there is, or "".
func (a Author) String() string {
	if a.Own != nil {
		return a.Own.String()
	}
	return cmp.Or(a.User(), a.Manager)
}

// Of names the authors of one key's writes, which are oldest first.
func (a Authors) Of(writes []Write) []Author {
	attributions := make([]*attribution, len(writes))
	for i, w := range writes {
		_, kind := classify(w.Change, stateOf(etcdstore.KeyValue{}, w.Before), stateOf(w.KeyValue, w.After))
		attributions[i] = a.attribute(w, kind)
	}
	a.Requests.align(attributions)
	authors := make([]Author, len(writes))
	for i, found := range attributions {
		authors[i] = found.Author
	}
	return authors
}

// attribution is a write's author, with the clues by which its request is found.
type attribution struct {
	Author
	ref  registry.Ref
	kind requestKind
	// second is the one in which the API server stamped the write, or zero.
	second time.Time
	// direct is set if the write is known to have bypassed the API server.
	direct bool
	// generatedName is set for a creation whose request named no object.
	generatedName bool
	// removes is set if the key went, and finishes if its deletion had begun with an earlier write.
	removes, finishes bool
}

// attribute says what a write tells of itself.
func (a Authors) attribute(w Write, kind requestKind) *attribution {
	found := &attribution{Author: Author{Moment: w.Moment, Bypassed: w.MayBeRestored}, ref: w.Ref, kind: kind, removes: w.Deleted}
	if own, ok := a.Own.Find(w.Key, w.ModRevision, w.Moment); ok {
		found.Author = Author{Own: &own, Moment: own.narrow(w.Moment), Bypassed: true}
		found.direct = true
		return found
	}
	before, after := metadataOf(w.Before), metadataOf(w.After)
	found.finishes = w.Deleted && before.DeletionTimestamp != nil
	found.generatedName = w.Created && after.GenerateName != ""
	var manager string
	var stamped time.Time
	var mayBeOlder bool
	switch {
	case w.Deleted, w.MayBeRestored:
	case kind == deletes:
		stamped = deletionRequested(w.Before, after)
	default:
		if entry := w.managedEntry(before.ManagedFields, after.ManagedFields); entry != nil {
			manager = entry.Manager
			stamped = entry.Time.UTC()
			// Older API servers, such as 1.20, do not always move the time of an entry whose manager writes again.
			mayBeOlder = !hasMoved(*entry, before.ManagedFields)
		}
	}
	earliest, latest := widen(w.Moment)
	if !stamped.IsZero() && stamped.Before(earliest) {
		// A restored object carries the timestamps of its earlier life.
		found.Bypassed = true
		found.direct = w.Created
		return found
	}
	found.Manager = manager
	switch {
	case stamped.IsZero() || (!latest.IsZero() && stamped.After(latest)):
	case mayBeOlder:
		found.Moment.Earliest = later(w.Moment.Earliest, stamped)
	default:
		found.second = stamped
		found.Moment = past.Moment{Earliest: stamped, Latest: stamped.Add(time.Second - 1)}
	}
	return found
}

// metadataOf is empty for a value that is absent or has none. Its author is then simply not known.
func metadataOf(value registry.Value) metav1.ObjectMeta {
	if value.Encoding == "" {
		return metav1.ObjectMeta{}
	}
	meta, _ := value.ObjectMeta()
	return meta
}

// deletionRequested is zero if the state before is not known, as the write may then be a later one.
func deletionRequested(before registry.Value, after metav1.ObjectMeta) time.Time {
	if before.Encoding == "" || after.DeletionTimestamp == nil {
		return time.Time{}
	}
	requested := after.DeletionTimestamp.UTC()
	if grace := after.DeletionGracePeriodSeconds; grace != nil {
		requested = requested.Add(-time.Duration(*grace) * time.Second)
	}
	return requested
}

// managedEntry finds the entry of managedFields that records a write: an entry's time moves when its manager writes. It is nil if
// the write only removed fields or bypassed the API server, and if two managers share the newest time.
func (w Write) managedEntry(before, after []metav1.ManagedFieldsEntry) *metav1.ManagedFieldsEntry {
	// With neither the state before nor the clock, nothing shows that even the newest entry is of this write.
	if !w.Created && w.Before.Encoding == "" && w.Moment.Earliest.IsZero() {
		return nil
	}
	moved := slices.DeleteFunc(slices.Clone(after), func(e metav1.ManagedFieldsEntry) bool { return !hasMoved(e, before) })
	if len(moved) == 0 {
		moved = w.repeatedWithinASecond(after)
	}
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

func hasMoved(e metav1.ManagedFieldsEntry, before []metav1.ManagedFieldsEntry) bool {
	return e.Time != nil && !slices.ContainsFunc(before, func(b metav1.ManagedFieldsEntry) bool {
		return b.Manager == e.Manager && b.Operation == e.Operation && b.Subresource == e.Subresource && b.Time.Equal(e.Time)
	})
}

// repeatedWithinASecond finds the entries of a manager that wrote twice in one second, so that their time did not move. That manager
// owns what has changed, as any other writer would have taken it.
func (w Write) repeatedWithinASecond(entries []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	earliest, _ := widen(w.Moment)
	recent := slices.DeleteFunc(slices.Clone(entries), func(e metav1.ManagedFieldsEntry) bool { return e.Time == nil || e.Time.Time.Before(earliest) })
	if len(recent) == 0 || earliest.IsZero() || w.Before.Encoding == "" {
		return nil
	}
	// Where a value or its managedFields cannot be read, nothing differs, and so nobody is named.
	before, _ := w.Before.Object()
	after, _ := w.After.Object()
	differences, _ := reversal.Differences(reversal.Step{Before: before, After: after})
	owned := slices.DeleteFunc(differences, func(d reversal.Difference) bool { return len(d.Managers) == 0 })
	return slices.DeleteFunc(recent, func(e metav1.ManagedFieldsEntry) bool {
		// Before Kubernetes 1.22, a write through the scale subresource leaves the field with its earlier owner.
		mayBeScaled := len(owned) == 1 && owned[0].Path.Under("spec", "replicas") && e.Subresource != "scale"
		isOthers := func(d reversal.Difference) bool { return !slices.Contains(d.Managers, e.Manager) }
		return len(owned) == 0 || mayBeScaled || slices.ContainsFunc(owned, isOthers)
	})
}

// widen gives a moment's bounds with room for other clocks. A bound that is not known stays zero.
func widen(m past.Moment) (earliest, latest time.Time) {
	wide := Window{Since: m.Earliest, Until: m.Latest}.widened(clockSlack)
	return wide.Since, wide.Until
}
