package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

// Action is what happened to a key.
type Action string

// The actions of a history.
const (
	// Kept is the state in which a history starts, when the writes that led to it are not on record or were not asked for.
	Kept      Action = "kept"
	Created   Action = "created"
	Recreated Action = "recreated"
	Updated   Action = "updated"
	Deleted   Action = "deleted"
)

// History is all that is on record of one key.
type History struct {
	Key string `json:"key"`
	// Compacted is the revision up to which changes are forgotten, or 0.
	Compacted int64      `json:"compactedRevision"`
	Revisions []Revision `json:"revisions"`
	// Gaps are the later stretches that are not on record.
	Gaps []timeline.Gap `json:"gaps,omitempty"`
	// Hidden counts the writes that changed only status, if those were left out.
	Hidden int `json:"hidden,omitempty"`
}

// Revision is one write.
type Revision struct {
	Revision int64  `json:"revision"`
	Action   Action `json:"action"`
	// Version counts the writes since the key was created. It is 0 if that is not known.
	Version int64     `json:"version,omitempty"`
	UID     types.UID `json:"uid,omitempty"`
	// By is the user in the API server's audit log, if that was given.
	By string `json:"by,omitempty"`
	// Manager is set if managedFields record the write, or if etcdrescue made it. In that case Operation is the ID of etcdrescue's operation.
	Manager   string `json:"manager,omitempty"`
	Operation string `json:"operation,omitempty"`
	// Time is as in a [timeline.Entry], and may be off by Precision seconds.
	Time      time.Time   `json:"time,omitzero"`
	Precision *float64    `json:"precisionSeconds,omitempty"`
	Moment    past.Moment `json:"-"`
	// Inferred means that the record does not prove the write, or its revision.
	Inferred bool `json:"inferred,omitempty"`
	// Owner is the field manager that owns the changed fields. It is set only if managedFields do not record the write itself.
	Owner  string  `json:"fieldOwner,omitempty"`
	Fields []Field `json:"fields,omitempty"`
	Note   string  `json:"note,omitempty"`
}

// HistoryOptions say what a history shows.
type HistoryOptions struct {
	// After leaves out the revisions up to it, and Until those after it unless it is 0.
	After, Until int64
	ShowSecrets  bool
	// NoStatus leaves out changes of status, and the writes that changed nothing else.
	NoStatus bool
	Authors  timeline.Authors
}

// PastHistory lists a key's revisions on record, oldest first. It is empty for a key that the record knows nothing of. The store
// says how to read keys and values.
func PastHistory(ctx context.Context, store *registry.Store, record *past.Past, key string, options HistoryOptions) (History, error) {
	h := &historyBuilder{History: History{Key: key, Revisions: []Revision{}}, HistoryOptions: options, store: store, record: record, earlierUIDs: map[types.UID]bool{}}
	var changes []past.Change
	gaps, err := record.Changes(ctx, past.Query{Span: etcdstore.Only(key), After: options.After, Until: options.Until, AcrossGaps: true}, func(c past.Change) error {
		changes = append(changes, c)
		return nil
	})
	if err == nil {
		h.Gaps, err = timeline.DescribeGaps(ctx, record, gaps)
	}
	if err != nil {
		return h.History, err
	}
	if len(h.Gaps) > 0 && h.Gaps[0].AfterRevision == 0 {
		h.Compacted, h.Gaps = h.Gaps[0].UntilRevision, h.Gaps[1:]
	}
	if len(h.Gaps) == 0 {
		h.Gaps = nil
	}
	if start := max(h.Compacted, options.After); start > 0 && (len(changes) == 0 || !changes[0].Created) {
		kept, err := record.Copy(ctx, key, start)
		if err != nil {
			return h.History, err
		}
		if kept != nil && kept.Certainty != past.Lost && (len(changes) == 0 || kept.ModRevision < changes[0].ModRevision) {
			changes = slices.Insert(changes, 0, past.Change{Event: etcdstore.Event{KeyValue: kept.KeyValue}, Created: kept.Version == 1, Proved: kept.Certainty == past.Exact})
		}
	}
	for _, c := range changes {
		if err := h.add(ctx, c); err != nil {
			return h.History, err
		}
	}
	for i, author := range options.Authors.Of(h.writes) {
		h.Revisions[i].credit(author, h.writes[i])
	}
	if options.NoStatus {
		h.dropStatus()
	}
	return h.History, nil
}

type historyBuilder struct {
	History
	HistoryOptions
	store    *registry.Store
	record   *past.Past
	previous served.Object
	// writes has one for each revision.
	writes []timeline.Write
	// earlierUIDs holds the UIDs that the key has had so far.
	earlierUIDs map[types.UID]bool
}

func (h *historyBuilder) add(ctx context.Context, c past.Change) error {
	moment, err := timeline.When(ctx, h.record, c)
	if err != nil {
		return err
	}
	r := Revision{Revision: c.ModRevision, Action: Deleted}
	var current served.Object
	if !c.Deleted {
		current = served.Read(ctx, h.store, c.KeyValue)
		r = h.describeWrite(current, c.Created)
	}
	r.Inferred = !c.Proved
	ref, _ := h.store.Layout.Parse(c.Key)
	w := timeline.Write{Change: c, Ref: ref, Moment: moment}
	w.MayBeRestored = r.Action == Recreated && r.UID != "" && h.earlierUIDs[r.UID]
	if h.previous.Err == nil && !c.Created {
		w.Before = h.previous.Value
	}
	if current.Err == nil {
		w.After = current.Value
	}
	h.previous = current
	h.earlierUIDs[r.UID] = true
	h.writes = append(h.writes, w)
	h.Revisions = append(h.Revisions, r)
	return nil
}

func (r *Revision) credit(author timeline.Author, w timeline.Write) {
	if author.Own != nil {
		r.Manager = "etcdrescue " + author.Own.Command
		r.Operation = author.Own.Operation
	}
	// Without the state before it, the kind of request is not known, and so neither is the request.
	if r.Action == Kept {
		return
	}
	r.By = author.User()
	r.Manager = cmp.Or(r.Manager, author.Manager)
	if r.Manager == "" && !author.Bypassed && len(r.Fields) > 0 {
		r.Owner = soleOwner(w.After, r.Fields)
	}
	// With no lower bound, the clock could say only that the write is in the past.
	if !author.Moment.Earliest.IsZero() {
		r.Moment = author.Moment
		r.Time, r.Precision = timeline.Stamp(author.Moment)
	}
}

func (h *historyBuilder) dropStatus() {
	kept := h.Revisions[:0]
	for _, r := range h.Revisions {
		hadFields := len(r.Fields) > 0
		r.Fields = slices.DeleteFunc(r.Fields, func(f Field) bool { return f.Under("status") || isHeartbeat(f) })
		if hadFields && len(r.Fields) == 0 {
			h.Hidden++
		} else {
			kept = append(kept, r)
		}
	}
	h.Revisions = kept
}

func (h *historyBuilder) describeWrite(current served.Object, created bool) Revision {
	r := Revision{Revision: current.Stored.ModRevision, Version: current.Stored.Version}
	if current.Err == nil {
		meta, _ := current.Value.Meta()
		r.UID = meta.UID
	} else if current.Ref.Name != "" {
		r.Note = whyOpaque("the value", current)
	}
	switch {
	case created:
		r.Action = Created
		if len(h.Revisions) > 0 {
			r.Action = Recreated
		}
	case h.previous.Stored.Key == "":
		r.Action = Kept
	default:
		c := compare(h.previous, current, h.ShowSecrets)
		r.Action = Updated
		r.Fields = c.fields
		r.Note = c.note
	}
	return r
}
