package registry

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

// ErrBadTarget means that a target is misspelt, whatever the cluster holds.
var ErrBadTarget = errors.New("bad target")

// Target is one object as a person names it: by type and name, or by its exact key.
type Target struct {
	Type string `json:"type,omitempty"`
	Name string `json:"name,omitempty"`
	// Namespace is ignored for a cluster-scoped type. Empty means "default".
	Namespace string `json:"namespace,omitempty"`
	Key       string `json:"key,omitempty"`
}

// ParseTargets reads arguments as kubectl does: "TYPE NAME..." or "TYPE/NAME...", where the latter may be mixed with keys.
func ParseTargets(args []string, namespace string) ([]Target, error) {
	if len(args) == 0 {
		return nil, fmt.Errorf("%w: name an object, as TYPE/NAME, TYPE NAME or an etcd key", ErrBadTarget)
	}
	if strings.Contains(namespace, "/") {
		return nil, fmt.Errorf("%w: %q is no namespace", ErrBadTarget, namespace)
	}
	sharedType := ""
	if !strings.Contains(args[0], "/") {
		sharedType, args = args[0], args[1:]
		if len(args) == 0 {
			return nil, fmt.Errorf("%w: %q needs a name after it", ErrBadTarget, sharedType)
		}
	}
	targets := make([]Target, len(args))
	for i, arg := range args {
		typeName, name, hasSlash := strings.Cut(arg, "/")
		switch {
		case sharedType != "" && (hasSlash || arg == ""):
			return nil, fmt.Errorf("%w: %q is no name; give the namespace with -n", ErrBadTarget, arg)
		case sharedType != "":
			targets[i] = Target{Type: sharedType, Name: arg, Namespace: namespace}
		case strings.HasPrefix(arg, "/") && strings.HasSuffix(arg, "/"):
			return nil, fmt.Errorf("%w: %q is a prefix, and a target is one exact key", ErrBadTarget, arg)
		case strings.HasPrefix(arg, "/"):
			targets[i] = Target{Key: arg}
		case name == "" || strings.Contains(name, "/"):
			return nil, fmt.Errorf("%w: %q is not TYPE/NAME; give the namespace with -n", ErrBadTarget, arg)
		default:
			targets[i] = Target{Type: typeName, Name: name, Namespace: namespace}
		}
	}
	return targets, nil
}

// Resolve gives the key that a target stands for. The key need not exist.
func (t Target) Resolve(layout Layout, catalog *Catalog) (string, error) {
	if t.Key != "" {
		return t.Key, nil
	}
	resource, err := catalog.Find(t.Type)
	if err != nil {
		return "", err
	}
	ref := Ref{Resource: resource.Resource, Name: t.Name}
	if resource.Namespaced {
		ref.Namespace = cmp.Or(t.Namespace, "default")
	}
	return layout.Key(ref), nil
}
