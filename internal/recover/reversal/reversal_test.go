package reversal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

func object(t *testing.T, text string) Object {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
	var decoded Object
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		t.Fatal(err)
	}
	if decoded["metadata"] == nil {
		decoded["metadata"] = Object{}
	}
	return decoded
}

// undo takes steps as "BEFORE -> AFTER".
func undo(t *testing.T, now string, overwrite bool, steps ...string) Result {
	t.Helper()
	var decoded []Step
	for _, step := range steps {
		before, after, _ := strings.Cut(step, " -> ")
		decoded = append(decoded, Step{object(t, before), object(t, after)})
	}
	current := object(t, now)
	result, err := Undo(current, decoded, overwrite)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(object(t, now), current); diff != "" {
		t.Fatalf("the argument was modified:\n%s", diff)
	}
	return result
}

func TestUndo(t *testing.T) {
	const keyedPorts = `metadata: {managedFields: [{manager: a, fieldsV1: {'f:ports': {'k:{"port":80}': {}}}}]}, `
	manifest := func(data string) string {
		return fmt.Sprintf(`metadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: "{\"data\":%s,\"kind\":\"K\"}\n"}}`, strings.ReplaceAll(data, `"`, `\"`))
	}
	for name, c := range map[string]struct {
		steps     []string
		now, want string
		// conflicts are "PATH BACK CHANGED NOW", and overwritten is what is wanted despite them.
		conflicts   []string
		overwritten string
	}{
		"other fields stay":    {steps: []string{"data: {a: 0} -> data: {a: 1, b: 1}"}, now: "data: {a: 1, b: 1, c: 2}", want: "data: {a: 0, c: 2}"},
		"a bag that was added": {steps: []string{" -> data: {a: 1}"}, now: "data: {a: 1, b: 2}", want: "data: {b: 2}"},
		"and is left empty":    {steps: []string{" -> data: {a: 1}"}, now: "data: {a: 1}", want: ""},
		"back already":         {steps: []string{"a: 0 -> a: 1", "a: 1, b: 1 -> a: 2, b: 1"}, now: "a: 0, b: 1", want: "a: 0, b: 1"},
		"the status stays":     {steps: []string{"a: 0, status: 0 -> a: 1, status: 1"}, now: "a: 1, status: 2", want: "a: 0, status: 2"},
		"changed since": {
			steps: []string{"a: 0, b: 0 -> a: 1, b: 1"}, now: "a: 2, b: 1", want: "a: 2, b: 0", conflicts: []string{"a 0 1 2"}, overwritten: "a: 0, b: 0",
		},
		"changed in between": {
			steps: []string{"a: 0 -> a: 1", "a: 2 -> a: 3"}, now: "a: 3", want: "a: 2", conflicts: []string{"a 0 1 2"}, overwritten: "a: 0",
		},
		"a struct that was added is one value": {
			steps: []string{" -> probe: {path: x}"}, now: "probe: {path: x, period: 5}", want: "probe: {path: x, period: 5}",
			conflicts: []string{"probe <nil> map[path:x] map[path:x period:5]"}, overwritten: "",
		},
		"items by name": {
			steps: []string{"env: [{name: a}, {name: b}, {name: c, v: 0}] -> env: [{name: a}, {name: c, v: 1}, {name: d}]"},
			now:   "env: [{name: z}, {name: a}, {name: c, v: 1, w: 2}, {name: d}]", want: "env: [{name: z}, {name: a}, {name: b}, {name: c, v: 0, w: 2}]",
		},
		"items by the keys in managedFields": {
			steps: []string{keyedPorts + "ports: [{port: 80, to: 0}] -> " + keyedPorts + "ports: [{port: 80, to: 1}]"},
			now:   keyedPorts + "ports: [{port: 81}, {port: 80, to: 1}]", want: keyedPorts + "ports: [{port: 81}, {port: 80, to: 0}]",
		},
		"their order": {
			steps: []string{"env: [{name: a}, {name: b}] -> env: [{name: b}, {name: a}]"},
			now:   "env: [{name: b}, {name: c}, {name: a}]", want: "env: [{name: a}, {name: c}, {name: b}]",
		},
		"a list with no keys": {
			steps: []string{"args: [a] -> args: [a, b]"}, now: "args: [a, b, c]", want: "args: [a, b, c]",
			conflicts: []string{"args [a] [a b] [a b c]"}, overwritten: "args: [a]",
		},
		"finalizers are a set": {
			steps: []string{"metadata: {finalizers: [a]} -> metadata: {finalizers: [b]}"}, now: "metadata: {finalizers: [b, c]}", want: "metadata: {finalizers: [a, c]}",
		},
		"inside kubectl's last manifest": {
			steps: []string{manifest(`{"a":0}`) + " -> " + manifest(`{"a":1}`)}, now: manifest(`{"a":1,"b":2}`), want: manifest(`{"a":0,"b":2}`),
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := undo(t, c.now, false, c.steps...)
			var conflicts []string
			for _, conflict := range result.Conflicts {
				conflicts = append(conflicts, fmt.Sprintf("%s %v %v %v", conflict.Path, conflict.Back, conflict.Changed, conflict.Now))
			}
			if diff := cmp.Diff(object(t, c.want), result.Object) + cmp.Diff(c.conflicts, conflicts); diff != "" {
				t.Error(diff)
			}
			if diff := cmp.Diff(object(t, c.overwritten), undo(t, c.now, true, c.steps...).Object); len(c.conflicts) > 0 && diff != "" {
				t.Errorf("overwritten: %s", diff)
			}
		})
	}
}

func TestOwnership(t *testing.T) {
	// state takes entries such as "alice a b".
	state := func(fields string, entries ...string) string {
		for i, entry := range entries {
			words := strings.Fields(entry)
			entries[i] = fmt.Sprintf("{manager: %s, operation: Apply, fieldsV1: {'f:%s': {}}}", words[0], strings.Join(words[1:], "': {}, 'f:"))
		}
		return fields + ", metadata: {managedFields: [" + strings.Join(entries, ",") + "]}"
	}
	step := state("a: 0, b: 0", "carol a b") + " -> " + state("a: 1, b: 0", "carol b", "alice a")
	for name, c := range map[string]struct {
		now, want string
		overwrite bool
		conflicts int
	}{
		"it returns to the earlier owner": {now: state("a: 1, b: 0", "carol b", "alice a"), want: state("a: 0, b: 0", "carol a b")},
		"a later writer keeps it":         {now: state("a: 2, b: 0", "carol b", "bob a"), want: state("a: 2, b: 0", "carol b", "bob a"), conflicts: 1},
		"unless it is overwritten":        {now: state("a: 2, b: 0", "carol b", "bob a"), want: state("a: 0, b: 0", "carol a b"), conflicts: 1, overwrite: true},
		"the same value, applied later":   {now: state("a: 1, b: 0", "carol b", "alice a", "bob a"), want: state("a: 1, b: 0", "carol b", "bob a"), conflicts: 1},
	} {
		result := undo(t, c.now, c.overwrite, step)
		if diff := cmp.Diff(object(t, c.want), result.Object); diff != "" || len(result.Conflicts) != c.conflicts {
			t.Errorf("%s: the conflicts are %v\n%s", name, result.Conflicts, diff)
		}
	}
}

func TestOneWayChangesStay(t *testing.T) {
	for _, c := range []struct {
		kind, before, after string
		refused             bool
	}{
		{"v1, kind: Secret", "data: {a: x}", "data: {a: z}, immutable: true", true},
		{"v1, kind: Node", "spec: {}", "spec: {podCIDR: 127.0.0.0/24}", true},
		{"v1, kind: Pod", "spec: {}", "spec: {tolerations: [{key: a}]}", true},
		{"v1, kind: Pod", "spec: {containers: [{name: a, image: old}]}", "spec: {containers: [{name: a, image: new}]}", false},
		{"batch/v1, kind: Job, status: {startTime: now}", "spec: {template: {a: 0}}", "spec: {template: {a: 1}}", true},
		{"batch/v1, kind: Job", "spec: {template: {a: 0}}", "spec: {template: {a: 1}}", false},
		{"apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, status: {storedVersions: [v1, v2]}", "spec: {versions: [{name: v1}]}", "spec: {versions: [{name: v1}, {name: v2}]}", true},
		{"apiextensions.k8s.io/v1beta1, kind: CustomResourceDefinition, status: {storedVersions: [v1]}", "spec: {versions: [{name: v1}]}", "spec: {versions: [{name: v1}, {name: v2}]}", false},
	} {
		before, after := "apiVersion: "+c.kind+", "+c.before, "apiVersion: "+c.kind+", "+c.after
		result, want := undo(t, after, true, before+" -> "+after), before
		if c.refused {
			want = after
		}
		if diff := cmp.Diff(object(t, want), result.Object); diff != "" || (len(result.Refusals) > 0) != c.refused {
			t.Errorf("%s: the refusals are %v\n%s", after, result.Refusals, diff)
		}
	}
}

func TestAMixtureMayNotFit(t *testing.T) {
	const mounted = "containers: [{name: app, volumeMounts: [{name: cache}]}]"
	now := "spec: {volumes: [{name: cache}], " + mounted + "}"
	result := undo(t, now, false, "spec: {} -> spec: {volumes: [{name: cache}]}")
	if diff := cmp.Diff([]string{"the container app would mount cache, which is no volume"}, Misfits(object(t, now), result.Object)); diff != "" {
		t.Error(diff)
	}
}
