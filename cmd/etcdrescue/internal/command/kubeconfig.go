package command

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/remote"
)

// kubeconfigOptions are the global flags that reach a cluster through a pod.
type kubeconfigOptions struct {
	remote.Options
	// nodeImage is this tool's own.
	nodeImage string
	// isPlugin means that kubectl has started the program.
	isPlugin bool
	// cluster is nil unless the command line leads through a kubeconfig.
	cluster *remote.Cluster
}

func isPlugin() bool { return strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") }

func (o *kubeconfigOptions) flags(ownImage string) []cli.Flag {
	return []cli.Flag{
		&cli.StringFlag{
			Name: "kubeconfig", Destination: &o.Kubeconfig, Action: notEmpty("file", "--kubeconfig"),
			Usage: "reach etcd through the cluster of `FILE`; even to look, this starts a pod that amounts to root on a control-plane node",
		},
		&cli.StringFlag{Name: "context", Destination: &o.Context, Action: notEmpty("name", "--context"), Usage: "do so in the context `NAME`"},
		&cli.StringSliceFlag{
			Name: "node", Action: into(&o.Nodes), DefaultText: "the first control-plane node that is ready",
			Usage: "run that pod on `NODE`; repeat it to read more members' WALs",
		},
		&cli.StringFlag{
			Name: "helper-image", EnvVars: []string{"ETCDRESCUE_HELPER_IMAGE"}, Value: remote.DefaultImage, Destination: &o.Image,
			Usage: "that pod's `IMAGE`: any that has busybox",
		},
		&cli.StringFlag{
			Name: "helper-namespace", EnvVars: []string{"ETCDRESCUE_HELPER_NAMESPACE"}, Value: remote.DefaultNamespace, Destination: &o.Namespace,
			Usage: "that pod's `NAMESPACE`",
		},
		&cli.StringFlag{
			Name: "node-image", EnvVars: []string{"ETCDRESCUE_NODE_IMAGE"}, Value: ownImage, Destination: &o.nodeImage,
			Usage: "this tool's own `IMAGE`, which the command node runs through a kubeconfig",
		},
	}
}

// chooseWayIn settles whether a kubeconfig is used. A plugin uses the current context, unless another source was typed.
func (env *environment) chooseWayIn() error {
	g, o := env.global, &env.global.kube
	asked := o.Kubeconfig != "" || o.Context != ""
	other := slices.ContainsFunc([]string{"snapshot", "endpoints", "host-root", "cacert", "cert", "key", "user", "password", "insecure-skip-tls-verify"}, g.wasTyped)
	switch {
	case asked && other:
		return exit.Usagef("--kubeconfig and --context find etcd and its certificates by themselves, so they go with no other source")
	case slices.Contains(o.Nodes, ""):
		return exit.Usagef("the name after --node is empty")
	case !asked && (other || !o.isPlugin):
		if len(o.Nodes) > 0 {
			return exit.Usagef("--node goes with --kubeconfig or --context")
		}
		return nil
	}
	o.Say = func(text string) { env.out.Sayf("%s", text) }
	o.cluster = remote.New(o.Options)
	g.buckets.Nodes = o.cluster
	env.closeLater(o.cluster)

	// etcdctl's variables are about some other etcd, and its timeouts too short for a tunnel that may have to connect again.
	g.endpoints = nil
	g.etcd = etcdstore.Config{DialTimeout: g.etcd.DialTimeout, CommandTimeout: g.etcd.CommandTimeout}
	if !g.wasTyped("dial-timeout") {
		g.etcd.DialTimeout = max(g.etcd.DialTimeout, 15*time.Second)
	}
	if !g.wasTyped("command-timeout") {
		g.etcd.CommandTimeout = max(g.etcd.CommandTimeout, time.Minute)
	}
	return nil
}

// words start a command that is printed. They name the context, as the current one may have changed by the time that it is pasted.
func (o *kubeconfigOptions) words() []string {
	words := []string{"etcdrescue"}
	if o.isPlugin {
		words = []string{"kubectl", "etcdrescue"}
	}
	if o.cluster != nil && o.Context == "" && o.cluster.Context() != "" {
		words = append(words, "--context="+o.cluster.Context())
	}
	return words
}
