package diagnose

import (
	"fmt"
	"strings"
)

const (
	claimProtection    = "kubernetes.io/pvc-protection"
	volumeProtection   = "kubernetes.io/pv-protection"
	attacherPrefix     = "external-attacher/"
	definitionCleanup  = "customresourcecleanup.apiextensions.k8s.io"
	foregroundDeletion = "foregroundDeletion"
	controllerManager  = "kube-controller-manager"
)

// knownFinalizer says who removes a finalizer, and what is left behind if it is skipped.
type knownFinalizer struct {
	// name matches as a prefix if it ends in a slash.
	name, remover, leak string
}

var knownFinalizers = []knownFinalizer{
	{"kubernetes", controllerManager + ", once the namespace is empty", "whatever is still in the namespace stays in etcd"},
	{foregroundDeletion, controllerManager + ", once its blocking dependents are gone", "its dependents outlive it for a while"},
	{"orphan", controllerManager + ", once no dependent names it as owner", "dependents that were meant to stay are deleted"},
	{claimProtection, controllerManager + ", once no scheduled pod uses the claim", "the volume may be reclaimed under a pod that uses it"},
	{volumeProtection, controllerManager + ", once the volume is no longer bound", "its claim becomes Lost"},
	{"kubernetes.io/pv-controller", controllerManager + ", once the disk is deleted", "the disk stays at the storage provider"},
	{"kubernetes.io/vac-protection", controllerManager + ", once no volume uses the class", "volumes name a class that is gone"},
	{"batch.kubernetes.io/job-tracking", controllerManager + ", once the Job has counted the pod", "the Job may miscount, and run the work again"},
	{"networking.k8s.io/service-cidr-finalizer", controllerManager + ", once no Service has an address in the range", "Services keep addresses outside any range"},
	{"resource.kubernetes.io/delete-protection", controllerManager + ", once the devices are given back", "devices in use may be allocated twice"},
	{definitionCleanup, "kube-apiserver, once every object of the CRD is gone", "its objects stay in etcd, and return with the CRD"},

	{attacherPrefix, "the CSI driver's external-attacher, once the disk is detached", "the disk stays attached to the machine"},
	{"external-provisioner.volume.kubernetes.io/finalizer", "the CSI driver's external-provisioner, once the disk is deleted", "the disk stays at the storage provider"},
	{"provisioner.storage.kubernetes.io/cloning-protection", "the CSI driver's external-provisioner, once the clone is made", "the clone may be incomplete"},
	{"snapshot.storage.kubernetes.io/", "the snapshot controller or the CSI driver's snapshotter", "a snapshot stays at the storage provider, or loses its source"},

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

func lookUpFinalizer(name string) (knownFinalizer, bool) {
	for _, known := range knownFinalizers {
		if name == known.name || (strings.HasSuffix(known.name, "/") && strings.HasPrefix(name, known.name)) {
			return known, true
		}
	}
	return knownFinalizer{leak: "anything that its controller made outside the cluster stays"}, false
}

// FinalizerLeak says what is left behind if a finalizer is removed by anyone but its controller.
func FinalizerLeak(name string) string {
	known, _ := lookUpFinalizer(name)
	return known.leak
}

// describeFinalizers gives a line for each. managers names who set them, where managedFields tell.
func describeFinalizers(names []string, managers map[string]string) []string {
	lines := make([]string, len(names))
	for i, name := range names {
		known, ok := lookUpFinalizer(name)
		switch manager := managers[name]; {
		case ok:
			lines[i] = fmt.Sprintf("finalizer %s is removed by %s; if it is skipped, %s", name, known.remover, known.leak)
		case manager != "":
			lines[i] = fmt.Sprintf("finalizer %s was set by %q, according to managedFields; that client, or a controller that it stands for, should remove it", name, manager)
		default:
			lines[i] = fmt.Sprintf("finalizer %s is not a well-known one, and managedFields do not say who set it", name)
		}
	}
	return lines
}
