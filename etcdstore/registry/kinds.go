package registry

import (
	"reflect"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/etcdrescue/etcdrescue/internal/shape"
)

// goKind is one version of a kind that this build has a Go type for.
type goKind struct {
	apiVersion string
	shape      func() *shape.Message
}

// goKinds is the scheme by kind. It is asked about every value, and the scheme's own lookup is several times slower.
var goKinds = sync.OnceValue(func() map[string][]goKind {
	kinds := map[string][]goKind{}
	for name, goType := range scheme().AllKnownTypes() {
		kinds[name.Kind] = append(kinds[name.Kind], goKind{name.GroupVersion().String(), lazyShape(goType)})
	}
	return kinds
})

var (
	envelopeShape = lazyShape(reflect.TypeFor[runtime.Unknown]())
	metadataShape = lazyShape(reflect.TypeFor[metav1.ObjectMeta]())
)

func lazyShape(t reflect.Type) func() *shape.Message {
	return sync.OnceValue(func() *shape.Message { return shape.Of(t) })
}

// goKind is nil if this build has no type for the value.
func (v Value) goKind() *goKind {
	// "/v1" is another spelling of "v1".
	apiVersion := v.APIVersion
	if strings.HasPrefix(apiVersion, "/") {
		apiVersion = v.groupVersionKind().GroupVersion().String()
	}
	versions := goKinds()[v.Kind]
	for i := range versions {
		if versions[i].apiVersion == apiVersion {
			return &versions[i]
		}
	}
	return nil
}
