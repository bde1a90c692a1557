package diagnose

import (
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/forecast"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// The API server can delete an object that it cannot read, behind this feature gate. It is on by default from that version.
const unsafeDeleteGate = "AllowUnsafeMalformedObjectDeletion"

var unsafeDeleteByDefault = version.MajorMinor(1, 37)

// unsafeDeleteFixes offer that deletion where etcd shows that the API server has it.
func (p *pass) unsafeDeleteFixes(o *cluster.Object) []Fix {
	// It would strand the content of a Namespace or CRD, as it skips the purge.
	if o.Resource == registry.Namespaces || o.Resource == registry.Definitions || !p.apiDeletesUnreadable() {
		return nil
	}
	address := p.apiPath(o)
	if address == "" {
		return nil
	}
	fix := remedy(ViaAPI, "have the API server drop "+p.Name(o.Key),
		"For when etcd is out of reach. It keeps no backup and has no undo, and no guard, finalizer or admission check runs: a pod may still run, or a volume be in use. "+
			"It takes the verb unsafe-delete-ignore-read-errors, as well as delete.",
		p.kubectl("delete", "--raw", address+"?ignoreStoreReadErrorWithClusterBreakingPotential=true"))
	fix.lastResort = true
	return []Fix{fix.causing(forecast.Change{Removed: []*cluster.Object{o}})}
}

// apiPath is where the API server serves an object. It is empty if that is not known.
func (p *pass) apiPath(o *cluster.Object) string {
	t := p.Catalog.Type(o.Resource)
	if t == nil {
		return ""
	}
	versions := p.ServedVersions(t, o.Version())
	if len(versions) == 0 || versions[0] == "" {
		return ""
	}
	folder := path.Join("/api", versions[0])
	if group := o.Resource.Group(); group != "" {
		folder = path.Join("/apis", group, versions[0])
	}
	if o.Namespace != "" {
		folder += "/namespaces/" + url.PathEscape(o.Namespace)
	}
	return folder + "/" + o.Resource.Plural() + "/" + url.PathEscape(o.Name)
}

// findUnsafeDelete goes by the API servers' static pods, and else by the kubelets, which are never newer than the API server.
func (p *pass) findUnsafeDelete() bool {
	byKubelets := slices.ContainsFunc(p.All(registry.Nodes), func(o *cluster.Object) bool {
		return o.Node() != nil && hasUnsafeDeleteByDefault(o.Node().KubeletVersion)
	})
	servers := p.MirrorPods(cluster.APIServer)
	if len(servers) == 0 {
		return byKubelets
	}
	// A request may reach any of them.
	return !slices.ContainsFunc(servers, func(o *cluster.Object) bool {
		container := p.ContainerOf(o)
		return container == nil || !hasUnsafeDelete(container, byKubelets)
	})
}

func hasUnsafeDelete(server *corev1.Container, byKubelets bool) bool {
	flags := someFlags()
	gates := flags.StringSlice("feature-gates", nil, "")
	emulated := flags.String("emulated-version", "", "")
	if flags.Parse(slices.Concat(server.Command, server.Args)) != nil {
		return false
	}
	for _, gate := range slices.Backward(*gates) {
		// A gate, like an emulated version, may start with the name of its component.
		if value, isIt := strings.CutPrefix(strings.TrimPrefix(gate, "kube:"), unsafeDeleteGate+"="); isIt {
			on, _ := strconv.ParseBool(value)
			return on
		}
	}
	if *emulated != "" {
		return hasUnsafeDeleteByDefault(strings.TrimPrefix(*emulated, "kube="))
	}
	image, _, _ := strings.Cut(path.Base(server.Image), "@")
	_, tag, _ := strings.Cut(image, ":")
	return byKubelets || hasUnsafeDeleteByDefault(tag)
}

func hasUnsafeDeleteByDefault(release string) bool {
	parsed, err := version.ParseGeneric(release)
	return err == nil && parsed.AtLeast(unsafeDeleteByDefault)
}
