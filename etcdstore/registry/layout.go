package registry

import (
	"slices"
	"strings"
)

// DefaultPrefix is where an API server keeps its keys unless told otherwise.
const DefaultPrefix = "/registry"

const openShiftPrefix = "/openshift.io"

// bookkeeping are the segments whose keys are no API objects, though some of their values look like one.
var bookkeeping = []string{"ranges", "masterleases", "peerserverleases", "health"}

// Layout maps keys to objects and back. It goes by the key alone, never by the value.
type Layout struct {
	prefixes []string
}

// NewLayout takes key prefixes such as "/registry". With none it uses [DefaultPrefix].
func NewLayout(prefixes ...string) Layout {
	var l Layout
	for _, prefix := range prefixes {
		prefix = strings.TrimSuffix("/"+strings.Trim(prefix, "/"), "/")
		if !slices.Contains(l.prefixes, prefix) {
			l.prefixes = append(l.prefixes, prefix)
		}
	}
	if len(l.prefixes) == 0 {
		l.prefixes = []string{DefaultPrefix}
	}
	if i := slices.IndexFunc(l.prefixes, func(prefix string) bool { return !isOpenShift(prefix) }); i > 0 {
		l.prefixes[0], l.prefixes[i] = l.prefixes[i], l.prefixes[0]
	}
	return l
}

func isOpenShift(prefix string) bool { return strings.HasSuffix(prefix, openShiftPrefix) }

// Builtin reports whether an API server of this cluster defines the resource itself, so that it needs no CRD.
// OpenShift's resources are built in only where the layout has OpenShift's prefix.
func (l Layout) Builtin(resource Resource) bool {
	return resource.OfKubernetes() || (openShift.byResource[resource] != nil && slices.ContainsFunc(l.prefixes, isOpenShift))
}

// Prefixes have no trailing slash. The first is Kubernetes' own.
func (l Layout) Prefixes() []string { return slices.Clone(l.prefixes) }

// Parse reports false for a key that is no API object.
func (l Layout) Parse(key string) (Ref, bool) {
	for _, prefix := range l.prefixes {
		if rest, ok := strings.CutPrefix(key, prefix); ok && strings.HasPrefix(rest, "/") {
			if isOpenShift(prefix) {
				return openShift.parse(rest[1:])
			}
			return kubernetes.parse(rest[1:])
		}
	}
	return Ref{}, false
}

func (s builtinSet) parse(path string) (Ref, bool) {
	first, rest, _ := strings.Cut(path, "/")
	second, afterSecond, _ := strings.Cut(rest, "/")
	known := s.bySegment[first]
	if known == nil && afterSecond != "" {
		known = s.bySegment[path[:len(first)+1+len(second)]]
		if known != nil {
			rest = afterSecond
		}
	}
	var ref Ref
	switch {
	case known != nil:
		ref.Resource = known.resource
	case strings.Contains(first, "."):
		ref.Resource = Resource(second + "." + first)
		rest = afterSecond
		if second == "" || strings.Contains(second, ".") || ref.Resource.OfKubernetes() || s.byResource[ref.Resource] != nil {
			return Ref{}, false
		}
	case first == "" || slices.Contains(bookkeeping, first) || Resource(first).OfKubernetes():
		return Ref{}, false
	default:
		ref.Resource = Resource(first)
	}
	namespace, name, inNamespace := strings.Cut(rest, "/")
	ref.Name = rest
	if inNamespace {
		ref.Namespace, ref.Name = namespace, name
	}
	if namespace == "" || ref.Name == "" || strings.Contains(ref.Name, "/") || (known != nil && known.namespaced != inNamespace) {
		return Ref{}, false
	}
	return ref, true
}

// Key is where the API server keeps the object.
func (l Layout) Key(ref Ref) string { return l.Dirs(ref.Resource, ref.Namespace)[0] + ref.Name }

// Dirs are the key prefixes of a resource's objects, in one namespace or, if that is empty, in all.
// There is more than one only if the layout has several prefixes and the resource is not Kubernetes' own.
func (l Layout) Dirs(resource Resource, namespace string) []string {
	end := "/"
	if namespace != "" {
		end = "/" + namespace + "/"
	}
	if b := kubernetes.byResource[resource]; b != nil {
		return []string{l.prefixes[0] + "/" + b.keySegment() + end}
	}
	segment := resource.Plural()
	if group := resource.Group(); group != "" {
		segment = group + "/" + segment
	}
	var dirs []string
	for _, prefix := range l.prefixes {
		if b := openShift.byResource[resource]; b != nil && isOpenShift(prefix) {
			dirs = slices.Insert(dirs, 0, prefix+"/"+b.keySegment()+end)
		} else {
			dirs = append(dirs, prefix+"/"+segment+end)
		}
	}
	return dirs
}

// Dir is the part of an object's key that all objects of its resource share.
func Dir(key string, ref Ref) string { return key[:len(key)-len(ref.Path())] }
