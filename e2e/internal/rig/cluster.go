package rig

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const controllersLease = "kube-controller-manager"

// Options configures Start. The zero value gives an empty cluster with controllers and no nodes.
type Options struct {
	Etcd EtcdOptions
	// APIFlags and ControllerFlags follow the rig's own, and so override them.
	APIFlags        []string
	ControllerFlags []string
	NoControllers   bool
	// Prefix is where the API server keeps its keys. Empty means /registry.
	Prefix string
}

// Cluster is a Kubernetes control plane on its own etcd.
type Cluster struct {
	*Etcd
	Kube       kubernetes.Interface
	Dynamic    dynamic.Interface
	Kubeconfig string
	Prefix     string

	options     Options
	binaries    searchPath
	minor       int
	port        string
	api         *server
	controllers *server
	nodes       *nodeFleet
}

// Start starts a control plane and waits until it works.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	binaries := kubernetesPath(t)
	minor := minorVersion(t, binaries.find(t, "kube-apiserver"))
	etcd := StartEtcd(t, options.Etcd)
	c := &Cluster{
		Etcd:        etcd,
		Kubeconfig:  filepath.Join(etcd.dir, "kubeconfig"),
		Prefix:      path.Join("/", cmp.Or(options.Prefix, "registry")),
		options:     options,
		binaries:    binaries,
		minor:       minor,
		port:        freePort(t),
		api:         newServer(t, etcd.dir, "kube-apiserver"),
		controllers: newServer(t, etcd.dir, "kube-controller-manager"),
	}
	c.shellPath = slices.Concat(c.shellPath, binaries)
	c.shellEnv = append(c.shellEnv, "KUBECONFIG="+c.Kubeconfig)
	c.writeCredentials()
	c.connect()
	c.StartAPI(options.APIFlags...)
	if !options.NoControllers {
		c.StartControllers()
	}
	c.nodes = startFleet(t, c.Kube, c.file("nodes.log"))
	return c
}

// With returns the same cluster, reporting failures to t. Subtests that share a cluster need it.
func (c *Cluster) With(t testing.TB) *Cluster {
	etcd, cluster := *c.Etcd, *c
	etcd.t, etcd.Path, etcd.Env = t, slices.Clone(c.Path), slices.Clone(c.Env)
	cluster.Etcd = &etcd
	return &cluster
}

// Minor returns the minor version of Kubernetes: 34 for 1.34.3.
func (c *Cluster) Minor() int { return c.minor }

// Key joins parts under the cluster's prefix: Key("pods", "shop", "web").
func (c *Cluster) Key(parts ...string) string {
	return path.Join(append([]string{c.Prefix}, parts...)...)
}

// StartAPI starts a stopped API server and waits until it is ready. The flags replace Options.APIFlags.
func (c *Cluster) StartAPI(flags ...string) {
	c.t.Helper()
	c.StartAPINoWait(flags...)
	c.api.await(c.t, func(ctx context.Context) error {
		if err := c.readyz(ctx); err != nil {
			return err
		}
		// The built-in namespaces can appear a moment after readiness.
		for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, nodeLeaseNamespace} {
			if _, err := c.Kube.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err != nil {
				return err
			}
		}
		return nil
	})
}

// StartAPINoWait is StartAPI for an API server that is not expected to become ready.
func (c *Cluster) StartAPINoWait(flags ...string) {
	c.t.Helper()
	args := []string{
		"--etcd-servers=" + c.URL,
		"--etcd-prefix=" + c.Prefix,
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--secure-port=" + c.port,
		// The API server dials the Services of webhooks and APIServices. This range keeps that on loopback.
		"--service-cluster-ip-range=127.96.0.0/16",
		// Endpoints may not hold a loopback address, so the API server cannot publish its own.
		"--endpoint-reconciler-type=none",
		"--cert-dir=" + c.dir,
		"--tls-cert-file=" + c.file("serving.crt"),
		"--tls-private-key-file=" + c.file("serving.key"),
		"--token-auth-file=" + c.file("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://127.0.0.1",
		"--service-account-key-file=" + c.file("accounts.key"),
		"--service-account-signing-key-file=" + c.file("accounts.key"),
		// Pods must be possible without the controller that makes their account.
		"--disable-admission-plugins=ServiceAccount",
	}
	c.api.start(c.t, c.binaries.find(c.t, "kube-apiserver"), append(args, flags...))
}

// StopAPI kills the API server. The controllers outlast it, but the nodes miss their heartbeats.
func (c *Cluster) StopAPI() { c.api.stop(os.Kill) }

// APIReady reports whether the API server's /readyz passes now.
func (c *Cluster) APIReady() bool { return c.readyz(deadline(c.t)) == nil }

func (c *Cluster) readyz(ctx context.Context) error {
	return c.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
}

// StartControllers starts a stopped kube-controller-manager and waits until it leads.
func (c *Cluster) StartControllers(flags ...string) {
	c.t.Helper()
	c.launchControllers(flags)
	c.controllers.await(c.t, func(ctx context.Context) error {
		lease, err := c.Kube.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, controllersLease, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if lease.Spec.HolderIdentity == nil || *lease.Spec.HolderIdentity == "" {
			return errNotYet
		}
		return c.hasDefaultObjects(ctx, metav1.NamespaceDefault)
	})
}

// CrashControllers starts a stopped kube-controller-manager that is expected to exit, and returns its log once it has.
func (c *Cluster) CrashControllers(flags ...string) string {
	c.t.Helper()
	c.launchControllers(flags)
	c.Until("kube-controller-manager to exit", func() bool { return !c.controllers.running() })
	log, err := os.ReadFile(c.controllers.logPath)
	must(c.t, err)
	return string(log)
}

func (c *Cluster) launchControllers(flags []string) {
	c.t.Helper()
	// Release the Lease. A killed predecessor, or the holder in a restored snapshot, would otherwise keep it for ten minutes.
	leases := c.Kube.CoordinationV1().Leases(metav1.NamespaceSystem)
	_, err := leases.Patch(deadline(c.t), controllersLease, types.MergePatchType,
		[]byte(`{"spec":{"holderIdentity":""}}`), metav1.PatchOptions{})
	if !apierrors.IsNotFound(err) {
		must(c.t, err)
	}
	args := []string{
		"--kubeconfig=" + c.Kubeconfig,
		"--bind-address=127.0.0.1",
		"--secure-port=0",
		"--service-account-private-key-file=" + c.file("accounts.key"),
		"--flex-volume-plugin-dir=" + c.file("flexvolume"),
		"--kube-api-qps=500",
		"--kube-api-burst=500",
		// Renewed every two seconds as usual, but not lost to a stall or an API server restart.
		"--leader-elect-lease-duration=10m",
		"--leader-elect-renew-deadline=9m",
		"--node-monitor-period=1s",
		"--node-monitor-grace-period=" + nodeGrace.String(),
		"--node-eviction-rate=100",
	}
	if c.minor < 22 {
		args = append(args, "--port=0") // these releases also serve plain HTTP on every interface
	}
	c.controllers.start(c.t, c.binaries.find(c.t, "kube-controller-manager"), slices.Concat(args, c.options.ControllerFlags, flags))
}

// StopControllers kills kube-controller-manager.
func (c *Cluster) StopControllers() { c.controllers.stop(os.Kill) }

// Kubectl runs kubectl and returns its standard output.
func (c *Cluster) Kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.TryKubectl(args...)
	must(c.t, err)
	return out
}

// TryKubectl is Kubectl for a command that may fail. The error holds kubectl's standard error.
func (c *Cluster) TryKubectl(args ...string) (string, error) {
	c.t.Helper()
	return c.kubectl("", args...)
}

// Apply gives one or more YAML documents to kubectl apply.
func (c *Cluster) Apply(yaml string) {
	c.t.Helper()
	_, err := c.kubectl(yaml, "apply", "--validate=false", "--filename=-")
	must(c.t, err)
}

// Gone reports whether kubectl get finds nothing now: Gone("pod", "web", "-n", "shop").
// Any other failure of kubectl, an unknown resource type included, fails the test.
func (c *Cluster) Gone(args ...string) bool {
	c.t.Helper()
	return c.Kubectl(append([]string{"get", "--ignore-not-found", "--output=name"}, args...)...) == ""
}

func (c *Cluster) kubectl(stdin string, args ...string) (string, error) {
	c.t.Helper()
	return run(c.t, append(inheritedEnv(), c.shellEnv...), stdin, c.binaries.find(c.t, "kubectl"), args...)
}

func (c *Cluster) file(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) writeCredentials() {
	c.t.Helper()
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(c.t, err)
	accountsKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(c.t, err)
	token := rand.Text()
	for name, content := range map[string][]byte{
		"serving.crt":  servingCert,
		"serving.key":  servingKey,
		"accounts.key": accountsKey,
		"tokens.csv":   []byte(token + ",admin,admin,system:masters\n"),
	} {
		must(c.t, os.WriteFile(c.file(name), content, 0o600))
	}
	must(c.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"rig": {Server: "https://127.0.0.1:" + c.port, CertificateAuthorityData: servingCert},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"admin": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"rig": {Cluster: "rig", AuthInfo: "admin"}},
		CurrentContext: "rig",
	}, c.Kubeconfig))
}

func (c *Cluster) connect() {
	c.t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig)
	must(c.t, err)
	config.UserAgent = "rig" // also the manager in managedFields
	config.QPS = -1
	config.WarningHandler = rest.NoWarnings{}
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	c.Kube, err = kubernetes.NewForConfig(config)
	must(c.t, err)
	c.Dynamic, err = dynamic.NewForConfig(config)
	must(c.t, err)
}

func minorVersion(t testing.TB, apiServer string) int {
	t.Helper()
	out, err := run(t, inheritedEnv(), "", apiServer, "--version")
	must(t, err)
	parsed, err := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(out), "Kubernetes "))
	must(t, err)
	return int(parsed.Minor())
}
