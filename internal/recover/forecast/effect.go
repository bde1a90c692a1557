package forecast

// Kind is a sort of effect.
type Kind string

// The kinds of effect.
const (
	// Deleted is an object that goes.
	Deleted Kind = "deleted"
	// DeletedLater is an object that goes only once something else lets it, such as an operator's finalizer or a pod that stays.
	DeletedLater Kind = "deleted-later"
	// DataDestroyed is a disk or a snapshot that is erased. Its key is the PersistentVolume's, or that of the snapshot's content.
	DataDestroyed Kind = "data-destroyed"
	// DataAtRisk is the same, but only later, or only on some versions of Kubernetes.
	DataAtRisk Kind = "data-at-risk"
	// Stopped is a running pod whose containers are stopped.
	Stopped Kind = "stopped"
	// Recreated is an object that its controller makes again.
	Recreated Kind = "recreated"
	// TwoWriters is a pod that may still run while its replacement starts.
	TwoWriters Kind = "two-writers"
	// CleanupSkipped is a finalizer whose work is never done.
	CleanupSkipped Kind = "cleanup-skipped"
	// Leaked is something outside the object that stays allocated after it has gone.
	Leaked Kind = "leaked"
	// Refused is a request that the API server turns down.
	Refused Kind = "refused"
	// Unknown is something that may follow, and that etcd cannot tell.
	Unknown Kind = "unknown"
)

// Effect is one thing that follows from a change. Two effects with the same Kind and Key are the same effect.
type Effect struct {
	Kind Kind   `json:"kind"`
	Key  string `json:"key"`
	// Irreversible is set if an undo cannot take it back.
	Irreversible bool   `json:"irreversible"`
	Text         string `json:"text"`
}

// CostsData reports whether data is erased, now or later.
func (k Kind) CostsData() bool { return k == DataDestroyed || k == DataAtRisk }
