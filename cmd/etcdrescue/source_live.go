package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/discover"
)

const (
	giveSourceHint = "give --endpoints URL for live etcd, or --snapshot FILE"
	kineHint       = "every look command reads kine's SQLite file, even while it is in use: --snapshot /var/lib/rancher/k3s/server/db/state.db; make changes with kubectl"
)

// dial connects to live etcd.
func (s *session) dial() (*etcdstore.Live, error) {
	config, err := s.etcdConfig()
	if err != nil {
		return nil, err
	}
	s.busy("reading from etcd")
	live, err := etcdstore.Dial(s.ctx, config)
	if err != nil {
		return nil, err
	}
	s.closeLater(live)
	for _, err := range live.Unreachable() {
		s.sayf("warning: %v", err)
	}
	if live.NoQuorum() {
		s.sayf("warning: etcd has no quorum, so this is one member's data and may be stale")
	}
	return live, nil
}

func (s *session) givenEndpoints() []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(s.StringSlice("endpoints"), " "), ",", " "))
}

func (s *session) etcdConfig() (etcdstore.Config, error) {
	config := etcdstore.Config{
		Endpoints: s.givenEndpoints(),
		CACert:    s.String("cacert"), Cert: s.String("cert"), Key: s.String("key"), InsecureSkipTLSVerify: s.Bool("insecure-skip-tls-verify"),
		User: s.String("user"), Password: s.String("password"),
		DialTimeout: s.Duration("dial-timeout"), CommandTimeout: s.Duration("command-timeout"),
	}
	if len(config.Endpoints) == 0 {
		node, err := s.discoverNode()
		if err != nil {
			return config, err
		}
		if node.Database != "" {
			return config, withHint(fmt.Errorf("this needs live etcd, and %s keeps its data in SQLite behind kine", node.Distribution),
				"the look commands read %s as it is; make changes with kubectl", node.Database)
		}
		config.Endpoints, config.CACert, config.Cert, config.Key = node.Endpoints, node.CACert, node.Cert, node.Key
	}
	if config.User == "" || config.Password != "" {
		return config, nil
	}
	var found bool
	var err error
	if config.User, config.Password, found = strings.Cut(config.User, ":"); !found {
		config.Password, err = s.askPassword(config.User)
	}
	return config, err
}

// discoverNode finds this node's settings and says what they are, once.
func (s *session) discoverNode() (*discover.Node, error) {
	state := s.sourceState()
	if state.node != nil {
		return state.node, nil
	}
	// An empty shell variable must not turn a rehearsal into the real thing.
	if s.onCommandLine("endpoints") {
		return nil, withHint(usagef("--endpoints is empty"), giveSourceHint)
	}
	for _, name := range []string{"cacert", "cert", "key", "user", "password", "insecure-skip-tls-verify"} {
		if value := s.String(name); value != "" && value != "false" {
			variable := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
			return nil, withHint(usagef("--%s or %s was given without --endpoints, and is never used with endpoints that were discovered", name, variable),
				"add --endpoints URL, or leave it out to use this node's own settings")
		}
	}
	node, err := discover.Find(s.String("host-root"))
	switch {
	case errors.Is(err, discover.ErrNotFound):
		return nil, withHint(usagef("no source was given, and %w", err), giveSourceHint)
	case errors.Is(err, discover.ErrAmbiguous):
		return nil, withHint(usagef("no source was given, and %w", err), "name the one you mean with --endpoints, --cacert, --cert and --key")
	case errors.Is(err, fs.ErrPermission):
		return nil, withHint(fmt.Errorf("looking for this node's etcd: %w", err), "run as root, or "+giveSourceHint)
	case err != nil:
		return nil, withHint(fmt.Errorf("looking for this node's etcd: %w", err), giveSourceHint)
	}
	state.node = node
	s.sayDiscovered(node)
	return node, nil
}

// sayDiscovered prints the settings as the flags that would give them. It leaves out those that a flag overrides.
func (s *session) sayDiscovered(node *discover.Node) {
	s.sayf("Found %s in %s:", node.Distribution, node.Evidence)
	say := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" && !s.onCommandLine(flag) {
				s.sayf("  --%s %s", flag, value)
			}
		}
	}
	say("snapshot", node.Database)
	say("endpoints", strings.Join(node.Endpoints, ","))
	say("cacert", node.CACert)
	say("cert", node.Cert)
	say("key", node.Key)
	say("prefix", node.Prefixes...)
	say("encryption-config", node.EncryptionConfig)
	for _, other := range node.Elsewhere {
		s.sayf("note: %s are kept in another etcd, at %s, and are not read", other.Resource, strings.Join(other.Endpoints, ","))
	}
}
