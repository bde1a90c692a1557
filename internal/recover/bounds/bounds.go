// Package bounds refuses small inputs that would take a great deal of memory to read or print. docs/sources.md lists the limits.
package bounds

import (
	"bytes"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The deepest schemas of real CRDs have under 100 levels, and their levels add up to a few million.
const (
	maxDepth  = 1000
	maxLevels = 16_000_000
)

// CheckNesting refuses JSON that is too deep to print. Each line of the output is indented by its depth,
// so a value of 60 KB that an API server accepts can print as hundreds of megabytes.
func CheckNesting(data []byte) error {
	if len(data) <= maxDepth {
		return nil
	}
	var depth, levels int
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '}', ']':
			depth--
		case '{', '[':
			depth++
			if depth > maxDepth {
				return fmt.Errorf("it is nested more than %d deep, which is too deep to print; `get -o raw` gives its bytes", maxDepth)
			}
			fallthrough
		case ',':
			levels += depth
			if levels > maxLevels {
				return fmt.Errorf("it has too many deeply nested fields to print, as their depths add up to over %d; `get -o raw` gives its bytes", maxLevels)
			}
		}
	}
	return nil
}

// maxExpanded is ten times the largest value that etcd takes by default.
const maxExpanded = 16 << 20

// CheckAliases refuses a YAML document whose aliases repeat too much. The parser's own guard counts nodes, not their size.
// Bad syntax is left for the parser to report.
func CheckAliases(document []byte) error {
	var root yaml.Node
	if bytes.Contains(document, []byte("*")) && yaml.Unmarshal(document, &root) == nil && expandedSize(&root, map[*yaml.Node]int{}) > maxExpanded {
		return fmt.Errorf("its YAML aliases expand to more than the limit of %d MiB", maxExpanded>>20)
	}
	return nil
}

// expandedSize stops counting just past the limit. anchors has the size of each anchored node that has ended.
func expandedSize(node *yaml.Node, anchors map[*yaml.Node]int) int {
	size := 1 + len(node.Value) + anchors[node.Alias]
	for _, child := range node.Content {
		size = min(size+expandedSize(child, anchors), maxExpanded+1)
	}
	if node.Anchor != "" {
		anchors[node] = size
	}
	return size
}
