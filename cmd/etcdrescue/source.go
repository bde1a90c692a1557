package main

import (
	"errors"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func sourceFlags() []cli.Flag {
	env := func(name string) []string { return []string{"ETCDCTL_" + name} }
	return []cli.Flag{
		&cli.StringFlag{Name: "snapshot", Usage: "read `FILE` instead of live etcd: a snapshot, packed or not, a data folder, k3s's state.db, or - for standard input"},
		&cli.StringSliceFlag{Name: "endpoints", EnvVars: env("ENDPOINTS"), Usage: "etcd's client `URLS`, separated by commas", DefaultText: "found on a control-plane node"},
		&cli.StringFlag{Name: "cacert", EnvVars: env("CACERT"), Usage: "check etcd's certificate against the CA in `FILE`"},
		&cli.StringFlag{Name: "cert", EnvVars: env("CERT"), Usage: "the client certificate `FILE`"},
		&cli.StringFlag{Name: "key", EnvVars: env("KEY"), Usage: "the client certificate's key `FILE`"},
		&cli.BoolFlag{Name: "insecure-skip-tls-verify", EnvVars: env("INSECURE_SKIP_TLS_VERIFY"), Usage: "do not check etcd's certificate"},
		&cli.StringFlag{Name: "user", EnvVars: env("USER"), Usage: "log in as `USER[:PASSWORD]`"},
		&cli.StringFlag{Name: "password", EnvVars: env("PASSWORD"), Usage: "the `PASSWORD` of --user", DefaultText: "asked for"},
		&cli.DurationFlag{Name: "dial-timeout", EnvVars: env("DIAL_TIMEOUT"), Value: etcdstore.DefaultDialTimeout, Usage: "how long to try to connect"},
		&cli.DurationFlag{Name: "command-timeout", EnvVars: env("COMMAND_TIMEOUT"), Value: etcdstore.DefaultCommandTimeout, Usage: "how long to wait for each request"},
		&cli.StringSliceFlag{Name: "prefix", Usage: "the API server's key `PREFIX`; repeat it for OpenShift", DefaultText: "detected"},
		&cli.StringSliceFlag{Name: "encryption-config", Usage: "the API server's encryption configuration `FILE`; repeat it for OpenShift or for old keys"},
		&cli.StringSliceFlag{Name: "identity", Usage: "open an age-encrypted snapshot with the identities in `FILE`"},
		&cli.StringFlag{Name: "unpack-limit", EnvVars: []string{"ETCDRESCUE_UNPACK_LIMIT"}, Value: humanize.IBytes(unpack.DefaultLimit), Usage: "refuse a packed snapshot that holds more than `SIZE`"},
		&cli.StringFlag{Name: "host-root", EnvVars: []string{"ETCDRESCUE_HOST_ROOT"}, Value: "/", Usage: "with no source given, look for the node's files under `FOLDER`"},
	}
}

// sourceState is what a run has worked out about its source, and need not work out or say again.
type sourceState struct {
	// node is nil unless the source was discovered.
	node          *discover.Node
	keyring       *atrest.Keyring
	keyringLoaded bool
	// keyless are the stores that were opened while there was no keyring.
	keyless []*registry.Store
}

func (s *session) sourceState() *sourceState {
	const key = "source"
	state, ok := s.App.Metadata[key].(*sourceState)
	if !ok {
		state = &sourceState{}
		s.App.Metadata[key] = state
	}
	return state
}

// openStore opens the cluster that the flags name, at a revision; 0 means the newest.
func (s *session) openStore(revision int64) (*registry.Store, error) {
	source, err := s.openSource()
	if err != nil {
		return nil, err
	}
	return s.storeOf(source, revision)
}

// openSource opens --snapshot, or else live etcd, or else the SQLite database that this node has in its place.
func (s *session) openSource() (etcdstore.Source, error) {
	if s.IsSet("snapshot") {
		return s.openFile(s.String("snapshot"))
	}
	if len(s.givenEndpoints()) == 0 {
		if node, err := s.discoverNode(); err != nil {
			return nil, err
		} else if node.Database != "" {
			return s.openFile(node.Database)
		}
	}
	return s.dial()
}

// storeOf reads source with the prefixes and the encryption configuration that the flags name, or else that were discovered.
func (s *session) storeOf(source etcdstore.Source, revision int64) (*registry.Store, error) {
	keyring, err := s.keyring()
	if err != nil {
		return nil, err
	}
	options := registry.Options{Prefixes: s.StringSlice("prefix"), Revision: revision}
	store, err := registry.Open(s.ctx, source, options)
	// Detection comes first, as it also finds the prefixes of other API servers on the same etcd.
	if node := s.sourceState().node; node != nil && len(node.Prefixes) > 0 && len(options.Prefixes) == 0 {
		_, isLive := source.(*etcdstore.Live)
		if errors.Is(err, registry.ErrSeveralClusters) || (err == nil && isLive && !usesPrefix(store, node.Prefixes[0])) {
			options.Prefixes = node.Prefixes
			store, err = registry.Open(s.ctx, source, options)
		}
	}
	if err != nil {
		return nil, err
	}
	// In `diff old.db live`, the keys are discovered only after the file was opened.
	state := s.sourceState()
	if state.keyless = append(state.keyless, store); keyring != nil {
		for _, waiting := range state.keyless {
			waiting.Cipher = keyring.For(waiting)
		}
		state.keyless = nil
	}
	return store, nil
}

func usesPrefix(store *registry.Store, prefix string) bool {
	return store.Layout.Prefixes()[0] == registry.NewLayout(prefix).Prefixes()[0]
}

// keyring is nil if there is no encryption configuration.
func (s *session) keyring() (*atrest.Keyring, error) {
	state, paths := s.sourceState(), s.StringSlice("encryption-config")
	discovered := len(paths) == 0 && state.node != nil && state.node.EncryptionConfig != ""
	if discovered {
		paths = []string{state.node.EncryptionConfig}
	}
	if state.keyringLoaded || len(paths) == 0 {
		return state.keyring, nil
	}
	keyring, err := atrest.Load(paths...)
	switch {
	case err != nil && !discovered:
		return nil, err
	case err != nil:
		// A lost or broken file may be the very incident.
		s.sayf("warning: %v; encrypted values stay locked", err)
	default:
		s.closeLater(keyring)
		for _, warning := range keyring.Warnings() {
			s.sayf("warning: %s", warning)
		}
	}
	state.keyring, state.keyringLoaded = keyring, true
	return keyring, nil
}

// invocation is how to run this tool again on the same live cluster. It repeats the flags
// that the environment will not supply, and never a password.
func (s *session) invocation() string {
	words := []string{"etcdrescue"}
	for _, flag := range s.App.Flags {
		name := flag.Names()[0]
		if !s.onCommandLine(name) || name == "snapshot" || name == "password" {
			continue
		}
		values := []string{s.String(name)}
		if _, repeats := flag.(*cli.StringSliceFlag); repeats {
			values = s.StringSlice(name)
		}
		for _, value := range values {
			if name == "user" {
				value, _, _ = strings.Cut(value, ":")
			}
			words = append(words, "--"+name+"="+value)
		}
	}
	return shell.Join(words...)
}

// onCommandLine tells a global flag from its environment variable, which IsSet does not.
func (s *session) onCommandLine(name string) bool {
	given, _ := s.App.Metadata[orderedArgsKey].([]string)
	for _, word := range given {
		if !looksLikeFlag(word) {
			break
		}
		if flag, _, _ := strings.Cut(word, "="); flag == "--"+name {
			return true
		}
	}
	return false
}
