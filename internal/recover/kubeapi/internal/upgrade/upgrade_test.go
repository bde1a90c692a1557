package upgrade

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/kubectl/pkg/describe"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

var catalog = registry.NewCatalog(registry.NewLayout())

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// olderSamples are k8s.io/api's samples, which have every field set, in other versions than the catalog's.
func olderSamples(t testing.TB) map[*registry.Type][]registry.Value {
	module := must(exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/api").Output())
	samples := map[*registry.Type][]registry.Value{}
	for _, path := range must(filepath.Glob(filepath.Join(strings.TrimSpace(string(module)), "testdata", "HEAD", "*.pb"))) {
		value := must(registry.ParseValue(must(os.ReadFile(path))))
		stored := schema.FromAPIVersionAndKind(value.APIVersion, value.Kind)
		for _, resource := range catalog.Types() {
			if resource.Kind == stored.Kind && (stored.Group == "extensions" || stored.Group == resource.Resource.Group()) && stored.Version != resource.Version {
				samples[resource] = append(samples[resource], value)
			}
		}
	}
	return samples
}

func TestEveryOlderVersionThatADescriberNeedsIsConverted(t *testing.T) {
	samples := olderSamples(t)
	for _, resource := range catalog.Types() {
		_, described := describe.DescriberFor(schema.GroupKind{Group: resource.Resource.Group(), Kind: resource.Kind}, &rest.Config{})
		ofANode := resource.Resource == registry.Leases || resource.Kind == "ResourceSlice"
		needed := (described || ofANode) && len(samples[resource]) > 0
		if needed != Reaches(resource, resource.Version) {
			t.Errorf("%s needs a conversion: %t", resource.Resource, needed)
		} else if needed {
			for _, sample := range samples[resource] {
				if _, err := Value(resource, sample); err != nil {
					t.Errorf("%s: %v", resource.Resource, err)
				}
			}
		}
	}
}

func TestConversions(t *testing.T) {
	parse := func(text string) registry.Value {
		return must(registry.EncodeValue(must(yaml.YAMLToJSON([]byte(text))), registry.Protobuf))
	}
	for stored, want := range map[string]string{
		`{apiVersion: discovery.k8s.io/v1beta1, kind: EndpointSlice, endpoints: [{topology: {kubernetes.io/hostname: a, topology.kubernetes.io/zone: z, rack: r}}]}`: `
			{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, endpoints: [{nodeName: a, zone: z, deprecatedTopology: {rack: r}}]}`,
		`{apiVersion: extensions/v1beta1, kind: Ingress, spec: {backend: {serviceName: a, servicePort: 80},
			rules: [{http: {paths: [{backend: {serviceName: b, servicePort: web}}, {backend: {resource: {kind: Bucket, name: c}}}]}}]}}`: `
			{apiVersion: networking.k8s.io/v1, kind: Ingress, spec: {defaultBackend: {service: {name: a, port: {number: 80}}},
			rules: [{http: {paths: [{backend: {service: {name: b, port: {name: web}}}}, {backend: {resource: {kind: Bucket, name: c}}}]}}]}}`,
		`{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, spec: {selector: {}}}`: `
			{apiVersion: policy/v1, kind: PodDisruptionBudget,
			spec: {selector: {matchExpressions: [{key: pdb.kubernetes.io/deprecated-v1beta1-empty-selector-match, operator: Exists}]}}}`,
		`{apiVersion: resource.k8s.io/v1beta1, kind: ResourceSlice, spec: {nodeName: a, devices: [{name: gpu, basic: {capacity: {memory: {value: 1Gi}}}}]}}`: `
			{apiVersion: resource.k8s.io/v1, kind: ResourceSlice, spec: {nodeName: a, devices: [{name: gpu, capacity: {memory: {value: 1Gi}}}]}}`,
		`{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {targetCPUUtilizationPercentage: 50}, status: {currentCPUUtilizationPercentage: 7}}`: `
			{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler,
			spec: {metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}]},
			status: {currentMetrics: [{type: Resource, resource: {name: cpu, current: {averageUtilization: 7}}}]}}`,
	} {
		value := parse(strings.ReplaceAll(stored, "\t", " "))
		wanted := parse(strings.ReplaceAll(want, "\t", " "))
		got, err := Value(catalog.ForKind(wanted.APIVersion, wanted.Kind), value)
		if err != nil {
			t.Errorf("%s: %v", value.Kind, err)
		} else if diff := cmp.Diff(must(wanted.Object()), must(got.Object())); diff != "" {
			t.Errorf("%s (-want +got):\n%s", value.Kind, diff)
		}
	}
}

// FuzzValue checks that any stored value gives an error or a valid object of the new version.
func FuzzValue(f *testing.F) {
	for resource, samples := range olderSamples(f) {
		if Reaches(resource, resource.Version) {
			f.Add(string(resource.Resource), must(samples[0].JSON()))
		}
	}
	f.Add("horizontalpodautoscalers.autoscaling", []byte(`{"apiVersion":"autoscaling/v1","kind":"HorizontalPodAutoscaler",
		"metadata":{"annotations":{"autoscaling.alpha.kubernetes.io/metrics":"[{\"type\":\"Pods\",\"pods\":{\"metricName\":\"a\"}}]"}}}`))
	f.Fuzz(func(t *testing.T, name string, stored []byte) {
		resource := catalog.Type(registry.Resource(name))
		value, err := registry.ParseValue(stored)
		if err != nil || resource == nil || !Reaches(resource, resource.Version) || value.Validate(resource.Resource) != nil {
			return
		}
		if got, err := Value(resource, value); err == nil && (got.Validate(resource.Resource) != nil || !strings.HasSuffix(got.APIVersion, "/"+resource.Version)) {
			t.Errorf("%s became %s", stored, got.Bytes())
		}
	})
}
