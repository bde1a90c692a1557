package registry

import "strings"

// IsControlPlaneLease reports whether a Lease of this name in kube-system is renewed by the control plane itself.
func IsControlPlaneLease(name string) bool {
	return name == "kube-controller-manager" || name == "kube-scheduler" ||
		strings.HasPrefix(name, "apiserver-") || strings.HasPrefix(name, "kube-apiserver-")
}
