package main

import (
	"errors"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/shell"
)

func sourceFlags() []cli.Flag {
	env := func(name string) []string { return []string{"ETCDCTL_" + name} }
	return []cli.Flag{
		&cli.StringFlag{Name: "snapshot", Usage: "read the snapshot `FILE` instead of live etcd"},
		&cli.StringSliceFlag{Name: "endpoints", EnvVars: env("ENDPOINTS"), Usage: "etcd's client `URLS`, separated by commas"},
		&cli.StringFlag{Name: "cacert", EnvVars: env("CACERT"), Usage: "check etcd's certificate against the CA in `FILE`"},
		&cli.StringFlag{Name: "cert", EnvVars: env("CERT"), Usage: "the client certificate `FILE`"},
		&cli.StringFlag{Name: "key", EnvVars: env("KEY"), Usage: "the client certificate's key `FILE`"},
		&cli.BoolFlag{Name: "insecure-skip-tls-verify", EnvVars: env("INSECURE_SKIP_TLS_VERIFY"), Usage: "do not check etcd's certificate"},
		&cli.StringFlag{Name: "user", EnvVars: env("USER"), Usage: "log in as `USER[:PASSWORD]`"},
		&cli.StringFlag{Name: "password", EnvVars: env("PASSWORD"), Usage: "the `PASSWORD` of --user", DefaultText: "asked for"},
		&cli.DurationFlag{Name: "dial-timeout", EnvVars: env("DIAL_TIMEOUT"), Value: etcdstore.DefaultDialTimeout, Usage: "how long to try to connect"},
		&cli.DurationFlag{Name: "command-timeout", EnvVars: env("COMMAND_TIMEOUT"), Value: etcdstore.DefaultCommandTimeout, Usage: "how long to wait for each request"},
		&cli.StringSliceFlag{Name: "prefix", Usage: "the API server's key `PREFIX`; repeat it for OpenShift", DefaultText: "detected"},
	}
}

// openStore opens the cluster that the flags name, at a revision; 0 means the newest.
func (s *session) openStore(revision int64) (*registry.Store, error) {
	source, err := s.openSource()
	if err != nil {
		return nil, err
	}
	return s.storeOf(source, revision)
}

// openSource opens --snapshot, or else live etcd.
func (s *session) openSource() (etcdstore.Source, error) {
	if s.IsSet("snapshot") {
		return s.openFile(s.String("snapshot"))
	}
	return s.dial()
}

// storeOf reads source with the prefixes and the encryption configuration that the flags name.
func (s *session) storeOf(source etcdstore.Source, revision int64) (*registry.Store, error) {
	return registry.Open(s.ctx, source, registry.Options{Prefixes: s.StringSlice("prefix"), Revision: revision})
}

// openFile opens a snapshot. It leaves the checksum to the caller.
func (s *session) openFile(path string) (*etcdstore.File, error) {
	if path == "" {
		return nil, usagef("the snapshot's path is empty")
	}
	s.busy("reading " + path)
	file, err := etcdstore.OpenFile(s.ctx, path)
	if err != nil {
		return nil, err
	}
	s.closeLater(file)
	return file, nil
}

// openVerifiedFile is openFile for a snapshot whose content will be trusted.
func (s *session) openVerifiedFile(path string) (*etcdstore.File, error) {
	file, err := s.openFile(path)
	if err != nil {
		return nil, err
	}
	return file, file.Verify(s.ctx)
}

func fileHint(err error) string {
	switch {
	case errors.Is(err, etcdstore.ErrInUse):
		return "read that member with --endpoints, or take a copy with `etcdrescue snapshot save`"
	case errors.Is(err, etcdstore.ErrDamaged), errors.Is(err, etcdstore.ErrTruncated), errors.Is(err, etcdstore.ErrChecksum):
		return "use another copy, or recover what is intact with `etcdrescue snapshot salvage FILE NEW`"
	}
	return ""
}

// dial connects to live etcd.
func (s *session) dial() (*etcdstore.Live, error) {
	config, err := s.etcdConfig()
	if err != nil {
		return nil, err
	}
	live, err := etcdstore.Dial(s.ctx, config)
	if err != nil {
		return nil, err
	}
	s.closeLater(live)
	for _, err := range live.Unreachable() {
		s.sayf("warning: %v", err)
	}
	return live, nil
}

func (s *session) etcdConfig() (etcdstore.Config, error) {
	config := etcdstore.Config{
		CACert: s.String("cacert"), Cert: s.String("cert"), Key: s.String("key"), InsecureSkipTLSVerify: s.Bool("insecure-skip-tls-verify"),
		User: s.String("user"), Password: s.String("password"),
		DialTimeout: s.Duration("dial-timeout"), CommandTimeout: s.Duration("command-timeout"),
	}
	config.Endpoints = strings.Fields(strings.ReplaceAll(strings.Join(s.StringSlice("endpoints"), " "), ",", " "))
	if len(config.Endpoints) == 0 {
		return config, withHint(usagef("no source was given"), "give --endpoints URL for live etcd, or --snapshot FILE")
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
