package recover_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// scenario prepares a cluster, and gives a request as it would be typed at some time. It may set options too.
type scenario func(w *world, random *rand.Rand, r *recover.Rescuer) (typed func(now time.Time) plan.Spec)

func always(spec plan.Spec) func(time.Time) plan.Spec {
	return func(time.Time) plan.Spec { return spec }
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (w *world) deleteSomeOfShop(random *rand.Rand) []registry.Target {
	gone := targets(w.t, oneOf(random, "ns/shop", "deploy/web shop", "cm/settings shop"))
	w.apply(plan.Delete{Targets: gone})
	return gone
}

// beat renews a Lease of the control plane, which dates the revisions around it.
func (w *world) beat(at time.Time) {
	w.Put("/registry/leases/kube-system/kube-scheduler", fmt.Appendf(nil,
		`{"apiVersion":"coordination.k8s.io/v1","kind":"Lease","metadata":{"namespace":"kube-system","name":"kube-scheduler"},"spec":{"renewTime":%q}}`,
		at.UTC().Format("2006-01-02T15:04:05.000000Z")))
}

var everyKindOfRequest = map[string]scenario{
	"delete": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		return always(plan.Spec{Kind: plan.KindDelete, Targets: targets(w.t, oneOf(random, "ns/payments", "deploy/web shop")), Orphan: random.IntN(2) == 0})
	},
	"delete many": func(_ *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		selection := oneOf(random, plan.Selection{Type: "events", AllNamespaces: true}, plan.Selection{Type: "cm", Namespace: "shop", Labels: "tier notin (a,b)"})
		return always(plan.Spec{Kind: plan.KindDelete, Selection: &selection})
	},
	"cancel-delete": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		return always(plan.Spec{Kind: plan.KindCancelDelete, Targets: targets(w.t, oneOf(random, "ns/payments", "pv/pv-photos-media"))})
	},
	"remove-finalizer": func(w *world, _ *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		return always(plan.Spec{Kind: plan.KindRemoveFinalizer, Targets: targets(w.t, "svc/edge payments"), Finalizer: "lb.example.com/release"})
	},
	"edit": func(*world, *rand.Rand, *recover.Rescuer) func(time.Time) plan.Spec {
		return always(plan.Spec{Kind: plan.KindEdit, Targets: plan.KeyTargets(settings)})
	},
	"undo": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		w.deleteSomeOfShop(random)
		return always(plan.Spec{Kind: plan.KindUndo, Operation: oneOf(random, "last", w.operations()[0].ID)})
	},
	"restore from a file": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		return always(plan.Spec{Kind: plan.KindRestore, From: []string{demo}, Targets: w.deleteSomeOfShop(random), Generated: random.IntN(2) == 0})
	},
	"restore a part": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		spec := plan.Spec{Kind: plan.KindRestore, Revision: w.now().Revision(), Targets: targets(w.t, "cm/settings shop")}
		w.apply(w.patch("cm/settings shop", `{"data": {"greeting": "changed"}}`))
		if random.IntN(2) == 0 {
			spec.Fields = []string{"data.greeting"}
		} else {
			spec.ToNamespace = "shop-then"
		}
		return always(spec)
	},
	"restore at a time": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		w.beat(time.Now().Add(-50 * time.Minute))
		w.beat(time.Now().Add(-30 * time.Minute))
		gone := plan.KeyTargets(oneOf(random, settings, "/registry/secrets/shop/db-password"))
		w.Delete(gone[0].Key)
		w.beat(time.Now().Add(-20 * time.Minute))
		return func(now time.Time) plan.Spec {
			return plan.Spec{Kind: plan.KindRestore, Targets: gone, At: plan.Time{Typed: "40m", Instant: now.Add(-40 * time.Minute)}}
		}
	},
	"undelete by name": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		return always(plan.Spec{Kind: plan.KindUndelete, Targets: w.deleteSomeOfShop(random), DropOwners: random.IntN(2) == 0})
	},
	"revert": func(w *world, random *rand.Rand, _ *recover.Rescuer) func(time.Time) plan.Spec {
		since, typed := w.applyBadly(), time.Now()
		filter := oneOf(random, plan.Filter{}, plan.Filter{Exclude: []string{"cm/plain"}})
		return func(now time.Time) plan.Spec {
			return plan.Spec{Kind: plan.KindRevert, Namespace: "shop", Filter: filter, Since: plan.Time{Typed: "1s", Instant: since.Add(now.Sub(typed).Round(5 * time.Minute))}}
		}
	},
	"undelete a window": func(w *world, random *rand.Rand, r *recover.Rescuer) func(time.Time) plan.Spec {
		w.beat(time.Now().Add(-70 * time.Minute))
		w.beat(time.Now().Add(-50 * time.Minute))
		w.Delete(settings)
		w.beat(time.Now().Add(-40 * time.Minute))
		r.Guards.Overwrite = true
		w.Put(settings, []byte(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"settings","uid":"successor"}}`))
		namespace := oneOf(random, "", "shop")
		return func(now time.Time) plan.Spec {
			return plan.Spec{Kind: plan.KindUndelete, Namespace: namespace, Since: plan.Time{Typed: "1h", Instant: now.Add(-time.Hour)}}
		}
	},
}

// run resolves a request as a new process would, and carries it out.
func (w *world) run(ctx context.Context, r recover.Rescuer, spec plan.Spec) (recover.Result, error) {
	w.t.Helper()
	config := recover.SourceConfig(spec)
	config.Etcd = etcdstore.Config{Endpoints: []string{w.Endpoint}, DialTimeout: time.Minute}
	var err error
	r.Source, err = source.Open(ctx, config)
	must(w.t, err)
	defer func() { must(w.t, r.Source.Close()) }()
	if spec.Kind == plan.KindEdit && r.Approval == nil {
		return r.Apply(ctx, w.patch("cm/settings shop", `{"data": {"a": "b"}}`))
	}
	request, err := r.Resolve(ctx, spec)
	if err != nil {
		return recover.Result{}, err
	}
	return r.Apply(ctx, request)
}

// interrupt stops a run after its first transaction.
func (w *world) interrupt(r recover.Rescuer, spec plan.Spec) recover.Result {
	w.t.Helper()
	ctx, cancel := context.WithCancel(w.t.Context())
	defer cancel()
	w.faults.fails = func(n int, _ layer) bool {
		if w.faults.calls[n] == "commit" {
			cancel()
		}
		return false
	}
	result, err := w.run(ctx, r, spec)
	w.faults.fails = nil
	if result.Status != audit.Partial {
		w.t.Fatalf("the interrupted run is %q: %v", result.Status, err)
	}
	return result
}

// save saves a request's plan, and reads it back after a tool has sorted its keys.
func (w *world) save(r recover.Rescuer, spec plan.Spec) *recover.Approval {
	w.t.Helper()
	// The disk that simulates a power cut must see the state folder made.
	must(w.t, durable.MkdirAll(w.disk, w.state().Dir))
	r.PlanOut = filepath.Join(w.t.TempDir(), "plan.json")
	r.State.Disk = durable.OS{}
	result, err := w.run(w.t.Context(), r, spec)
	must(w.t, err)
	return &recover.Approval{Plan: decodeSorted(w.t, r.PlanOut), Digest: result.Digest}
}

func decodeSorted(t *testing.T, path string) *plan.Saved {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	var file map[string]any
	must(t, json.Unmarshal(content, &file))
	content, err = json.Marshal(file)
	must(t, err)
	saved, err := plan.Decode(content)
	must(t, err)
	return saved
}

func TestEveryRequestPlansTheSameOnceSavedAndResumesUnderItsID(t *testing.T) {
	t.Parallel()
	seeds := uint64(2)
	if *soak {
		seeds = 20
	}
	for name, prepare := range everyKindOfRequest {
		for seed := range seeds {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				t.Parallel()
				w := demoWorld(t)
				r := w.rescuer()
				typed := prepare(w, rand.New(rand.NewPCG(seed, uint64(len(name)))), &r)
				now := time.Now()
				approval := w.save(r, typed(now))
				wantSamePlan(w, approval)

				// Half of the runs are of the saved plan, and the others are typed again when their times mean something else.
				first, again := typed(now), typed(now.Add(25*time.Minute))
				if seed%2 == 1 {
					r = w.rescuer()
					r.Approval = approval
					first, again = approval.Plan.Request, approval.Plan.Request
				}
				interrupted := w.interrupt(r, first)
				finished, err := w.run(t.Context(), r, again)
				must(t, err)
				if finished.Operation != interrupted.Operation || finished.Resumes != interrupted.Operation || finished.Status != audit.Done {
					t.Fatalf("%s was finished as %q, which is %s", interrupted.Operation, finished.Operation, finished.Status)
				}
			})
		}
	}
}

func wantSamePlan(w *world, approval *recover.Approval) {
	w.t.Helper()
	r := w.rescuer()
	r.Approval = approval
	r.DryRun = true
	var keys []plan.ApprovedKey
	r.Show = func(preview recover.Preview) {
		for _, c := range preview.Plan.Changes() {
			keys = append(keys, plan.ApprovedKey{Action: c.Action, Key: c.Key, UID: c.UID, Edit: c.Edit, Hash: c.Hash})
		}
	}
	result, err := w.run(w.t.Context(), r, approval.Plan.Request)
	must(w.t, err)
	if len(keys) == 0 || !slices.Equal(keys, approval.Plan.Keys) || len(result.Unwritten) > 0 {
		w.t.Fatalf("it was saved with %v, and plans %v without %v", approval.Plan.Keys, keys, result.Unwritten)
	}
	if approval.Plan.Request.Kind == plan.KindRevert {
		return // it was never stored as a command line
	}
	migrated, err := plan.MigrateCommand(approval.Plan.Command)
	if err != nil || !migrated.Same(approval.Plan.Request) {
		w.t.Fatalf("%q is read as %+v: %v", approval.Plan.Command, migrated, err)
	}
}

func TestAnotherSpellingOfATargetResumes(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	interrupted := w.interrupt(w.rescuer(), plan.Spec{Kind: plan.KindDelete, Targets: targets(t, "ns/payments")})
	if finished := w.apply(plan.Delete{Targets: targets(t, "namespace/payments")}); finished.Operation != interrupted.Operation {
		t.Fatalf("%s was finished as %q", interrupted.Operation, finished.Operation)
	}
}

func TestASeparateChangeIsNotPartOfAnUnfinishedOne(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	named := targets(t, "cm/settings shop")
	deleting := plan.Spec{Kind: plan.KindDelete, Targets: named}
	undeleting := plan.Spec{Kind: plan.KindUndelete, Targets: named}
	unfinished := []string{w.interrupt(w.rescuer(), deleting).Operation, w.interrupt(w.rescuer(), undeleting).Operation}
	for _, spec := range []plan.Spec{deleting, undeleting} {
		result, err := w.run(t.Context(), w.rescuer(), spec)
		must(t, err)
		if len(result.Changes) != 1 || slices.Contains(unfinished, result.Operation) {
			t.Fatalf("the second %s made %v as %s, and the unfinished operations are %v", spec.Kind, result.Changes, result.Operation, unfinished)
		}
	}
}

func TestAnUnfinishedRevertOutlastsTheRecord(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	spec := plan.Spec{Kind: plan.KindRevert, Since: plan.Time{Instant: w.applyBadly()}}
	interrupted := w.interrupt(w.rescuer(), spec)
	_, err := w.Client.Compact(t.Context(), w.Put("compact_rev_key", nil))
	must(t, err)
	finished, err := w.run(t.Context(), w.rescuer(), spec)
	must(t, err)
	want := []string{"configmaps/shop/held", "configmaps/shop/plain", "configmaps/shop/settings"}
	if got := slices.Sorted(slices.Values(changedKeys(finished))); finished.Operation != interrupted.Operation || !slices.Equal(got, want) {
		t.Fatalf("%s was finished as %q, with %v", interrupted.Operation, finished.Operation, got)
	}
}

func TestResumingRevivesNothingThatWasDeletedOnPurpose(t *testing.T) {
	t.Parallel()
	const leaked = "/registry/secrets/shop/db-password"
	w := demoWorld(t)
	named := targets(t, "ns/shop")
	w.apply(plan.Delete{Targets: named})
	spec := plan.Spec{Kind: plan.KindUndelete, Targets: named}
	interrupted := w.interrupt(w.rescuer(), spec)
	if _, back := w.keys()[leaked]; !back {
		t.Fatal("the first stage has not brought the Secret back")
	}
	w.Delete(leaked)
	finished, err := w.run(t.Context(), w.rescuer(), spec)
	must(t, err)
	if _, back := w.keys()[leaked]; back || finished.Operation != interrupted.Operation {
		t.Fatalf("%s was finished as %q, with %v", interrupted.Operation, finished.Operation, finished.Changes)
	}
}

func TestAnUnfinishedUndeleteOutlastsTheRecord(t *testing.T) {
	t.Parallel()
	w := demoWorld(t)
	named := targets(t, "ns/shop")
	w.apply(plan.Delete{Targets: named})
	spec := plan.Spec{Kind: plan.KindUndelete, Targets: named}
	interrupted := w.interrupt(w.rescuer(), spec)
	_, err := w.Client.Compact(t.Context(), w.Put("compact_rev_key", nil))
	must(t, err)
	finished, err := w.run(t.Context(), w.rescuer(), spec)
	must(t, err)
	if _, back := w.keys()["/registry/namespaces/shop"]; !back || finished.Operation != interrupted.Operation {
		t.Fatalf("%s was finished as %q, with %v", interrupted.Operation, finished.Operation, finished.Changes)
	}
}

func TestALaterDeletionOfATargetThatNeverReturnedIsSeparate(t *testing.T) {
	t.Parallel()
	const namespace = "/registry/namespaces/shop"
	w := demoWorld(t)
	w.apply(plan.Delete{Targets: plan.KeyTargets(namespace)})
	// A window's end asks for the last deletion, even if that is a replacement's.
	spec := plan.Spec{Kind: plan.KindUndelete, Targets: plan.KeyTargets(namespace), Until: plan.Time{Instant: time.Now().Add(time.Hour)}}
	interrupted := w.interrupt(w.rescuer(), spec)
	w.Put(namespace, []byte(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"shop","uid":"later"}}`))
	w.Delete(namespace)
	result, err := w.run(t.Context(), w.rescuer(), spec)
	must(t, err)
	if result.Operation == interrupted.Operation || !slices.Equal(changedKeys(result), []string{"namespaces/shop"}) {
		t.Fatalf("it made %v as %s, and the unfinished operation is %s", result.Changes, result.Operation, interrupted.Operation)
	}
}
