package upgrade

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

func endpointSlice(slice map[string]any) error {
	for _, endpoint := range objectsAt(slice, "endpoints") {
		for _, topology := range objectsAt(endpoint, "topology") {
			put(endpoint, "zone", topology[corev1.LabelTopologyZone])
			delete(topology, corev1.LabelTopologyZone)
			// Before 1.21 the node was usually only here.
			if host := topology[corev1.LabelHostname]; endpoint["nodeName"] == nil || endpoint["nodeName"] == host {
				put(endpoint, "nodeName", host)
				delete(topology, corev1.LabelHostname)
			}
		}
		move(endpoint, "topology", "deprecatedTopology")
	}
	return nil
}

func ingress(object map[string]any) error {
	move(object, "spec.backend", "spec.defaultBackend")
	for _, backend := range slices.Concat(objectsAt(object, "spec.defaultBackend"), objectsAt(object, "spec.rules.http.paths.backend")) {
		// A backend that names a resource has a port too, which is zero.
		port := take(backend, "servicePort")
		if backend["serviceName"] == nil {
			continue
		}
		move(backend, "serviceName", "service.name")
		if _, named := port.(string); named {
			put(backend, "service.port.name", port)
		} else {
			put(backend, "service.port.number", port)
		}
	}
	return nil
}

// disruptionBudget keeps the meaning of an empty selector, which matched no pod and now matches all. The label is the API server's.
func disruptionBudget(budget map[string]any) error {
	for _, selector := range objectsAt(budget, "spec.selector") {
		if len(selector) == 0 {
			selector["matchExpressions"] = []any{map[string]any{"key": "pdb.kubernetes.io/deprecated-v1beta1-empty-selector-match", "operator": "Exists"}}
		}
	}
	return nil
}

func resourceSlice(slice map[string]any) error {
	for _, device := range objectsAt(slice, "spec.devices") {
		basic, _ := take(device, "basic").(map[string]any)
		maps.Copy(device, basic)
	}
	return nil
}

// workload drops two fields that apps/v1 has no place for, and that only their controllers used.
func workload(object map[string]any) error {
	take(object, "spec.rollbackTo")
	take(object, "spec.templateGeneration")
	return nil
}

// binding drops what the first version of RBAC had in place of a subject's group. The subject's kind says the same.
func binding(object map[string]any) error {
	for _, subject := range objectsAt(object, "subjects") {
		delete(subject, "apiVersion")
	}
	return nil
}
