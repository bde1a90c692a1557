package main

import (
	"fmt"
	"math"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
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

// withCommonFlags adds the flags that apply to every source, and an observer that prints progress and warnings.
func (s *session) withCommonFlags(config source.Config) source.Config {
	config.Prefixes, config.EncryptionConfigs, config.HostRoot = s.StringSlice("prefix"), s.StringSlice("encryption-config"), s.String("host-root")
	config.Observer = source.Observer{
		Discovered: s.sayDiscovered,
		Step:       func(label string) { s.busy(label) },
		Note:       func(text string) { s.sayf("note: %s", text) },
		Warning:    func(text string) { s.sayf("warning: %s", text) },
	}
	return config
}

// etcdConfig reads etcdctl's flags, and asks for a password that is missing. With no endpoints, they will be discovered.
func (s *session) etcdConfig(endpoints []string) (config etcdstore.Config, err error) {
	config = etcdstore.Config{
		Endpoints: endpoints,
		CACert:    s.String("cacert"), Cert: s.String("cert"), Key: s.String("key"), InsecureSkipTLSVerify: s.Bool("insecure-skip-tls-verify"),
		User: s.String("user"), Password: s.String("password"),
		DialTimeout: s.Duration("dial-timeout"), CommandTimeout: s.Duration("command-timeout"),
	}
	// An empty shell variable must not fall back to discovery, which would send a rehearsal to this node's real etcd.
	if len(endpoints) == 0 && s.onCommandLine("endpoints") {
		return config, withHint(usagef("--endpoints is empty"), giveSourceHint)
	}
	if len(endpoints) == 0 || config.User == "" || config.Password != "" {
		return config, nil
	}
	var found bool
	if config.User, config.Password, found = strings.Cut(config.User, ":"); !found {
		config.Password, err = s.askPassword(config.User)
	}
	return config, err
}

// checkPath refuses an empty path, and "-" when standard input is a terminal.
func checkPath(path string) error {
	switch {
	case path == "":
		return usagef("the snapshot's path is empty")
	case path == "-" && isTerminal(os.Stdin):
		return usagef("- stands for standard input, which is a terminal: pipe the snapshot in")
	}
	return nil
}

func (s *session) unpackOptions() (unpack.Options, error) {
	limit, err := humanize.ParseBytes(s.String("unpack-limit"))
	if err != nil || limit == 0 || limit > math.MaxInt64 {
		return unpack.Options{}, usagef("--unpack-limit takes a size such as 32GiB, not %q", s.String("unpack-limit"))
	}
	options := unpack.Options{Limit: int64(limit), Stdin: os.Stdin}
	for _, name := range s.StringSlice("identity") {
		identities, err := readAgeIdentities(name)
		if err != nil {
			return options, err
		}
		options.Identities = append(options.Identities, identities...)
	}
	return options, nil
}

func readAgeIdentities(path string) ([]age.Identity, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading --identity: %w", err)
	}
	defer func() { _ = file.Close() }()
	identities, err := age.ParseIdentities(file)
	if err != nil {
		// age's own error is dropped, as it may quote a line of the file, and so a private key.
		return nil, withHint(fmt.Errorf("%s is not a file of age identities, as age-keygen writes", path),
			"for a passphrase, an SSH key or a plugin, pipe the snapshot through `age --decrypt` and give - as the file")
	}
	return identities, nil
}

// sayDiscovered prints the settings as the flags that would give them. It leaves out those that a flag overrides.
func (s *session) sayDiscovered(node *discover.Node) {
	s.sayf("Found %s in %s:", node.Distribution, node.Evidence)
	say := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" && !s.onCommandLine(flag) {
				s.say([]string{"  --" + flag + " " + value})
			}
		}
	}
	if len(node.Endpoints) == 0 {
		say("snapshot", node.Database)
	}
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
