// Package forecast says what Kubernetes' controllers will do after a change.
package forecast

// Kind is a sort of effect.
type Kind string

// The kinds of effect.
const (
	// Deleted is an object that goes.
	Deleted Kind = "deleted"
	// DataDestroyed is a disk that is erased. Its key is the PersistentVolume's.
	DataDestroyed Kind = "data-destroyed"
	// Recreated is an object that its controller makes again.
	Recreated Kind = "recreated"
	// TwoWriters is a pod that may still run while its replacement starts.
	TwoWriters Kind = "two-writers"
	// CleanupSkipped is a finalizer whose work is never done.
	CleanupSkipped Kind = "cleanup-skipped"
	// Leaked is something outside the object that stays allocated after it has gone.
	Leaked Kind = "leaked"
)

// Effect is one thing that follows from a change. Two effects with the same Kind and Key are the same effect.
type Effect struct {
	Kind Kind   `json:"kind"`
	Key  string `json:"key"`
	// Irreversible is set if an undo cannot take it back.
	Irreversible bool   `json:"irreversible"`
	Text         string `json:"text"`
}
