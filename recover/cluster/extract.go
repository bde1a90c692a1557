package cluster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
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
		if warning, err := value.IsWarning(); err != nil || !warning {
			return nil, err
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
	case registry.Secrets:
		return tokenOf(value)
	case StatefulSets:
		return decodeAs(value, statefulSetOf)
	case DeviceClaims:
		return deviceClaimOf(value)
	case Snapshots, SnapshotContents:
		return snapshotOf(value), nil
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

// nodeMask is what nodeOf reads: spec.taints, and status.{conditions,nodeInfo,volumesInUse,volumesAttached}.
var nodeMask = registry.Mask{2: {5: registry.Whole}, 3: {4: registry.Whole, 7: registry.Whole, 9: registry.Whole, 10: registry.Whole}}

func nodeOf(n *corev1.Node) *Node {
	node := &Node{OutOfService: slices.ContainsFunc(n.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })}
	node.KubeletVersion = n.Status.NodeInfo.KubeletVersion
	node.BootID, node.MachineID, node.Runtime = n.Status.NodeInfo.BootID, n.Status.NodeInfo.MachineID, n.Status.NodeInfo.ContainerRuntimeVersion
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
	if claim := pv.Spec.ClaimRef; claim != nil {
		volume.Claim, volume.ClaimUID = registry.Ref{Resource: registry.Claims, Namespace: claim.Namespace, Name: claim.Name}, claim.UID
	}
	if csi := pv.Spec.CSI; csi != nil {
		volume.UniqueName = "kubernetes.io/csi/" + csi.Driver + "^" + csi.VolumeHandle
	}
	return volume
}

func claimOf(pvc *corev1.PersistentVolumeClaim) *Claim {
	return &Claim{Volume: pvc.Spec.VolumeName, Phase: pvc.Status.Phase, AccessModes: pvc.Spec.AccessModes}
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
		if condition.Status == corev1.ConditionTrue {
			state.Failures = append(state.Failures, string(condition.Type)+": "+condition.Message)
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
	var service APIService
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

func validatingOf(config *admissionv1.ValidatingWebhookConfiguration) *Admission {
	var admission Admission
	for i, hook := range config.Webhooks {
		if s := hook.ClientConfig.Service; s != nil && ptr.Deref(hook.FailurePolicy, admissionv1.Fail) == admissionv1.Fail {
			admission.Webhooks = append(admission.Webhooks, Webhook{
				Name: hook.Name, Position: i, Service: registry.Ref{Resource: registry.Services, Namespace: s.Namespace, Name: s.Name},
				Rules: hook.Rules, Namespaces: selectorOf(hook.NamespaceSelector),
				Conditional: len(hook.MatchConditions) > 0 || !selectorOf(hook.ObjectSelector).Empty(),
			})
		}
	}
	return &admission
}

func mutatingOf(config *admissionv1.MutatingWebhookConfiguration) *Admission {
	var alike admissionv1.ValidatingWebhookConfiguration
	for _, hook := range config.Webhooks {
		alike.Webhooks = append(alike.Webhooks, admissionv1.ValidatingWebhook{
			Name: hook.Name, ClientConfig: hook.ClientConfig, Rules: hook.Rules, FailurePolicy: hook.FailurePolicy,
			NamespaceSelector: hook.NamespaceSelector, ObjectSelector: hook.ObjectSelector, MatchConditions: hook.MatchConditions,
		})
	}
	return validatingOf(&alike)
}

func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
