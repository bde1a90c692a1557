package recover_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

func (o *approvalOracle) allows(write etcdstore.Write, now keys) bool {
	action, meta := backup.Update, metadata(now[write.Key].Value)
	if write.Delete {
		action = backup.Delete
	} else if write.ModRevision == 0 {
		action, meta = backup.Create, metadata(write.Value)
	}
	allowed := slices.ContainsFunc(o.Keys, func(shown plan.ApprovedKey) bool {
		return shown.Key == write.Key && shown.Action == action && (meta.UID == "" || meta.UID == shown.UID)
	}) || slices.ContainsFunc(o.Sweeps, func(sweep plan.Sweep) bool {
		switch {
		case sweep.Action != action:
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
