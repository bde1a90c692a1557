package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

// Kind is a kind of request. Saved plans and audit records hold these names, so they never change.
type Kind string

// The kinds of request.
const (
	KindDelete          Kind = "delete"
	KindRestore         Kind = "restore"
	KindUndelete        Kind = "undelete"
	KindRevert          Kind = "revert"
	KindCancelDelete    Kind = "cancel-delete"
	KindRemoveFinalizer Kind = "remove-finalizer"
	KindEdit            Kind = "edit"
	KindUndo            Kind = "undo"
	// KindFreeSpace changes no key, so it has no plan to save. It is only audited.
	KindFreeSpace Kind = "free-space"
)

// SourceKind says how a restore reads its sources.
type SourceKind string

const (
	// OneSnapshot is a single file that is read by itself, and so may be another cluster's.
	OneSnapshot SourceKind = "snapshot"
	// OwnPast is this cluster's history, stitched to its WALs and backups.
	OwnPast SourceKind = "past"
)

// Time is a time as it was typed, with the instant that it then stood for.
type Time struct {
	// Typed is such as "40m" or "02:13". It is how a second run is known to ask for the same, though that now means another instant.
	Typed   string    `json:"typed,omitempty"`
	Instant time.Time `json:"instant"`
}

// IsZero reports whether no time was given.
func (t Time) IsZero() bool { return t.Instant.IsZero() }

// Filter narrows the changes of the past that a request is about.
type Filter = timeline.Filter

// Spec is a request as plain data: what is shown, saved, resumed and audited. It never holds an object's content.
// Package recover turns one into a [Request], which has also read what it needs.
type Spec struct {
	Kind Kind `json:"kind"`
	// Targets are named objects, and Selection is many of one type. Only a delete, a cancel-delete and a restore take a Selection.
	Targets   []registry.Target `json:"targets,omitempty"`
	Selection *Selection        `json:"selection,omitempty"`

	// Orphan is as in [Delete], and Finalizer as in [RemoveFinalizer].
	Orphan    bool   `json:"orphan,omitempty"`
	Finalizer string `json:"finalizer,omitempty"`
	// Operation is the one that an undo takes back.
	Operation string `json:"operation,omitempty"`

	// From lists the backups and data folders that a restore, an undelete or a cancel-delete reads, as absolute paths.
	From []string `json:"from,omitempty"`
	// Source and Revision are what a restore takes its objects from. Where they are not given, they are resolved from From and At.
	// An undelete takes Revision and At too.
	Source   SourceKind `json:"source,omitempty"`
	Revision int64      `json:"revision,omitempty"`
	At       Time       `json:"at,omitzero"`
	// Generated, DropOwners, Fields and ToNamespace are as in [Restore]. An undelete takes DropOwners too.
	Generated   bool     `json:"includeGenerated,omitempty"`
	DropOwners  bool     `json:"dropOwners,omitempty"`
	Fields      []string `json:"fields,omitempty"`
	ToNamespace string   `json:"toNamespace,omitempty"`

	// Since and Until bound the changes that an undelete or a revert takes back. Namespace narrows one that has no Targets.
	// A revert's Revision or At ends its window too.
	Since     Time   `json:"since,omitzero"`
	Until     Time   `json:"until,omitzero"`
	Namespace string `json:"namespace,omitempty"`
	// Filter narrows them further. Subjects are words for types and objects, as timeline takes them: they are resolved to Targets
	// and to the filter's resources, as the words in its Exclude are to keys and resources.
	Filter   Filter   `json:"filter,omitzero"`
	Subjects []string `json:"subjects,omitempty"`
	// Release is the Helm release in Namespace whose uninstall an undelete takes back.
	Release string `json:"release,omitempty"`
	// Copies is the SHA-256 under which the state folder keeps what an undelete found.
	Copies string `json:"copies,omitempty"`
}

// Validate refuses a spec that lacks what its kind needs.
func (s Spec) Validate() error {
	named := len(s.Targets) > 0
	var complete bool
	switch s.Kind {
	case KindDelete, KindCancelDelete:
		complete = named != (s.Selection != nil)
	case KindRestore:
		hasSource := len(s.From) == 1 || s.Source != OneSnapshot && (s.Revision > 0 || !s.At.IsZero())
		complete = hasSource && named != (s.Selection != nil)
	case KindUndelete:
		complete = named || !s.Since.IsZero()
		if s.Release != "" {
			complete = !named && s.Namespace != ""
		}
	case KindRevert:
		complete = !s.Since.IsZero()
	case KindRemoveFinalizer:
		complete = named && s.Finalizer != ""
	case KindEdit:
		complete = len(s.Targets) == 1
	case KindUndo:
		complete = s.Operation != ""
	default:
		return fmt.Errorf("%q is not a command that saves a plan", s.Kind)
	}
	if !complete {
		return fmt.Errorf("the request does not say what to %s", s.Kind)
	}
	if !slices.Contains([]SourceKind{"", OneSnapshot, OwnPast}, s.Source) {
		return fmt.Errorf("%q is no kind of source", s.Source)
	}
	return nil
}

// Same reports whether two resolved requests are the same operation, however their times were typed.
func (s Spec) Same(other Spec) bool {
	mine, myErr := json.Marshal(s.meaning())
	theirs, theirErr := json.Marshal(other.meaning())
	return myErr == nil && theirErr == nil && bytes.Equal(mine, theirs)
}

// meaning leaves out how the request was typed, and how what it names is read.
func (s Spec) meaning() Spec {
	s.At = Time{} // Revision is what it came to
	s.Since = Time{Instant: s.Since.Instant.UTC()}
	s.Until = Time{Instant: s.Until.Instant.UTC()}
	s.Source = ""
	s.Copies = ""
	return s
}

// WithTimesOf gives each time that an earlier request typed in the same way the meaning that it had then.
func (s Spec) WithTimesOf(earlier Spec) Spec {
	typedAlike := func(mine, theirs Time) bool { return mine.Typed != "" && mine.Typed == theirs.Typed }
	if typedAlike(s.Since, earlier.Since) {
		s.Since = earlier.Since
	}
	if typedAlike(s.Until, earlier.Until) {
		s.Until = earlier.Until
	}
	if typedAlike(s.At, earlier.At) {
		s.At = earlier.At
		s.Revision = earlier.Revision
	}
	// A revert ends where the record did when it was first resolved.
	if s.Kind == KindRevert && s.Revision == 0 && s.At.IsZero() {
		s.Revision = earlier.Revision
	}
	return s
}

// KeyTargets names objects by their keys.
func KeyTargets(keys ...string) (targets []registry.Target) {
	for _, key := range keys {
		targets = append(targets, registry.Target{Key: key})
	}
	return targets
}
