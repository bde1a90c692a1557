// Package redact makes a snapshot that can be handed to a stranger: the same diagnosis and history, and no value that could be a secret.
//
// It works from lists of what is kept. kept.go has the fields of each kind, metadata.go the labels and annotations, text.go the
// messages, and keys.go the keys that are no objects. Whatever is on no list is gone, so a new kind or field is safe by default.
// Values are padded to their old sizes, as some findings are about space.
package redact

import (
	"context"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// Report says what a redacted snapshot holds.
type Report struct {
	backup.SnapshotInfo
	// Records counts the writes and deletions in its history.
	Records int `json:"records"`
	// Locked and Unreadable count the records of which nothing is left but that they were so.
	Locked     int `json:"lockedRecords"`
	Unreadable int `json:"unreadableRecords"`
	// Renamed counts the keys that are no objects, and have lost their names too.
	Renamed int `json:"renamedKeys"`
	// Labels are those that are kept because admission selects by them.
	Labels []string `json:"admissionLabels"`
	// Remains says in words what is in the file.
	Remains []string `json:"remains"`
}

// remains must follow the lists in this package.
var remains = []string{
	"The kind, namespace, name, UID, owners, finalizers and times of every object, and the names of the programs that wrote it",
	"Every revision that the snapshot had, and each value's size; a Secret's only roughly",
	"States: phases, conditions, reasons, counts, quotas and exit codes. Of a message, only phrases that Kubernetes itself writes",
	"References: nodes, containers' names, claims, volumes with their CSI driver and handle, and the users and groups in ClusterRoleBindings",
	"The addresses, ports and ranges of pods, Services and nodes, and each node's versions, machine ID and boot ID",
	"The rules, selectors, match conditions and CA certificates of admission, and the field names and types in CRDs",
	"The labels and annotations by which Kubernetes and Helm tie objects together",
	"kubeadm's version of Kubernetes, kube-controller-manager's flags for nodes' ranges, and the names of encryption keys",
}

// Snapshot writes the history of an open file, redacted, to a new snapshot.
func Snapshot(ctx context.Context, disk durable.FS, from *source.Source, path string, recipients ...age.Recipient) (Report, error) {
	store, err := from.Store(ctx, 0)
	if err != nil {
		return Report{}, err
	}
	r, err := newRedactor(ctx, store)
	if err != nil {
		return Report{}, err
	}
	if from.File == nil {
		return Report{}, errors.New("an archive cannot be redacted: `snapshot save --at` makes a snapshot of one moment, which can")
	}
	history, err := etcdstore.NewRedaction(ctx, from.Data, from.File)
	if err != nil {
		return Report{}, err
	}
	var keys int
	if err := store.Keys(ctx, etcdstore.Span{}, func(string) error {
		keys++
		return nil
	}); err != nil {
		return Report{}, err
	}
	info, err := backup.CreateSnapshot(ctx, disk, path, backup.Draft{
		Size: history.Size(), Built: true,
		Write: func(w io.Writer, dir string) error {
			err := history.WriteSnapshot(ctx, w, dir, func(e etcdstore.Event) (string, []byte, error) { return r.event(ctx, e) })
			if err != nil {
				return err
			}
			// The new file gets a valid checksum, which would hide any damage that was copied into it.
			return from.Verify(ctx)
		},
		Check: func(info backup.SnapshotInfo) error { return info.Expect(keys, history.Revision) },
	}, recipients...)
	if err != nil {
		return Report{}, err
	}
	r.report.SnapshotInfo = info
	r.report.Renamed = len(r.aliases)
	r.report.Labels = r.admissionLabelsSeen()
	r.report.Remains = remains
	return r.report, nil
}

// redactor takes a history's events in order.
type redactor struct {
	store *registry.Store
	// schemas are those of each custom resource, by version.
	schemas map[registry.Resource]map[string]*registry.Schema
	// admissionLabels has each label that admission may select by, and is true of those that an object had.
	admissionLabels map[string]bool
	// aliases are the new names of keys, and named the keys of unknown resources that have shown themselves to be objects.
	aliases map[string]string
	named   map[string]bool
	changes hiddenChanges
	masks   map[kindName]*mask
	// messages holds what is kept of those that have been seen.
	messages map[string][]byte
	report   Report
	// value is reused for each result.
	value []byte
}

func newRedactor(ctx context.Context, store *registry.Store) (*redactor, error) {
	r := &redactor{
		store: store, schemas: map[registry.Resource]map[string]*registry.Schema{}, admissionLabels: map[string]bool{},
		aliases: map[string]string{}, named: map[string]bool{}, changes: newHiddenChanges(), masks: map[kindName]*mask{}, messages: map[string][]byte{},
	}
	if err := r.readSchemas(ctx); err != nil {
		return nil, fmt.Errorf("reading the CRDs: %w", err)
	}
	if err := r.readAdmission(ctx); err != nil {
		return nil, fmt.Errorf("reading admission: %w", err)
	}
	return r, nil
}

// each visits the objects of a resource that can be read.
func (r *redactor) each(ctx context.Context, resource registry.Resource, visit func(registry.Value)) error {
	return r.store.Walk(ctx, etcdstore.Prefix(r.store.Layout.Dirs(resource, "")[0]), func(kv etcdstore.KeyValue) error {
		if value, err := r.store.Read(ctx, kv); err == nil {
			visit(value)
		}
		return nil
	})
}
