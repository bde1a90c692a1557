package cluster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/utils/ptr"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// extractDetail decodes into each kind's v1 type: the fields read here have the same names and numbers in its beta versions.
func extractDetail(ref registry.Ref, value registry.Value) (any, error) {
	switch ref.Resource {
	case registry.Pods:
		return value.Pod(ref.Name)
	case registry.Events:
		if event, err := value.Event(); err != nil || !event.Warning {
			return normalEvent(event.Last.Unix()), err
		}
		return decodeAs(value, warningOf)
	case registry.Definitions:
		return value.Definition()
	case registry.Nodes:
		return decodeAs(value.Project(nodeMask), nodeOf)
	case registry.Leases:
		return decodeAs(value, heartbeatOf)
	case registry.Volumes:
		return decodeAs(value, volumeOf)
	case registry.Claims:
		return decodeAs(value, claimOf)
	case registry.VolumeAttachments:
		return decodeAs(value, attachmentOf)
	case registry.Namespaces:
		return decodeAs(value, namespaceOf)
	case registry.Services:
		return decodeAs(value, serviceOf)
	case registry.Endpoints:
		return decodeAs(value, endpointsOf)
	case registry.EndpointSlices:
		return decodeAs(value, endpointSliceOf)
	case registry.APIServices:
		return decodeAs(value, apiServiceOf)
	case registry.ValidatingWebhooks:
		return decodeAs(value, validatingOf)
	case registry.MutatingWebhooks:
		return decodeAs(value, mutatingOf)
	case ValidatingPolicies:
		return decodeAs(value, validatingPolicyOf)
	case MutatingPolicies:
		return decodeAs(value, mutatingPolicyOf)
	case ValidatingBindings:
		return decodeAs(value, validatingBindingOf)
	case MutatingBindings:
		return decodeAs(value, mutatingBindingOf)
	case ServiceRanges:
		return decodeAs(value, serviceRangeOf)
	case registry.IPAddresses:
		return decodeAs(value, addressOf)
	case Quotas:
		return decodeAs(value, quotaOf)
	case ClusterRoleBindings:
		return decodeAs(value, grantOf)
	case registry.Secrets, registry.ConfigMaps:
		if strings.HasPrefix(ref.Name, helmPrefix) {
			return releaseOf(value)
		} else if ref.Resource == registry.Secrets {
			return tokenOf(value)
		}
	case StatefulSets:
		return decodeAs(value, statefulSetOf)
	case DeviceClaims:
		return deviceClaimOf(value)
	case Snapshots, SnapshotContents, GroupSnapshots, GroupSnapshotContents:
		return snapshotOf(ref, value), nil
	}
	return nil, nil
}

func decodeAs[T, D any, P interface {
	*T
	registry.Message
}](value registry.Value, summarize func(P) *D) (*D, error) {
	object := P(new(T))
	if err := value.Into(object); err != nil {
		return nil, err
	}
	return summarize(object), nil
}

func warningOf(e *corev1.Event) *Warning {
	w := &Warning{About: e.InvolvedObject.UID, Reason: e.Reason, Message: e.Message, Count: max(e.Count, 1)}
	w.Last = latest(e.LastTimestamp.Time, e.EventTime.Time)
	if e.Series != nil {
		w.Count, w.Last = e.Series.Count, e.Series.LastObservedTime.Time
	}
	return w
}

// nodeMask is what nodeOf reads: spec.{podCIDR,taints,podCIDRs}, and status.{conditions,nodeInfo,volumesInUse,volumesAttached}.
var nodeMask = registry.Mask{
	2: {1: registry.Whole, 5: registry.Whole, 7: registry.Whole},
	3: {4: registry.Whole, 7: registry.Whole, 9: registry.Whole, 10: registry.Whole},
}

func nodeOf(n *corev1.Node) *Node {
	node := &Node{OutOfService: slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })}
	node.KubeletVersion = n.Status.NodeInfo.KubeletVersion
	node.PodRanges = ParseRanges(append(n.Spec.PodCIDRs, n.Spec.PodCIDR))
	node.BootID = n.Status.NodeInfo.BootID
	node.MachineID = n.Status.NodeInfo.MachineID
	node.Runtime = n.Status.NodeInfo.ContainerRuntimeVersion
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			node.Ready, node.ReadyPosted = condition.Status, condition.LastHeartbeatTime.Time
			if strings.Contains(condition.Message, "container runtime is down") || strings.Contains(condition.Message, "PLEG is not healthy") {
				node.RuntimeFault = condition.Message
			}
		}
	}
	for _, volume := range n.Status.VolumesAttached {
		node.Attached = append(node.Attached, string(volume.Name))
	}
	for _, name := range n.Status.VolumesInUse {
		node.InUse = append(node.InUse, string(name))
	}
	return node
}

func heartbeatOf(lease *coordinationv1.Lease) *heartbeat {
	var beat heartbeat
	if lease.Spec.RenewTime != nil {
		beat.renewed = lease.Spec.RenewTime.Time
	}
	if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
		beat.duration = time.Duration(*seconds) * time.Second
	}
	for _, entry := range lease.ManagedFields {
		// Someone who only labels a dead node's Lease must not bring the node to life.
		if entry.Time != nil && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:renewTime"`) {
			beat.written = latest(beat.written, entry.Time.Time)
		}
	}
	return &beat
}

func volumeOf(pv *corev1.PersistentVolume) *Volume {
	volume := &Volume{Reclaim: pv.Spec.PersistentVolumeReclaimPolicy, Phase: pv.Status.Phase, AccessModes: pv.Spec.AccessModes}
	volume.AttributesClass = ptr.Deref(pv.Spec.VolumeAttributesClassName, "")
	if claim := pv.Spec.ClaimRef; claim != nil {
		volume.Claim, volume.ClaimUID = registry.Ref{Resource: registry.Claims, Namespace: claim.Namespace, Name: claim.Name}, claim.UID
	}
	if csi := pv.Spec.CSI; csi != nil {
		volume.UniqueName = "kubernetes.io/csi/" + csi.Driver + "^" + csi.VolumeHandle
	}
	return volume
}

var sourceKinds = map[string]registry.Resource{"PersistentVolumeClaim": registry.Claims, "VolumeSnapshot": Snapshots}

func claimOf(pvc *corev1.PersistentVolumeClaim) *Claim {
	claim := &Claim{Volume: pvc.Spec.VolumeName, Phase: pvc.Status.Phase, AccessModes: pvc.Spec.AccessModes}
	if source := pvc.Spec.DataSource; source != nil && sourceKinds[source.Kind] != "" {
		claim.Source = registry.Ref{Resource: sourceKinds[source.Kind], Namespace: pvc.Namespace, Name: source.Name}
	}
	classes := []*string{pvc.Spec.VolumeAttributesClassName, pvc.Status.CurrentVolumeAttributesClassName}
	if change := pvc.Status.ModifyVolumeStatus; change != nil {
		classes = append(classes, &change.TargetVolumeAttributesClassName)
	}
	for _, class := range classes {
		if name := ptr.Deref(class, ""); name != "" && !slices.Contains(claim.AttributesClasses, name) {
			claim.AttributesClasses = append(claim.AttributesClasses, name)
		}
	}
	return claim
}

func attachmentOf(va *storagev1.VolumeAttachment) *Attachment {
	attachment := &Attachment{Node: va.Spec.NodeName, Attacher: va.Spec.Attacher, Attached: va.Status.Attached}
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		attachment.Volume = *name
	}
	if failure := cmp.Or(va.Status.DetachError, va.Status.AttachError); failure != nil {
		attachment.Error = failure.Message
	}
	return attachment
}

func namespaceOf(ns *corev1.Namespace) *NamespaceState {
	state := &NamespaceState{Labels: ns.Labels}
	for _, name := range ns.Spec.Finalizers {
		state.Finalizers = append(state.Finalizers, string(name))
	}
	for _, condition := range ns.Status.Conditions {
		if condition.Status != corev1.ConditionTrue {
			continue
		}
		state.Failures = append(state.Failures, string(condition.Type)+": "+condition.Message)
		if condition.Type != corev1.NamespaceContentRemaining && condition.Type != corev1.NamespaceFinalizersRemaining {
			state.Errors = append(state.Errors, condition.Message)
		}
	}
	return state
}

func serviceOf(svc *corev1.Service) *Service {
	service := &Service{ExternalName: svc.Spec.Type == corev1.ServiceTypeExternalName, Selects: len(svc.Spec.Selector) > 0}
	for _, ip := range append(svc.Spec.ClusterIPs, svc.Spec.ClusterIP) {
		if ip != "" && ip != corev1.ClusterIPNone && !slices.Contains(service.IPs, ip) {
			service.IPs = append(service.IPs, ip)
		}
	}
	for _, port := range append(svc.Spec.Ports, corev1.ServicePort{NodePort: svc.Spec.HealthCheckNodePort}) {
		if port.NodePort != 0 && !slices.Contains(service.NodePorts, port.NodePort) {
			service.NodePorts = append(service.NodePorts, port.NodePort)
		}
	}
	return service
}

func podName(target *corev1.ObjectReference) string {
	if target == nil || target.Kind != "Pod" {
		return ""
	}
	return target.Name
}

func endpointsOf(endpoints *corev1.Endpoints) *Backends { //nolint:staticcheck // older clusters have nothing else
	backends := &Backends{Service: endpoints.Name}
	for _, subset := range endpoints.Subsets {
		for i, address := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			ready := i < len(subset.Addresses)
			backends.Endpoints = append(backends.Endpoints, Endpoint{podName(address.TargetRef), ready, ready})
		}
	}
	return backends
}

func endpointSliceOf(slice *discoveryv1.EndpointSlice) *Backends {
	backends := &Backends{Service: slice.Labels[discoveryv1.LabelServiceName]}
	for _, endpoint := range slice.Endpoints {
		ready := ptr.Deref(endpoint.Conditions.Ready, true)
		backends.Endpoints = append(backends.Endpoints, Endpoint{podName(endpoint.TargetRef), ready, ptr.Deref(endpoint.Conditions.Serving, ready)})
	}
	return backends
}

func apiServiceOf(api *apiregistrationv1.APIService) *APIService {
	service := APIService{CABundle: string(api.Spec.CABundle)}
	if s := api.Spec.Service; s != nil {
		service.Service = &registry.Ref{Resource: registry.Services, Namespace: s.Namespace, Name: s.Name}
	}
	for _, condition := range api.Status.Conditions {
		if condition.Type == apiregistrationv1.Available && condition.Status == apiregistrationv1.ConditionFalse {
			service.Unavailable = condition.Reason + ": " + condition.Message
		}
	}
	return &service
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
