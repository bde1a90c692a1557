package rig

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type creator[T metav1.Object] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

type getter[T metav1.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
}

type deleter interface {
	Delete(context.Context, string, metav1.DeleteOptions) error
}

func create[T metav1.Object](c *Cluster, client creator[T], object T) T {
	c.t.Helper()
	created, err := client.Create(deadline(c.t), object, metav1.CreateOptions{})
	must(c.t, err)
	return created
}

func remove(c *Cluster, client deleter, name string) {
	c.t.Helper()
	must(c.t, client.Delete(deadline(c.t), name, metav1.DeleteOptions{}))
}

// await waits until the named object exists and meets the condition, which state puts in words.
func await[T metav1.Object](c *Cluster, client getter[T], name, state string, condition func(T) bool) {
	c.t.Helper()
	eventually(c.t, name+" to "+state, func(ctx context.Context) error {
		object, err := client.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return holds(condition(object))
	})
}

// AddNamespace creates a namespace and, if the controllers run, waits for what they put in it.
func (c *Cluster) AddNamespace(name string) {
	c.t.Helper()
	create(c, c.Kube.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	if c.controllers.running() {
		eventually(c.t, "the default objects of "+name, func(ctx context.Context) error { return c.hasDefaultObjects(ctx, name) })
	}
}

func (c *Cluster) hasDefaultObjects(ctx context.Context, namespace string) error {
	if _, err := c.Kube.CoreV1().ConfigMaps(namespace).Get(ctx, "kube-root-ca.crt", metav1.GetOptions{}); err != nil {
		return err
	}
	account, err := c.Kube.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
	if err != nil {
		return err
	}
	// Before 1.24 every account also gets a token Secret.
	return holds(c.minor >= 24 || len(account.Secrets) > 0)
}

// AddConfigMap creates a small ConfigMap.
func (c *Cluster) AddConfigMap(namespace, name string, finalizers ...string) {
	c.t.Helper()
	create(c, c.Kube.CoreV1().ConfigMaps(namespace), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers},
		Data:       map[string]string{"greeting": "grüß dich, 世界"},
	})
}

// AddService creates a Service for the pods of the workload of the same name.
func (c *Cluster) AddService(namespace, name string, finalizers ...string) {
	c.t.Helper()
	create(c, c.Kube.CoreV1().Services(namespace), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers},
		Spec:       corev1.ServiceSpec{Selector: appLabels(name), Ports: []corev1.ServicePort{{Port: 80}}},
	})
}

// NewPod returns a pod with two seconds of grace, to adjust and give to AddPod.
func NewPod(namespace, name, node string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			NodeName:                      node,
			TerminationGracePeriodSeconds: new(int64(2)),
			Containers:                    []corev1.Container{{Name: "app", Image: "registry.example/app:1"}},
		},
	}
	for _, claim := range claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{
			Name:         claim,
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
		})
	}
	return pod
}

// AddPod creates a pod and runs it. It returns the pod as it was created.
func (c *Cluster) AddPod(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	created := create(c, c.Kube.CoreV1().Pods(pod.Namespace), pod)
	c.RunPod(created.Namespace, created.Name)
	return created
}

// RunPod waits for a pod to exist and reports it Running and Ready.
func (c *Cluster) RunPod(namespace, name string) {
	c.t.Helper()
	c.reportPhase(namespace, name, corev1.PodRunning)
}

func (c *Cluster) reportPhase(namespace, name string, phase corev1.PodPhase) {
	c.t.Helper()
	eventually(c.t, "pod "+name+" to be "+string(phase), func(ctx context.Context) error {
		pod, err := c.Kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return c.nodes.reportPhase(ctx, pod, phase)
	})
}

// Workload describes a Deployment or StatefulSet with one replica, labelled app=Name.
type Workload struct {
	Namespace, Name string
	// Node is where its pods go. If it is empty, PlayKubelet must place them.
	Node        string
	Claims      []string
	Tolerations []corev1.Toleration
}

// AddDeployment creates a Deployment, runs its pod and returns the pod's name.
func (c *Cluster) AddDeployment(w Workload) string {
	c.t.Helper()
	create(c, c.Kube.AppsV1().Deployments(w.Namespace), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name},
		Spec:       appsv1.DeploymentSpec{Selector: w.selector(), Template: w.template()},
	})
	return c.runReplica(w)
}

// AddStatefulSet creates a StatefulSet, runs its pod and returns the pod's name.
func (c *Cluster) AddStatefulSet(w Workload) string {
	c.t.Helper()
	create(c, c.Kube.AppsV1().StatefulSets(w.Namespace), &appsv1.StatefulSet{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name},
		Spec:       appsv1.StatefulSetSpec{ServiceName: w.Name, Selector: w.selector(), Template: w.template()},
	})
	return c.runReplica(w)
}

func (c *Cluster) runReplica(w Workload) string {
	c.t.Helper()
	var name string
	eventually(c.t, "a pod of "+w.Name, func(ctx context.Context) error {
		pods, err := c.Kube.CoreV1().Pods(w.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.selector())})
		if err != nil || len(pods.Items) == 0 {
			return cmp.Or(err, errNotYet)
		}
		name = pods.Items[0].Name
		return holds(pods.Items[0].Spec.NodeName != "")
	})
	c.RunPod(w.Namespace, name)
	return name
}

func (w Workload) selector() *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: appLabels(w.Name)}
}

func (w Workload) template() corev1.PodTemplateSpec {
	spec := NewPod(w.Namespace, w.Name, w.Node, w.Claims...).Spec
	spec.Tolerations = w.Tolerations
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: appLabels(w.Name)}, Spec: spec}
}

func appLabels(name string) map[string]string { return map[string]string{"app": name} }

// AddVolume creates a ReadWriteOnce CSI volume and its claim, and waits until they are bound.
func (c *Cluster) AddVolume(namespace, claim, volume string, reclaim corev1.PersistentVolumeReclaimPolicy) {
	c.t.Helper()
	size := corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	volumes, claims := c.Kube.CoreV1().PersistentVolumes(), c.Kube.CoreV1().PersistentVolumeClaims(namespace)
	create(c, volumes, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: volume},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:                      size,
			AccessModes:                   modes,
			PersistentVolumeReclaimPolicy: reclaim,
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: csiSource(volume)},
		},
	})
	// A claim that the binder sees before its volume waits 15 seconds for the next attempt.
	c.AwaitAvailable(volume)
	create(c, claims, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: claim},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      modes,
			StorageClassName: new(""),
			VolumeName:       volume,
			Resources:        corev1.VolumeResourceRequirements{Requests: size},
		},
	})
	await(c, claims, claim, "be bound", func(pvc *corev1.PersistentVolumeClaim) bool { return pvc.Status.Phase == corev1.ClaimBound })
}

// AwaitAvailable waits until the binder has seen a new volume. On 1.34, one that is created in the moment in which
// kube-controller-manager starts can stay Pending until it is next written, so one that is slow is written again.
func (c *Cluster) AwaitAvailable(volume string) {
	c.t.Helper()
	const attemptsPerWrite = 20
	volumes := c.Kube.CoreV1().PersistentVolumes()
	attempt := 0
	eventually(c.t, volume+" to be available", func(ctx context.Context) error {
		pv, err := volumes.Get(ctx, volume, metav1.GetOptions{})
		if err != nil || pv.Status.Phase == corev1.VolumeAvailable {
			return err
		}
		attempt++
		if attempt%attemptsPerWrite == 0 {
			metav1.SetMetaDataLabel(&pv.ObjectMeta, "attempt", strconv.Itoa(attempt))
			_, err = volumes.Update(ctx, pv, metav1.UpdateOptions{})
		}
		return cmp.Or(err, errNotYet)
	})
}

func csiSource(volume string) *corev1.CSIPersistentVolumeSource {
	return &corev1.CSIPersistentVolumeSource{Driver: "disk.csi.example", VolumeHandle: "vol-" + volume}
}

// Attach attaches and mounts a volume from AddVolume that a pod on the node uses.
// It returns the VolumeAttachment's name once the Node's status agrees.
func (c *Cluster) Attach(volume, node string) string {
	c.t.Helper()
	var name string
	eventually(c.t, volume+" to attach to "+node, func(ctx context.Context) error {
		list, err := c.Kube.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		i := slices.IndexFunc(list.Items, func(attachment storagev1.VolumeAttachment) bool {
			source := attachment.Spec.Source.PersistentVolumeName
			return attachment.Spec.NodeName == node && source != nil && *source == volume
		})
		if i < 0 {
			return errNotYet
		}
		name = list.Items[i].Name
		if err := c.nodes.syncAttachment(ctx, &list.Items[i]); err != nil {
			return err
		}
		return c.nodes.reportMounts(ctx, node)
	})
	await(c, c.Kube.CoreV1().Nodes(), node, "list "+volume+" as attached", func(n *corev1.Node) bool {
		return slices.ContainsFunc(n.Status.VolumesAttached, func(attached corev1.AttachedVolume) bool {
			return attached.Name == uniqueVolumeName(csiSource(volume))
		})
	})
	return name
}
