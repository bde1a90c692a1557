package diagnose

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/yaml"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/shell"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var adminLockedOut = Check{
	Name:    "admin-locked-out",
	Subject: "the missing ClusterRoleBinding or ClusterRole",
	When: "On kubeadm 1.29 or later, nothing binds the group `kubeadm:cluster-admins`, so admin.conf has no rights. " +
		"Or the ClusterRole `cluster-admin` is gone while users or groups are bound to it.",
	Lookalike: "An older kubeadm, whose admin.conf is in `system:masters` and needs no binding. If other users or groups are administrators, it is a note.",
	run:       (*pass).checkAdministrators,
}

const (
	kubeadmAdmins = "kubeadm:cluster-admins"
	clusterAdmin  = "cluster-admin"
)

func (p *pass) checkAdministrators() (findings []Finding) {
	var admins []*cluster.Object
	bound := false
	for _, o := range p.All(cluster.ClusterRoleBindings) {
		grant := o.Grant()
		if grant == nil {
			return nil // a binding that cannot be read may be the one that gives administrators their rights
		}
		bound = bound || slices.Contains(grant.Groups, kubeadmAdmins)
		people := slices.DeleteFunc(slices.Concat(grant.Users, grant.Groups), func(name string) bool { return name == user.SystemPrivilegedGroup })
		if grant.Role == clusterAdmin && len(people) > 0 {
			admins = append(admins, o)
		}
	}
	if role := (registry.Ref{Resource: cluster.ClusterRoles, Name: clusterAdmin}); len(admins) > 0 && p.Find(role) == nil {
		findings = append(findings, Finding{
			Key: p.Key(role), Summary: "The ClusterRole cluster-admin is gone, so those who are bound to it have no rights. An API server makes it again when it starts.",
			Evidence: p.listed("bound to it", admins), Fixes: []Fix{p.undeleteFix(p.Key(role))},
		})
	}
	if bound || !p.kubeadmNeedsBinding() {
		return findings
	}
	key := p.Key(registry.Ref{Resource: cluster.ClusterRoleBindings, Name: kubeadmAdmins})
	f := Finding{
		Key: key, Summary: "Nothing binds the group " + kubeadmAdmins + " to cluster-admin, so kubeadm's admin.conf has no rights.",
		Evidence: append([]string{"kubeadm-config says that this cluster is of version 1.29 or later"}, p.listed("other administrators", admins)...),
		Fixes: []Fix{
			remedy(ViaAPI, "create the binding again", "Gives admin.conf full rights. Run it on the first control-plane node, where super-admin.conf needs no binding.",
				shell.Join("kubectl", "--kubeconfig", "/etc/kubernetes/super-admin.conf", "create", "clusterrolebinding", kubeadmAdmins, "--clusterrole", clusterAdmin, "--group", kubeadmAdmins)),
			p.undeleteFix(key),
		},
	}
	if len(admins) > 0 {
		f.Severity = Note
	}
	return append(findings, f)
}

func (p *pass) undeleteFix(key string) Fix {
	return p.toolOn("undelete "+p.Name(key), "Brings it back as it was, if etcd's history, its WAL or a backup still has it. It needs no rights in the cluster.",
		"administrators are locked out", "undelete", key)
}

func (p *pass) kubeadmNeedsBinding() bool {
	var configMap corev1.ConfigMap
	var config struct {
		Version string `json:"kubernetesVersion"`
	}
	value, kept := p.Value(p.Find(cluster.KubeadmConfig))
	if !kept || value.Into(&configMap) != nil || yaml.Unmarshal([]byte(configMap.Data["ClusterConfiguration"]), &config) != nil {
		return false
	}
	release, err := version.ParseGeneric(config.Version)
	return err == nil && release.AtLeast(version.MajorMinor(1, 29))
}
