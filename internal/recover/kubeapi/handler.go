// Package kubeapi is a read-only Kubernetes API over etcd's keys, so that kubectl and other
// clients work on a backup, or while the real API server is down.
//
// [Listen] serves it on loopback, and [Handler.Describe] runs kubectl's describers against it in this process.
package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// Options say what a handler shows.
type Options struct {
	// Follow answers each request from the source's newest revision rather than the reader's.
	Follow bool
	// HideSecrets replaces the parts of a Secret that describers print.
	HideSecrets bool
}

// Handler answers API requests. It does no authentication.
type Handler struct {
	reader    *served.Reader
	options   Options
	resources []served.Resource
}

// NewHandler serves the resources that the reader has now.
func NewHandler(ctx context.Context, reader *served.Reader, options Options) (*Handler, error) {
	h := &Handler{reader: reader, options: options}
	for _, t := range reader.Catalog.Types() {
		resource, err := reader.Resource(ctx, t)
		if err != nil {
			return nil, err
		}
		// Clients cannot map a resource whose kind is not known.
		if t.Kind != "" {
			h.resources = append(h.resources, resource)
		}
	}
	return h, nil
}

var readVerbs = []string{"get", "list", "watch"}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var err error
	switch {
	case isReview(r) && (impersonates(r) || r.URL.Path != selfReviewPath):
		err = errOtherUser
	case isReview(r):
		err = reviewOwnAccess(w, r)
	case r.Method != http.MethodGet:
		err = failure(http.StatusForbidden, metav1.StatusReasonForbidden, "etcdrescue serve is read-only")
	default:
		err = h.route(w, r)
	}
	if err != nil {
		writeError(w, err)
	}
}

var errNoSuchPath = failure(http.StatusNotFound, metav1.StatusReasonNotFound, "the server could not find the requested resource")

func (h *Handler) route(w http.ResponseWriter, r *http.Request) error {
	path := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	var version schema.GroupVersion
	switch {
	case path[0] == "api" && len(path) > 2:
		version.Version, path = path[1], path[2:]
	case path[0] == "apis" && len(path) > 3:
		version.Group = path[1]
		version.Version = path[2]
		path = path[3:]
	default:
		return h.discover(w, path)
	}
	// Discovery is the same for every user, and kubectl needs it to get as far as a request whose error it shows.
	if impersonates(r) {
		return errOtherUser
	}
	var namespace, name string
	if path[0] == "namespaces" && len(path) > 2 {
		namespace, path = path[1], path[2:]
	}
	i := slices.IndexFunc(h.resources, func(resource served.Resource) bool {
		return resource.Resource.Plural() == path[0] && (serves(resource, version) || upgradesTo(resource, version))
	})
	if len(path) > 1 {
		name = path[1]
	}
	if i < 0 || (namespace != "" && !h.resources[i].Namespaced) || (namespace == "" && name != "" && h.resources[i].Namespaced) {
		return errNoSuchPath
	}
	if len(path) > 3 || (len(path) == 3 && path[2] != "status") {
		return failure(http.StatusBadRequest, metav1.StatusReasonBadRequest, "etcdrescue serve has only what etcd holds, and so no "+path[2])
	}
	resource := h.resources[i]
	resource.Version = version.Version
	return h.read(w, r, resource, namespace, name)
}

func failure(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}

func writeError(w http.ResponseWriter, err error) {
	known, ok := errors.AsType[*apierrors.StatusError](err)
	switch {
	case ok:
	case errors.Is(err, etcdstore.ErrCompacted):
		known = apierrors.NewResourceExpired(err.Error())
	case errors.Is(err, served.ErrBadSelector), errors.Is(err, etcdstore.ErrFutureRevision):
		known = apierrors.NewBadRequest(err.Error())
	default:
		known = apierrors.NewInternalError(err)
	}
	status := known.ErrStatus
	status.Kind, status.APIVersion = "Status", "v1"
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(status.Code))
	_ = writeJSON(w, status)
}

func writeJSON(w io.Writer, value any) error { return json.NewEncoder(w).Encode(value) }
