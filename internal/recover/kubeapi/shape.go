package kubeapi

import (
	"encoding/json"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/internal/columns"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// shape is the form of reply that a client asked for: objects, their metadata, or a table.
type shape struct {
	kind metav1.TypeMeta
	// listHead is a list's JSON up to its first item.
	listHead string
	item     func(served.Object) ([]byte, error)
}

var (
	metadataKind = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}
	tableKind    = metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "Table"}
)

// shapeFor always answers in JSON, which clients that prefer protobuf also accept.
func (h *Handler) shapeFor(r *http.Request, resource served.Resource) (shape, error) {
	for accepted := range strings.SplitSeq(r.Header.Get("Accept"), ",") {
		media, params, err := mime.ParseMediaType(accepted)
		switch {
		case err != nil || media != "application/json":
		case params["as"] == "":
			return h.objectShape(resource), nil
		case params["v"] != "v1":
		case params["as"] == tableKind.Kind:
			return h.tableShape(r, resource)
		case strings.HasPrefix(params["as"], metadataKind.Kind):
			return listShape(metadataKind, metadataJSON), nil
		}
	}
	return h.objectShape(resource), nil
}

func (h *Handler) objectShape(resource served.Resource) shape {
	return listShape(metav1.TypeMeta{APIVersion: resource.GroupVersion().String(), Kind: resource.Kind}, h.objectJSON)
}

func listShape(kind metav1.TypeMeta, item func(served.Object) ([]byte, error)) shape {
	return shape{kind, fmt.Sprintf(`{"apiVersion":%s,"kind":%s,"items":[`, mustJSON(kind.APIVersion), mustJSON(kind.Kind+"List")), item}
}

func (h *Handler) tableShape(r *http.Request, resource served.Resource) (shape, error) {
	now, err := h.reader.Now(r.Context())
	table, include := columns.For(resource, now), metadataJSON
	switch metav1.IncludeObjectPolicy(r.URL.Query().Get("includeObject")) {
	case metav1.IncludeObject:
		include = h.objectJSON
	case metav1.IncludeNone:
		include = func(served.Object) ([]byte, error) { return nil, nil }
	}
	head := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"columnDefinitions":%s,"rows":[`, tableKind.APIVersion, tableKind.Kind, mustJSON(table.Columns))
	return shape{tableKind, head, func(o served.Object) ([]byte, error) {
		cells, err := table.Row(o)
		if err != nil {
			return nil, err
		}
		object, err := include(o)
		if err != nil {
			return nil, err
		}
		return json.Marshal(struct {
			Cells  []string             `json:"cells"`
			Object runtime.RawExtension `json:"object"`
		}{cells, runtime.RawExtension{Raw: object}})
	}}, err
}

// alone is the reply for a single object.
func (s shape) alone(o served.Object, item []byte) []byte {
	if s.kind != tableKind {
		return item
	}
	return fmt.Appendf(nil, `%s%s],"metadata":%s}`, s.listHead, item, mustJSON(metav1.ListMeta{ResourceVersion: strconv.FormatInt(o.Stored.ModRevision, 10)}))
}

func metadataJSON(o served.Object) ([]byte, error) {
	meta, err := o.Metadata()
	return mustJSON(metav1.PartialObjectMetadata{TypeMeta: metadataKind, ObjectMeta: meta}), err
}

func (h *Handler) objectJSON(o served.Object) ([]byte, error) {
	if !h.options.HideSecrets || !o.IsSecret() {
		return o.JSON(served.Form{ManagedFields: true})
	}
	var secret corev1.Secret
	if err := o.Value.Into(&secret); err != nil {
		return nil, err
	}
	for key, value := range secret.Data {
		// Describers print a token, and of any other value only its length.
		secret.Data[key] = make([]byte, len(value))
		if key == corev1.ServiceAccountTokenKey && secret.Type == corev1.SecretTypeServiceAccountToken {
			secret.Data[key] = []byte(served.Hidden)
		}
	}
	for key := range secret.Annotations {
		if served.MayCopySecret(key) {
			secret.Annotations[key] = served.Hidden
		}
	}
	return json.Marshal(&secret)
}

// mustJSON is for values of plain strings and numbers, which always encode.
func mustJSON(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}
