package plan

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Offer is a command for what may belong to the same accident as an [Undelete], and is left as it is.
type Offer struct {
	// Why says what is so of each of the objects.
	Why string
	// Words are the command, without the tool's name and without a reason.
	Words []string
}

const whyTerminating = "it has not gone yet, and cancel-delete keeps it"

// Offers lists the commands for what the undelete names and does not bring back.
func (u Undelete) Offers() (offers []Offer) {
	for _, namespaced := range byNamespace(u.stillTerminating()) {
		for group := range slices.Chunk(namespaced, namesPerCommand) {
			words := []string{string(KindCancelDelete)}
			for _, o := range group {
				words = append(words, u.Now.Words(o.Key)[0])
			}
			if namespace := group[0].Namespace; namespace != "" {
				words = append(words, "-n", namespace)
			}
			offers = append(offers, Offer{Why: whyTerminating, Words: words})
		}
	}
	for _, related := range u.Found.Related {
		// Copies that an earlier run kept may bring it back after all.
		if why := u.Found.Retired[related.Key]; why != "" {
			moment := []string{"--revision", strconv.FormatInt(related.Revision, 10)}
			words := slices.Concat([]string{string(KindUndelete)}, u.From.Words(related.Key), moment, fromWords(u.Paths))
			offers = append(offers, Offer{Why: why, Words: words})
		}
	}
	return offers
}

func byNamespace(objects []*cluster.Object) (groups [][]*cluster.Object) {
	grouped := map[string][]*cluster.Object{}
	for _, o := range objects {
		grouped[o.Namespace] = append(grouped[o.Namespace], o)
	}
	for _, namespace := range slices.Sorted(maps.Keys(grouped)) {
		groups = append(groups, grouped[namespace])
	}
	return groups
}

// stillTerminating lists what the same accident marked for deletion, and a finalizer still holds. It leaves out what cancel-delete
// keeps along with a Namespace or CRD, and pods, which no kubelet starts again.
func (u Undelete) stillTerminating() []*cluster.Object {
	if u.Search.Reverts {
		return nil // it cancels those deletions itself
	}
	terminating := cluster.Where(u.Now.Objects(), func(o *cluster.Object) bool {
		return o.Deletion != nil && o.Pod() == nil && !generated.Routine(o.Resource, o.Owners) && !u.isBeingPurged(o)
	})
	if len(terminating) == 0 {
		return nil
	}
	returning := sets.New[types.UID]()
	for _, c := range u.Found.Copies {
		returning.Insert(u.From.Get(c.Key).UID)
	}
	return cluster.Where(terminating, func(o *cluster.Object) bool {
		return slices.Contains(u.Found.Terminating, o.Key) || followsAny(o, returning) || u.windowCovers(o)
	})
}

func (u Undelete) isBeingPurged(o *cluster.Object) bool {
	containers := []*cluster.Object{u.Now.Find(cluster.NamespaceRef(o.Namespace)), u.Now.Find(cluster.DefinitionRef(o.Resource))}
	return slices.ContainsFunc(containers, func(container *cluster.Object) bool { return container != nil && container.Deletion != nil })
}

// followsAny reports whether one of the objects is an owner of o, or the claim of that volume.
func followsAny(o *cluster.Object, uids sets.Set[types.UID]) bool {
	for _, owner := range o.Owners {
		if uids.Has(owner.UID) {
			return true
		}
	}
	return o.Volume() != nil && o.Volume().ClaimUID != "" && uids.Has(o.Volume().ClaimUID)
}

// windowCovers reports whether the search is of a window, in which the deletion of an object was asked for.
func (u Undelete) windowCovers(o *cluster.Object) bool {
	search := u.Search
	if len(search.Keys) > 0 || search.Release != "" || search.Filter.Narrows() {
		return false
	}
	requested := o.Deletion.Requested()
	inTime := !requested.Before(search.Since.Truncate(time.Second)) && (search.Until.IsZero() || !requested.After(search.Until))
	return inTime && (search.Namespace == "" || o.Namespace == "" || o.Namespace == search.Namespace)
}
