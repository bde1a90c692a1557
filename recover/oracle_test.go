package recover_test

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// approvalOracle judges raw writes by what a preview said. It shares no code with [plan.Approved.Check].
type approvalOracle struct {
	*plan.Approved
	// family holds the UIDs whose dependents a sweep may reach.
	family map[types.UID]bool
}

func newApprovalOracle(w *world, approved *plan.Approved) *approvalOracle {
	oracle := &approvalOracle{Approved: approved, family: map[types.UID]bool{}}
	if approved == nil {
		return oracle
	}
	for _, key := range approved.Keys {
		oracle.family[key.UID] = true
	}
	now := w.keys()
	for _, key := range approved.Targets {
		oracle.family[metadata(now[key].Value).UID] = true
	}
	return oracle
}

// metadata is empty for a value that has none.
func metadata(stored []byte) metav1.ObjectMeta {
	value, err := registry.ParseValue(stored)
	if err != nil {
		return metav1.ObjectMeta{}
	}
	meta, _ := value.ObjectMeta()
	return meta
}

func onlyOwnersDiffer(one, other []byte) bool {
	var rests [2]map[string]any
	for i, stored := range [][]byte{one, other} {
		value, err := registry.ParseValue(stored)
		if err == nil {
			rests[i], err = value.Object()
		}
		if err != nil {
			return false
		}
		unstructured.RemoveNestedField(rests[i], "metadata", "ownerReferences")
	}
	return reflect.DeepEqual(rests[0], rests[1])
}

func (o *approvalOracle) allows(write etcdstore.Write, now keys) bool {
	action, meta := backup.Update, metadata(now[write.Key].Value)
	if write.Delete {
		action = backup.Delete
	} else if write.ModRevision == 0 {
		action, meta = backup.Create, metadata(write.Value)
	}
	// An object that was to return may be written again, to get its owner references.
	attaches := action == backup.Update && len(meta.OwnerReferences) == 0 && onlyOwnersDiffer(now[write.Key].Value, write.Value)
	if attaches {
		meta = metadata(write.Value)
	}
	allowed := slices.ContainsFunc(o.Keys, func(shown plan.ApprovedKey) bool {
		return shown.Key == write.Key && (shown.Action == action || attaches) && (meta.UID == "" || meta.UID == shown.UID)
	}) || slices.ContainsFunc(o.Sweeps, func(sweep plan.Sweep) bool {
		switch {
		case sweep.Edit == plan.Attach:
			return attaches
		case sweep.Action != action && !attaches:
			return false
		case sweep.Scope == plan.Inside:
			return sweep.Key == "/registry/namespaces/"+meta.Namespace
		case sweep.Scope == plan.Volumes:
			return strings.HasPrefix(write.Key, "/registry/persistentvolumes/")
		}
		return (action == backup.Create && slices.Contains(o.Targets, write.Key)) ||
			slices.ContainsFunc(meta.OwnerReferences, func(owner metav1.OwnerReference) bool { return o.family[owner.UID] })
	})
	o.family[meta.UID] = o.family[meta.UID] || allowed
	return allowed
}

// planOut saves a command's plan, and reads it back.
func (w *world) planOut(run command) *recover.Approval {
	w.t.Helper()
	r := w.rescuer()
	r.PlanOut, r.State.Disk = filepath.Join(w.t.TempDir(), "plan.json"), durable.OS{}
	result, err := run(w.t.Context(), r)
	must(w.t, err)
	content, err := os.ReadFile(r.PlanOut)
	must(w.t, err)
	saved, err := plan.Decode(content)
	must(w.t, err)
	return &recover.Approval{Plan: saved, Digest: result.Digest}
}
