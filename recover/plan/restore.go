package plan

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Restore brings objects back from a snapshot or from an earlier revision, with their UIDs and without any deletion state.
type Restore struct {
	// From is the cluster as it was. Make it with [LoadPast].
	From *cluster.Index
	// File names the snapshot behind From. It is empty if From is an earlier revision of the same etcd.
	File string
	// Paths are the --from arguments, if From is a revision of the cluster's past.
	Paths []string
	// At is the time by which From was chosen, if it was.
	At Time
	// Give Targets or Selection.
	Targets   []registry.Target
	Selection *Selection
	// Generated also restores what controllers make again by themselves.
	Generated bool
	// DropOwners lets an object whose owners are all gone return without its references to them.
	DropOwners bool
	// Fields, if any, are all that is restored of each target, which must exist. They are paths as package inspect gives them.
	Fields []string
	// ToNamespace, if set, gets copies of the targets, which stay as they are. A copy has a new UID, takes
	// no volume, address or traffic from its original, and starts no pod.
	ToNamespace string
}

// Spec implements [Request].
func (r Restore) Spec() Spec {
	spec := Spec{
		Kind: KindRestore, Targets: r.Targets, Selection: r.Selection,
		From: r.Paths, Source: OwnPast, Revision: r.From.Store.Revision(), At: r.At,
		Generated: r.Generated, DropOwners: r.DropOwners, Fields: r.Fields, ToNamespace: r.ToNamespace,
	}
	if r.File != "" {
		spec.From = []string{r.File}
		spec.Source = OneSnapshot
	}
	return spec
}

func (r Restore) sourceWords() []string {
	return append(fromWords(r.Spec().From), "--revision", strconv.FormatInt(r.From.Store.Revision(), 10))
}

// wantLevel says why an object is part of a restore. That decides what happens if it exists already, or is generated.
type wantLevel int

const (
	// needed objects are brought only if they are missing.
	needed wantLevel = iota + 1
	// contained ones are in a namespace, CRD or selection that was asked for.
	contained
	// named ones are targets themselves.
	named
)

// restoring is a [Restore] while it is planned. It picks objects from the source, and offers them to its restoreSet.
type restoring struct {
	*restoreSet
	Restore
	wanted map[*cluster.Object]wantLevel
	order  []*cluster.Object
	keys   map[registry.Resource]map[encryptionKey]bool
	// undeleteWords is set for an [Undelete]. It is the command to suggest for a missing object, which may have been deleted
	// before From.
	undeleteWords []string
	// kept are the objects whose deletion the same plan cancels.
	kept sets.Set[*cluster.Object]
}

func (r Restore) build(ctx context.Context, b *builder) error {
	b.guardLineageOfMoment(r.From)
	switch {
	case len(r.Fields) > 0:
		return r.buildFields(ctx, b)
	case r.ToNamespace != "":
		return r.buildCopy(ctx, b)
	}
	s := r.newRestoring(b)
	if err := s.gather(ctx); err != nil {
		return err
	}
	return s.finish(ctx)
}

func (r Restore) newRestoring(b *builder) *restoring {
	// A restore never costs a volume its data, even by overwriting a claim.
	b.RetainVolumes = true
	return &restoring{restoreSet: b.newRestoreSet(), Restore: r, wanted: map[*cluster.Object]wantLevel{}, keys: map[registry.Resource]map[encryptionKey]bool{}}
}

// finish plans the return of what is wanted.
func (s *restoring) finish(ctx context.Context) error {
	if err := s.offerWanted(ctx); err != nil {
		return err
	}
	return s.conclude(ctx)
}

func (s *restoring) offerWanted(ctx context.Context) error {
	for _, old := range s.order {
		if err := s.planObject(ctx, old); err != nil {
			return err
		}
	}
	if s.DropOwners {
		return s.dropGoneOwners(ctx)
	}
	return nil
}

func (s *restoring) conclude(ctx context.Context) error {
	if err := s.makeStages(ctx); err != nil {
		return err
	}
	return s.nameMissing(ctx)
}

// makeStages guards and orders what has been offered.
func (s *restoring) makeStages(ctx context.Context) (err error) {
	if s.File != "" {
		err = s.guardCluster(ctx, "snapshot", s.From.Identity())
	}
	if err == nil {
		s.plan.Stages, err = s.stages(ctx)
	}
	s.guardTerminatingContainers()
	return err
}

// fixTargets finds the keys that were asked for, unless an earlier plan has.
func (s *restoring) fixTargets(ctx context.Context) error {
	if s.Selection == nil {
		return s.resolve(s.Targets, s.From.Catalog)
	}
	var selections []Selection
	if !s.progress.Fixed {
		selections = s.Selection.byType(s.From.Catalog)
	}
	findings := newBuilder(s.From, s.Options, Progress{}).findings()
	for _, selection := range selections {
		chosen, err := s.choose(ctx, s.From, &selection, findings)
		if err != nil {
			return err
		}
		for _, old := range chosen {
			s.plan.Targets = append(s.plan.Targets, s.keyOf(old))
		}
	}
	if s.plan.Name = s.Selection.Type; s.Selection.Type == AllTypes {
		s.say("As in kubectl, all is workloads and Services. It has no ConfigMap, Secret, claim or Ingress: `restore ns/NAME` brings those too.")
	}
	return nil
}

func (s *restoring) gather(ctx context.Context) error {
	if err := s.fixTargets(ctx); err != nil {
		return err
	}
	if s.Selection != nil {
		for _, key := range s.plan.Targets {
			ref, _ := s.Store.Layout.Parse(key)
			if old := s.From.Find(ref); old != nil {
				s.want(old, contained)
				s.allowReturns(old)
			}
		}
		return nil
	}
	for _, key := range s.plan.Targets {
		ref, isObject := s.Store.Layout.Parse(key)
		if !isObject {
			return fmt.Errorf("%w: %s is no API object, and only those can be restored", registry.ErrBadTarget, key)
		}
		old := s.From.Find(ref)
		switch {
		case old == nil:
			return notFoundInSource(s.From, ref)
		case old.Is(cluster.Unreadable):
			return fmt.Errorf("%s is unreadable at revision %d too: %w", s.Name(key), s.From.Store.Revision(), old.Fault.Err)
		case s.replacesUnreadable(key):
			s.wanted[old], s.order = named, append(s.order, old)
		default:
			s.want(old, named)
			s.allowReturns(old)
		}
		if err := s.sayIfPurged(ctx, old); err != nil {
			return err
		}
	}
	return nil
}

// replacesUnreadable reports whether a key holds an unreadable value, or did until this operation. The object was then never
// deleted, so its content and dependents need not be restored.
func (s *restoring) replacesUnreadable(key string) bool {
	current := s.Get(key)
	return (current != nil && current.Is(cluster.Unreadable)) || s.progress.Planned[key].Edit == ReplaceUnreadable
}

// allowReturns adds the sweeps for a target's content and dependents that the garbage collector or a purge has not deleted yet,
// but may.
func (s *restoring) allowReturns(old *cluster.Object) {
	key, asOf := s.keyOf(old), fmt.Sprintf("as of revision %d", s.From.Store.Revision())
	if isContainer(old) {
		s.allow(Sweep{Action: backup.Create, Scope: Inside, Key: key, Text: fmt.Sprintf("returns %s, %s", s.describeInside(key), asOf)})
	}
	if s.Selection != nil {
		s.allow(Sweep{Action: backup.Create, Scope: Dependents, Text: "returns of the selected objects and their dependents, " + asOf})
	} else {
		s.allow(Sweep{Action: backup.Create, Scope: Dependents, Key: key, Text: fmt.Sprintf("returns of %s and its dependents, %s", s.Name(key), asOf)})
	}
	if len(s.From.All(registry.Claims)) > 0 && (isContainer(old) || len(s.From.Dependents(old.UID)) > 0) {
		s.allow(Sweep{Action: backup.Create, Scope: Volumes, Text: "returns of the volumes of further claims, " + asOf})
		s.allowRetains()
	}
}

// wantContent asks for whatever a Namespace or CRD that stays has in the source, should it go meanwhile.
func (s *restoring) wantContent(container *cluster.Object) {
	s.allowReturns(container)
	for _, inner := range s.From.Inside(container.Ref) {
		if inner.Deletion == nil && generated.Transient(s.From, inner) == "" {
			s.want(inner, needed)
		}
	}
}

func (s *restoring) keyOf(old *cluster.Object) string { return s.Key(old.Ref) }

// wantedObject is an object, or nil, and how strongly it is wanted.
type wantedObject struct {
	old   *cluster.Object
	level wantLevel
}

// want adds an object and, depth first, all that comes with it.
func (s *restoring) want(old *cluster.Object, level wantLevel) {
	for stack := []wantedObject{{old, level}}; len(stack) > 0; {
		w := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; w.old == nil || s.wanted[w.old] >= w.level {
			continue
		}
		if s.wanted[w.old] == 0 {
			s.order = append(s.order, w.old)
		}
		s.wanted[w.old] = w.level
		for _, next := range slices.Backward(s.comesWith(w.old)) {
			stack = append(stack, next)
		}
	}
}

// comesWith lists what a wanted object needs: its Namespace, CRD and volume. It also lists the object's content and dependents,
// except for a Namespace or CRD that is restored only because another object needs it.
func (s *restoring) comesWith(old *cluster.Object) []wantedObject {
	if s.whySkippedAsGenerated(old) != "" {
		return nil
	}
	related := []wantedObject{{s.From.Find(cluster.NamespaceRef(old.Namespace)), needed}, {s.From.Find(cluster.DefinitionRef(old.Resource)), needed}}
	if old.Resource == registry.Claims {
		related = append(related, wantedObject{s.From.VolumeOf(old), needed})
	}
	if s.wanted[old] == needed && isContainer(old) {
		return related
	}
	for _, inner := range s.From.Inside(old.Ref) {
		related = append(related, wantedObject{inner, contained})
	}
	for _, dependent := range s.From.Dependents(old.UID) {
		related = append(related, wantedObject{dependent, needed})
	}
	return related
}

func (s *restoring) whySkippedAsGenerated(old *cluster.Object) string {
	if s.Generated || s.wanted[old] == named {
		return ""
	}
	if why := generated.Transient(s.From, old); why != "" {
		return why
	}
	// An ephemeral volume's claim goes with its pod.
	if controller := old.Controller(); controller != nil && controller.Kind == "Pod" {
		if pod, _ := s.From.Owner(old, *controller); pod != nil && s.wanted[pod] != named && generated.Transient(s.From, pod) != "" {
			return "it belongs to a pod that its controller makes again"
		}
	}
	return ""
}

// planObject offers one wanted object to the restoreSet, or skips it.
func (s *restoring) planObject(ctx context.Context, old *cluster.Object) error {
	key := s.keyOf(old)
	current := s.Get(key)
	// Every namespace gets its own copy of the cluster's CA.
	onlyIfMissing := s.wanted[old] == needed || (s.wanted[old] != named && generated.IsRootCA(old))
	// A namesake is no substitute for an object that holds data.
	displaced := current != nil && current.UID != old.UID && holdsData(s.From, old)
	switch why := s.whySkippedAsGenerated(old); {
	case s.progress.Applied[key] == EarlierRun && current == nil:
		s.skip(key, "it came back, and was deleted again")
		return nil
	case s.progress.Applied[key] != 0:
		return nil
	case why != "":
		s.skip(key, why)
		return nil
	case onlyIfMissing && !displaced && current != nil && !current.Is(cluster.Unreadable):
		if current.Deletion != nil && old.Deletion == nil && !isContainer(old) && !s.kept.Has(current) {
			s.skip(key, "it still exists, but is being deleted: cancel-delete keeps it")
		}
		return nil
	case old.Is(cluster.Unreadable):
		s.skip(key, "it is unreadable in the source too")
		if current == nil || current.Is(cluster.Unreadable) {
			s.plan.Unmet = append(s.plan.Unmet, Unmet{Key: key, Why: Unreadable})
		}
		return nil
	}
	kv, err := stored(ctx, s.From.Store, old.Key)
	if err != nil {
		return err
	}
	// Another cluster's ciphertext has a stricter guard of its own.
	foreign := old.Is(cluster.Locked) && s.File != "" && s.Identity() != "" && s.From.Identity() != s.Identity()
	if !foreign && !s.guardEncryption(old, key) {
		return nil
	}
	if old.Fault == nil {
		value, err := s.From.Store.Read(ctx, kv)
		if err == nil && old.Deletion != nil {
			value, err = value.Edit(registry.ClearDeletion(old.Resource)...)
			s.say("What was being deleted in the source returns without its deletion state.")
		}
		if err == nil {
			kv.Value, err = s.Store.Seal(ctx, key, value)
		}
		if err != nil {
			return fmt.Errorf("preparing %s: %w", key, err)
		}
	}
	kv.Key = key
	if _, err = s.offer(ctx, kv, current, false); err == nil && !s.returns(key) {
		s.skip(key, "it exists, unchanged")
	}
	return err
}

// guardTerminatingContainers objects to restoring into a namespace or CRD that would purge it again.
func (s *restoring) guardTerminatingContainers() {
	for _, r := range s.sorted() {
		for _, ref := range []registry.Ref{cluster.NamespaceRef(r.Namespace), cluster.DefinitionRef(r.Resource)} {
			// Replacing an unreadable value is how a purge gets moving again.
			if o := s.Find(ref); o != nil && o.Deletion != nil && !s.kept.Has(o) && !s.replacesUnreadable(r.Key) && !s.objected[Acceptance{Conflict, o.Key}] {
				s.addFirmObjection(Conflict, o.Key, "%s is being deleted, and would purge what returns. Run cancel-delete on it first", s.Name(o.Key))
			}
		}
	}
}
