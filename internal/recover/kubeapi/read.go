package kubeapi

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/internal/upgrade"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// reading is one get, list or watch.
type reading struct {
	w       http.ResponseWriter
	reader  *served.Reader
	query   served.Query
	options metav1.ListOptions
	shape   shape
	skipped int
	// follows is set unless the server is pinned to one revision.
	follows bool
}

func (h *Handler) read(w http.ResponseWriter, r *http.Request, resource served.Resource, namespace, name string) error {
	ctx := r.Context()
	rd := &reading{w: w, query: served.Query{Resource: resource, Namespace: namespace}, follows: h.options.Follow}
	revision, err := rd.parse(r)
	if err != nil {
		return err
	}
	rd.reader = h.reader
	if revision != 0 || h.options.Follow {
		store, err := h.reader.Store.At(ctx, revision)
		if err != nil {
			return err
		}
		rd.reader = &served.Reader{Store: store, Catalog: h.reader.Catalog}
	}
	if rd.shape, err = h.shapeFor(r, resource); err != nil {
		return err
	}
	if upgradesTo(resource, resource.GroupVersion()) {
		rd.shape.item = upgrading(resource, rd.shape.item)
	}
	switch {
	case name != "":
		return rd.get(ctx, name)
	case rd.options.Watch:
		return rd.watch(ctx)
	}
	return rd.list(ctx)
}

// unconvertedError is an object that does not exist in the version that was asked for.
type unconvertedError struct{ error }

// upgrading converts each object from its own stored version, as a cluster that was upgraded stores a resource in several versions.
func upgrading(resource served.Resource, item func(served.Object) ([]byte, error)) func(served.Object) ([]byte, error) {
	return func(o served.Object) ([]byte, error) {
		value, err := upgrade.Value(resource.Type, o.Value)
		switch {
		case err == nil:
			o.Value = value
		// In the version that discovery lists, the stored form is better than none.
		case !serves(resource, resource.GroupVersion()):
			return nil, unconvertedError{err}
		}
		return item(o)
	}
}

// parse reads the query string, and gives the exact revision that it asks for, or 0 if any will do.
func (rd *reading) parse(r *http.Request) (revision int64, err error) {
	o, q := &rd.options, &rd.query
	if err := scheme.ParameterCodec.DecodeParameters(r.URL.Query(), corev1.SchemeGroupVersion, o); err != nil {
		return 0, apierrors.NewBadRequest(err.Error())
	}
	if q.Labels, err = labels.Parse(o.LabelSelector); err != nil {
		return 0, apierrors.NewBadRequest(err.Error())
	}
	if q.Fields, err = served.ParseFieldSelector(q.Resource.Resource, o.FieldSelector); err != nil {
		return 0, err
	}
	text := o.ResourceVersion
	if o.Continue != "" {
		token, _ := base64.RawURLEncoding.DecodeString(o.Continue)
		text, q.After, _ = strings.Cut(string(token), " ")
	} else if o.ResourceVersionMatch != metav1.ResourceVersionMatchExact {
		return 0, nil
	}
	if revision, err = strconv.ParseInt(text, 10, 64); err != nil {
		return 0, apierrors.NewBadRequest("the continue token or the resourceVersion is not one of this server's")
	}
	return revision, nil
}

func (rd *reading) revision() string { return strconv.FormatInt(rd.reader.Store.Revision(), 10) }

func (rd *reading) get(ctx context.Context, name string) error {
	resource := rd.query.Resource
	rd.query.Key = rd.reader.Store.Layout.Key(registry.Ref{Resource: resource.Resource, Namespace: rd.query.Namespace, Name: name})
	err := served.Map(ctx, rd.reader, rd.query, rd.shape.item, func(o served.Object, item []byte) error {
		// A describer tries another version only after a 404.
		if _, unconverted := errors.AsType[unconvertedError](o.Err); unconverted {
			return failure(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("%s: %v", o.Stored.Key, o.Err))
		}
		if o.Err != nil {
			return fmt.Errorf("%s: %w", o.Stored.Key, o.Err)
		}
		_, err := rd.w.Write(rd.shape.alone(o, item))
		return err
	})
	if _, missing := errors.AsType[*served.NotFoundError](err); missing {
		return apierrors.NewNotFound(resource.GroupVersion().WithResource(resource.Resource.Plural()).GroupResource(), name)
	}
	return err
}

// A list is held back up to this size, so that warnings and errors can still go in the header.
const heldBytes = 16 << 20

func (rd *reading) list(ctx context.Context) error {
	body := []byte(rd.shape.listHead)
	var meta metav1.ListMeta
	var listed int64
	var last string
	var streaming bool
	err := served.Map(ctx, rd.reader, rd.query, rd.shape.item, func(o served.Object, item []byte) (err error) {
		switch {
		case rd.options.Limit > 0 && listed == rd.options.Limit:
			meta.Continue = base64.RawURLEncoding.EncodeToString([]byte(rd.revision() + " " + last))
			return etcdstore.ErrStop
		case o.Err != nil:
			if !streaming {
				rd.warn(o)
			}
			return nil
		case listed > 0:
			body = append(body, ',')
		}
		body = append(body, item...)
		listed++
		last = o.Stored.Key
		if len(body) > heldBytes {
			if !streaming {
				err = rd.warnAhead(ctx, last)
			}
			streaming = true
			if err == nil {
				_, err = rd.w.Write(body)
			}
			body = body[:0]
		}
		return err
	})
	if err != nil && streaming {
		panic(http.ErrAbortHandler) // net/http's way to cut a reply short
	} else if err != nil {
		return err
	}
	meta.ResourceVersion = rd.revision()
	_, _ = fmt.Fprintf(rd.w, `%s],"metadata":%s}`, body, mustJSON(meta))
	return nil
}

// warnAhead reads the rest of a long list for its warnings, before the header is sent.
func (rd *reading) warnAhead(ctx context.Context, after string) error {
	rest := rd.query
	rest.After = after
	return served.Map(ctx, rd.reader, rest, func(served.Object) (struct{}, error) { return struct{}{}, nil }, func(o served.Object, _ struct{}) error {
		if o.Err != nil {
			rd.warn(o)
		}
		return nil
	})
}

const maxWarnings = 10

func (rd *reading) warn(o served.Object) {
	text := fmt.Sprintf("left out %s: %v", o.Stored.Key, o.Err)
	rd.skipped++
	switch {
	case rd.skipped > maxWarnings+1:
		return
	case rd.skipped > maxWarnings:
		text = "more objects were left out"
	}
	rd.w.Header().Add("Warning", "299 - "+strconv.QuoteToASCII(text))
}
