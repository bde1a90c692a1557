// Package remote reaches a control-plane node with only a kubeconfig. docs/kubeconfig.md describes it.
//
// A helper is a short-lived pod that runs busybox, with read-only mounts of a few of the node's folders. The first one also has the
// node's network, and so leads to etcd. Others are started when a file is asked for that none has mounted.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

// DefaultImage and DefaultNamespace are the helpers'.
const (
	DefaultImage     = "busybox:1.37.0"
	DefaultNamespace = "kube-system"
)

// Why a kubeconfig does not lead to etcd.
var (
	ErrKubeconfig     = errors.New("the kubeconfig cannot be used")
	ErrNoAPIServer    = errors.New("the API server does not answer")
	ErrNoControlPlane = errors.New("no Node is a control-plane node, as on a managed cluster, whose etcd only its provider can reach")
	ErrForbidden      = errors.New("this user lacks a permission")
	ErrRefused        = errors.New("the cluster refuses the pod")
	ErrImage          = errors.New("the pod's image cannot be used")
	ErrNotReady       = errors.New("the node cannot run a pod")
	ErrElsewhere      = errors.New("etcd runs on other machines")
	ErrKine           = errors.New("the cluster keeps its data behind kine, whose socket no port-forward reaches")
)

// Options say which cluster, and how to enter it.
type Options struct {
	// Kubeconfig and Context default as kubectl's do.
	Kubeconfig, Context string
	// Nodes are those whose WAL is read. The first leads to etcd. With none, a control-plane node that is ready is chosen.
	Nodes            []string
	Image, Namespace string
	// Say tells of each pod before it is created. Calls never overlap.
	Say func(string)
}

// Cluster is reached when it is first used. It is safe for concurrent use.
type Cluster struct {
	options Options
	load    func() (*access, error)

	// mutex guards the fields below, and is held while a pod starts.
	mutex   sync.Mutex
	machine *Machine
	helpers []*helper
	// created are the pods to remove.
	created []string
}

// access is what a kubeconfig gives.
type access struct {
	kubernetes.Interface
	config  *rest.Config
	context string
}

// requestLimit bounds each plain request to the API server.
const requestLimit = 20 * time.Second

// New reads nothing yet.
func New(options Options) *Cluster {
	options.Image, options.Namespace = cmp.Or(options.Image, DefaultImage), cmp.Or(options.Namespace, DefaultNamespace)
	return &Cluster{options: options, load: sync.OnceValues(options.load)}
}

func (o Options) load() (*access, error) {
	// Each broken stream would be logged beside the error that this package gives for it.
	klog.SetLogger(logr.Discard())
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.Kubeconfig
	file, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrKubeconfig, err)
	}
	a := &access{context: cmp.Or(o.Context, file.CurrentContext)}
	if a.context == "" {
		return nil, fmt.Errorf("%w: it has no current context", ErrKubeconfig)
	} else if file.Contexts[a.context] == nil {
		return nil, fmt.Errorf("%w: it has no context %q", ErrKubeconfig, a.context)
	}
	// This kind of loader never falls back to a pod's own service account, or to localhost.
	if a.config, err = clientcmd.NewNonInteractiveClientConfig(*file, a.context, &clientcmd.ConfigOverrides{}, rules).ClientConfig(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrKubeconfig, err)
	}
	a.config.UserAgent, a.config.WarningHandler, a.config.QPS = "etcdrescue", rest.NoWarnings{}, -1
	limited := rest.CopyConfig(a.config)
	limited.Timeout = requestLimit
	a.Interface, err = kubernetes.NewForConfig(limited)
	return a, err
}

// Context is the name of the one that is used, or empty if the kubeconfig cannot be read.
func (c *Cluster) Context() string {
	if a, err := c.load(); err == nil {
		return a.context
	}
	return c.options.Context
}

// Close removes every pod that was created, even after an interrupt.
func (c *Cluster) Close() (err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, h := range c.helpers {
		h.stop()
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestLimit)
	defer cancel()
	for _, name := range c.created {
		if failure := c.removePod(ctx, name); failure != nil {
			err = errors.Join(err, fmt.Errorf("the pod %s/%s could not be removed, and ends by itself within %s: %w", c.options.Namespace, name, abandonedAfter, failure))
		}
	}
	c.helpers, c.created = nil, nil
	return err
}
