package outage

import (
	"crypto/x509"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// serverFault says why the API server cannot call a webhook. service is nil for one behind a URL.
func (x *Outages) serverFault(service *registry.Ref, caBundle []byte) (fault string, badCA bool) {
	if service != nil {
		fault = x.ServiceFault(*service)
		if fault != "" {
			return fault, false
		}
	}
	fault = x.bundleFault(caBundle)
	return fault, fault != ""
}

// bundleFault says why no server's certificate can be verified against a caBundle. An empty one stands for the system's roots.
func (x *Outages) bundleFault(caBundle []byte) string {
	if len(caBundle) == 0 {
		return ""
	}
	authorities, err := cert.ParseCertsPEM(caBundle)
	if err != nil {
		// One bad certificate among good ones is skipped by some versions of the API server.
		if pool := x509.NewCertPool(); !pool.AppendCertsFromPEM(caBundle) {
			return "its caBundle holds no certificate"
		}
		return ""
	}
	var last time.Time
	for _, authority := range authorities {
		if authority.NotAfter.After(last) {
			last = authority.NotAfter
		}
	}
	if x.index.Clock.Now.After(last) {
		return "the certificate in its caBundle expired at " + last.UTC().Format(time.RFC3339)
	}
	return ""
}
