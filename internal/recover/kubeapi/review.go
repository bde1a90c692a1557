package kubeapi

import (
	"io"
	"net/http"
	"slices"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// The stored RBAC is only part of what a user may do. etcd does not hold a user's groups, nor the API server's
// other authorizers, so an answer from it could be false either way.
var errOtherUser = failure(http.StatusForbidden, metav1.StatusReasonForbidden,
	"etcdrescue serve cannot say who a user of the cluster is or what they may do, nor act as one, because etcd does not hold "+
		"their groups or the API server's authorizers; for the stored RBAC, get rolebindings and clusterrolebindings with -A -o wide, without --as")

const selfReviewPath = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"

// impersonates reports whether a request carries kubectl's --as, --as-group, --as-uid or --as-user-extra.
func impersonates(r *http.Request) bool {
	for name := range r.Header {
		if strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}

// isReview reports whether a request asks who someone is or what they may do.
func isReview(r *http.Request) bool {
	return r.Method == http.MethodPost &&
		(strings.HasPrefix(r.URL.Path, "/apis/authorization.k8s.io/") || strings.HasPrefix(r.URL.Path, "/apis/authentication.k8s.io/"))
}

// reviewOwnAccess says what this server lets its own client do, which k9s asks before it shows anything. It stores nothing.
func reviewOwnAccess(w http.ResponseWriter, r *http.Request) error {
	var review authorizationv1.SelfSubjectAccessReview
	kind := authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview")
	body, err := io.ReadAll(io.LimitReader(r.Body, 1<<20))
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if _, sent, err := scheme.Codecs.UniversalDeserializer().Decode(body, &kind, &review); err != nil {
		return apierrors.NewBadRequest(err.Error())
	} else if *sent != kind {
		return errOtherUser
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{}
	if asked := review.Spec.ResourceAttributes; asked != nil {
		review.Status.Allowed = slices.Contains(readVerbs, asked.Verb) && (asked.Subresource == "" || asked.Subresource == "status")
	} else if asked := review.Spec.NonResourceAttributes; asked != nil {
		review.Status.Allowed = asked.Verb == "get"
	}
	if !review.Status.Allowed {
		review.Status.Reason = "etcdrescue serve only reads stored objects; this says nothing of the cluster's RBAC"
	}
	review.SetGroupVersionKind(kind)
	w.WriteHeader(http.StatusCreated)
	return writeJSON(w, review)
}
