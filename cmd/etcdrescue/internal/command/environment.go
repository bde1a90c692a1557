package command

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
)

// environment is what every command runs in. It opens sources as the global flags say, and closes them when the command ends.
type environment struct {
	global *globalOptions
	out    *terminal.Terminal
	opened []io.Closer
}

func (env *environment) closeLater(closer io.Closer) { env.opened = append(env.opened, closer) }

// closerFunc is something to do when the command ends.
type closerFunc func() error

func (f closerFunc) Close() error { return f() }

func (env *environment) close() {
	for _, closer := range slices.Backward(env.opened) {
		if err := closer.Close(); err != nil {
			env.out.Warn(err.Error())
		}
	}
}

func (env *environment) checkFilesUnchanged() error {
	for _, closer := range env.opened {
		if opened, ok := closer.(*source.Source); ok && opened.File != nil {
			if err := opened.File.CheckUnchanged(); err != nil {
				return err
			}
		}
	}
	return nil
}

// openCluster opens the source that the flags name: --snapshot, or --endpoints, or else this node's own.
// config holds what the command needs of it.
func (env *environment) openCluster(ctx context.Context, config source.Config) (*source.Source, error) {
	if env.global.snapshot != nil && !config.NeedLive {
		return env.openPath(ctx, *env.global.snapshot, config)
	}
	config, err := env.clusterConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	return env.openConfigured(ctx, config)
}

// clusterConfig says how to open live etcd.
func (env *environment) clusterConfig(ctx context.Context, config source.Config) (_ source.Config, err error) {
	if state, err := env.global.state(); err == nil {
		config.OwnPast = append(record.Folders(state.Dir), filepath.Join(state.Dir, "operations"))
	}
	config.Remote = env.global.kube.cluster
	endpoints := splitAtCommas(env.global.endpoints)
	// An empty shell variable must not fall back to discovery, which would send a rehearsal to this node's real etcd.
	if len(endpoints) == 0 && env.global.wasTyped("endpoints") {
		return config, exit.WithHint(exit.Usagef("--endpoints is empty"), exit.GiveSourceHint)
	}
	if config.Etcd, err = env.etcdAt(ctx, endpoints); err != nil {
		return config, err
	}
	return env.withGlobalFlags(config)
}

func (env *environment) openEndpoints(ctx context.Context, endpoints []string, config source.Config) (_ *source.Source, err error) {
	if config.Etcd, err = env.etcdAt(ctx, endpoints); err != nil {
		return nil, err
	}
	return env.open(ctx, config)
}

// etcdAt asks for a password that is missing. With no endpoints, they are discovered.
func (env *environment) etcdAt(ctx context.Context, endpoints []string) (etcd etcdstore.Config, err error) {
	etcd = env.global.etcd
	etcd.Endpoints = endpoints
	if len(endpoints) > 0 && etcd.User != "" && etcd.Password == "" {
		etcd.User, etcd.Password, err = login(ctx, env.out, etcd.User)
	}
	return etcd, err
}

// login reads USER[:PASSWORD].
func login(ctx context.Context, out *terminal.Terminal, given string) (user, password string, err error) {
	user, password, found := strings.Cut(given, ":")
	if found {
		return user, password, nil
	}
	if !terminal.IsTerminal(os.Stdin) {
		return "", "", exit.WithHint(exit.Usagef("user %s needs a password, and there is no terminal to ask on", user), "set ETCDCTL_PASSWORD")
	}
	password, err = out.AskPassword(ctx)
	return user, password, err
}

// openPath opens a snapshot in any wrapping, a data folder or a kine database. It leaves the checksum to the caller.
func (env *environment) openPath(ctx context.Context, path string, config source.Config) (*source.Source, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	config.File = path
	return env.open(ctx, config)
}

// checkPath refuses an empty path, a URL that is no bucket's, and "-" when standard input is a terminal.
func checkPath(path string) error {
	switch {
	case path == "":
		return exit.Usagef("the snapshot's path is empty")
	case path == "-" && terminal.IsTerminal(os.Stdin):
		return exit.Usagef("- stands for standard input, which is a terminal: pipe the snapshot in")
	}
	if err := place.Check(path); err != nil {
		return exit.Usagef("%w", err)
	}
	return nil
}

// openForEtcd opens a backup as a database that etcd can load, which for kine's SQLite is a temporary one.
func (env *environment) openForEtcd(ctx context.Context, path string, verify bool) (*etcdstore.File, error) {
	opened, err := env.openPath(ctx, path, source.Config{WillVerify: verify})
	if err == nil && verify {
		err = opened.Verify(ctx)
	}
	if err != nil {
		return nil, err
	}
	return opened.EtcdFile(ctx)
}

func (env *environment) open(ctx context.Context, config source.Config) (*source.Source, error) {
	config, err := env.withGlobalFlags(config)
	if err != nil {
		return nil, err
	}
	return env.openConfigured(ctx, config)
}

func (env *environment) openConfigured(ctx context.Context, config source.Config) (*source.Source, error) {
	opened, err := source.Open(ctx, config)
	if err != nil {
		return nil, asUsageError(err)
	}
	env.closeLater(opened)
	return opened, nil
}

// emptyStore has the flags' prefixes and cipher, for values that come from no source.
func (env *environment) emptyStore(ctx context.Context) (*registry.Store, error) {
	config, err := env.withGlobalFlags(source.Config{})
	if err != nil {
		return nil, err
	}
	empty := source.Empty(config)
	env.closeLater(empty)
	return empty.Store(ctx, 0)
}

// withGlobalFlags adds the flags that apply to every source, and an observer that prints progress and warnings.
func (env *environment) withGlobalFlags(config source.Config) (_ source.Config, err error) {
	config.Prefixes = env.global.prefixes
	config.EncryptionConfigs = env.global.encryptionConfigs
	config.HostRoot = env.global.hostRoot
	config.Observer = source.Observer{
		Discovered: func(node *discover.Node) { view.Discovered(env.out, node, env.global.wasTyped) },
		Step:       func(label string) { env.out.Busy(label) },
		Progress:   env.out.Busy,
		Note:       env.out.Note,
		Warning:    env.out.Warn,
	}
	config.Unpack, err = env.global.unpackOptions()
	return config, err
}

// asUsageError gives the exit code of wrong usage to a source that the command line did not name well enough.
func asUsageError(err error) error {
	if stray, ok := errors.AsType[*source.StrayCredentialError](err); ok {
		variable := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(stray.Setting, "-", "_"))
		return exit.WithHint(exit.Usagef("--%s or %s was given without --endpoints, and is never used with endpoints that were discovered", stray.Setting, variable),
			"add --endpoints URL, or leave it out to use this node's own settings")
	}
	if errors.Is(err, discover.ErrNotFound) || errors.Is(err, discover.ErrAmbiguous) {
		return exit.Usagef("%w", err)
	}
	return err
}
