// Package source opens a Kubernetes cluster's data in one call: live etcd, a backup in any wrapping, or
// whatever this control-plane node uses.
//
// [Open] takes a [Config] and gives a [Source], which says what it [Source.Can] do. [Source.Store] reads it
// with the right prefixes and encryption keys.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/remote"
)

// Config says what to open. With neither File nor Etcd.Endpoints, the node's own settings are discovered.
type Config struct {
	// File is a snapshot in any wrapping, a data folder, a kine database, an archive's place, or "-" for Unpack.Stdin. If it is set, Etcd is ignored.
	File   string
	Unpack unpack.Options
	Etcd   etcdstore.Config
	// HostRoot is where the node's "/" is mounted, if that is not "/".
	HostRoot string
	// Remote, if not nil, leads to the node that is discovered, in place of this machine. The caller closes it.
	Remote *remote.Cluster

	// From says where the past is kept: backups, folders or buckets of them, archives, and members' data folders.
	From []string
	// OwnPast are the folders with this tool's snapshots and archives. They join the past that is found on a control-plane node.
	OwnPast []string

	// Prefixes and EncryptionConfigs replace those that are detected or discovered.
	Prefixes, EncryptionConfigs []string
	// Beside is another open source of the same cluster, whose prefixes and encryption keys are used for this one too. Close it last.
	Beside *Source

	// NeedLive refuses a file, even one that was discovered, with a [*NotLiveError].
	NeedLive bool
	// OrPastAlone falls back to reading just the past, from From or the node's folders, if discovery finds no etcd that answers.
	OrPastAlone bool
	// Restores is for a caller that writes what it reads to a cluster. A redacted snapshot then fails with [etcdstore.ErrRedacted].
	Restores bool
	// WillVerify starts on a file's checksum while it is being read. [Source.Verify] gives the result.
	WillVerify bool
	// AllHistory is for a caller that reads all of history. If live etcd has a long one, a temporary snapshot is read instead.
	AllHistory bool

	Observer Observer
}

// Observer hears what a person should know, as it happens. Any of its functions may be nil.
type Observer struct {
	// Discovered is called before the node's settings are used, so that a failure can be understood.
	Discovered func(*discover.Node)
	// Step names work that may take a while.
	Step func(label string)
	// Progress is Step for work that can tell how far it has got.
	Progress      func(label string) func(done, total int64)
	Note, Warning func(text string)
}

func tell(listener func(string), format string, args ...any) {
	if listener != nil {
		listener(fmt.Sprintf(format, args...))
	}
}

// Abilities are what an open source can do.
type Abilities struct {
	// Live means that the data is a running etcd's, so that it may change or be compacted while it is read.
	Live bool
	// Writable means that [Source.Live] reaches an etcd with quorum.
	Writable bool
	// EtcdFile means that [Source.File] has a Path which etcd can load. For kine's SQLite, see [Source.EtcdFile].
	EtcdFile bool
	// Checksum means that [Source.Verify] has a checksum to check.
	Checksum bool
}

// Source is an open cluster.
type Source struct {
	// Data is the keys and their history.
	Data etcdstore.Source
	// Live is the connection, or nil for a file.
	Live *etcdstore.Live
	// File is the database that Data reads, or nil if that is live etcd itself, or an archive.
	File *etcdstore.File
	// Node is nil unless the source was discovered.
	Node *discover.Node

	config     Config
	machine    *remote.Machine
	decoding   *decoding
	past       *past.Past
	notesGiven notesGiven
	opened     []io.Closer
}

// NotLiveError means that live etcd was needed, and the source is a file.
type NotLiveError struct {
	File string
	// Distribution is set if the file was discovered.
	Distribution string
}

func (e *NotLiveError) Error() string {
	if e.Distribution != "" {
		return fmt.Sprintf("this needs kine running, and its socket is missing: start %s", e.Distribution)
	}
	return fmt.Sprintf("this needs live etcd, and %s is a file", e.File)
}

// Open opens what config names.
func Open(ctx context.Context, config Config) (*Source, error) {
	s := &Source{config: config}
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Source) open(ctx context.Context) error {
	err := s.openData(ctx)
	// The past can be looked at with etcd down, or on another machine.
	named := s.config.File != "" || len(s.config.Etcd.Endpoints) > 0
	if err == nil || named || s.config.NeedLive || !s.config.OrPastAlone || !s.HasPast() || ctx.Err() != nil {
		return err
	}
	if s.Node != nil && s.Live == nil {
		if len(s.config.From) == 0 && len(s.foundOnNode(ctx)) == 0 && len(s.config.ownPast()) == 0 {
			return err
		}
		tell(s.config.Observer.Warning, "%v; only the past is read", err)
	} else if !errors.Is(err, discover.ErrNotFound) || s.machine != nil {
		return err
	}
	return s.openPastAlone(ctx)
}

func (s *Source) openData(ctx context.Context) (err error) {
	path, etcd, distribution := s.config.File, s.config.Etcd, ""
	if path == "" && len(etcd.Endpoints) == 0 {
		if s.Node, err = s.discover(ctx); err != nil {
			return err
		}
		path, distribution = s.Node.Database, s.Node.Distribution
		etcd.Endpoints, etcd.CACert, etcd.Cert, etcd.Key = s.Node.Endpoints, s.Node.CACert, s.Node.Cert, s.Node.Key
		if etcd.Local = discover.FindMember(s.host(), s.Node); s.machine != nil {
			etcd.Via = s.machine
		}
	}
	s.decoding = s.newDecoding()
	etcd.Warn, etcd.KineDatabase = s.config.Observer.Warning, kine.Behind(path)
	// kine has both a socket and a file. The socket is tried first, except for reading all of history, which
	// costs less from the file. The file is also the fallback, as it can be read whatever state kine is in.
	if path != "" && s.Node != nil && len(etcd.Endpoints) > 0 && (s.config.NeedLive || !s.config.AllHistory) {
		err := s.dial(ctx, etcd)
		if err == nil || s.config.NeedLive || ctx.Err() != nil {
			return err
		}
		tell(s.config.Observer.Warning, "%v; %s is read instead", err, path)
	}
	switch {
	case path != "" && s.config.NeedLive:
		return &NotLiveError{File: path, Distribution: distribution}
	case path != "":
		return s.openFile(ctx, path)
	}
	if err := s.dial(ctx, etcd); err != nil || !s.config.AllHistory {
		return err
	}
	if s.Data, err = s.withAllHistory(ctx); err != nil {
		return err
	}
	if copied, ok := s.Data.(liveCopy); ok {
		s.File = copied.File
	}
	return nil
}

// Empty is a source with no keys. Its store has the prefixes and the cipher of config, for values that come from elsewhere.
func Empty(config Config) *Source {
	s := &Source{config: config, Data: etcdstore.FileOf(nil, 0, 0, etcdstore.Status{})}
	s.decoding = s.newDecoding()
	return s
}

// Can says what the source can do.
func (s *Source) Can() Abilities {
	return Abilities{
		Live:     s.Live != nil && s.File == nil,
		Writable: s.Live != nil && !s.Live.NoQuorum(),
		EtcdFile: s.File != nil && s.File.Path() != "",
		Checksum: s.File != nil && s.File.HasChecksum(),
	}
}

// Verify checks the file's checksum, if there is one. It may run while the source is read.
func (s *Source) Verify(ctx context.Context) error {
	if s.File == nil {
		return nil
	}
	return s.File.Verify(ctx)
}

// Close releases all that was opened, and removes temporary copies.
func (s *Source) Close() (err error) {
	for _, closer := range slices.Backward(s.opened) {
		err = errors.Join(err, closer.Close())
	}
	s.opened = nil
	return err
}

func (s *Source) closeLater(closer io.Closer) { s.opened = append(s.opened, closer) }
