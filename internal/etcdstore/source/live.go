package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
)

var (
	// ErrDiscovery wraps every failure to find the node's settings.
	ErrDiscovery = errors.New("looking for this node's etcd")
	// ErrTemporarySnapshot wraps a failure to copy a long history.
	ErrTemporarySnapshot = errors.New("taking a temporary snapshot")
)

// StrayCredentialError means that a credential was given without endpoints. It is never sent to an endpoint that was discovered.
type StrayCredentialError struct {
	// Setting is the name of etcdctl's flag, such as "cacert".
	Setting string
}

func (e *StrayCredentialError) Error() string {
	return e.Setting + " was given without endpoints, and is never used with endpoints that were discovered"
}

func (c Config) hostRoot() string { return cmp.Or(c.HostRoot, "/") }

func (s *Source) discover(ctx context.Context) (*discover.Node, error) {
	c := s.config
	for _, credential := range []struct {
		setting string
		given   bool
	}{
		{"cacert", c.Etcd.CACert != ""}, {"cert", c.Etcd.Cert != ""}, {"key", c.Etcd.Key != ""},
		{"user", c.Etcd.User != ""}, {"password", c.Etcd.Password != ""}, {"insecure-skip-tls-verify", c.Etcd.InsecureSkipTLSVerify},
	} {
		if credential.given {
			return nil, &StrayCredentialError{credential.setting}
		}
	}
	if err := s.enter(ctx); err != nil {
		return nil, err
	}
	node, err := discover.Find(s.host())
	switch {
	case s.machine != nil && errors.Is(err, discover.ErrNotFound):
		return nil, fmt.Errorf("the node %s has the settings of no control plane that is known; if another has, name it with --node", s.machine.Name())
	case errors.Is(err, discover.ErrNotFound), errors.Is(err, discover.ErrAmbiguous):
		return nil, fmt.Errorf("no source was given, and %w", err)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDiscovery, err)
	case s.machine != nil:
		if err := s.machine.CheckReaches(node); err != nil {
			return nil, err
		}
	}
	if c.Observer.Discovered != nil {
		c.Observer.Discovered(node)
	}
	return node, nil
}

func (s *Source) dial(ctx context.Context, config etcdstore.Config) error {
	tell(s.config.Observer.Step, "reading from etcd")
	live, err := etcdstore.Dial(ctx, config)
	if err != nil {
		return err
	}
	s.closeLater(live)
	s.Data, s.Live = live, live
	for _, err := range live.Unreachable() {
		tell(s.config.Observer.Warning, "%v", err)
	}
	if live.NoQuorum() {
		tell(s.config.Observer.Warning, "etcd has no quorum, so this is one member's data and may be stale")
	}
	return nil
}

// withAllHistory is live etcd or, if its history is too long for a watch, a temporary snapshot, which costs etcd next to nothing.
func (s *Source) withAllHistory(ctx context.Context) (etcdstore.Source, error) {
	oldest, err := s.Live.Oldest(ctx)
	if err != nil {
		return nil, err
	}
	// The history is measured to the newest revision, as a watch costs etcd just as much if its reader stops at an older one.
	newest, err := s.Live.View(ctx, 0)
	// A snapshot of kine has no history.
	if err != nil || s.Live.IsKine() || newest.Revision()-oldest <= etcdstore.MaxWatchRevisions {
		return s.Live, err
	}
	tell(s.config.Observer.Note, "etcd has %d revisions of history, so they are read from a temporary snapshot", newest.Revision()-oldest)
	tell(s.config.Observer.Step, "taking a temporary snapshot")
	file, closer, err := unpack.TemporarySnapshot(ctx, s.Live, math.MaxInt64)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrTemporarySnapshot, err)
	}
	s.closeLater(closer)
	return liveCopy{file, s.Live}, nil
}

// liveCopy is a temporary snapshot that reports the status of the etcd that it was taken from, and so counts as current.
type liveCopy struct {
	*etcdstore.File
	live *etcdstore.Live
}

func (c liveCopy) Status(ctx context.Context) (etcdstore.Status, error) { return c.live.Status(ctx) }

// CopiedDatabase is where [past.Past.Rebuild] finds etcd's users, roles and leases.
func (c liveCopy) CopiedDatabase() *etcdstore.File { return c.File }
