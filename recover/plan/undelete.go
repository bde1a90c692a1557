package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Undelete brings back what was deleted, each object as it was just before its deletion began. Make it with [NewUndelete].
type Undelete struct {
	Search timeline.Search
	// SinceTyped and UntilTyped are how the search's times were typed, as in [Time].
	SinceTyped, UntilTyped string
	// At is the time by which the search's revision was chosen, if it was.
	At Time
	// Paths are where more of the past was read from.
	Paths []string
	// DropOwners is as in [Restore].
	DropOwners bool
	Found      *timeline.Found
	// Now is the cluster as it was searched.
	Now *cluster.Index
	// From is the cluster with the copies put back. Through it, a dependent that is collected only later returns too.
	From *cluster.Index
}

// Copy says where an object that returns was found.
type Copy struct {
	Key string `json:"key"`
	// Exact means that it is proved to be the last state. Otherwise it is possibly stale, or unproved.
	Exact bool `json:"exact"`
	// Unproved means that nothing proves it to be from this cluster's history.
	Unproved bool `json:"unproved"`
	// Seen is about when it was last known to be the object's state.
	Seen time.Time `json:"seen,omitzero"`
	// FreePages means that it was found in room that etcd will write over.
	FreePages bool `json:"freePages,omitempty"`
	// Revision is the one at which it was written.
	Revision int64  `json:"revision"`
	Origin   string `json:"origin"`
}

// NewUndelete makes the request that takes back what a search found. store is the newest revision of the record that was searched.
func NewUndelete(ctx context.Context, store *registry.Store, search timeline.Search, found *timeline.Found) (Undelete, error) {
	now, err := LoadPast(ctx, store)
	if err != nil {
		return Undelete{}, err
	}
	var puts []etcdstore.Event
	var copies []*cluster.Object
	for _, c := range slices.Concat(found.Copies, found.Needed) {
		puts = append(puts, etcdstore.Event{KeyValue: c.KeyValue})
		copies = append(copies, cluster.Read(ctx, store, c.KeyValue))
	}
	withCopies := *now.Store
	withCopies.View = past.Overlay(withCopies.View, puts)
	from := *now.With(copies, nil)
	from.Store = &withCopies
	return Undelete{Search: search, Found: found, Now: now, From: &from}, nil
}

// Spec implements [Request].
func (u Undelete) Spec() Spec {
	spec := Spec{
		Kind: KindUndelete, Targets: KeyTargets(u.Search.Keys...), From: u.Paths, DropOwners: u.DropOwners,
		Since: Time{u.SinceTyped, u.Search.Since}, Until: Time{u.UntilTyped, u.Search.Until},
		Release: u.Search.Release, Revision: u.Search.Revision, At: u.At, Filter: u.Search.Filter,
	}
	if len(spec.Targets) == 0 || len(spec.Filter.Resources) > 0 {
		spec.Namespace = u.Search.Namespace
	}
	return spec
}

func (u Undelete) build(ctx context.Context, b *builder) error {
	if err := u.chooseTargets(b); err != nil {
		return err
	}
	if err := u.refuseLostTargets(b); err != nil {
		return err
	}
	s := u.gather(b)
	if err := s.finish(ctx); err != nil {
		return err
	}
	u.report(s)
	return nil
}

// gather asks for the copies.
func (u Undelete) gather(b *builder) *restoring {
	s := Restore{From: u.From, DropOwners: u.DropOwners}.newRestoring(b)
	s.undeleteWords = append([]string{"undelete"}, fromWords(u.Paths)...)
	targets := map[string]bool{}
	for _, key := range b.plan.Targets {
		targets[key] = true
	}
	named := sets.New(u.Search.Keys...)
	for _, c := range u.Found.Copies {
		// A saved plan for a window keeps its objects, whatever has been deleted since.
		if len(u.Search.Keys) > 0 || targets[c.Root] {
			u.want(s, u.From.Get(c.Key), targets[c.Key], named.Has(c.Key))
		}
	}
	return s
}

// chooseTargets fixes the targets: the keys that were named or, for a window of time, the object that each deletion in it started
// from.
func (u Undelete) chooseTargets(b *builder) error {
	if !b.progress.Fixed {
		roots := map[string]bool{}
		for _, c := range u.Found.Copies {
			roots[c.Root] = true
		}
		if b.plan.Targets = u.Search.Keys; len(u.Search.Keys) == 0 {
			b.plan.Targets = slices.Sorted(maps.Keys(roots))
		}
	}
	if len(b.plan.Targets) == 0 {
		return nil
	}
	err := b.resolve(nil, b.Catalog)
	b.plan.Name = cmp.Or(u.Search.Release, b.plan.Name)
	return err
}

// ErrNoCopy means that a target was deleted, and that nothing of it can be brought back.
var ErrNoCopy = errors.New("no copy of it was found")

func (u Undelete) refuseLostTargets(b *builder) error {
	b.plan.NoCopy = u.Found.Lost
	if len(u.Found.Copies) > 0 || len(u.Found.Lost) == 0 {
		return nil
	}
	var lost []error
	for _, key := range u.Found.Lost {
		lost = append(lost, fmt.Errorf("%s was deleted, and %w", b.Name(key), ErrNoCopy))
	}
	return errors.Join(lost...)
}

// want asks for one copy, and for what it needs. Unlike a restore, it leaves alone the rest of a namespace that exists again.
func (u Undelete) want(s *restoring, old *cluster.Object, isTarget, isNamed bool) {
	current := s.Get(old.Key)
	level := contained
	switch same := current != nil && old.UID != "" && current.UID == old.UID; {
	case same && current.Deletion != nil && isNamed && !u.Search.Reverts:
		s.addFirmObjection(Conflict, old.Key, "%s has not gone yet. Run cancel-delete on it first", s.Name(old.Key))
		return
	case same && isNamed && u.Search.Revision > 0 && !u.Search.Reverts && !isContainer(old):
		level = named
	case same && timeline.UninstallHasMarked(current) && !timeline.UninstallHasMarked(old):
		// Helm was stopped, or kept the history. The release is usable again only once this record is as it was.
	case same:
		if level = needed; current.Deletion == nil && s.progress.Applied[old.Key] == 0 {
			s.skip(old.Key, isThereAlready)
		}
	case isNamed:
		level = named
	}
	s.want(old, needed)
	s.wanted[old] = max(s.wanted[old], level)
	if isNamed {
		s.want(u.From.Find(cluster.NamespaceRef(old.Namespace)), needed)
	}
	if isTarget && slices.ContainsFunc(u.From.Dependents(old.UID), func(o *cluster.Object) bool { return s.Get(o.Key) != nil }) {
		// The garbage collector is still at work.
		s.allowReturns(old)
	}
}

func (u Undelete) report(s *restoring) {
	for _, key := range slices.Sorted(maps.Keys(u.Found.Retired)) {
		s.skip(key, u.Found.Retired[key])
	}
	for _, key := range slices.Sorted(maps.Keys(u.Found.Left)) {
		s.skip(key, u.Found.Left[key])
	}
	if u.Found.Anonymous {
		s.say("etcd does not record who deletes a key, so no deletion has an author, and none is taken back. --audit-log names them.")
	}
	skipped := sets.New[string]()
	for _, skip := range s.plan.Skipped {
		skipped.Insert(skip.Key)
	}
	for _, o := range u.stillTerminating() {
		if !skipped.Has(o.Key) && !s.returns(o.Key) {
			s.skip(o.Key, whyTerminating)
		}
	}
	copies := slices.Concat(u.Found.Copies, u.Found.Needed)
	for _, c := range copies {
		if !s.returns(c.Key) {
			continue
		}
		s.plan.Copies = append(s.plan.Copies, Copy{
			Key: c.Key, Exact: c.Certainty == past.Exact, Unproved: c.Certainty == past.Unproved,
			Seen: c.Seen, FreePages: c.Origin.Kind == past.FreePages, Revision: c.ModRevision, Origin: c.Origin.String(),
		})
		s.guardLineageOfCopy(c.Copy)
		if release := u.From.Get(c.Key).Release(); release != nil && release.Status == "uninstalling" {
			s.say("No copy of %s from before the uninstall was found, so Helm refuses to upgrade the release. Add an older backup, or roll the release back to its revision %d.",
				s.Name(c.Key), release.Revision)
		}
	}
	var borderline []*cluster.Object
	for _, key := range u.Found.Borderline {
		if s.returns(key) {
			borderline = append(borderline, u.From.Get(key))
		}
	}
	if len(borderline) > 0 {
		s.say("The cluster's clock cannot tell whether %s went inside the window or outside it.", s.Some(borderline))
	}
	for _, key := range u.Found.Lost {
		if ref, _ := s.Store.Layout.Parse(key); ref.Resource == registry.Namespaces {
			s.say("No copy of the namespace %s was found. Create it once its content is back, with its labels and annotations.", ref.Name)
		}
	}
	for _, gap := range u.Found.Gaps {
		switch {
		case gap.RangeStart != "":
			s.say("Revision %d deleted the keys %s. Any of them that neither the WAL nor a backup names is unknown, and is not listed as lost.",
				gap.UntilRevision, etcdstore.Span{From: gap.RangeStart, To: gap.RangeEnd})
		case gap.AfterRevision > 0:
			s.say("Revisions %d to %d are not on record: what was both created and deleted then is unknown, and so is the order of the deletions.", gap.AfterRevision+1, gap.UntilRevision)
		default:
			s.say("The record starts at revision %d: what was deleted before that is unknown, and is not listed as lost.", gap.UntilRevision)
		}
	}
}
