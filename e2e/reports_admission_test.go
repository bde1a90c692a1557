//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

// registerWebhook adds a webhook that fails closed, for one core resource in one namespace. more is further fields, as JSON.
func registerWebhook(c *rig.Cluster, kind, name, clientConfig, namespace, operations, resource, more string) {
	c.Apply(fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "%sWebhookConfiguration", "metadata": {"name": %q},
		"webhooks": [{"name": "%[2]s.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": %s,
		"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": %q}},
		"rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": %s, "resources": [%q]}] %s}]}`, kind, name, clientConfig, namespace, operations, resource, more))
}

// untilRefused waits for the API server to load an admission change.
func untilRefused(c *rig.Cluster, request string) {
	c.Until(request+" to be refused", func() bool {
		_, err := c.TryKubectl(append(strings.Fields(request), "--dry-run=server")...)
		return err != nil
	})
}

func admissionIncidents(t *testing.T, cluster *rig.Cluster) {
	nextYear := time.Now().AddDate(0, 11, 0)

	scenario(t, cluster, "an injector changes every update", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("batch")
		// Its pod is on a node whose kubelet nobody plays, so that it finishes only when told to.
		c.AddNode("node-b")
		c.StopNode("node-b")
		defer c.Kubectl("delete", "node", "node-b")
		c.Apply(`{"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "report", "namespace": "batch"},
			"spec": {"template": {"spec": {"nodeName": "node-b", "restartPolicy": "Never", "containers": [{"name": "app", "image": "registry.example/app:1"}]}}}}`)
		var pod string
		c.Until("its pod", func() bool { pod = field(c, "pods -n batch", "{.items[*].metadata.name}"); return pod != "" })
		injector := c.ServeWebhook(admissionv1.AdmissionResponse{
			Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: []byte(`[{"op": "add", "path": "/spec/containers/-", "value": {"name": "helper", "image": "registry.example/helper:1"}}]`),
		}, nextYear)
		registerWebhook(c, "Mutating", "injector", injector, "batch", `["CREATE", "UPDATE"]`, "pods", "")
		untilRefused(c, "label pod -n batch a=b "+pod)
		c.Kubectl("patch", "pod", pod, "-n", "batch", "--subresource=status", "-p", `{"status": {"phase": "Succeeded"}}`)
		c.Kubectl("delete", "job", "report", "-n", "batch")

		stuck := u.finds("pod-stuck", c.Key("pods/batch", pod))
		wantOutput(t, stuck.Summary, "injector")
		f := u.reports("note", "admission-refuses", c.Key("mutatingwebhookconfigurations/injector"))
		wantSaid(t, f, "UPDATE", "suspect")
		wantOutput(t, u.paste(f.Fixes[0].Command, 1), "may not add or remove containers")
		u.clears(f, "/webhooks/0/rules")
		wantField(t, c, "mutatingwebhookconfiguration injector", "{.webhooks[0].rules[0].operations}", `["CREATE"]`)
		c.Until("the pod to go", func() bool { return c.Gone("pod", pod, "-n", "batch") })
	})

	scenario(t, cluster, "a webhook's certificate has expired", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("media")
		c.AddVolume("media", "clips", "pv-media-clips", corev1.PersistentVolumeReclaimRetain)
		expired := c.ServeWebhook(admissionv1.AdmissionResponse{Allowed: true}, time.Now().AddDate(0, 0, -5))
		registerWebhook(c, "Validating", "claim-check", expired, "media", `["CREATE", "DELETE"]`, "persistentvolumeclaims", "")
		untilRefused(c, "delete pvc clips -n media")
		c.Kubectl("delete", "ns", "media", "--wait=false")
		f := u.finds("webhook-dead", c.Key("validatingwebhookconfigurations/claim-check"))
		wantSaid(t, f, "expired")
		wantBlocker(t, u.finds("namespace-stuck", c.Key("namespaces/media")), f.Key)
		u.clears(f, "kubectl delete")
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "media") })
	})

	scenario(t, cluster, "a live webhook denies a purge", func(t *testing.T, c *rig.Cluster, u tool) {
		c.AddNamespace("vault")
		c.AddVolume("vault", "keys", "pv-vault-keys", corev1.PersistentVolumeReclaimDelete)
		c.Kubectl("label", "pvc", "keys", "-n", "vault", "keep=yes")
		denies := c.ServeWebhook(admissionv1.AdmissionResponse{Result: &metav1.Status{Message: "it is marked to be kept"}}, nextYear)
		for name, more := range map[string]string{
			"keeper":          `, "objectSelector": {"matchLabels": {"keep": "yes"}}, "matchConditions": [{"name": "c", "expression": "oldObject.spec.volumeName != ''"}]`,
			"other-label":     `, "objectSelector": {"matchLabels": {"keep": "no"}}`,
			"other-condition": `, "matchConditions": [{"name": "c", "expression": "oldObject.metadata.name == 'else'"}]`,
		} {
			// Those that do not match could not even be called, and so would be blamed if they were taken to.
			config := `{"service": {"namespace": "uninstalled", "name": "hook"}}`
			if name == "keeper" {
				config = denies
			}
			registerWebhook(c, "Validating", name, config, "vault", `["DELETE"]`, "persistentvolumeclaims", more)
			defer c.Kubectl("delete", "validatingwebhookconfiguration", name)
		}
		untilRefused(c, "delete pvc keys -n vault")
		c.Kubectl("delete", "ns", "vault", "--wait=false")
		f := u.finds("admission-refuses", c.Key("validatingwebhookconfigurations/keeper"))
		wantSaid(t, f, "DELETE of pvc/keys", "it is marked to be kept")
		wantOutput(t, fmt.Sprint(f.Fixes), "destroys the data on pv/pv-vault-keys")
		if ns := u.finds("namespace-stuck", c.Key("namespaces/vault")); len(ns.BlockedBy) != 1 || ns.BlockedBy[0] != f.Key {
			t.Fatalf("the namespace is blocked by %v, want only %s", ns.BlockedBy, f.Key)
		}
		u.clears(f, "/webhooks/0/rules")
		c.Until("the namespace to go", func() bool { return c.Gone("ns", "vault") })
	})

	for _, policy := range []struct{ name, rule, parameters, says, fix string }{
		{"denied", "false", "", "refuses the DELETE of secret/s", "excludeResourceRules"},
		// The purge deletes the parameters first, and then cannot delete the rest.
		{"unset", "params.data.open == 'yes'", `, "paramRef": {"name": "limits", "parameterNotFoundAction": "Deny"}`, "configmap/limits -n unset, are gone", "parameterNotFoundAction"},
	} {
		scenario(t, cluster, "a policy holds a namespace: "+policy.name, func(t *testing.T, c *rig.Cluster, u tool) {
			name := policy.name
			c.AddNamespace(name)
			c.Kubectl("create", "secret", "generic", "s", "-n", name)
			c.Kubectl("create", "configmap", "limits", "-n", name, "--from-literal=open=no")
			c.Apply(fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": %q},
				"spec": {"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}, "validations": [{"expression": %q}],
				"matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["secrets"]}]}}}`, name, policy.rule))
			c.Apply(fmt.Sprintf(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": %q},
				"spec": {"policyName": %[1]q, "validationActions": ["Deny"], "matchResources": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": %[1]q}}} %s}}`,
				name, policy.parameters))
			untilRefused(c, "delete secret s -n "+name)
			c.Kubectl("delete", "ns", name, "--wait=false")
			c.Until("the purge", func() bool { return c.Gone("cm", "limits", "-n", name) })
			f := u.finds("admission-refuses", c.Key("validatingadmissionpolicybindings", name))
			wantSaid(t, f, policy.says)
			wantBlocker(t, u.finds("namespace-stuck", c.Key("namespaces", name)), f.Key)
			u.clears(f, policy.fix)
			c.Until("the namespace to go", func() bool { return c.Gone("ns", name) })
		})
	}
}
