package atrest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// maxConfigSize keeps a snapshot that was given by mistake out of memory.
const maxConfigSize = 4 << 20

// config is one file.
type config struct {
	// elsewhere means that its KMS plugins listen on another machine.
	elsewhere bool
	path      string
	rules     map[schema.GroupResource][]entry
	plugins   []*plugin
	warnings  []string
}

var everything = schema.GroupResource{Group: "*", Resource: "*"}

func wholeGroup(group string) schema.GroupResource {
	return schema.GroupResource{Group: group, Resource: "*"}
}

// entriesFor is empty if no rule covers the resource.
func (c *config) entriesFor(resource registry.Resource) []entry {
	name := schema.ParseGroupResource(string(resource))
	if name.Group == "" && !resource.OfKubernetes() {
		// The key of a built-in resource that this build does not know leaves out its group, so match by the plural alone.
		// Taking the greatest group only makes the choice the same on every run.
		for ruled := range c.rules {
			if ruled.Resource == name.Resource && ruled.Group > name.Group {
				name = ruled
			}
		}
	}
	for _, candidate := range []schema.GroupResource{name, wholeGroup(name.Group), everything} {
		if entries := c.rules[candidate]; entries != nil {
			return entries
		}
	}
	return nil
}

func loadConfig(path string) (*config, error) {
	data, err := readConfig(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	} else if err != nil {
		return nil, err
	}
	return parseConfig(&config{path: path}, data)
}

func parseConfig(c *config, data []byte) (*config, error) {
	c.rules = map[schema.GroupResource][]entry{}
	file, err := c.decode(data)
	if err != nil {
		return nil, err
	}
	if len(file.Resources) == 0 {
		return nil, errors.New("it lists no resources")
	}
	for i, rule := range file.Resources {
		if err := c.addRule(rule); err != nil {
			return nil, fmt.Errorf("resources[%d]: %w", i, err)
		}
	}
	return c, nil
}

func readConfig(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxConfigSize:
		return nil, errors.New("the file is too large to be one")
	case len(bytes.TrimSpace(data)) == 0:
		return nil, errors.New("the file is empty")
	}
	return data, nil
}

var (
	laterDocument = regexp.MustCompile(`(?ms)^\s*[^#\s%-].*^---.*^\s*[^#\s]`)
	// YAML's own errors may quote a value, between backticks or as an anchor.
	quotedValue = regexp.MustCompile("(?s)`.*`|anchor '.*'|(map key|key:).*")
)

// decode uses the API server's own codec, so that both read the same thing out of an odd file.
func (c *config) decode(data []byte) (*apiserverv1.EncryptionConfiguration, error) {
	scheme := runtime.NewScheme()
	if err := apiserverv1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	object, _, err := serializer.NewCodecFactory(scheme).UniversalDeserializer().Decode(data, nil, nil)
	file, isConfig := object.(*apiserverv1.EncryptionConfiguration)
	switch {
	// The codec's errors for a missing kind or version quote the whole file, with its keys, so they are never passed on.
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err), err == nil && !isConfig:
		return nil, errors.New("its first document needs `apiVersion: apiserver.config.k8s.io/v1` and `kind: EncryptionConfiguration`")
	case err != nil:
		return nil, fmt.Errorf("it cannot be parsed: %s", quotedValue.ReplaceAllString(err.Error(), "(value hidden)"))
	}
	if _, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer().Decode(data, nil, nil); err != nil {
		c.warnings = append(c.warnings, fmt.Sprintf("%v; older API servers overlook this, and newer ones do not start", err))
	}
	if laterDocument.Match(data) {
		c.warnings = append(c.warnings, "only the first YAML document is read, as by the API server")
	}
	return file, nil
}

func (c *config) addRule(rule apiserverv1.ResourceConfiguration) error {
	if len(rule.Resources) == 0 || len(rule.Providers) == 0 {
		return errors.New("a rule needs both resources and providers")
	}
	var entries []entry
	for i, provider := range rule.Providers {
		more, err := c.entriesOf(provider)
		if err != nil {
			return fmt.Errorf("providers[%d]: %w", i, err)
		}
		entries = append(entries, more...)
	}
	for _, resource := range rule.Resources {
		name := schema.ParseGroupResource(resource)
		switch {
		case resource == "*" || (name.Group == "*" && name != everything):
			return fmt.Errorf("%q is no valid wildcard: use `*.` for the core group, `*.GROUP` or `*.*`", resource)
		case c.rules[wholeGroup(name.Group)] != nil || c.rules[everything] != nil:
			return fmt.Errorf("%q is masked by an earlier wildcard, which the API server rejects", resource)
		}
		c.rules[name] = append(c.rules[name], entries...)
	}
	return nil
}
