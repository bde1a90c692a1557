package plan

import (
	"context"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Missing is an object that the cluster lacks, and that something which returns refers to.
type Missing struct {
	Key string `json:"key"`
	// NeededBy is the key of one object that needs it.
	NeededBy string `json:"neededBy"`
	// Command brings it back. It is empty if the source lacks it too.
	Command string `json:"command,omitempty"`
}

const (
	roleBindings        registry.Resource = "rolebindings.rbac.authorization.k8s.io"
	clusterRoleBindings registry.Resource = "clusterrolebindings.rbac.authorization.k8s.io"
)

// reference is a kind of field that names another object. It is recognised by its field name at any depth, so that it is found in
// pod templates and in operators' own resources alike.
type reference struct {
	// apiVersion and kind are the other object's, unless the field gives them itself.
	apiVersion, kind string
	// optional is set if the name is valid even without such an object. It is then reported only if the source has the object.
	optional bool
}

var references = map[string]reference{
	"priorityClassName":              {apiVersion: "scheduling.k8s.io/v1", kind: "PriorityClass"},
	"runtimeClassName":               {apiVersion: "node.k8s.io/v1", kind: "RuntimeClass"},
	"storageClassName":               {apiVersion: "storage.k8s.io/v1", kind: "StorageClass", optional: true},
	"volumeAttributesClassName":      {apiVersion: "storage.k8s.io/v1", kind: "VolumeAttributesClass"},
	"ingressClassName":               {apiVersion: "networking.k8s.io/v1", kind: "IngressClass", optional: true},
	"gatewayClassName":               {apiVersion: "gateway.networking.k8s.io/v1", kind: "GatewayClass"},
	"deviceClassName":                {apiVersion: "resource.k8s.io/v1", kind: "DeviceClass"},
	"volumeSnapshotClassName":        {apiVersion: "snapshot.storage.k8s.io/v1", kind: "VolumeSnapshotClass"},
	"volumeSnapshotContentName":      {apiVersion: "snapshot.storage.k8s.io/v1", kind: "VolumeSnapshotContent"},
	"boundVolumeSnapshotContentName": {apiVersion: "snapshot.storage.k8s.io/v1", kind: "VolumeSnapshotContent"},
	"serviceAccountName":             {apiVersion: "v1", kind: "ServiceAccount", optional: true},
	"roleRef":                        {apiVersion: "rbac.authorization.k8s.io/v1"},
	"issuerRef":                      {apiVersion: "cert-manager.io/v1", kind: "Issuer"},
	"cert-manager.io/issuer":         {apiVersion: "cert-manager.io/v1", kind: "Issuer"},
	"cert-manager.io/cluster-issuer": {apiVersion: "cert-manager.io/v1", kind: "ClusterIssuer"},
}

// localReferences are the ties between the objects of one application. A restore does not report them as missing.
var localReferences = map[string]reference{
	"configMap":        {apiVersion: "v1", kind: "ConfigMap"},
	"configMapRef":     {apiVersion: "v1", kind: "ConfigMap"},
	"configMapKeyRef":  {apiVersion: "v1", kind: "ConfigMap"},
	"secret":           {apiVersion: "v1", kind: "Secret"},
	"secretName":       {apiVersion: "v1", kind: "Secret"},
	"secretRef":        {apiVersion: "v1", kind: "Secret"},
	"secretKeyRef":     {apiVersion: "v1", kind: "Secret"},
	"imagePullSecrets": {apiVersion: "v1", kind: "Secret"},
	"claimName":        {apiVersion: "v1", kind: "PersistentVolumeClaim"},
	"volumeName":       {apiVersion: "v1", kind: "PersistentVolume"},
	"service":          {apiVersion: "v1", kind: "Service"},
	"serviceName":      {apiVersion: "v1", kind: "Service"},
	"backendRefs":      {apiVersion: "v1", kind: "Service"},
	"scaleTargetRef":   {apiVersion: "apps/v1"},
}

// hasNoReferences is true of resources that are not searched for references: their field names are the user's own data, or name
// nothing.
func hasNoReferences(resource registry.Resource) bool {
	return resource == registry.Secrets || resource == registry.ConfigMaps || resource == registry.Events || resource == registry.Definitions
}

// nameMissing lists what the returning objects need and the cluster lacks. Those objects are not restored unless they are asked
// for, because other namespaces may share them.
func (s *restoring) nameMissing(ctx context.Context) error {
	if s.progress.Started() {
		return nil
	}
	neededBy := map[registry.Ref]string{}
	var queue []*cluster.Object
	need := func(ref registry.Ref, by string, optional bool) {
		old := s.From.Find(ref)
		if neededBy[ref] == "" && s.Find(ref) == nil && !s.returns(s.Key(ref)) && (old != nil || !optional) {
			if neededBy[ref] = by; old != nil {
				queue = append(queue, old)
			}
		}
	}
	for _, old := range s.order {
		if s.returns(s.keyOf(old)) && !hasNoReferences(old.Resource) {
			queue = append(queue, old)
		}
	}
	if err := s.findBindings(ctx, need); err != nil {
		return err
	}
	for ; len(queue) > 0; queue = queue[1:] {
		old := queue[0]
		if old.Fault != nil {
			continue
		}
		value, err := readValue(ctx, s.From.Store, old.Key)
		if err != nil {
			return err
		}
		object, _ := value.Object() // a kind that this build has no type for shows no fields
		walkReferences(s.From.Catalog, references, object, old.Namespace, func(ref registry.Ref, optional bool) { need(ref, s.keyOf(old), optional) })
	}
	s.listMissing(neededBy)
	return nil
}

// walkReferences visits what the fields of a decoded object name, at any depth.
func walkReferences(catalog *registry.Catalog, table map[string]reference, node any, namespace string, visit func(ref registry.Ref, optional bool)) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			walkReferences(catalog, table, item, namespace, visit)
		}
	case map[string]any:
		for field, content := range node {
			walkReferences(catalog, table, content, namespace, visit)
			known, refers := table[field]
			if !refers {
				continue
			}
			items, isList := content.([]any)
			if !isList {
				items = []any{content}
			}
			for _, item := range items {
				if ref, ok := resolveReference(catalog, known, item, namespace); ok {
					visit(ref, known.optional)
				}
			}
		}
	}
}

// resolveReference reads a field that is either a name, or an object with a name and perhaps a kind and a group.
func resolveReference(catalog *registry.Catalog, known reference, content any, namespace string) (registry.Ref, bool) {
	name, _ := content.(string)
	if fields, isObject := content.(map[string]any); isObject {
		name, _ = fields["name"].(string)
		if kind, _ := fields["kind"].(string); kind != "" {
			known.kind = kind
		}
		if group, _ := fields["group"].(string); group != "" {
			known.apiVersion = group + "/v1"
		}
	}
	t := catalog.ForKind(known.apiVersion, known.kind)
	if t == nil || name == "" || (t.Namespaced && namespace == "") {
		return registry.Ref{}, false
	}
	if !t.Namespaced {
		namespace = ""
	}
	return registry.Ref{Resource: t.Resource, Namespace: namespace, Name: name}, true
}

// findBindings follows references backwards: it finds the lost role bindings that gave a returning ServiceAccount its rights.
func (s *restoring) findBindings(ctx context.Context, need func(ref registry.Ref, by string, optional bool)) error {
	for _, old := range slices.Concat(s.From.All(clusterRoleBindings), s.From.All(roleBindings)) {
		if old.Fault != nil || s.Find(old.Ref) != nil || s.returns(s.keyOf(old)) {
			continue
		}
		kv, err := stored(ctx, s.From.Store, old.Key)
		if err != nil {
			return err
		}
		for _, subject := range s.subjects(ctx, kv) {
			account := s.Key(registry.Ref{Resource: registry.ServiceAccounts, Namespace: subject.Namespace, Name: subject.Name})
			if subject.Kind == rbacv1.ServiceAccountKind && s.returns(account) {
				need(old.Ref, account, true)
			}
		}
	}
	return nil
}

// subjects reads either kind of binding: they have the same fields.
func (s *restoring) subjects(ctx context.Context, kv etcdstore.KeyValue) []rbacv1.Subject {
	var binding rbacv1.RoleBinding
	if value, err := s.From.Store.Read(ctx, kv); err != nil || value.Into(&binding) != nil {
		return nil
	}
	return binding.Subjects
}

// namesPerCommand keeps a command short enough to paste. It also bounds the JSON, where every [Missing] repeats its command.
const namesPerCommand = 100

// listMissing adds the missing objects to the plan. Those of one namespace share commands, and so do the cluster-scoped ones.
func (s *restoring) listMissing(neededBy map[registry.Ref]string) {
	byKey, restorable := map[string]registry.Ref{}, map[string][]registry.Ref{}
	for ref := range neededBy {
		byKey[s.Key(ref)] = ref
	}
	keys := slices.Sorted(maps.Keys(byKey))
	for _, key := range keys {
		if ref := byKey[key]; s.mayBeFound(ref) {
			restorable[ref.Namespace] = append(restorable[ref.Namespace], ref)
		}
	}
	commands := map[registry.Ref]string{}
	for namespace, refs := range restorable {
		for group := range slices.Chunk(refs, namesPerCommand) {
			command := s.commandToRestore(group, namespace)
			for _, ref := range group {
				commands[ref] = command
			}
		}
	}
	for _, key := range keys {
		ref := byKey[key]
		missing, name := Missing{Key: key, NeededBy: neededBy[ref]}, s.From.Name(s.From.Key(ref))
		if s.mayBeFound(ref) {
			missing.Command = commands[ref]
			s.say("%s needs %s, which this cluster lacks.", s.From.Name(missing.NeededBy), name)
		} else {
			s.say("%s needs %s, which this cluster lacks. The source lacks it too.", s.From.Name(missing.NeededBy), name)
		}
		s.plan.Missing = append(s.plan.Missing, missing)
	}
}

func (s *restoring) mayBeFound(ref registry.Ref) bool {
	return s.undeleteWords != nil || s.From.Find(ref) != nil
}

func (s *restoring) commandToRestore(refs []registry.Ref, namespace string) string {
	var names []string
	for _, ref := range refs {
		names = append(names, s.From.Words(s.From.Key(ref))[0])
	}
	words := slices.Concat([]string{"restore"}, s.sourceWords())
	if s.undeleteWords != nil {
		words = slices.Clone(s.undeleteWords)
	}
	if words = slices.Insert(words, 1, names...); namespace != "" {
		words = append(words, "-n", namespace)
	}
	if s.objected[Acceptance{OtherCluster, s.Key(cluster.NamespaceRef("kube-system"))}] {
		words = append(words, "--accept", string(OtherCluster))
	}
	return s.toolCommand(append(words, "--reason", "needed by what was restored")...)
}
