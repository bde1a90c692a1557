package plan_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestAnOperatorThatMadeAReplacementMustBePaused(t *testing.T) {
	const operated = `
		apiextensions.k8s.io/customresourcedefinitions/vaults.example.com {spec: {group: example.com, scope: Namespaced, names: {plural: vaults, kind: Vault}, versions: [{name: v1, served: true, storage: true}]}}
		example.com/vaults/shop/main {apiVersion: example.com/v1, kind: Vault, metadata: {managedFields: [{manager: keeper-issuing, subresource: status}]}}
		secrets/shop/key {metadata: {uid: new, managedFields: [{manager: %s}]}}
		deployments/shop/keeper {spec: {replicas: %d}}`
	request := plan.Restore{From: clustertest.Index(t, "secrets/shop/key {}"), File: "past.db", Targets: key("secrets/shop/key")}
	for _, test := range []struct {
		manager  string
		replicas int
		objects  bool
	}{{"keeper-issuing", 1, true}, {"keeper-issuing", 0, false}, {"kubectl-create", 1, false}} {
		index := clustertest.Index(t, fmt.Sprintf(operated, test.manager, test.replicas))
		p, err := plan.Make(t.Context(), index, request, plan.Options{Overwrite: true}, plan.Progress{})
		if err != nil {
			t.Fatal(err)
		}
		said := fmt.Sprint(p.Objections)
		if (len(p.Objections) > 0) != test.objects || strings.Contains(said, "kubectl scale deployment/keeper -n shop --replicas=0") != test.objects {
			t.Errorf("%+v: the objections are %s", test, said)
		}
	}
}

func TestWhatMayBePrunedAgainIsSaid(t *testing.T) {
	for metadata, want := range map[string]string{
		"annotations: {argocd.argoproj.io/tracking-id: shop}": "Argo CD manages",
		"labels: {kustomize.toolkit.fluxcd.io/name: shop}":    "Flux manages",
	} {
		past := clustertest.Index(t, "secrets/shop/key {metadata: {"+metadata+"}}")
		request := plan.Restore{From: past, File: "past.db", Targets: key("secrets/shop/key")}
		p, err := plan.Make(t.Context(), clustertest.Index(t, ""), request, plan.Options{}, plan.Progress{})
		if err != nil {
			t.Fatal(err)
		}
		if len(p.Consequences) != 1 || !strings.Contains(p.Consequences[0], want) {
			t.Errorf("with %s it says %q", metadata, p.Consequences)
		}
	}
}
