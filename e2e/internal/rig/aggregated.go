package rig

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
)

// ServeAggregatedAPI registers v1.GROUP, answers for it on loopback, and waits until it is available. It serves no resource.
func (c *Cluster) ServeAggregatedAPI(group string) {
	c.t.Helper()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, group+"/v1") {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": "%s/v1", "resources": []}`, group)
	}))
	c.t.Cleanup(server.Close)
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	must(c.t, err)
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: aggregated, namespace: kube-system}
spec: {type: ExternalName, externalName: localhost}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.%[1]s}
spec:
  group: %[1]s
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: kube-system, name: aggregated, port: %[2]s}
`, group, port))
	c.Kubectl("wait", "--for=condition=Available", "apiservice/v1."+group, "--timeout=2m")
}
