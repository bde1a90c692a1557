// Package finalizer knows the well-known finalizers: who removes each, and what is left behind if it is skipped.
package finalizer

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// The finalizers of Kubernetes and of the CSI sidecars whose behaviour the checks and the forecast follow.
const (
	// Namespace stands in a Namespace's spec, not in its metadata.
	Namespace         = "kubernetes"
	Foreground        = "foregroundDeletion"
	Orphan            = "orphan"
	ClaimProtection   = "kubernetes.io/pvc-protection"
	VolumeProtection  = "kubernetes.io/pv-protection"
	VolumeDeleter     = "kubernetes.io/pv-controller"
	Provisioner       = "external-provisioner.volume.kubernetes.io/finalizer"
	AttacherPrefix    = "external-attacher/"
	JobTracking       = "batch.kubernetes.io/job-tracking"
	DeviceProtection  = "resource.kubernetes.io/delete-protection"
	AttributesClass   = "kubernetes.io/vac-protection"
	ServiceRange      = "networking.k8s.io/service-cidr-finalizer"
	CloneSource       = "provisioner.storage.kubernetes.io/cloning-protection"
	SnapshotSource    = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
	RestoreSource     = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection"
	BoundSnapshot     = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"
	BoundContent      = "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"
	GroupMember       = "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection"
	BoundGroup        = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection"
	BoundGroupContent = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection"
	DefinitionCleanup = "customresourcecleanup.apiextensions.k8s.io"
)

const controllerManager = "kube-controller-manager"

// Finalizer describes a well-known finalizer.
type Finalizer struct {
	// Name matches as a prefix if it ends in a slash.
	Name string
	// Remover is who removes it, and Leak what is left behind if anyone else does.
	Remover, Leak string
}

var known = []Finalizer{
	{Namespace, controllerManager + ", once the namespace is empty", "whatever is still in the namespace stays in etcd"},
	{Foreground, controllerManager + ", once its blocking dependents are gone", "its dependents outlive it for a while"},
	{Orphan, controllerManager + ", once no dependent names it as owner", "dependents that were meant to stay are deleted"},
	{ClaimProtection, controllerManager + ", once no scheduled pod uses the claim", "the claim goes even if a pod still uses it"},
	{VolumeProtection, controllerManager + ", once the volume is no longer bound", "its claim becomes Lost"},
	{VolumeDeleter, controllerManager + ", once the disk is deleted", "the disk stays at the storage provider"},
	{AttributesClass, controllerManager + ", once no volume uses the class", "volumes name a class that is gone"},
	{JobTracking, controllerManager + ", once the Job has counted the pod", "the Job may miscount, and run the work again"},
	{ServiceRange, controllerManager + ", once no Service has an address in the range", "Services keep addresses outside any range"},
	{DeviceProtection, controllerManager + ", once the devices are given back", "devices in use may be allocated twice"},
	{DefinitionCleanup, "kube-apiserver, once every object of the CRD is gone", "its objects stay in etcd, and return with the CRD"},

	{AttacherPrefix, "the CSI driver's external-attacher, once the disk is detached", "the disk stays attached to the machine"},
	{Provisioner, "the CSI driver's external-provisioner, once the disk is deleted", "the disk stays at the storage provider"},
	{CloneSource, "the CSI driver's external-provisioner, once the clone is made", "the clone may be incomplete"},
	{SnapshotSource, "the snapshot controller, once no snapshot of the claim is still being taken", "a snapshot that is being taken loses its source"},
	{RestoreSource, "the snapshot controller, once no claim is still being filled from the snapshot", "such a claim stays Pending, or is incomplete"},
	{"snapshot.storage.kubernetes.io/", "the snapshot controller or the CSI driver's snapshotter", "a snapshot stays at the storage provider, or loses its source"},
	{"groupsnapshot.storage.kubernetes.io/", "the snapshot controller or the CSI driver's snapshotter", "a group of snapshots stays at the storage provider"},

	{"service.kubernetes.io/load-balancer-cleanup", "the cloud controller manager, once the load balancer is deleted", "the cloud load balancer and its address stay, and are billed"},
	{"service.k8s.aws/resources", "the AWS Load Balancer Controller", "the load balancer, its target groups and security groups stay"},
	{"ingress.k8s.aws/resources", "the AWS Load Balancer Controller", "the load balancer, its target groups and security groups stay"},
	{"group.ingress.k8s.aws/", "the AWS Load Balancer Controller", "its rules stay on the shared load balancer"},
	{"elbv2.k8s.aws/resources", "the AWS Load Balancer Controller", "targets and security group rules stay"},
	{"networking.gke.io/", "GKE's load balancer controllers", "forwarding rules, backends and endpoint groups stay"},
	{"gke.networking.io/", "GKE's load balancer controllers", "forwarding rules and firewall rules stay"},
	{"gateway-exists-finalizer.gateway.networking.k8s.io", "the Gateway controller, once no Gateway uses the class", "Gateways name a class that is gone"},

	{"resources-finalizer.argocd.argoproj.io", "Argo CD's application controller", "all that the Application deployed stays"},
	{"resources-finalizer.argocd.argoproj.io/", "Argo CD's application controller", "all that the Application deployed stays"},
	{"finalizers.fluxcd.io", "the Flux controller for this kind", "what it applied or installed is not pruned"},
	{"finalizer.acme.cert-manager.io", "cert-manager", "the challenge's DNS record or solver stays"},
	{"acme.cert-manager.io/finalizer", "cert-manager", "the challenge's DNS record or solver stays"},
	{"finalizer.managedresource.crossplane.io", "the Crossplane provider", "the cloud resource stays, and is billed"},
	{"karpenter.sh/termination", "Karpenter", "the cloud instance keeps running"},
	{"cluster.cluster.x-k8s.io", "the Cluster API controller", "the cluster's machines and infrastructure stay"},
	{"machine.cluster.x-k8s.io", "the Cluster API controller", "the machine is neither drained nor deleted"},
	{"cephcluster.ceph.rook.io", "the Rook operator", "Ceph's data stays on the disks, under volumes that may still be in use"},
	{"ceph.rook.io/disaster-protection", "the Rook operator, once the Ceph cluster is deleted", "the monitors' identity is lost, and with it access to the data"},
	{"longhorn.io", "longhorn-manager", "replicas stay on the nodes' disks"},
	{"controller.cattle.io/", "Rancher", "its role bindings and downstream objects stay"},
	{"wrangler.cattle.io/", "a Rancher, k3s or RKE2 controller", "what that controller made for it stays"},
	{"istio-finalizer.install.istio.io", "the Istio operator", "the Istio control plane stays installed"},
	{"finalizer.keda.sh", "the KEDA operator", "the workload keeps its last replica count"},
	{"strimzi.io/topic-operator", "Strimzi's topic operator", "the Kafka topic stays"},
}

// byControllerManager lists those that kube-controller-manager removes.
var byControllerManager = []string{
	Namespace, Foreground, Orphan, ClaimProtection, VolumeProtection, VolumeDeleter, AttributesClass, JobTracking, ServiceRange, DeviceProtection,
}

// OfControllerManager reports whether kube-controller-manager removes a finalizer.
func OfControllerManager(name string) bool { return slices.Contains(byControllerManager, name) }

// Matches reports whether a finalizer has the given name or, if that ends in a slash, that prefix.
func Matches(pattern, name string) bool {
	return name == pattern || (strings.HasSuffix(pattern, "/") && strings.HasPrefix(name, pattern))
}

// LookUp reports false for a finalizer that is not well known, and then gives only a general Leak.
func LookUp(name string) (Finalizer, bool) {
	for _, f := range known {
		if Matches(f.Name, name) {
			return f, true
		}
	}
	return Finalizer{Leak: "anything that its controller made outside the cluster stays"}, false
}

// RemovalPatch is a JSON patch that removes the finalizer at a position, and fails if another has taken its place.
func RemovalPatch(position int, name string) string {
	quoted, _ := json.Marshal(name)
	return fmt.Sprintf(`[{"op":"test","path":"/metadata/finalizers/%d","value":%s},{"op":"remove","path":"/metadata/finalizers/%[1]d"}]`, position, quoted)
}
