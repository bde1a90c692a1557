package generated

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
)

func TestWhatAnOldCopyIsWorth(t *testing.T) {
	controlledBy := func(kind string) string {
		return " {metadata: {ownerReferences: [{apiVersion: v1, kind: " + kind + ", name: o, uid: o, controller: true}]}}"
	}
	for line, want := range map[string][3]bool{ // routine, made anew, transient
		"events/shop/a {}":                                {true, true, true},
		"pods/shop/a" + controlledBy("Operator"):          {true, true, true},
		"leases/shop/a {}":                                {true, true, false},
		"replicasets/shop/a" + controlledBy("Deployment"): {true, true, false},
		"replicasets/shop/a" + controlledBy("Rollout"):    {true, false, false},
		"pods/shop/a {}":                                  {},
		"secrets/shop/a" + controlledBy("Operator"):       {},
		"endpointslices/shop/a {metadata: {ownerReferences: [{apiVersion: v1, kind: Service, name: o, uid: o}]}}": {},
	} {
		index := clustertest.Index(t, line)
		o := index.Get(clustertest.Key(strings.Fields(line)[0]))
		got := [3]bool{Routine(o.Resource, o.Owners), Anew(t.Context(), index, o) != "", Transient(index, o) != ""}
		if got != want {
			t.Errorf("%s: routine, made anew and transient are %v, want %v", line, got, want)
		}
	}
}

func TestDropAssignedLeavesWhatSomeoneWrote(t *testing.T) {
	parse := func(text string) *unstructured.Unstructured {
		object := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
			t.Fatal(err)
		}
		return object
	}
	for stored, want := range map[string]string{
		`{apiVersion: v1, kind: PersistentVolumeClaim, status: {phase: Bound}, metadata: {name: a, uid: a, finalizers: [orphan, example.com/keep],
		  annotations: {volume.kubernetes.io/selected-node: node, team: shop}}}`: `{apiVersion: v1, kind: PersistentVolumeClaim,
		  metadata: {name: a, finalizers: [example.com/keep], annotations: {team: shop}}}`,
		`{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: node, volumes: [{name: data}, {name: kube-api-access-x}],
		  containers: [{volumeMounts: [{name: kube-api-access-x}]}]}}`: `{apiVersion: v1, kind: Pod, metadata: {name: a},
		  spec: {volumes: [{name: data}], containers: [{}]}}`,
	} {
		got := parse(stored)
		DropAssigned(got)
		if diff := cmp.Diff(parse(want), got); diff != "" {
			t.Error(diff)
		}
	}
}
