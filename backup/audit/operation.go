package audit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// ErrNoOperation means that the log has no operation of that ID.
var ErrNoOperation = errors.New("no such operation")

// Operation is all the records with one ID.
type Operation struct {
	ID string
	// Records is never empty. Intents are the records among them that announced changes.
	Records, Intents []*Record
	Status           Status
	// UndoneBy is the undo that reversed it, unless that was undone in turn.
	UndoneBy string

	undoBegun bool
}

// Undoes is the ID of the operation that this one reverses, if it is an undo.
func (o *Operation) Undoes() string {
	if command := o.Records[0].Command; len(command) == 2 && command[0] == "undo" {
		return command[1]
	}
	return ""
}

// Open reports whether the operation stopped midway, and has been neither finished nor undone. Running its command again resumes it.
func (o *Operation) Open() bool {
	return !o.undoBegun && (o.Status == Unfinished || o.Status == Partial || o.Status == Unknown)
}

// Operations groups the records, oldest operation first.
func (l *Log) Operations() []*Operation {
	var operations []*Operation
	byID := map[string]*Operation{}
	for i := range l.Records {
		r := &l.Records[i]
		o := byID[r.Operation]
		if o == nil {
			o = &Operation{ID: r.Operation}
			operations, byID[o.ID] = append(operations, o), o
		}
		o.Records, o.Status = append(o.Records, r), r.Status
		if r.Event == Intent {
			o.Intents, o.Status = append(o.Intents, r), Unfinished
		}
		undone := byID[o.Undoes()]
		if undone == nil {
			continue
		}
		undone.undoBegun = undone.undoBegun || r.Event == Intent || r.Status == Done
		if r.Status == Done {
			undone.UndoneBy = o.ID
			if redone := byID[undone.Undoes()]; redone != nil {
				redone.UndoneBy = ""
			}
		}
	}
	return operations
}

// LastChange is the ID of the newest operation that backed up a key, not counting undos. It is empty if there is none.
func (l *Log) LastChange() string {
	return l.lastIntent(func(r Record) bool { return r.Backup != nil })
}

func (l *Log) lastIntent(counts func(Record) bool) string {
	for _, r := range slices.Backward(l.Records) {
		if r.Event == Intent && (len(r.Command) == 0 || r.Command[0] != "undo") && counts(r) {
			return r.Operation
		}
	}
	return ""
}

// Find takes an ID, or "last" for the newest operation that recorded an intent, not counting undos.
func (l *Log) Find(id string) (*Operation, error) {
	operations := l.Operations()
	if id == "last" {
		id = cmp.Or(l.lastIntent(func(Record) bool { return true }), id)
	}
	if i := slices.IndexFunc(operations, func(o *Operation) bool { return o.ID == id }); i >= 0 {
		return operations[i], nil
	}
	return nil, fmt.Errorf("%w: the audit log in %s has no %q", ErrNoOperation, l.dir, id)
}
