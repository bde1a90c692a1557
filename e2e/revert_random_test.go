//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	smd "sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

const (
	culprit      = "alice"
	randomWrites = 250
)

var randomUsers = []string{culprit, "bob", "carol"}

// office is several users at work in a namespace. The model is a twin namespace, in which the API server gets every request but the culprit's.
type office struct {
	t          *testing.T
	random     *rand.Rand
	real, twin string
	clients    map[string]dynamic.Interface
	objects    []*officeObject
	// authors holds the user behind each write: by its revision or, for a deletion, by its key.
	authors map[string]string
	counter int
}

// officeObject is a ConfigMap, whose fields are keys of its data, or a Deployment, whose fields are its replicas and variables.
type officeObject struct {
	resource schema.GroupVersionResource
	name     string
	creator  string
	// deleter is empty while it exists.
	deleter string
	values  map[string]string
	// manifests holds what each user last applied, and writes each field's changes.
	manifests map[string]map[string]string
	writes    map[string][]fieldWrite
}

type fieldWrite struct{ user, before, after string }

var (
	configMaps  = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
	deployments = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
)

func revertARandomUser(t *testing.T, c *rig.Cluster, u tool, auditLog string, seed uint64) {
	o := newOffice(t, c, seed)
	since := now()
	for len(o.authors) < randomWrites {
		o.act()
	}
	selection := auditedChanges(t, c, auditLog, culprit, since) + " -n " + o.real
	o.checkAuthors(u, strings.Replace(selection, "--by "+culprit, "", 1))

	var planned result
	u.decode("revert --dry-run"+selection, &planned, 0, 4)
	objected := sets.New[string]()
	for _, objection := range planned.Objections {
		objected.Insert(objection.Guard + " " + objection.Key)
	}
	expected := sets.New[string]()
	for _, object := range o.objects {
		if object.hasConflict() {
			expected.Insert("conflict " + c.Key(object.resource.Resource, o.real, object.name))
		}
	}
	if diff := cmp.Diff(sets.List(expected), sets.List(objected)); diff != "" {
		t.Fatalf("the objections differ from the model's:\n%s", diff)
	}

	r := u.change("revert --accept conflict" + selection)
	t.Logf("%d changes, and conflicts in %d of %d objects", len(r.Changes), expected.Len(), len(o.objects))
	for _, object := range o.objects {
		got, want := o.read(object, o.real), o.read(object, o.twin)
		switch {
		case object.creator == culprit && object.hasConflict():
			if got == nil {
				t.Errorf("%s has gone with what others wrote to it", object.name)
			}
		case !cmp.Equal(want, got):
			t.Errorf("%s differs from its twin, after %v:\n%s", object.name, object.writes, cmp.Diff(want, got))
		}
	}
}

func newOffice(t *testing.T, c *rig.Cluster, seed uint64) *office {
	o := &office{
		t: t, random: rand.New(rand.NewPCG(seed, 26)), real: fmt.Sprint("office-", seed), twin: fmt.Sprint("twin-", seed),
		clients: map[string]dynamic.Interface{}, authors: map[string]string{},
	}
	for _, user := range append([]string{"founder"}, randomUsers...) {
		config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
		check(t, err)
		config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
		// All patch as the same field manager, so that only the audit log can tell them apart.
		config.UserAgent = "kubectl-patch"
		config.QPS = -1
		o.clients[user], err = dynamic.NewForConfig(config)
		check(t, err)
	}
	c.AddNamespace(o.real)
	c.AddNamespace(o.twin)
	for i := range 40 {
		o.create("founder", []schema.GroupVersionResource{configMaps, deployments}[i%2])
	}
	clear(o.authors)
	return o
}

// fresh is a value that no field has had.
func (o *office) fresh() string {
	o.counter++
	return strconv.Itoa(o.counter + 1)
}

func (o *office) act() {
	user := randomUsers[o.random.IntN(len(randomUsers))]
	object := o.objects[o.random.IntN(len(o.objects))]
	name := string(rune('a' + o.random.IntN(4)))
	// In the twin there is no such object, for an apply to change or a removal to be seen in.
	onlyPatches := object.creator == culprit && user != culprit
	switch dice := o.random.IntN(100); {
	case object.deleter != "":
	case dice < 6:
		o.create(user, configMaps)
	case dice < 12:
		o.delete(user, object)
	case dice < 24 && object.resource == deployments:
		o.patch(user, object, types.MergePatchType, `{"spec": {"replicas": `+o.fresh()+`}}`, "scale")
	case dice < 40 && object.values[name] != "" && object.mayRemove(user, name) && !onlyPatches:
		o.patch(user, object, types.StrategicMergePatchType, object.body(map[string]string{name: ""}))
	case dice < 70 && !onlyPatches:
		o.apply(user, object, name)
	default:
		o.patch(user, object, types.StrategicMergePatchType, object.body(map[string]string{name: o.fresh()}))
	}
}

// mayRemove is false where a removal would leave no trace in any value: the culprit's own would then be taken back in its place.
func (object *officeObject) mayRemove(user, name string) bool {
	return user == culprit || !slices.ContainsFunc(object.writes[name], func(w fieldWrite) bool { return w.user == culprit && w.after == "" })
}

// body is a manifest, or a patch in which an empty value removes its field.
func (object *officeObject) body(values map[string]string) string {
	var fields []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch value := values[name]; {
		case object.resource == configMaps && value == "":
			fields = append(fields, fmt.Sprintf(`%q: null`, name))
		case object.resource == configMaps:
			fields = append(fields, fmt.Sprintf(`%q: %q`, name, value))
		case value == "":
			fields = append(fields, fmt.Sprintf(`{"name": %q, "$patch": "delete"}`, name))
		default:
			fields = append(fields, fmt.Sprintf(`{"name": %q, "value": %q}`, name, value))
		}
	}
	if object.resource == configMaps {
		return fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": {%s}}`, object.name, strings.Join(fields, ","))
	}
	return fmt.Sprintf(`{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": %q},
		"spec": {"template": {"spec": {"containers": [{"name": "app", "env": [%s]}]}}}}`, object.name, strings.Join(fields, ","))
}

// send makes a request in the real namespace and, if it belongs there too, in the twin.
func (o *office) send(user string, object *officeObject, request func(dynamic.ResourceInterface) (*unstructured.Unstructured, error)) {
	client := o.clients[user].Resource(object.resource)
	written, err := request(client.Namespace(o.real))
	check(o.t, err)
	if user != culprit && object.creator != culprit {
		_, err = request(client.Namespace(o.twin))
		check(o.t, err)
	}
	if written == nil {
		return
	}
	o.authors[written.GetResourceVersion()] = user
	values := o.read(object, o.real).Values
	for name := range sets.KeySet(values).Union(sets.KeySet(object.values)) {
		if values[name] != object.values[name] {
			object.writes[name] = append(object.writes[name], fieldWrite{user, object.values[name], values[name]})
		}
	}
	object.values = values
}

func (o *office) create(user string, resource schema.GroupVersionResource) {
	object := &officeObject{
		resource: resource, name: fmt.Sprint("o", len(o.objects)), creator: user, manifests: map[string]map[string]string{}, writes: map[string][]fieldWrite{},
	}
	o.objects = append(o.objects, object)
	manifest := object.body(map[string]string{"a": o.fresh(), "b": o.fresh()})
	// A paused Deployment makes no pods.
	manifest = strings.NewReplacer(`"name": "app",`, `"name": "app", "image": "app",`, `"spec": {"template": {`,
		`"spec": {"paused": true, "selector": {"matchLabels": {"app": "a"}}, "template": {"metadata": {"labels": {"app": "a"}},`).Replace(manifest)
	var body unstructured.Unstructured
	check(o.t, json.Unmarshal([]byte(manifest), &body))
	// The API server stops tracking an object in which nobody owns anything.
	body.SetLabels(map[string]string{"tracked": "yes"})
	o.send(user, object, func(client dynamic.ResourceInterface) (*unstructured.Unstructured, error) {
		return client.Create(o.t.Context(), body.DeepCopy(), metav1.CreateOptions{})
	})
}

func (o *office) patch(user string, object *officeObject, kind types.PatchType, body string, subresource ...string) {
	options := metav1.PatchOptions{}
	if kind == types.ApplyPatchType {
		options = metav1.PatchOptions{FieldManager: user + "-apply", Force: new(true)}
	}
	o.send(user, object, func(client dynamic.ResourceInterface) (*unstructured.Unstructured, error) {
		return client.Patch(o.t.Context(), object.name, kind, []byte(body), options, subresource...)
	})
}

// apply sets one field of the user's manifest, and may drop another that the user still owns.
func (o *office) apply(user string, object *officeObject, name string) {
	manifest := map[string]string{}
	for _, other := range slices.Sorted(maps.Keys(object.manifests[user])) {
		value := object.manifests[user][other]
		prunes := object.resource == configMaps && object.values[other] == value && object.mayRemove(user, other) && o.random.IntN(3) == 0
		if !prunes {
			manifest[other] = value
		}
	}
	manifest[name] = o.fresh()
	object.manifests[user] = manifest
	o.patch(user, object, types.ApplyPatchType, object.body(manifest))
}

// delete comes just after another user's dry run of the same, which the audit log does not tell from a deletion.
func (o *office) delete(user string, object *officeObject) {
	other := randomUsers[(slices.Index(randomUsers, user)+1)%len(randomUsers)]
	dryRun := metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}
	check(o.t, o.clients[other].Resource(object.resource).Namespace(o.real).Delete(o.t.Context(), object.name, dryRun))
	o.send(user, object, func(client dynamic.ResourceInterface) (*unstructured.Unstructured, error) {
		return nil, client.Delete(o.t.Context(), object.name, metav1.DeleteOptions{})
	})
	object.deleter = user
	o.authors["/registry/"+object.resource.Resource+"/"+o.real+"/"+object.name] = user
}

// officeState is an object's fields, and the managers of each.
type officeState struct {
	Values map[string]string
	Owners map[string][]string
}

// read is nil for an object that does not exist.
func (o *office) read(object *officeObject, namespace string) *officeState {
	found, err := o.clients["founder"].Resource(object.resource).Namespace(namespace).Get(o.t.Context(), object.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	check(o.t, err)
	state := &officeState{Values: map[string]string{}, Owners: map[string][]string{}}
	paths := map[string]smd.Path{}
	data, _, _ := unstructured.NestedStringMap(found.Object, "data")
	for name, value := range data {
		state.Values[name] = value
		paths[name] = smd.MakePathOrDie("data", name)
	}
	containers, _, _ := unstructured.NestedSlice(found.Object, "spec", "template", "spec", "containers")
	for _, container := range containers {
		replicas, _, _ := unstructured.NestedInt64(found.Object, "spec", "replicas")
		state.Values["replicas"] = fmt.Sprint(replicas)
		paths["replicas"] = smd.MakePathOrDie("spec", "replicas")
		variables, _, _ := unstructured.NestedSlice(container.(map[string]any), "env")
		for _, item := range variables {
			variable := item.(map[string]any)
			name := fmt.Sprint(variable["name"])
			state.Values[name] = fmt.Sprint(variable["value"])
			paths[name] = smd.MakePathOrDie("spec", "template", "spec", "containers", smd.KeyByFields("name", "app"), "env", smd.KeyByFields("name", name), "value")
		}
	}
	for _, entry := range found.GetManagedFields() {
		owned := smd.NewSet()
		check(o.t, owned.FromJSON(entry.FieldsV1.GetRawReader()))
		for name, path := range paths {
			if owned.Has(path) {
				state.Owners[name] = append(state.Owners[name], entry.Manager+" "+entry.Subresource)
			}
		}
	}
	return state
}

// hasConflict is true if others have changed what the culprit made, or have left a field of the culprit's at a value of their own.
func (object *officeObject) hasConflict() bool {
	if object.deleter != "" && (object.deleter != culprit || object.creator == culprit) {
		return false
	}
	for _, writes := range object.writes {
		if object.creator == culprit && slices.ContainsFunc(writes, func(w fieldWrite) bool { return w.user != culprit }) {
			return true
		}
		if object.creator != culprit && isOverlaid(writes) {
			return true
		}
	}
	return false
}

func isOverlaid(writes []fieldWrite) bool {
	// original is the value before the first of the culprit's changes that others built on, and theirs what others left last.
	var original, theirs string
	overlaid := false
	for _, w := range writes {
		if w.user == culprit {
			continue
		}
		if !overlaid && w.before != theirs {
			overlaid = true
			original = theirs
		}
		theirs = w.after
	}
	return overlaid && theirs != original
}

func (o *office) checkAuthors(u tool, selection string) {
	var timeline struct {
		Entries []struct {
			Revision        int64
			Action, Key, By string
		}
	}
	u.decode("timeline"+selection, &timeline, 0)
	named := 0
	for _, e := range timeline.Entries {
		author := o.authors[fmt.Sprint(e.Revision)]
		if e.Action == "deleted" {
			author = o.authors[e.Key]
		}
		switch {
		case author == "":
		case e.By == "admin as "+author:
			named++
		case e.By != "" && !strings.Contains(e.By, author):
			o.t.Errorf("revision %d is by %s, and is credited to %s", e.Revision, author, e.By)
		}
	}
	o.t.Logf("%d of %d writes have their one author", named, len(o.authors))
	if 100*named < 99*len(o.authors) {
		o.t.Fatal("that is under 99%")
	}
}
