package recover_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// model is a cluster as plain metadata, by key. It shares no code with the index or the plans.
type model map[string]metav1.PartialObjectMetadata

var modelKinds = []struct{ segment, apiVersion, kind string }{
	{"configmaps", "v1", "ConfigMap"}, {"secrets", "v1", "Secret"}, {"pods", "v1", "Pod"}, {"deployments", "apps/v1", "Deployment"},
}

// randomCluster has names that are prefixes of one another, owners in chains, diamonds and cycles, and both encodings.
func randomCluster(w *world, random *rand.Rand) {
	put := func(key string, object metav1.PartialObjectMetadata) {
		data, err := json.Marshal(object)
		must(w.t, err)
		value, err := registry.EncodeValue(data, []registry.Encoding{registry.Protobuf, registry.JSON}[random.IntN(2)])
		must(w.t, err)
		w.Put(key, value.Bytes())
	}
	for _, namespace := range []string{"kube-system", "a", "a-b", "ab"} {
		put("/registry/namespaces/"+namespace, metav1.PartialObjectMetadata{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: namespace, UID: types.UID(namespace)},
		})
		if namespace == "kube-system" {
			continue
		}
		objects, keys := make([]metav1.PartialObjectMetadata, random.IntN(9)), []string{}
		for i := range objects {
			kind, o := modelKinds[random.IntN(len(modelKinds))], &objects[i]
			o.APIVersion, o.Kind, o.Namespace, o.Name = kind.apiVersion, kind.kind, namespace, strings.Repeat("a", i+1)
			o.UID, keys = types.UID(namespace+"/"+o.Name), append(keys, "/registry/"+kind.segment+"/"+namespace+"/"+o.Name)
			if o.Finalizers = []string{"example.com/one", "example.com/two"}[:random.IntN(3)]; len(o.Finalizers) > 0 && random.IntN(2) == 0 {
				o.DeletionTimestamp = new(metav1.Unix(1e9, 0))
			}
		}
		for i, o := range objects {
			for _, j := range random.Perm(len(objects))[:min(len(objects), random.IntN(3))] {
				if owner := objects[j]; j != i {
					o.OwnerReferences = append(o.OwnerReferences, metav1.OwnerReference{APIVersion: owner.APIVersion, Kind: owner.Kind, Name: owner.Name, UID: owner.UID})
				}
			}
			put(keys[i], o)
		}
	}
}

func (w *world) model() model {
	m := model{}
	for key, kv := range w.keys() {
		value, err := registry.ParseValue(kv.Value)
		must(w.t, err)
		meta, err := value.ObjectMeta()
		must(w.t, err)
		m[key] = metav1.PartialObjectMetadata{ObjectMeta: meta}
	}
	return m
}

// goesWith is what deleting some keys must take: those, a namespace's content, and dependents that lose their last owner.
func (m model) goesWith(targets []string, orphan bool) []string {
	going := map[string]bool{}
	byUID := map[types.UID]string{}
	for key, o := range m {
		byUID[o.UID] = key
		if slices.Contains(targets, key) || slices.Contains(targets, "/registry/namespaces/"+o.Namespace) {
			going[key] = true
		}
	}
	for size := 0; !orphan && size != len(going); {
		size = len(going)
		for key, o := range m {
			var leaving, staying bool
			for _, owner := range o.OwnerReferences {
				ownerKey, exists := byUID[owner.UID]
				leaving, staying = leaving || going[ownerKey], staying || (exists && !going[ownerKey])
			}
			if leaving && !staying {
				going[key] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(going))
}

// TestRandomOperationsAndUndos holds each operation to the model, and each undo to the very bytes from before.
func TestRandomOperationsAndUndos(t *testing.T) {
	t.Parallel()
	seeds := 12
	if *soak {
		seeds = 300
	}
	etcd := etcdtest.Start(t, embedded.Options{})
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w, random := newWorld(t, etcd), rand.New(rand.NewPCG(uint64(seed), 1))
			w.reset(keys{})
			randomCluster(w, random)
			var err error
			w.past, err = plan.LoadPast(t.Context(), w.now())
			must(t, err)
			candidates := slices.DeleteFunc(slices.Sorted(maps.Keys(w.keys())), func(key string) bool { return strings.HasSuffix(key, "kube-system") })
			var ids []string
			var states []keys
			undoNewest := func() {
				w.undo(ids[len(ids)-1])
				w.want("after an undo", states[len(ids)-1])
				ids, states = ids[:len(ids)-1], states[:len(ids)-1]
			}
			for range 15 {
				before := w.keys()
				if len(ids) > 0 && random.IntN(5) == 0 {
					undoNewest()
				} else if id := w.randomOperation(random, candidates); id != "" {
					ids, states = append(ids, id), append(states, before)
				}
			}
			for len(ids) > 0 {
				undoNewest()
			}
			w.operations()
		})
	}
}

// randomOperation takes up to three targets. It returns the operation's ID if it changed anything.
func (w *world) randomOperation(random *rand.Rand, candidates []string) string {
	t, before, was := w.t, w.keys(), w.model()
	var chosen []string
	for _, i := range random.Perm(len(candidates))[:1+random.IntN(3)] {
		chosen = append(chosen, candidates[i])
	}
	target, exists := was[chosen[0]]
	choice := random.IntN(5)
	chosen = slices.DeleteFunc(chosen, func(key string) bool {
		o, alsoExists := was[key]
		return alsoExists != exists || (choice == 3 && !slices.Equal(o.Finalizers, target.Finalizers))
	})
	var named []registry.Target
	for _, key := range chosen {
		named = append(named, registry.Target{Key: key})
	}
	var request plan.Request = plan.Restore{From: w.past, Targets: named}
	var wantGone []string
	holds := func(metav1.PartialObjectMetadata) bool { return true }
	switch {
	case !exists:
		holds = func(o metav1.PartialObjectMetadata) bool { return o.Name != "" && o.DeletionTimestamp == nil }
	case choice <= 1:
		request, wantGone = plan.Delete{Targets: named, Orphan: choice == 1}, was.goesWith(chosen, choice == 1)
	case choice == 2:
		request = plan.CancelDelete{Targets: named}
		holds = func(o metav1.PartialObjectMetadata) bool { return o.DeletionTimestamp == nil }
	case choice == 3 && len(target.Finalizers) > 0:
		request = plan.RemoveFinalizer{Targets: named, Finalizer: target.Finalizers[0]}
		holds = func(o metav1.PartialObjectMetadata) bool { return slices.Equal(o.Finalizers, target.Finalizers[1:]) }
		if finished := slices.DeleteFunc(slices.Clone(chosen), func(key string) bool { return was[key].DeletionTimestamp == nil }); len(target.Finalizers) == 1 {
			wantGone = was.goesWith(finished, false)
		}
	default:
		label := fmt.Sprint(random.Int())
		chosen, request = chosen[:1], w.patch(chosen[0], fmt.Sprintf(`{"metadata": {"labels": {"n": %q}}}`, label))
		holds = func(o metav1.PartialObjectMetadata) bool { return o.Labels["n"] == label }
	}
	result, err := w.rescuer().Apply(t.Context(), request)
	if result.Status == audit.Refused && result.Objections[0].Guard == plan.Conflict && wantGone == nil {
		w.want("after a refusal", before)
		return ""
	}
	must(t, err)

	now, reported := w.model(), []string{}
	for _, change := range result.Changes {
		reported = append(reported, change.Key)
	}
	gone := slices.DeleteFunc(slices.Sorted(maps.Keys(was)), func(key string) bool { return now[key].Name != "" })
	if changed := w.keys().differences(before); !slices.Equal(changed, slices.Sorted(slices.Values(reported))) {
		t.Fatalf("%v: %v changed, and it reports %v", request.Spec().Words(), changed, reported)
	}
	if !slices.Equal(gone, wantGone) {
		t.Fatalf("%v: %v went, want %v", request.Spec().Words(), gone, wantGone)
	}
	for _, key := range chosen {
		if !holds(now[key]) {
			t.Fatalf("%v: %s is now %+v", request.Spec().Words(), key, now[key].ObjectMeta)
		}
	}
	// Nothing else writes here, so no sweep has anything to do.
	if len(reported) != len(w.shown.Keys) {
		t.Fatalf("%v: it showed %v, and changed %v", request.Spec().Words(), w.shown.Keys, reported)
	}
	return result.Operation
}
