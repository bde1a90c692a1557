package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/recover/generated"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// copyOfAnnotation is on a Namespace that holds a copy, and names the original.
const copyOfAnnotation = "etcdrescue/copy-of"

// copying puts objects of one namespace into another, changed by the rules in copy_rules.go so that they take nothing from their originals.
type copying struct {
	*restoring
	// original is the namespace that is copied.
	original string
}

// CheckNamespace returns an error if name is not valid for a namespace.
func CheckNamespace(name string) error {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("%w: %q is no name for a namespace, which has up to 63 lower-case letters, digits and inner dashes", registry.ErrBadTarget, name)
	}
	return nil
}

func (r Restore) buildCopy(ctx context.Context, b *builder) error {
	if err := CheckNamespace(r.ToNamespace); err != nil {
		return err
	}
	c := &copying{restoring: r.newRestoring(b)}
	if err := c.gather(ctx); err != nil || len(c.wanted) == 0 {
		return err
	}
	c.plan.Name = c.ToNamespace
	if free, err := c.guardDestination(ctx); !free {
		return err
	}
	for _, old := range slices.SortedFunc(maps.Keys(c.wanted), func(a, b *cluster.Object) int { return strings.Compare(a.Key, b.Key) }) {
		if err := c.planObject(ctx, old); err != nil {
			return err
		}
	}
	if len(c.returning) > 0 {
		c.say("The copies have new UIDs, and no status, owners, finalizers or annotations, so that no controller takes them for the originals.")
	}
	return c.makeStages(ctx)
}

// gather finds the originals, which are the plan's targets. A Namespace stands for its content.
func (c *copying) gather(ctx context.Context) error {
	level := named
	if c.Selection != nil {
		level = contained
	}
	if err := c.fixTargets(ctx); err != nil {
		return err
	}
	for _, key := range c.plan.Targets {
		ref, _ := c.Store.Layout.Parse(key)
		old, namespace := c.From.Find(ref), ref.Namespace
		if ref.Resource == registry.Namespaces {
			namespace = ref.Name
		}
		switch {
		case namespace == "":
			return fmt.Errorf("%w: %s is in no namespace, so it cannot be copied to another", registry.ErrBadTarget, c.From.Name(key))
		case old == nil:
			return notFoundInSource(c.From, ref)
		case namespace == c.ToNamespace:
			return fmt.Errorf("%w: %s is the original's own namespace; leave out --to-namespace to restore there", registry.ErrBadTarget, namespace)
		case c.original != "" && c.original != namespace:
			return fmt.Errorf("%w: a copy is of one namespace, and these are in %s and %s", registry.ErrBadTarget, c.original, namespace)
		}
		c.original, c.wanted[old] = namespace, max(c.wanted[old], level)
		for _, inner := range c.From.Inside(ref) {
			c.wanted[inner] = max(c.wanted[inner], contained)
		}
		if err := c.sayIfPurged(ctx, old); err != nil {
			return err
		}
	}
	if len(c.wanted) == 0 {
		return nil
	}
	namespace := c.From.Find(cluster.NamespaceRef(c.original))
	if namespace == nil {
		return notFoundInSource(c.From, cluster.NamespaceRef(c.original))
	}
	c.wanted[namespace] = named
	return nil
}

// guardDestination lets a copy go only to a new namespace, or to an earlier copy of the same original.
// Anywhere else its Services, policies, quotas and role bindings would act on what is already there.
func (c *copying) guardDestination(ctx context.Context) (free bool, err error) {
	key := c.Key(cluster.NamespaceRef(c.ToNamespace))
	o := c.Get(key)
	if o == nil {
		return true, nil
	}
	value, err := readValue(ctx, c.Store, key)
	if err != nil {
		return false, err
	}
	meta, err := value.ObjectMeta()
	switch {
	case err != nil:
		return false, err
	case meta.Annotations[copyOfAnnotation] != c.original:
		c.addFirmObjection(Conflict, key, "the namespace %s exists, and is no copy of %s. Give --to-namespace a name that is not in use", c.ToNamespace, c.original)
	case o.Deletion != nil:
		c.addFirmObjection(Conflict, key, "the namespace %s is being deleted, and would purge the copy. Wait for it to go, or give another name", c.ToNamespace)
	default:
		return true, nil
	}
	return false, nil
}

func (c *copying) refOfCopy(old *cluster.Object) registry.Ref {
	if old.Resource == registry.Namespaces {
		return cluster.NamespaceRef(c.ToNamespace)
	}
	return registry.Ref{Resource: old.Resource, Namespace: c.ToNamespace, Name: old.Name}
}

// whyLeftOut says why an object is not copied, as far as the index tells.
func (c *copying) whyLeftOut(ctx context.Context, old *cluster.Object) string {
	isNamed, rule := c.wanted[old] == named, ruleForCopy(old.Resource)
	if why := generated.Anew(ctx, c.From, old); why != "" && !isNamed {
		return why
	}
	switch {
	case rule.never != "":
		return rule.never
	case old.Token() != nil:
		return "it holds the token of the original's ServiceAccount"
	case rule.unlessNamed != "" && !isNamed:
		return rule.unlessNamed + nameItHint
	case old.Is(cluster.Unreadable) || old.Is(cluster.Foreign):
		return "it is unreadable in the source"
	case old.Untyped:
		return "this build has no type for it, and so cannot rewrite it"
	case c.IsCustom(old.Resource) && c.Find(cluster.DefinitionRef(old.Resource)) == nil:
		return "this cluster lacks its CRD"
	}
	return ""
}

const nameItHint = "; name it to copy it"

func (c *copying) planObject(ctx context.Context, old *cluster.Object) error {
	key := c.Key(c.refOfCopy(old))
	current := c.Get(key)
	// These are never overwritten. Kubernetes may have made the Namespace or the default ServiceAccount since, and a claim may
	// hold data by now.
	keepsCurrent := old.Resource == registry.Namespaces || generated.IsDefaultAccount(old) || old.Resource == registry.Claims
	switch why := c.whyLeftOut(ctx, old); {
	case c.progress.Applied[key] != 0:
		return nil
	case why != "":
		c.skip(c.keyOf(old), why)
		return nil
	case current != nil && keepsCurrent:
		if old.Resource != registry.Namespaces {
			c.skip(key, isThereAlready)
		}
		return nil
	case old.Is(cluster.Locked):
		if c.addSkipObjection(Unverifiable, c.keyOf(old), "%s cannot be copied unread: it is %v. Give --encryption-config; accepting skips it", c.From.Name(old.Key), old.Fault.Err) {
			c.skip(c.keyOf(old), "it is encrypted")
		}
		return nil
	}
	kv, err := c.makeCopy(ctx, old, current)
	if kv == nil {
		return err
	}
	if current != nil {
		now, err := stored(ctx, c.Store, key)
		if err != nil {
			return err
		}
		if c.sameIntent(ctx, now, *kv) {
			c.skip(key, isThereAlready)
			return nil
		}
	}
	_, err = c.offer(ctx, *kv, current, false)
	return err
}

// makeCopy gives the key and value of an object's copy, or nil if a rule leaves the object out because of its content.
func (c *copying) makeCopy(ctx context.Context, old, current *cluster.Object) (*etcdstore.KeyValue, error) {
	value, err := readValue(ctx, c.From.Store, old.Key)
	if err != nil {
		return nil, err
	}
	fields, err := value.Object()
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", old.Key, err)
	}
	ref, rule := c.refOfCopy(old), ruleForCopy(old.Resource)
	o := copied{Unstructured: &unstructured.Unstructured{Object: fields}, copying: c, key: c.Key(ref)}
	if rule.actsOutside != nil && c.wanted[old] != named {
		if why := rule.actsOutside(o); why != "" {
			c.skip(c.keyOf(old), why+nameItHint)
			return nil, nil
		}
	}
	if unknown, _ := value.UnknownFields(); len(unknown) > 0 {
		c.say("%s comes without the fields that this build does not know: %s.", c.Name(o.key), strings.Join(unknown, ", "))
	}
	// Every plan of one operation must write the same bytes, so the UID is derived from the original's, and not random.
	uid := types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(string(old.UID)+o.key)).String())
	if current != nil && current.UID != "" {
		uid = current.UID
	}
	o.resetMetadata(ref, uid)
	if rule.adapt != nil {
		rule.adapt(o)
	}
	data, err := json.Marshal(fields)
	if err == nil {
		value, err = registry.EncodeValue(data, value.Encoding)
	}
	if err == nil {
		data, err = c.Store.Seal(ctx, o.key, value)
	}
	if err != nil {
		return nil, fmt.Errorf("copying %s: %w", old.Key, err)
	}
	return &etcdstore.KeyValue{Key: o.key, Value: data}, nil
}
