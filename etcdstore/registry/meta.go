package registry

import (
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Meta is the metadata that decides whether an object lives or dies.
type Meta struct {
	Name, Namespace string
	UID             types.UID
	Created         time.Time
	// Deleted is the deletionTimestamp, or zero. For a pod it is the end of the grace period.
	Deleted      time.Time
	GraceSeconds int64
	Finalizers   []string
	Owners       []Owner
}

// Owner is an owner reference.
type Owner struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
	Controller bool      `json:"controller"`
	// Blocks is blockOwnerDeletion.
	Blocks bool `json:"blockOwnerDeletion"`
}

// Meta needs no Go type: metadata is field 1 of every kind.
func (v Value) Meta() (Meta, error) {
	if v.meta != nil {
		return *v.meta, nil
	}
	var m Meta
	var r wireReader
	for top := range r.fields(v.body) {
		if top.Number == 1 {
			r.meta(top.Bytes, &m)
		}
	}
	return m, r.err
}

func (r *wireReader) meta(message []byte, m *Meta) {
	for f := range r.fields(message) {
		switch f.Number {
		case 1:
			m.Name = string(f.Bytes)
		case 3:
			m.Namespace = intern(f.Bytes)
		case 5:
			m.UID = types.UID(f.Bytes)
		case 8:
			m.Created = r.time(f.Bytes)
		case 9:
			m.Deleted = r.time(f.Bytes)
		case 10:
			m.GraceSeconds = int64(f.Integer)
		case 13:
			m.Owners = append(m.Owners, r.owner(f.Bytes))
		case 14:
			m.Finalizers = append(m.Finalizers, intern(f.Bytes))
		}
	}
}

func (r *wireReader) owner(message []byte) (o Owner) {
	for f := range r.fields(message) {
		switch f.Number {
		case 1:
			o.Kind = intern(f.Bytes)
		case 3:
			o.Name = intern(f.Bytes)
		case 4:
			o.UID = types.UID(intern(f.Bytes))
		case 5:
			o.APIVersion = intern(f.Bytes)
		case 6:
			o.Controller = f.Integer != 0
		case 7:
			o.Blocks = f.Integer != 0
		}
	}
	return o
}

// ObjectMeta is all of the metadata, for a kind of any type or none.
func (v Value) ObjectMeta() (metav1.ObjectMeta, error) {
	var partial metav1.PartialObjectMetadata
	err := v.Into(&partial)
	return partial.ObjectMeta, err
}

func parseJSON(v Value) (Value, error) {
	var head struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Metadata   struct {
			Name          string    `json:"name"`
			Namespace     string    `json:"namespace"`
			UID           types.UID `json:"uid"`
			Created       string    `json:"creationTimestamp"`
			Deleted       string    `json:"deletionTimestamp"`
			GraceSeconds  int64     `json:"deletionGracePeriodSeconds"`
			Finalizers    []string  `json:"finalizers"`
			Owners        []Owner   `json:"ownerReferences"`
			ManagedFields skipped   `json:"managedFields"`
		} `json:"metadata"`
		Spec   skipped `json:"spec"`
		Status skipped `json:"status"`
	}
	// The API server drops a custom resource's malformed metadata fields and serves the rest, so only bad syntax fails here.
	if err := decodeJSON(v.body, &head); err != nil && !json.Valid(v.body) {
		return Value{}, fmt.Errorf("bad JSON: %w", err)
	}
	m := head.Metadata
	created, _ := time.Parse(time.RFC3339, m.Created)
	deleted, _ := time.Parse(time.RFC3339, m.Deleted)
	v.APIVersion, v.Kind = head.APIVersion, head.Kind
	v.meta = &Meta{
		Name: m.Name, Namespace: m.Namespace, UID: m.UID, Created: created.UTC(), Deleted: deleted.UTC(),
		GraceSeconds: m.GraceSeconds, Finalizers: m.Finalizers, Owners: m.Owners,
	}
	return v, nil
}
