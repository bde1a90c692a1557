package main

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
)

// openSource opens the source that the flags name: --snapshot, or --endpoints, or else this node's own.
// config holds what the command needs of it.
func (s *session) openSource(config source.Config) (_ *source.Source, err error) {
	if config.From, err = s.pastPaths(); err != nil {
		return nil, err
	}
	// For restore, --from is where the objects come from, so it cannot also stand in for the cluster that they go to.
	config.OrPastAlone = config.OrPastAlone || (len(config.From) > 0 && s.Command.Name != "restore")
	if dir, err := s.stateDir(); err == nil {
		config.OwnBackups = filepath.Join(dir, "operations")
	}
	if s.IsSet("snapshot") && !config.NeedLive {
		s.cluster, err = s.openPath(s.String("snapshot"), config)
	} else {
		s.cluster, err = s.openEndpoints(splitAtCommas(s.StringSlice("endpoints")), config)
	}
	return s.cluster, err
}

func (s *session) openEndpoints(endpoints []string, config source.Config) (_ *source.Source, err error) {
	if config.Etcd, err = s.etcdConfig(endpoints); err != nil {
		return nil, err
	}
	return s.open(config)
}

// open opens a source until the command ends.
func (s *session) open(config source.Config) (_ *source.Source, err error) {
	if config.Unpack, err = s.unpackOptions(); err != nil {
		return nil, err
	}
	opened, err := source.Open(s.ctx, s.withCommonFlags(config))
	if err != nil {
		return nil, asUsageError(err)
	}
	s.closeLater(opened)
	return opened, nil
}

// checkFilesUnchanged fails a look command if a file that it read was overwritten meanwhile. Each read checks its file too,
// but a value is printed some time after it was read. Other commands skip this check: they copy what they read,
// and must not report a failure once they have written.
func (s *session) checkFilesUnchanged() error {
	for _, closer := range s.opened {
		if opened, ok := closer.(*source.Source); ok && opened.File != nil && s.Command.Category == groupLook {
			if err := opened.File.CheckUnchanged(); err != nil {
				return err
			}
		}
	}
	return nil
}

// openStore is openSource at its newest revision.
func (s *session) openStore(config source.Config) (*registry.Store, error) {
	opened, err := s.openSource(config)
	if err != nil {
		return nil, err
	}
	return opened.Store(s.ctx, 0)
}

// openLive is for a command that needs the connection to live etcd, and not its keys.
func (s *session) openLive() (*etcdstore.Live, error) {
	opened, err := s.openSource(source.Config{NeedLive: true})
	if err != nil {
		return nil, err
	}
	return opened.Live, nil
}

// emptyStore has the flags' prefixes and cipher, for values that come from no source.
func (s *session) emptyStore() (*registry.Store, error) {
	empty := source.Empty(s.withCommonFlags(source.Config{}))
	s.closeLater(empty)
	return empty.Store(s.ctx, 0)
}

// asUsageError gives the exit code of wrong usage to a source that the command line did not name well enough.
func asUsageError(err error) error {
	if stray, ok := errors.AsType[*source.StrayCredentialError](err); ok {
		variable := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(stray.Setting, "-", "_"))
		return withHint(usagef("--%s or %s was given without --endpoints, and is never used with endpoints that were discovered", stray.Setting, variable),
			"add --endpoints URL, or leave it out to use this node's own settings")
	}
	if errors.Is(err, discover.ErrNotFound) || errors.Is(err, discover.ErrAmbiguous) {
		return usagef("%w", err)
	}
	return err
}
