package columns

import (
	"cmp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
)

func nodeRow(node *corev1.Node, now clock) []string {
	status := "Unknown"
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			status = "Ready"
			if condition.Status != corev1.ConditionTrue {
				status = "NotReady"
			}
		}
	}
	if node.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	var roles []string
	for label, value := range node.Labels {
		if role, ok := strings.CutPrefix(label, "node-role.kubernetes.io/"); ok && role != "" {
			roles = append(roles, role)
		} else if label == "kubernetes.io/role" && value != "" {
			roles = append(roles, value)
		}
	}
	slices.Sort(roles)
	address := func(kind corev1.NodeAddressType) string {
		if i := slices.IndexFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Type == kind }); i >= 0 {
			return node.Status.Addresses[i].Address
		}
		return none
	}
	info := node.Status.NodeInfo
	return []string{
		node.Name, status, list(slices.Compact(roles), none), now.age(node.ObjectMeta), info.KubeletVersion,
		address(corev1.NodeInternalIP), address(corev1.NodeExternalIP),
		cmp.Or(info.OSImage, unknown), cmp.Or(info.KernelVersion, unknown), cmp.Or(info.ContainerRuntimeVersion, unknown),
	}
}

func namespaceRow(n *corev1.Namespace, now clock) []string {
	return []string{n.Name, string(n.Status.Phase), now.age(n.ObjectMeta)}
}

func configMapRow(c *corev1.ConfigMap, now clock) []string {
	return []string{c.Name, number(len(c.Data) + len(c.BinaryData)), now.age(c.ObjectMeta)}
}

func secretRow(s *corev1.Secret, now clock) []string {
	return []string{s.Name, string(s.Type), number(len(s.Data)), now.age(s.ObjectMeta)}
}

func serviceAccountRow(a *corev1.ServiceAccount, now clock) []string {
	return []string{a.Name, number(len(a.Secrets)), now.age(a.ObjectMeta)}
}

func leaseRow(l *coordinationv1.Lease, now clock) []string {
	return []string{l.Name, optional(l.Spec.HolderIdentity, ""), now.age(l.ObjectMeta)}
}

func eventRow(e *corev1.Event, now clock) []string {
	first := cmp.Or(e.FirstTimestamp.Time, e.EventTime.Time)
	last, count := cmp.Or(e.LastTimestamp.Time, first), max(e.Count, 1)
	if e.Series != nil {
		last, count = e.Series.LastObservedTime.Time, e.Series.Count
	}
	object := strings.TrimSuffix(strings.ToLower(e.InvolvedObject.Kind)+"/"+e.InvolvedObject.Name, "/")
	source := strings.TrimSuffix(cmp.Or(e.Source.Component, e.ReportingController)+", "+cmp.Or(e.Source.Host, e.ReportingInstance), ", ")
	return []string{
		now.since(last), e.Type, e.Reason, object, e.InvolvedObject.FieldPath, source, strings.TrimSpace(e.Message),
		now.since(first), number(count), e.Name,
	}
}

func apiServiceRow(s *apiregistrationv1.APIService, now clock) []string {
	service, available := "Local", "Unknown"
	if s.Spec.Service != nil {
		service = s.Spec.Service.Namespace + "/" + s.Spec.Service.Name
	}
	for _, c := range s.Status.Conditions {
		if c.Type == apiregistrationv1.Available {
			available = string(c.Status)
			if c.Status != apiregistrationv1.ConditionTrue && c.Reason != "" {
				available += " (" + c.Reason + ")"
			}
		}
	}
	return []string{s.Name, service, available, now.age(s.ObjectMeta)}
}

func mutatingRow(c *admissionv1.MutatingWebhookConfiguration, now clock) []string {
	return []string{c.Name, number(len(c.Webhooks)), now.age(c.ObjectMeta)}
}

func validatingRow(c *admissionv1.ValidatingWebhookConfiguration, now clock) []string {
	return []string{c.Name, number(len(c.Webhooks)), now.age(c.ObjectMeta)}
}

// bindingRow serves ClusterRoleBindings too, which have the same fields.
func bindingRow(b *rbacv1.RoleBinding, now clock) []string {
	subjects := func(kind string) string {
		var names []string
		for _, s := range b.Subjects {
			if s.Kind == kind && kind == rbacv1.ServiceAccountKind {
				names = append(names, s.Namespace+"/"+s.Name)
			} else if s.Kind == kind {
				names = append(names, s.Name)
			}
		}
		return strings.Join(names, ", ")
	}
	return []string{
		b.Name, b.RoleRef.Kind + "/" + b.RoleRef.Name, now.age(b.ObjectMeta),
		subjects(rbacv1.UserKind), subjects(rbacv1.GroupKind), subjects(rbacv1.ServiceAccountKind),
	}
}

func priorityClassRow(c *schedulingv1.PriorityClass, now clock) []string {
	return []string{c.Name, number(c.Value), optional(&c.GlobalDefault, ""), now.age(c.ObjectMeta), optional(c.PreemptionPolicy, "")}
}
