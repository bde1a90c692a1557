//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

const authority = `---
{apiVersion: cert-manager.io/v1, kind: Issuer, metadata: {name: self, namespace: %[1]s}, spec: {selfSigned: {}}}
---
{apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: %[2]s, namespace: %[1]s},
 spec: {isCA: true, commonName: %[2]s, secretName: %[2]s, privateKey: {algorithm: ECDSA}, issuerRef: {name: self}}}`

// addAuthority waits until cert-manager has issued a CA, and so has seen all that was written before.
func addAuthority(c *rig.Cluster, namespace, name string) {
	c.Apply(fmt.Sprintf(authority, namespace, name))
	c.Until("the certificate to be issued", func() bool {
		return field(c, "certificate "+name+" -n "+namespace, "{.status.conditions[*].type} {.status.conditions[*].status}") == "Ready True"
	})
}

// caState is the Secret ca's identity, owner and every byte of its data.
func caState(c *rig.Cluster, namespace string) string {
	return field(c, "secret ca --ignore-not-found -n "+namespace, "{.metadata.uid} {.metadata.ownerReferences} {.data}")
}

// TestOnceBesideCertManager brings keys back beside an operator that makes a new one for any Certificate that it sees without its Secret.
// That release of cert-manager does not run on the oldest Kubernetes.
func TestOnceBesideCertManager(t *testing.T) {
	cluster := rig.Start(t, rig.Options{NoControllers: true})
	cluster.StartCertManager()
	// Started after the CRDs, the garbage collector knows their kinds at once.
	cluster.StartControllers()

	for _, accident := range []struct{ namespace, target string }{
		{"one", "certificate/ca -n one"},
		{"whole", "ns/whole"},
		{"defined", "crd/certificates.cert-manager.io"},
	} {
		scenario(t, cluster, accident.target, func(t *testing.T, c *rig.Cluster, u tool) {
			namespace := accident.namespace
			c.AddNamespace(namespace)
			addAuthority(c, namespace, "ca")
			before := caState(c, namespace)
			c.Kubectl(strings.Fields("delete " + accident.target)...)
			c.Until("the key to go", func() bool { return c.Gone("secret", "ca", "-n", namespace) })

			u.change("undelete " + accident.target)
			addAuthority(c, namespace, "canary")
			if after := caState(c, namespace); after != before || !strings.Contains(after, "tls.key") {
				t.Fatalf("the Secret was\n%s\nand is\n%s", before, after)
			}
		})
	}

	scenario(t, cluster, "a key that it has replaced", func(t *testing.T, c *rig.Cluster, u tool) {
		const undelete, key = "undelete secret/ca -n replaced --overwrite", `{.data.tls\.key}`
		c.AddNamespace("replaced")
		addAuthority(c, "replaced", "ca")
		before := field(c, "secret ca -n replaced", key)
		c.Kubectl("delete", "secret", "ca", "-n", "replaced")
		c.Until("a new key", func() bool { return field(c, "certificate ca -n replaced", "{.status.revision}") == "2" })
		u.refuses("operator-active", undelete)

		var r result
		u.decode(undelete+" --accept operator-active"+confirmed, &r, 6)
		if len(r.Unmet) != 1 || r.Unmet[0].Why != "overwritten" || !strings.HasPrefix(r.Unmet[0].By, "cert-manager") {
			t.Fatalf("the operation is %s, with %+v unmet", r.Status, r.Unmet)
		}
		if field(c, "secret ca -n replaced", key) == before {
			t.Fatal("it is reported as overwritten, and has the old key")
		}
	})
}
