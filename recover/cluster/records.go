package cluster

import (
	"context"
	"errors"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Resources that hold no deletion up, but whose state can lock people or new objects out.
const (
	Quotas              registry.Resource = "resourcequotas"
	ClusterRoles        registry.Resource = "clusterroles.rbac.authorization.k8s.io"
	ClusterRoleBindings registry.Resource = "clusterrolebindings.rbac.authorization.k8s.io"
)

// Quota is the status of a ResourceQuota.
type Quota struct{ Hard, Used corev1.ResourceList }

// Quota reads a ResourceQuota.
func (o *Object) Quota() *Quota { return detailOf[Quota](o) }

func quotaOf(q *corev1.ResourceQuota) *Quota { return &Quota{q.Status.Hard, q.Status.Used} }

// Grant is a ClusterRoleBinding, without the service accounts among its subjects.
type Grant struct {
	Role          string
	Users, Groups []string
}

// Grant reads a ClusterRoleBinding.
func (o *Object) Grant() *Grant { return detailOf[Grant](o) }

func grantOf(binding *rbacv1.ClusterRoleBinding) *Grant {
	grant := &Grant{Role: binding.RoleRef.Name}
	for _, subject := range binding.Subjects {
		switch subject.Kind {
		case rbacv1.UserKind:
			grant.Users = append(grant.Users, subject.Name)
		case rbacv1.GroupKind:
			grant.Groups = append(grant.Groups, subject.Name)
		}
	}
	return grant
}

// helmPrefix starts the name of the Secret or ConfigMap in which Helm 3 and later record one revision of a release.
const helmPrefix = "sh.helm.release.v1."

// Release is one revision of a Helm release.
type Release struct {
	Name, Status string
	Revision     int
	// Modified is when Helm last wrote the record.
	Modified time.Time
}

// Release reads one of Helm's records.
func (o *Object) Release() *Release { return detailOf[Release](o) }

func releaseOf(value registry.Value) (*Release, error) {
	meta, err := value.ObjectMeta()
	revision, _ := strconv.Atoi(meta.Labels["version"])
	if meta.Labels["owner"] != "helm" || revision == 0 {
		return nil, err
	}
	release := &Release{Name: meta.Labels["name"], Status: meta.Labels["status"], Revision: revision, Modified: meta.CreationTimestamp.Time}
	if seconds, err := strconv.ParseInt(meta.Labels["modifiedAt"], 10, 64); err == nil {
		release.Modified = time.Unix(seconds, 0)
	}
	return release, err
}

// BootstrapDir is where k3s and RKE2 keep their certificate authorities and keys, under a hash of the server token.
const BootstrapDir = "/bootstrap/"

// BootstrapKeys lists the keys under [BootstrapDir]. They lie outside the cluster's prefixes.
func (x *Index) BootstrapKeys() []string { return x.bootstrap }

func (x *Index) findBootstrapKeys(ctx context.Context) error {
	err := x.Store.Keys(ctx, etcdstore.Prefix(BootstrapDir), func(key string) error {
		if _, isObject := x.Store.Layout.Parse(key); !isObject {
			x.bootstrap = append(x.bootstrap, key)
		}
		return nil
	})
	// k3s and RKE2 never turn on etcd's authentication, so an etcd that denies access has no bootstrap keys of theirs.
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return nil
	}
	return err
}
