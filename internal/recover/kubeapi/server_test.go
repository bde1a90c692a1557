package kubeapi_test

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

func TestServer(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	etcd := etcdtest.Start(t, embedded.Options{Snapshot: etcdtest.Gunzip(t, "../../../e2e/testdata/incidents-1.34.db.gz")})
	reader := must(served.NewReader(ctx, must(registry.Open(ctx, etcd.Live, registry.Options{}))))
	server := must(kubeapi.Listen(must(kubeapi.NewHandler(ctx, reader, kubeapi.Options{Follow: true})), 0))
	stopped := make(chan error)
	go func() { stopped <- server.Serve(ctx) }()
	defer func() {
		if stop(); <-stopped != nil {
			t.Error("the server did not stop cleanly")
		}
	}()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := errors.Join(server.WriteKubeconfig(durable.OS{}, path), server.WriteKubeconfig(durable.OS{}, path)); err != nil {
		t.Fatal(err)
	}
	config := must(clientcmd.BuildConfigFromFlags("", path))
	var warned warnings
	config.QPS, config.WarningHandler = -1, &warned
	client := must(kubernetes.NewForConfig(config))
	pods := client.CoreV1().Pods("")

	t.Run("the kubeconfig is private, and replaces no other", func(t *testing.T) {
		if mode := must(os.Stat(path)).Mode(); mode != 0o600 || !strings.HasPrefix(config.Host, "https://127.0.0.1:") {
			t.Errorf("mode %v, host %s", mode, config.Host)
		}
		other := filepath.Join(t.TempDir(), "admin.conf")
		if err := os.WriteFile(other, []byte("clusters: [{name: prod}]"), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := server.WriteKubeconfig(durable.OS{}, other); !errors.Is(err, fs.ErrExist) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("no token, no answer", func(t *testing.T) {
		for _, token := range []string{"", "wrong"} {
			other := rest.CopyConfig(config)
			other.BearerToken = token
			if _, err := must(kubernetes.NewForConfig(other)).CoreV1().Secrets("").List(ctx, metav1.ListOptions{}); !apierrors.IsUnauthorized(err) {
				t.Errorf("token %q: %v", token, err)
			}
		}
	})
	t.Run("writes are refused, and access reviews say so", func(t *testing.T) {
		if err := client.CoreV1().Pods("shop").Delete(ctx, "draining", metav1.DeleteOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("delete: %v", err)
		}
		for verb, want := range map[string]bool{"list": true, "delete": false} {
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: verb, Resource: "pods"}
			if must(client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})).Status.Allowed != want {
				t.Errorf("%s should be allowed: %t", verb, want)
			}
		}
	})
	t.Run("nothing is answered for another user", func(t *testing.T) {
		refused := func(what string, err error) {
			t.Helper()
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "cannot say who a user") {
				t.Errorf("%s: %v", what, err)
			}
		}
		for _, user := range []rest.ImpersonationConfig{{UserName: "nobody"}, {UserName: "admin", Groups: []string{"system:masters"}}, {UID: "1"}} {
			other := rest.CopyConfig(config)
			other.Impersonate = user
			as := must(kubernetes.NewForConfig(other))
			_, err := as.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{}, metav1.CreateOptions{})
			refused("can-i", err)
			_, err = as.CoreV1().Secrets("").List(ctx, metav1.ListOptions{})
			refused("a list", err)
		}
		for _, path := range []string{
			"authorization.k8s.io/v1/subjectaccessreviews", "authorization.k8s.io/v1/namespaces/shop/localsubjectaccessreviews",
			"authorization.k8s.io/v1/selfsubjectrulesreviews", "authorization.k8s.io/v1/selfsubjectaccessreviews",
			"authentication.k8s.io/v1/tokenreviews", "authentication.k8s.io/v1/selfsubjectreviews",
		} {
			body := `{"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {"user": "nobody"}}`
			refused(path, client.CoreV1().RESTClient().Post().AbsPath("/apis", path).Body([]byte(body)).Do(ctx).Error())
		}
	})
	t.Run("discovery has custom resources", func(t *testing.T) {
		if !slices.ContainsFunc(must(client.Discovery().ServerPreferredResources()), func(list *metav1.APIResourceList) bool {
			return list.GroupVersion == "db.example.com/v1" && list.APIResources[0].Kind == "Cluster"
		}) {
			t.Error("clusters.db.example.com is missing")
		}
	})
	t.Run("selectors", func(t *testing.T) {
		got := must(pods.List(ctx, metav1.ListOptions{LabelSelector: "app=web", FieldSelector: "spec.nodeName=node-a,spec.hostNetwork=false"})).Items
		if len(got) != 1 || got[0].Labels["app"] != "web" {
			t.Errorf("got %d pods", len(got))
		}
		if _, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.node=a"}); !apierrors.IsBadRequest(err) {
			t.Errorf("a misspelt field: %v", err)
		}
	})
	t.Run("an informer syncs", func(t *testing.T) {
		informer := cache.NewSharedInformer(cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", "", fields.Everything()), &corev1.Pod{}, 0)
		go informer.RunWithContext(t.Context())
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if !cache.WaitForCacheSync(bounded.Done(), informer.HasSynced) || len(informer.GetStore().List()) != 7 {
			t.Errorf("it has %d pods", len(informer.GetStore().List()))
		}
	})
	t.Run("an informer learns of a change", func(t *testing.T) {
		watched := cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "configmaps", "shop", fields.Everything())
		informer := cache.NewSharedInformer(watched, &corev1.ConfigMap{}, 0)
		go informer.RunWithContext(t.Context())
		bounded, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		has := func() bool { return slices.Contains(informer.GetStore().ListKeys(), "shop/new") }
		if !cache.WaitForCacheSync(bounded.Done(), informer.HasSynced) || has() {
			t.Fatalf("it has %v", informer.GetStore().ListKeys())
		}
		etcd.Put("/registry/configmaps/shop/new", []byte(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"namespace":"shop","name":"new"}}`))
		if !cache.WaitForCacheSync(bounded.Done(), has) {
			t.Error("it still shows the old state")
		}
	})
	t.Run("pages come from one revision, and new requests from the newest", func(t *testing.T) {
		page := must(pods.List(ctx, metav1.ListOptions{Limit: 3}))
		etcd.Delete("/registry/pods/shop/orders-0")
		sizes := []int{len(page.Items)}
		for page.Continue != "" {
			page = must(pods.List(ctx, metav1.ListOptions{Limit: 3, Continue: page.Continue}))
			sizes = append(sizes, len(page.Items))
		}
		if _, err := client.CoreV1().Pods("shop").Get(ctx, "orders-0", metav1.GetOptions{}); !apierrors.IsNotFound(err) || !slices.Equal(sizes, []int{3, 3, 1}) {
			t.Errorf("pages of %v; then %v", sizes, err)
		}
	})
	t.Run("a bad value is a warning, even late in a long list", func(t *testing.T) {
		big := must(registry.EncodeValue([]byte(`{"apiVersion":"v1","kind":"ConfigMap","data":{"a":"`+strings.Repeat("x", 1<<20)+`"}}`), registry.Protobuf))
		for i := range 18 {
			etcd.Put("/registry/configmaps/big/"+string(rune('a'+i)), big.Bytes())
		}
		etcd.Put("/registry/configmaps/big/cut", big.Bytes()[:50])
		got := must(client.CoreV1().ConfigMaps("big").List(ctx, metav1.ListOptions{})).Items
		if len(got) != 18 || len(warned) != 1 || !strings.Contains(warned[0], "big/cut") {
			t.Errorf("%d objects, and warnings %q", len(got), warned)
		}
	})
}
