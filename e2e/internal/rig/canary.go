package rig

import (
	"context"
	"crypto/rand"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A test that wants to see that controllers did nothing must first know that they have looked. Controllers take changes in the
// order in which they come, so once they have acted on a canary, they have reached all that was written before it.

const canaryNamespace = "rig-canary"

// AwaitControllers waits until the garbage collector, and the controllers of Deployments, ReplicaSets and Endpoints, have reached
// all that has been written so far.
func (c *Cluster) AwaitControllers() {
	c.t.Helper()
	core, apps := c.Kube.CoreV1(), c.Kube.AppsV1()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: canaryNamespace}}
	if _, err := core.Namespaces().Create(deadline(c.t), namespace, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		must(c.t, err)
	}
	w := Workload{Namespace: canaryNamespace, Name: canaryName()}
	template := w.template()
	template.Spec.TerminationGracePeriodSeconds = new(int64(0))
	owner := create(c, apps.Deployments(w.Namespace), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name},
		Spec:       appsv1.DeploymentSpec{Selector: w.selector(), Template: template},
	})
	// The garbage collector watches each kind apart, so the canary has a dependent of each kind that tests rely on.
	dependent := metav1.ObjectMeta{
		Name:            w.Name,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("Deployment"))},
	}
	create(c, core.ConfigMaps(w.Namespace), &corev1.ConfigMap{ObjectMeta: dependent})
	create(c, core.Secrets(w.Namespace), &corev1.Secret{ObjectMeta: dependent})
	create(c, core.Services(w.Namespace), &corev1.Service{
		ObjectMeta: dependent,
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: appLabels(w.Name)},
	})
	c.Until("the canary's pod and endpoints", func() bool {
		return !c.Gone("pods", "-l", "app="+w.Name, "-n", w.Namespace) && !c.Gone("endpoints", w.Name, "-n", w.Namespace)
	})
	remove(c, apps.Deployments(w.Namespace), w.Name)
	c.Until("the canary's dependents to be collected", func() bool {
		return c.Gone("configmap,secret,service", w.Name, "-n", w.Namespace) && c.Gone("replicasets,pods", "-l", "app="+w.Name, "-n", w.Namespace)
	})
}

// AwaitPurges waits until the namespace controller has reached all that has been written so far. No namespace can go while an
// extension of the API is dead.
func (c *Cluster) AwaitPurges() {
	c.t.Helper()
	name, namespaces := canaryName(), c.Kube.CoreV1().Namespaces()
	c.AddNamespace(name)
	remove(c, namespaces, name)
	eventually(c.t, "the canary namespace to be purged", func(ctx context.Context) error {
		_, err := namespaces.Get(ctx, name, metav1.GetOptions{})
		return holds(apierrors.IsNotFound(err))
	})
}

func canaryName() string { return "canary-" + strings.ToLower(rand.Text()[:8]) }
