package command

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
)

// globalOptions are the flags of every command: where the cluster is, how to read it, and where the state folder is.
type globalOptions struct {
	snapshot  *string
	endpoints []string
	// etcd has etcdctl's other flags.
	etcd                                    etcdstore.Config
	prefixes, encryptionConfigs, identities []string
	recipientsGiven                         []string
	unpackLimit, hostRoot, stateDir         string
	kube                                    kubeconfigOptions
	buckets                                 place.Access
	// typed are those that were on the command line, as opposed to in the environment.
	typed []cmdline.Flag
}

func (g *globalOptions) flags() []cli.Flag {
	env := func(name string) []string { return []string{"ETCDCTL_" + name} }
	return []cli.Flag{
		&cli.StringFlag{
			Name: "snapshot", Action: ifGiven(&g.snapshot),
			Usage: "read `FILE` instead of live etcd: a snapshot, packed or not, a data folder, k3s's state.db, an archive, s3://BUCKET/KEY, or - for standard input",
		},
		&cli.StringSliceFlag{
			Name: "endpoints", EnvVars: env("ENDPOINTS"), Action: into(&g.endpoints),
			Usage: "etcd's client `URLS`, separated by commas", DefaultText: "found on a control-plane node",
		},
		&cli.StringFlag{Name: "cacert", EnvVars: env("CACERT"), Destination: &g.etcd.CACert, Usage: "check etcd's certificate against the CA in `FILE`"},
		&cli.StringFlag{Name: "cert", EnvVars: env("CERT"), Destination: &g.etcd.Cert, Usage: "the client certificate `FILE`"},
		&cli.StringFlag{Name: "key", EnvVars: env("KEY"), Destination: &g.etcd.Key, Usage: "the client certificate's key `FILE`"},
		&cli.BoolFlag{
			Name: "insecure-skip-tls-verify", EnvVars: env("INSECURE_SKIP_TLS_VERIFY"), Destination: &g.etcd.InsecureSkipTLSVerify,
			Usage: "do not check etcd's certificate",
		},
		&cli.StringFlag{Name: "user", EnvVars: env("USER"), Destination: &g.etcd.User, Usage: "log in as `USER[:PASSWORD]`"},
		&cli.StringFlag{Name: "password", EnvVars: env("PASSWORD"), Destination: &g.etcd.Password, Usage: "the `PASSWORD` of --user", DefaultText: "asked for"},
		&cli.DurationFlag{
			Name: "dial-timeout", EnvVars: env("DIAL_TIMEOUT"), Value: etcdstore.DefaultDialTimeout, Destination: &g.etcd.DialTimeout,
			Usage: "how long to try to connect",
		},
		&cli.DurationFlag{
			Name: "command-timeout", EnvVars: env("COMMAND_TIMEOUT"), Value: etcdstore.DefaultCommandTimeout, Destination: &g.etcd.CommandTimeout,
			Usage: "how long to wait for each request",
		},
		&cli.StringSliceFlag{Name: "prefix", Action: into(&g.prefixes), Usage: "the API server's key `PREFIX`; repeat it for OpenShift", DefaultText: "detected"},
		&cli.StringSliceFlag{
			Name: "encryption-config", Action: into(&g.encryptionConfigs),
			Usage: "the API server's encryption configuration `FILE`; repeat it for OpenShift or for old keys",
		},
		&cli.StringSliceFlag{Name: "identity", Action: into(&g.identities), Usage: "open what is sealed or encrypted with age, with the identities in `FILE`"},
		&cli.StringSliceFlag{
			Name: "recipient", EnvVars: []string{"ETCDRESCUE_RECIPIENT"}, Action: into(&g.recipientsGiven),
			Usage: "seal every copy of the database to age's public `KEY`, or to those in a file; repeat it for each",
		},
		&cli.BoolFlag{
			Name: "s3-instance-role", EnvVars: []string{"ETCDRESCUE_S3_INSTANCE_ROLE"}, Destination: &g.buckets.InstanceRole,
			Usage: "ask the machine's metadata service for S3 credentials, if the AWS_* variables and files have none",
		},
		&cli.StringFlag{
			Name: "unpack-limit", EnvVars: []string{"ETCDRESCUE_UNPACK_LIMIT"}, Value: humanize.IBytes(unpack.DefaultLimit), Destination: &g.unpackLimit,
			Usage: "refuse a packed snapshot that holds more than `SIZE`",
		},
		&cli.StringFlag{
			Name: "host-root", EnvVars: []string{"ETCDRESCUE_HOST_ROOT"}, Value: "/", Destination: &g.hostRoot, Action: g.notTypedEmpty("host-root"),
			Usage: "with no source given, look for the node's files under `FOLDER`",
		},
		&cli.StringFlag{
			Name: "state-dir", EnvVars: []string{"ETCDRESCUE_STATE_DIR"}, Destination: &g.stateDir, Action: g.notTypedEmpty("state-dir"),
			Usage: "keep backups and the audit log in `FOLDER`", DefaultText: "/var/lib/etcdrescue for root, else $XDG_STATE_HOME/etcdrescue",
		},
	}
}

// notTypedEmpty keeps an unset shell variable from sending a rehearsal to the real folder. An empty environment variable is one that is unset.
func (g *globalOptions) notTypedEmpty(name string) func(*cli.Context, string) error {
	return func(c *cli.Context, value string) error {
		if !g.wasTyped(name) {
			return nil
		}
		return notEmpty("folder", "--"+name)(c, value)
	}
}

func (g *globalOptions) wasTyped(name string) bool {
	return slices.ContainsFunc(g.typed, func(flag cmdline.Flag) bool { return flag.Name == name })
}

// snapshotPath is empty if there is no --snapshot.
func (g *globalOptions) snapshotPath() string {
	if g.snapshot == nil {
		return ""
	}
	return *g.snapshot
}

// invocation repeats the flags that the environment will not supply, and never a password.
func (g *globalOptions) invocation() view.Invocation {
	words := g.kube.words()
	for _, flag := range g.typed {
		switch flag.Name {
		case "snapshot", "password":
			continue
		case "user":
			flag.Value, _, _ = strings.Cut(flag.Value, ":")
		}
		words = append(words, "--"+flag.Name+"="+flag.Value)
	}
	tool := shell.Join(words...)
	if g.snapshot == nil {
		return view.Invocation{Tool: tool, Look: tool}
	}
	return view.Invocation{Tool: tool, Look: tool + " " + shell.Quote("--snapshot="+*g.snapshot)}
}

func (g *globalOptions) unpackOptions() (unpack.Options, error) {
	limit, err := humanize.ParseBytes(g.unpackLimit)
	if err != nil || limit == 0 || limit > math.MaxInt64 {
		return unpack.Options{}, exit.Usagef("--unpack-limit takes a size such as 32GiB, not %q", g.unpackLimit)
	}
	options := unpack.Options{Limit: int64(limit), Stdin: os.Stdin, Access: &g.buckets}
	for _, name := range g.identities {
		identities, err := readAgeIdentities(name)
		if err != nil {
			return options, err
		}
		options.Identities = append(options.Identities, identities...)
	}
	return options, nil
}

// recipients takes commas too, as the variable cannot repeat. An empty value on the command line must not pass for "in the clear".
func (g *globalOptions) recipients() (seal.Recipients, error) {
	given := commaList(g.recipientsGiven)
	if !g.wasTyped("recipient") {
		given = slices.DeleteFunc(given, func(value string) bool { return value == "" })
	} else if len(given) == 0 || slices.Contains(given, "") {
		return nil, exit.Usagef("the key after --recipient is empty")
	}
	recipients, err := seal.Parse(given)
	if err != nil {
		return nil, exit.Usagef("--recipient: %w", err)
	}
	return recipients, nil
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
		return nil, exit.WithHint(fmt.Errorf("%s is not a file of age identities, as age-keygen writes", path),
			"for a passphrase, an SSH key or a plugin, pipe the snapshot through `age --decrypt` and give - as the file")
	}
	return identities, nil
}
