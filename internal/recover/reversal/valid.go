package reversal

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
)

// Misfits says in what ways the fields of a built-in kind that go back do not fit those that stay. Each state on record was valid, but a mixture of
// two need not be. The API server's own validation is no library, so this knows only the usual ties between fields.
func Misfits(now, back Object) []string {
	return without(misfitsOf(back), misfitsOf(now))
}

func without(all, known []string) []string {
	return slices.DeleteFunc(all, func(text string) bool { return slices.Contains(known, text) })
}

func misfitsOf(object Object) (misfits []string) {
	spec := asObject(object["spec"])
	for _, path := range [][]string{{}, {"template", "spec"}, {"jobTemplate", "spec", "template", "spec"}} {
		pod, _, _ := unstructured.NestedFieldNoCopy(spec, path...)
		misfits = append(misfits, misfitsOfPod(asObject(pod), asList(spec["volumeClaimTemplates"]))...)
	}
	if strategy := asObject(spec["strategy"]); strategy["rollingUpdate"] != nil && strategy["type"] == "Recreate" {
		misfits = append(misfits, "the strategy Recreate would have rollingUpdate")
	}
	hasNodePort := func(port any) bool { return asObject(port)["nodePort"] != nil }
	if spec["type"] == "ClusterIP" && slices.ContainsFunc(asList(spec["ports"]), hasNodePort) {
		misfits = append(misfits, "a Service of the type ClusterIP would have a nodePort")
	}
	return misfits
}

func misfitsOfPod(pod Object, claimTemplates []any) (misfits []string) {
	volumes := map[string]bool{}
	for _, template := range claimTemplates {
		volumes[fmt.Sprint(asObject(asObject(template)["metadata"])["name"])] = true
	}
	for _, item := range asList(pod["volumes"]) {
		volume := asObject(item)
		volumes[fmt.Sprint(volume["name"])] = true
		if len(volume) > 2 {
			misfits = append(misfits, fmt.Sprintf("the volume %v would have two sources", volume["name"]))
		}
	}
	for _, item := range slices.Concat(asList(pod["initContainers"]), asList(pod["containers"])) {
		container := asObject(item)
		for _, mount := range asList(container["volumeMounts"]) {
			if name := fmt.Sprint(asObject(mount)["name"]); !volumes[name] {
				misfits = append(misfits, fmt.Sprintf("the container %v would mount %s, which is no volume", container["name"], name))
			}
		}
		for _, item := range asList(container["env"]) {
			if variable := asObject(item); variable["value"] != nil && variable["valueFrom"] != nil {
				misfits = append(misfits, fmt.Sprintf("the variable %v would have both value and valueFrom", variable["name"]))
			}
		}
		for _, name := range overLimit(asObject(container["resources"])) {
			misfits = append(misfits, fmt.Sprintf("the container %v would request more %s than its limit", container["name"], name))
		}
	}
	return misfits
}

func overLimit(resources Object) (names []string) {
	requests := asObject(resources["requests"])
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		request, requestErr := resource.ParseQuantity(fmt.Sprint(requests[name]))
		limit, limitErr := resource.ParseQuantity(fmt.Sprint(asObject(resources["limits"])[name]))
		if requestErr == nil && limitErr == nil && request.Cmp(limit) > 0 {
			names = append(names, name)
		}
	}
	return names
}

// Rules are the validation rules of one version of a CRD, those on transitions included. A nil value has none.
type Rules struct{ validator *cel.Validator }

// RulesOf compiles them.
func RulesOf(definition *apiextensions.CustomResourceDefinition, version string) (*Rules, error) {
	validation, err := apiextensions.GetSchemaForVersion(definition, version)
	if err != nil || validation == nil || validation.OpenAPIV3Schema == nil {
		return nil, err
	}
	structural, err := schema.NewStructural(validation.OpenAPIV3Schema)
	if err != nil {
		return nil, err
	}
	return &Rules{cel.NewValidator(structural, true, celconfig.PerCallLimit)}, nil
}

// Broken lists the rules that an update from now to back would break, and that the object keeps as it is.
func (r *Rules) Broken(ctx context.Context, now, back Object) []string {
	if r == nil {
		return nil
	}
	brokenBy := func(next Object) (broken []string) {
		failures, _ := r.validator.Validate(ctx, nil, nil, next, now, celconfig.RuntimeCELCostBudget)
		for _, failure := range failures {
			broken = append(broken, failure.Field+": "+failure.Detail)
		}
		return broken
	}
	return without(brokenBy(back), brokenBy(now))
}
