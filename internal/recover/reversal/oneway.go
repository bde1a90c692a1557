package reversal

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

const recreate = "delete it and create it again as it was"

// oneWay holds, by kind, the changes that the API server allows in one direction only. Each rule says why a field cannot go back,
// or gives "". A field that can never change needs no rule, as no step can have changed it.
var oneWay = map[string]func(now Object, field Field) string{
	"ConfigMap":             frozenData,
	"Secret":                frozenData,
	"PersistentVolumeClaim": claimSpec,
	"PersistentVolume":      setOnce("nodeAffinity", "csi"),
	"Node":                  setOnce("podCIDR", "podCIDRs", "providerID"),
	"Pod":                   podSpec,
	"Job.batch":             jobTemplate,

	definitionKind + ".apiextensions.k8s.io": storedVersions,
}

const definitionKind = "CustomResourceDefinition"

// whyRefused says why the API server would not let a field go back, and what to do instead. It is empty if it would, or if now is nil.
func whyRefused(now Object, field Field) string {
	object := unstructured.Unstructured{Object: now}
	if field.Path.Under("metadata", "finalizers") && field.Now == nil && object.GetDeletionTimestamp() != nil {
		return "no finalizer can be added to what is being deleted; run cancel-delete first"
	}
	if rule := oneWay[object.GroupVersionKind().GroupKind().String()]; rule != nil {
		return rule(now, field)
	}
	return ""
}

func frozenData(now Object, field Field) string {
	if now["immutable"] == true && !field.Path.Under("metadata") {
		return "it is immutable now; " + recreate
	}
	return ""
}

func setOnce(names ...string) func(Object, Field) string {
	return func(_ Object, field Field) string {
		if slices.ContainsFunc(names, func(name string) bool { return field.Path.Under("spec", name) }) {
			return "it cannot be unset; " + recreate
		}
		return ""
	}
}

func claimSpec(now Object, field Field) string {
	switch {
	case field.Path.Under("spec", "resources", "requests", "storage"):
		is, isErr := resource.ParseQuantity(fmt.Sprint(field.Now))
		was, wasErr := resource.ParseQuantity(fmt.Sprint(field.Back))
		if isErr != nil || wasErr != nil || was.Cmp(is) < 0 {
			return "a claim cannot shrink; keep the new size in its manifest, or copy the data to a smaller claim"
		}
	case field.Path.Under("spec", "volumeAttributesClassName") && field.Back == nil:
		return "it cannot be unset; name a class with the earlier attributes"
	}
	return setOnce("volumeName", "storageClassName")(now, field)
}

func podSpec(_ Object, field Field) string {
	path := field.Path
	inContainer := len(path) > 3 && (path.Under("spec", "containers") || path.Under("spec", "initContainers"))
	if !path.Under("spec") || (inContainer && (path[3].Name == "image" || path[3].Name == "resources")) {
		return ""
	}
	return "a pod cannot lose or change that; " + recreate
}

func jobTemplate(now Object, field Field) string {
	if field.Path.Under("spec", "template") && asObject(now["status"])["startTime"] != nil {
		return "the Job has started; " + recreate
	}
	return ""
}

func storedVersions(now Object, field Field) string {
	if !field.Path.Under("spec") {
		return ""
	}
	for _, stored := range asList(asObject(now["status"])["storedVersions"]) {
		if !slices.ContainsFunc(asList(asObject(field.Back)["versions"]), func(version any) bool { return asObject(version)["name"] == stored }) {
			return fmt.Sprintf("objects may be stored as %v, which it did not have; migrate them and take that out of status.storedVersions first", stored)
		}
	}
	return ""
}
