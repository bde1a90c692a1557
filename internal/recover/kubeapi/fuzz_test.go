package kubeapi_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// FuzzRequests checks that any request gets JSON that a client can read. No socket is opened.
func FuzzRequests(f *testing.F) {
	file := etcdtest.Open(f, etcdtest.Gunzip(f, "../../../e2e/testdata/incidents-1.34.db.gz"))
	reader := must(served.NewReader(f.Context(), must(registry.Open(f.Context(), file, registry.Options{}))))
	handler := must(kubeapi.NewHandler(f.Context(), reader, kubeapi.Options{}))
	f.Add("api/v1/pods?limit=2&labelSelector=app&fieldSelector=spec.nodeName%3Dnode-a", "application/json;as=Table;v=v1", "")
	f.Add("apis/apps/v1/namespaces/shop/deployments/web/status", "", "")
	f.Add("api/v1/nodes?continue=MjAwIC9h", "application/json;as=PartialObjectMetadataList;v=v1", "")
	f.Add("apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "", `{"spec": {"resourceAttributes": {"verb": "get"}}}`)
	f.Fuzz(func(t *testing.T, target, accept, body string) {
		method := http.MethodGet
		if body != "" {
			method = http.MethodPost
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		request, err := http.NewRequestWithContext(ctx, method, "http://in-process.invalid/"+target, strings.NewReader(body))
		// A watch never ends by itself.
		if err != nil || request.URL.Query().Has("watch") {
			return
		}
		request.Header.Set("Accept", accept)
		reply := httptest.NewRecorder()
		handler.ServeHTTP(reply, request)
		if !json.Valid(reply.Body.Bytes()) && reply.Body.String() != "ok" {
			t.Errorf("%s %s gives %d: %s", method, target, reply.Code, reply.Body)
		}
	})
}
