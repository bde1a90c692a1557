package registry

import "strings"

// HelperPrefix starts the name of each pod through which this tool reaches a node.
const HelperPrefix = "etcdrescue-helper-"

// IsHelper reports whether it is such a pod.
func (r Ref) IsHelper() bool { return r.Resource == Pods && strings.HasPrefix(r.Name, HelperPrefix) }
