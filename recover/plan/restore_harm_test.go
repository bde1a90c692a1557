package plan_test

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/internal/recover/clustertest"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

const (
	hook = `validatingwebhookconfigurations/policy {webhooks: [{name: h, failurePolicy: Fail, clientConfig: {service: {namespace: shop, name: hook}}}]}
`
	hookService = `services/specs/shop/hook {metadata: {$stuck}}
		services/endpoints/shop/hook {subsets: [{addresses: [{ip: 127.0.0.2}]}]}
`
	queues = `apiextensions.k8s.io/customresourcedefinitions/queues.mq.example {spec: {group: mq.example, scope: Namespaced, names: {plural: queues, kind: Queue}, versions: [{name: v1, served: true, storage: true}]}}
`
	ownedByQueue = "secrets/shop/s {metadata: {ownerReferences: [{apiVersion: mq.example/v1, kind: Queue, name: q, uid: q}]}}\n"
)

func TestNewProblems(t *testing.T) {
	for name, test := range map[string]struct {
		cluster string
		request plan.Request
		want    string
	}{
		"a webhook loses its Service":      {hook + hookService, deleting("services/specs/shop/hook"), "new-problem"},
		"it was dead already":              {hook + "services/specs/shop/hook {metadata: {$stuck}}", deleting("services/specs/shop/hook"), "delete services/specs/shop/hook"},
		"a claim loses its volume":         {claim + "persistentvolumes/disk {metadata: {$stuck}, spec: {claimRef: {namespace: shop, name: data, uid: data}}}", deleting("persistentvolumes/disk"), "new-problem"},
		"a problem that is none of its":    {hook + "secrets/shop/s {metadata: {$stuck}}", deleting("secrets/shop/s"), "delete secrets/shop/s"},
		"a dead webhook returns":           {"", plan.Restore{From: clustertest.Index(t, hook+hookService), Targets: key("validatingwebhookconfigurations/policy")}, "new-problem"},
		"a claim returns without a volume": {"", plan.Restore{From: clustertest.Index(t, claim), Targets: key("persistentvolumeclaims/shop/data")}, "create persistentvolumeclaims/shop/data"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := outcome(t, clustertest.Index(t, test.cluster), test.request, plan.Options{}); got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestAnAbsentOwner(t *testing.T) {
	past := clustertest.Index(t, queues+ownedByQueue)
	secret := plan.Restore{From: past, Targets: key("secrets/shop/s")}
	withDefinition, stripped := secret, secret
	withDefinition.Targets, stripped.DropOwners = append(key("apiextensions.k8s.io/customresourcedefinitions/queues.mq.example"), secret.Targets...), true
	for name, test := range map[string]struct {
		now     string
		request plan.Restore
		want    string
	}{
		"of a served kind":          {queues, secret, "conflict"},
		"dropped":                   {queues, stripped, "create secrets/shop/s"},
		"of an unserved kind":       {"", secret, "create secrets/shop/s"},
		"whose CRD returns as well": {"", withDefinition, "conflict"},
	} {
		if got := outcome(t, clustertest.Index(t, test.now), test.request, plan.Options{}); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestATokenOfAReplacedAccount(t *testing.T) {
	const account = "serviceaccounts/shop/robot {metadata: {uid: first}}\n"
	const successor = "serviceaccounts/shop/robot {metadata: {uid: second}}\n"
	past := clustertest.Index(t, account+`secrets/shop/s {type: kubernetes.io/service-account-token, metadata: {annotations: {kubernetes.io/service-account.name: robot, kubernetes.io/service-account.uid: first}}}`)
	both := plan.Restore{From: past, Targets: append(key("secrets/shop/s"), key("serviceaccounts/shop/robot")...)}
	skip := plan.Options{Accept: []plan.Acceptance{{Guard: plan.Conflict}}}
	for name, test := range map[string]struct {
		now      string
		options  plan.Options
		expected bool
	}{
		"the account is there":   {account, plan.Options{}, true},
		"it returns too":         {"", plan.Options{}, true},
		"it replaces its heir":   {successor, plan.Options{Overwrite: true}, true},
		"its heir is left alone": {successor, skip, false},
	} {
		got := outcome(t, clustertest.Index(t, test.now), both, test.options)
		if strings.Contains(got, "create secrets/shop/s") != test.expected {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestARestoreNamesWhatIsMissing(t *testing.T) {
	definition := func(plural, group, kind, scope string) string {
		return fmt.Sprintf("apiextensions.k8s.io/customresourcedefinitions/%s.%s {spec: {group: %[2]s, scope: %[4]s, names: {plural: %[1]s, kind: %[3]s}, versions: [{name: v1}]}}\n", plural, group, kind, scope)
	}
	definitions := definition("clusterissuers", "cert-manager.io", "ClusterIssuer", "Cluster") + definition("certificates", "cert-manager.io", "Certificate", "Namespaced") +
		definition("volumesnapshots", "snapshot.storage.k8s.io", "VolumeSnapshot", "Namespaced") + definition("volumesnapshotcontents", "snapshot.storage.k8s.io", "VolumeSnapshotContent", "Cluster")
	past := clustertest.Index(t, definitions+`
		storageclasses/fast {}
		ingressclasses/there {}
		cert-manager.io/clusterissuers/ca {apiVersion: cert-manager.io/v1, kind: ClusterIssuer}
		snapshot.storage.k8s.io/volumesnapshotcontents/c {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent}
		cert-manager.io/certificates/shop/web {apiVersion: cert-manager.io/v1, kind: Certificate, spec: {issuerRef: {kind: ClusterIssuer, name: ca}}}
		snapshot.storage.k8s.io/volumesnapshots/shop/s {apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, status: {boundVolumeSnapshotContentName: c}}
		persistentvolumeclaims/shop/data {spec: {storageClassName: fast}}
		persistentvolumeclaims/shop/manual {spec: {storageClassName: manual}}
		ingress/shop/web {spec: {ingressClassName: there}}
		configmaps/shop/values {data: {priorityClassName: only-text}}
		cronjobs/shop/nightly {spec: {jobTemplate: {spec: {template: {spec: {runtimeClassName: never-there}}}}}}`)
	request := plan.Restore{From: past, Targets: key("namespaces/shop")}
	p, err := plan.Make(t.Context(), clustertest.Index(t, definitions+"ingressclasses/there {}"), request, plan.Options{}, plan.Progress{})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, m := range p.Missing {
		got = append(got, fmt.Sprint(strings.TrimPrefix(m.Key, "/registry/"), " ", m.Command != ""))
	}
	const want = "cert-manager.io/clusterissuers/ca true, runtimeclasses/never-there false, snapshot.storage.k8s.io/volumesnapshotcontents/c true, storageclasses/fast true"
	if strings.Join(got, ", ") != want {
		t.Errorf("got  %s\nwant %s", strings.Join(got, ", "), want)
	}
}

func TestListingWhatIsMissingTakesLinearWork(t *testing.T) {
	clustertest.RequireLinear(t, func(n int) func() {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, "storageclasses/class-%d {}\npersistentvolumeclaims/shop/data-%[1]d {spec: {storageClassName: class-%[1]d}}\n", i)
		}
		now, request := clustertest.Index(t, ""), plan.Restore{From: clustertest.Index(t, text.String()), Targets: key("namespaces/shop")}
		return func() {
			p, err := plan.Make(t.Context(), now, request, plan.Options{}, plan.Progress{})
			if err != nil {
				t.Fatal(err)
			}
			if _, err := json.Marshal(p.Missing); err != nil || len(p.Missing) != n {
				t.Fatalf("want %d missing classes, got %d: %v", n, len(p.Missing), err)
			}
			for _, missing := range p.Missing {
				if !strings.Contains(missing.Command, "/"+path.Base(missing.Key)+" ") {
					t.Fatalf("%s is not named by its command: %s", missing.Key, missing.Command)
				}
			}
		}
	})
}
