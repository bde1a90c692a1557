package kubeapi

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
	"k8s.io/kubectl/pkg/describe"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// Description is what kubectl describe prints of one object. Object.Err says why there is no Text.
type Description struct {
	Object served.Object
	Text   string
	// Warnings name the related objects, such as events, that could not be read.
	Warnings []string
}

// Describe runs kubectl's describer on each object that the query selects. No socket is opened.
func (h *Handler) Describe(ctx context.Context, q served.Query, visit func(Description) error) error {
	client := &inProcess{ctx: ctx, handler: h}
	config := &rest.Config{Host: "http://in-process.invalid", Transport: client, WarningHandler: client, QPS: -1}
	version := q.Resource.GroupVersion()
	mapping := &meta.RESTMapping{Resource: version.WithResource(q.Resource.Resource.Plural()), GroupVersionKind: version.WithKind(q.Resource.Kind)}
	own, hasOwn := describe.DescriberFor(mapping.GroupVersionKind.GroupKind(), config)
	generic, ok := describe.GenericDescriberFor(mapping, config)
	if !ok {
		return errors.New("kubectl's describer could not be set up")
	}
	return served.Map(ctx, h.reader, q, func(served.Object) (struct{}, error) { return struct{}{}, nil }, func(o served.Object, _ struct{}) error {
		d := Description{Object: o}
		switch {
		case o.Err != nil:
		case o.Ref.Name == "":
			d.Object.Err = errors.New("it is no API object")
		default:
			client.typed = hasOwn
			if hasOwn {
				d.Text, d.Object.Err = runDescriber(own, o)
			}
			// A kind's own describer knows only its newest version, and only well-formed objects.
			if !hasOwn || apierrors.IsNotFound(d.Object.Err) || (errors.Is(d.Object.Err, errDescriberFailed) && !o.IsSecret()) {
				client.typed = false
				d.Text, d.Object.Err = runDescriber(generic, o)
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		d.Warnings = client.takeWarnings()
		return visit(d)
	})
}

var errDescriberFailed = errors.New("kubectl's describer failed")

// runDescriber turns a panic into an error. A describer may panic on an object that no API server has defaulted.
func runDescriber(describer describe.ResourceDescriber, o served.Object) (text string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDescriberFailed, cause)
		}
	}()
	text, err = describer.Describe(toStandIns.Replace(o.Ref.Namespace), toStandIns.Replace(o.Ref.Name), describe.DescriberSettings{ShowEvents: true, ChunkSize: 500})
	return spellOut.Replace(text), err
}

// inProcess carries a client's requests straight to the handler.
type inProcess struct {
	ctx     context.Context
	handler http.Handler
	// typed is set while a kind's own describer runs.
	typed    bool
	mutex    sync.Mutex
	warnings []string
}

func (c *inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	r = r.WithContext(c.ctx)
	r.URL = withoutStandIns(*r.URL)
	c.handler.ServeHTTP(reply, r)
	if reply.Code == http.StatusOK {
		body, err := withStandIns(reply.Body.Bytes(), c.typed)
		if err != nil {
			return nil, err
		}
		reply.Body = bytes.NewBuffer(body)
	}
	// Describers drop the errors of their side requests, and would then print "Events: <none>".
	if reply.Code != http.StatusOK && reply.Code != http.StatusNotFound {
		c.HandleWarningHeader(0, "", fmt.Sprintf("%s could not be read: %s", r.URL.Path, http.StatusText(reply.Code)))
	}
	return reply.Result(), nil
}

func (c *inProcess) HandleWarningHeader(_ int, _, text string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if !slices.Contains(c.warnings, text) {
		c.warnings = append(c.warnings, text)
	}
}

func (c *inProcess) takeWarnings() []string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	taken := c.warnings
	c.warnings = nil
	return taken
}
