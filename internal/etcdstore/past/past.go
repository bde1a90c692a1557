// Package past stitches one record of a cluster from etcd's own history, its members' write-ahead logs,
// archives, backups, Gardener's deltas and free pages. It knows where that record has gaps, and what in it is proved.
//
// [Open] only lists folders. A WAL is read, and a backup opened, when a question first needs it.
// Whatever contradicts the head is left out, with a [Note]. What nothing contradicts is still [Unproved], until it is
// shown to be from the head's history. docs/past.md has the rules.
//
// The head is the cluster that is being looked at, live or as a file. A base is a whole state from
// which a WAL can be replayed exactly. A stretch is an unbroken run of changes from a WAL or a delta.
package past

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// ErrGap means that the record lacks some of what was asked for. It is also an [etcdstore.ErrCompacted].
var ErrGap error = gapError{}

type gapError struct{}

func (gapError) Error() string { return "the record of the past has a gap" }
func (gapError) Unwrap() error { return etcdstore.ErrCompacted }

// Options say where the past is kept.
type Options struct {
	// Head is the cluster that is being looked at, live or as a file. The caller closes it.
	// If it is nil, a member's database or else the newest backup takes its place.
	Head etcdstore.Source
	// From are backups, archives, data folders, packed or not, WAL folders, and folders or buckets that hold any of those.
	From []string
	// Found are like From, except that a path which is missing or holds nothing is not an error.
	Found  []string
	Unpack unpack.Options
	// Uncommitted treats a WAL's last entries as applied, even if the WAL does not say that they were committed. A member records
	// a commit only with the next entry, so the last acknowledged write may be among them. Use it for members that have stopped.
	Uncommitted bool
	// Unproved lets a backup that is not proved to be this cluster's be the base of a replay, and go into a salvage.
	Unproved bool
	// Restores means that values will be written to a cluster. A redacted snapshot is then never used, and one that is named is an error.
	Restores bool
	// Read decrypts and parses a value, so that its timestamps can date revisions. Without it, encrypted values are not used for that.
	Read func(context.Context, etcdstore.KeyValue) (registry.Value, error)
	// Note is called with each note as it arises. It must not call the Past, and must be safe for concurrent use.
	Note func(Note)
	// Progress, if not nil, is told of a long copy, and gives the function that is told how far that has got.
	Progress func(label string) func(done, total int64)
}

// Note is something that was wrong with a file or a folder.
type Note struct {
	Path string `json:"path"`
	Text string `json:"text"`
	// LeftOut means that none of it is used.
	LeftOut bool `json:"leftOut"`
	// Unproved means that it is used, though it may not be from this cluster's history.
	Unproved bool `json:"unproved,omitempty"`
	// Damaged means that it is used, though a value in it is known to be wrong.
	Damaged bool `json:"damaged,omitempty"`
}

func (n Note) String() string {
	if n.Unproved {
		return n.Text
	}
	if n.LeftOut {
		return fmt.Sprintf("%s is left out: %s", n.Path, n.Text)
	}
	return n.Path + ": " + n.Text
}

// Kind is a kind of place where the past is kept.
type Kind string

// The kinds of place.
const (
	History   Kind = "history"
	WAL       Kind = "WAL"
	Backup    Kind = "backup"
	Archive   Kind = "archive"
	Delta     Kind = "delta"
	FreePages Kind = "free pages"
)

// Origin is where something was found. The head's own history has no Path.
type Origin struct {
	Kind Kind   `json:"kind"`
	Path string `json:"path,omitempty"`
}

func (o Origin) String() string {
	switch o.Kind {
	case History:
		return "etcd's history"
	case WAL:
		return "the WAL in " + o.Path
	case FreePages:
		return "the free pages of " + o.Path
	}
	return fmt.Sprintf("the %s %s", o.Kind, o.Path)
}

// Past is the record, and an [etcdstore.Source]. It is safe for concurrent use, and visitors may call it.
type Past struct {
	options Options
	// own is the member that is being salvaged, or nil.
	own *Member
	// wreck is what is intact in its damaged database, or nil.
	wreck  *etcdstore.File
	losses losses

	// mutex guards the fields below. Unexported methods expect it to be held, and what they return is never modified afterwards.
	mutex sync.Mutex
	head  *head
	// databases are sorted by modification time. disordered means that the files' names contradict that order.
	databases  []*database
	disordered bool
	deltas     []*delta
	// recordings start with the one that was written to last.
	recordings []*recording
	logs       []*logFolder
	// stretches are what the logs hold, once logsRead is set.
	stretches []*stretch
	logsRead  bool
	// onKine is set once the head or a database is known to be kine's.
	onKine bool
	// readingLogs is set while they are replayed, which opens backups.
	readingLogs bool
	freePages   map[string]*freePages
	clock       clock
	notes       []Note
	closers     []io.Closer
}

// Open lists what the paths hold.
func Open(ctx context.Context, options Options) (*Past, error) {
	p := newPast(options)
	if err := p.survey(ctx); err != nil {
		return nil, err
	}
	if err := p.refuseRedacted(ctx); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func newPast(options Options) *Past {
	return &Past{options: options, freePages: map[string]*freePages{}}
}

// Close releases every file. Values must not be used afterwards.
func (p *Past) Close() (err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, closer := range slices.Backward(p.closers) {
		err = errors.Join(err, closer.Close())
	}
	for _, d := range p.databases {
		err = errors.Join(err, d.release())
	}
	p.closers = nil
	return err
}

// Notes are those that have arisen so far.
func (p *Past) Notes() []Note {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.losses.Lock()
	defer p.losses.Unlock()
	return slices.Concat(p.notes, p.losses.notes)
}

func (p *Past) note(note Note) {
	if slices.Contains(p.notes, note) {
		return
	}
	if p.notes = append(p.notes, note); p.options.Note != nil {
		p.options.Note(note)
	}
}

// Status is the head's.
func (p *Past) Status(ctx context.Context) (etcdstore.Status, error) {
	h, err := locked(p, func() (*head, error) { return p.findHead(ctx) })
	if err != nil {
		return etcdstore.Status{}, err
	} else if h.source == nil {
		return locked(p, func() (etcdstore.Status, error) { return etcdstore.Status{Kine: p.onKine}, nil })
	}
	return h.source.Status(ctx)
}

// locked runs a function under the mutex, and turns a fault in a mapped file into an error.
func locked[T any](p *Past, work func() (T, error)) (result T, _ error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	err := etcdstore.CatchFault(func() (err error) {
		result, err = work()
		return err
	})
	return result, err
}
