package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// explainRequest names what kind of failure a request met.
func (a *access) explainRequest(err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: %w", ErrForbidden, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("%w: the API server does not accept the credentials of the context %s", ErrKubeconfig, a.context)
	case apierrors.IsNotFound(err):
		return err
	}
	return fmt.Errorf("%w, in the context %s: %w", ErrNoAPIServer, a.context, err)
}

// permission is a verb on a resource, which may have a subresource after a slash.
type permission struct{ verb, resource string }

var podPermissions = []permission{{"create", "pods"}, {"get", "pods"}, {"delete", "pods"}}

// checkPermissions names all that are missing at once, and before there is a pod that could not be removed.
func (a *access) checkPermissions(ctx context.Context, namespace string, more ...permission) error {
	needed := slices.Concat(podPermissions, more)
	missing := make([]string, len(needed))
	var reviews errgroup.Group
	for i, p := range needed {
		reviews.Go(func() error {
			resource, subresource, _ := strings.Cut(p.resource, "/")
			review, err := a.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
				Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: namespace, Verb: p.verb, Resource: resource, Subresource: subresource,
				}},
			}, metav1.CreateOptions{})
			if err == nil && !review.Status.Allowed {
				missing[i] = p.verb + " " + p.resource
			}
			return a.explainRequest(err)
		})
	}
	if err := reviews.Wait(); err != nil {
		return err
	}
	if missing = slices.DeleteFunc(missing, func(text string) bool { return text == "" }); len(missing) > 0 {
		return fmt.Errorf("%w in the namespace %s: %s", ErrForbidden, namespace, strings.Join(missing, ", "))
	}
	return nil
}

// roles are the labels of control-plane nodes. Those that have etcd too come first.
var roles = []string{"etcd", "control-plane", "master", "controlplane"}

// chooseNode picks the first by name that is ready, so that one command after another meets the same member.
func (a *access) chooseNode(ctx context.Context) (*corev1.Node, error) {
	var notReady []string
	for _, role := range roles {
		list, err := a.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: "node-role.kubernetes.io/" + role})
		if err != nil {
			return nil, a.explainRequest(err)
		}
		for i, node := range list.Items {
			if checkReady(&node) == nil {
				return &list.Items[i], nil
			} else if !slices.Contains(notReady, node.Name) {
				notReady = append(notReady, node.Name)
			}
		}
	}
	if len(notReady) > 0 {
		return nil, fmt.Errorf("%w: no control-plane node is Ready (%s)", ErrNotReady, strings.Join(notReady, ", "))
	}
	return nil, fmt.Errorf("in the context %s, %w", a.context, ErrNoControlPlane)
}

func (a *access) readyNode(ctx context.Context, name string) (*corev1.Node, error) {
	node, err := a.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("the context %s has no Node named %s", a.context, name)
	} else if err != nil {
		return nil, a.explainRequest(err)
	}
	return node, checkReady(node)
}

// checkReady passes a node that lacks only its pod network, which a pod on the host's does not need.
func checkReady(node *corev1.Node) error {
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status == corev1.ConditionTrue || strings.HasPrefix(condition.Message, "container runtime network not ready") {
			return nil
		}
		return fmt.Errorf("%w: %s is not Ready: %s", ErrNotReady, node.Name, condition.Message)
	}
	return fmt.Errorf("%w: the kubelet of %s has never reported", ErrNotReady, node.Name)
}

// settingsFolders are those in which discovery looks on a node. Each must exist, or the pod does not start.
func settingsFolders(node *corev1.Node) []string {
	switch info := node.Status.NodeInfo; {
	case strings.Contains(info.KubeletVersion, "+k3s"):
		return []string{"/etc", path.Join(rancherFolder(node, "k3s"), "server")}
	case strings.Contains(info.KubeletVersion, "+rke2"):
		return []string{"/etc", path.Join(rancherFolder(node, "rke2"), "server"), path.Join(rancherFolder(node, "rke2"), "agent/pod-manifests")}
	case strings.Contains(info.KubeletVersion, "+k0s"):
		return []string{"/etc", "/var/lib/k0s/pki"}
	case strings.HasPrefix(info.OSImage, "Talos"):
		return []string{"/system/secrets/kubernetes/kube-apiserver"}
	}
	return []string{"/etc"}
}

// rancherFolder reads the arguments that k3s and RKE2 publish on their Node.
func rancherFolder(node *corev1.Node, program string) string {
	var args []string
	_ = json.Unmarshal([]byte(node.Annotations[program+".io/node-args"]), &args) // without them, it is the usual one
	if i := slices.Index(args, "--data-dir"); i >= 0 && i+1 < len(args) && path.IsAbs(args[i+1]) {
		return args[i+1]
	}
	return "/var/lib/rancher/" + program
}
