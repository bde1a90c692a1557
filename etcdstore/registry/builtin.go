package registry

import (
	"cmp"
	"slices"
	"strings"
)

// builtin is a resource that an API server defines itself.
type builtin struct {
	resource      Resource
	kind, version string
	namespaced    bool
	short         string
	// segment is the part of a key after the prefix. It is given only where that is not the plural.
	segment string
	// all marks what `kubectl get all` shows.
	all bool
}

const (
	namespaced    = true
	clusterScoped = false
)

// builtins are served by every supported cluster, or were until Kubernetes removed them.
var builtins = []builtin{
	{ConfigMaps, "ConfigMap", "v1", namespaced, "cm", "", false},
	{Endpoints, "Endpoints", "v1", namespaced, "ep", "services/endpoints", false},
	{Events, "Event", "v1", namespaced, "ev", "", false},
	{"limitranges", "LimitRange", "v1", namespaced, "limits", "", false},
	{Namespaces, "Namespace", "v1", clusterScoped, "ns", "", false},
	{Nodes, "Node", "v1", clusterScoped, "no", "minions", false},
	{Claims, "PersistentVolumeClaim", "v1", namespaced, "pvc", "", false},
	{Volumes, "PersistentVolume", "v1", clusterScoped, "pv", "", false},
	{Pods, "Pod", "v1", namespaced, "po", "", true},
	{"podtemplates", "PodTemplate", "v1", namespaced, "", "", false},
	{"replicationcontrollers", "ReplicationController", "v1", namespaced, "rc", "controllers", true},
	{"resourcequotas", "ResourceQuota", "v1", namespaced, "quota", "", false},
	{Secrets, "Secret", "v1", namespaced, "", "", false},
	{ServiceAccounts, "ServiceAccount", "v1", namespaced, "sa", "", false},
	{Services, "Service", "v1", namespaced, "svc", "services/specs", true},

	{MutatingWebhooks, "MutatingWebhookConfiguration", "v1", clusterScoped, "", "", false},
	{ValidatingWebhooks, "ValidatingWebhookConfiguration", "v1", clusterScoped, "", "", false},
	{Definitions, "CustomResourceDefinition", "v1", clusterScoped, "crd crds", "apiextensions.k8s.io/customresourcedefinitions", false},
	{APIServices, "APIService", "v1", clusterScoped, "", "apiregistration.k8s.io/apiservices", false},
	{ControllerRevisions, "ControllerRevision", "v1", namespaced, "", "", false},
	{"daemonsets.apps", "DaemonSet", "v1", namespaced, "ds", "", true},
	{"deployments.apps", "Deployment", "v1", namespaced, "deploy", "", true},
	{ReplicaSets, "ReplicaSet", "v1", namespaced, "rs", "", true},
	{"statefulsets.apps", "StatefulSet", "v1", namespaced, "sts", "", true},
	{"horizontalpodautoscalers.autoscaling", "HorizontalPodAutoscaler", "v2", namespaced, "hpa", "", true},
	{"cronjobs.batch", "CronJob", "v1", namespaced, "cj", "", true},
	{Jobs, "Job", "v1", namespaced, "", "", true},
	{SigningRequests, "CertificateSigningRequest", "v1", clusterScoped, "csr", "", false},
	{Leases, "Lease", "v1", namespaced, "", "", false},
	{EndpointSlices, "EndpointSlice", "v1", namespaced, "", "", false},
	{"flowschemas.flowcontrol.apiserver.k8s.io", "FlowSchema", "v1", clusterScoped, "", "", false},
	{"prioritylevelconfigurations.flowcontrol.apiserver.k8s.io", "PriorityLevelConfiguration", "v1", clusterScoped, "", "", false},
	{"ingressclasses.networking.k8s.io", "IngressClass", "v1", clusterScoped, "", "", false},
	{"ingresses.networking.k8s.io", "Ingress", "v1", namespaced, "ing", "ingress", false},
	{"networkpolicies.networking.k8s.io", "NetworkPolicy", "v1", namespaced, "netpol", "", false},
	{"runtimeclasses.node.k8s.io", "RuntimeClass", "v1", clusterScoped, "", "", false},
	{"poddisruptionbudgets.policy", "PodDisruptionBudget", "v1", namespaced, "pdb", "", false},
	{"podsecuritypolicies.policy", "PodSecurityPolicy", "v1beta1", clusterScoped, "psp", "podsecuritypolicy", false},
	{"clusterrolebindings.rbac.authorization.k8s.io", "ClusterRoleBinding", "v1", clusterScoped, "", "", false},
	{"clusterroles.rbac.authorization.k8s.io", "ClusterRole", "v1", clusterScoped, "", "", false},
	{"rolebindings.rbac.authorization.k8s.io", "RoleBinding", "v1", namespaced, "", "", false},
	{"roles.rbac.authorization.k8s.io", "Role", "v1", namespaced, "", "", false},
	{"priorityclasses.scheduling.k8s.io", "PriorityClass", "v1", clusterScoped, "pc", "", false},
	{"csidrivers.storage.k8s.io", "CSIDriver", "v1", clusterScoped, "", "", false},
	{"csinodes.storage.k8s.io", "CSINode", "v1", clusterScoped, "", "", false},
	{"storageclasses.storage.k8s.io", "StorageClass", "v1", clusterScoped, "sc", "", false},
	{VolumeAttachments, "VolumeAttachment", "v1", clusterScoped, "", "", false},
}

// optionalBuiltins are newer than some supported clusters, or behind a feature gate. A cluster may not serve them.
var optionalBuiltins = []builtin{
	{"mutatingadmissionpolicies.admissionregistration.k8s.io", "MutatingAdmissionPolicy", "v1", clusterScoped, "", "", false},
	{"mutatingadmissionpolicybindings.admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding", "v1", clusterScoped, "", "", false},
	{"validatingadmissionpolicies.admissionregistration.k8s.io", "ValidatingAdmissionPolicy", "v1", clusterScoped, "", "", false},
	{"validatingadmissionpolicybindings.admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding", "v1", clusterScoped, "", "", false},
	{"clustertrustbundles.certificates.k8s.io", "ClusterTrustBundle", "v1", clusterScoped, "", "", false},
	{"podcertificaterequests.certificates.k8s.io", "PodCertificateRequest", "v1", namespaced, "", "", false},
	{"leasecandidates.coordination.k8s.io", "LeaseCandidate", "v1beta1", namespaced, "", "", false},
	{"storageversions.internal.apiserver.k8s.io", "StorageVersion", "v1alpha1", clusterScoped, "", "", false},
	{"evictionrequests.lifecycle.k8s.io", "EvictionRequest", "v1alpha1", namespaced, "", "", false},
	{"evictions.lifecycle.k8s.io", "Eviction", "v1alpha1", namespaced, "", "", false},
	{IPAddresses, "IPAddress", "v1", clusterScoped, "ip", "", false},
	{"servicecidrs.networking.k8s.io", "ServiceCIDR", "v1", clusterScoped, "", "", false},
	{"deviceclasses.resource.k8s.io", "DeviceClass", "v1", clusterScoped, "", "", false},
	{"devicetaintrules.resource.k8s.io", "DeviceTaintRule", "v1", clusterScoped, "", "", false},
	{"resourceclaims.resource.k8s.io", "ResourceClaim", "v1", namespaced, "", "", false},
	{"resourceclaimtemplates.resource.k8s.io", "ResourceClaimTemplate", "v1", namespaced, "", "", false},
	{"resourcepoolstatusrequests.resource.k8s.io", "ResourcePoolStatusRequest", "v1alpha3", clusterScoped, "", "", false},
	{"resourceslices.resource.k8s.io", "ResourceSlice", "v1", clusterScoped, "", "", false},
	{"compositepodgroups.scheduling.k8s.io", "CompositePodGroup", "v1alpha3", namespaced, "", "", false},
	{"podgroups.scheduling.k8s.io", "PodGroup", "v1beta1", namespaced, "", "", false},
	{"workloads.scheduling.k8s.io", "Workload", "v1beta1", namespaced, "", "", false},
	{"csistoragecapacities.storage.k8s.io", "CSIStorageCapacity", "v1", namespaced, "", "", false},
	{"volumeattributesclasses.storage.k8s.io", "VolumeAttributesClass", "v1", clusterScoped, "vac", "", false},
	{"storageversionmigrations.storagemigration.k8s.io", "StorageVersionMigration", "v1", clusterScoped, "", "", false},
}

// openShiftBuiltins are kept under OpenShift's second prefix. Its other resources follow the usual rules.
// Other clusters, such as MicroShift, define some of the same resources with CRDs.
var openShiftBuiltins = []builtin{
	{"buildconfigs.build.openshift.io", "BuildConfig", "v1", namespaced, "bc", "", true},
	{"builds.build.openshift.io", "Build", "v1", namespaced, "", "", true},
	{"deploymentconfigs.apps.openshift.io", "DeploymentConfig", "v1", namespaced, "dc", "", true},
	{"groups.user.openshift.io", "Group", "v1", clusterScoped, "", "", false},
	{"identities.user.openshift.io", "Identity", "v1", clusterScoped, "", "useridentities", false},
	{"images.image.openshift.io", "Image", "v1", clusterScoped, "", "", false},
	{"imagestreams.image.openshift.io", "ImageStream", "v1", namespaced, "is", "", true},
	{"oauthaccesstokens.oauth.openshift.io", "OAuthAccessToken", "v1", clusterScoped, "", "oauth/accesstokens", false},
	{"oauthauthorizetokens.oauth.openshift.io", "OAuthAuthorizeToken", "v1", clusterScoped, "", "oauth/authorizetokens", false},
	{"oauthclientauthorizations.oauth.openshift.io", "OAuthClientAuthorization", "v1", clusterScoped, "", "oauth/clientauthorizations", false},
	{"oauthclients.oauth.openshift.io", "OAuthClient", "v1", clusterScoped, "", "oauth/clients", false},
	{"routes.route.openshift.io", "Route", "v1", namespaced, "", "", true},
	{"templates.template.openshift.io", "Template", "v1", namespaced, "", "", false},
	{"users.user.openshift.io", "User", "v1", clusterScoped, "", "", false},
}

// builtinSet finds one API server's resources by key segment and by name.
type builtinSet struct {
	bySegment  map[string]*builtin
	byResource map[Resource]*builtin
}

var kubernetes, openShift = newBuiltinSet(slices.Concat(builtins, optionalBuiltins)), newBuiltinSet(openShiftBuiltins)

func newBuiltinSet(table []builtin) builtinSet {
	set := builtinSet{map[string]*builtin{}, map[Resource]*builtin{}}
	for i := range table {
		b := &table[i]
		set.bySegment[b.keySegment()] = b
		set.byResource[b.resource] = b
	}
	return set
}

func (b *builtin) keySegment() string { return cmp.Or(b.segment, b.resource.Plural()) }

func (b *builtin) asType() *Type {
	t := &Type{
		Resource: b.resource, Kind: b.kind, Version: b.version, Singular: strings.ToLower(b.kind),
		ShortNames: strings.Fields(b.short), Namespaced: b.namespaced,
	}
	if b.all {
		t.Categories = []string{"all"}
	}
	return t
}

// Builtin reports whether this build knows the resource as part of Kubernetes or OpenShift.
// [Layout.Builtin] answers for one cluster.
func (r Resource) Builtin() bool { return r.OfKubernetes() || openShift.byResource[r] != nil }

// OfKubernetes reports whether this build knows the resource as part of Kubernetes itself.
func (r Resource) OfKubernetes() bool { return kubernetes.byResource[r] != nil }
