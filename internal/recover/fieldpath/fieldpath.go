// Package fieldpath names the fields of an object as diff, history and search print them, and as restore --field reads them:
//
//	spec.template.spec.containers[name=app].image
//	data["app.yaml"]
//	spec.rules[0].host
package fieldpath

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Step is a field's Name or, if Item is not empty, a list's item: its position, or a label such as "name=app".
type Step struct{ Name, Item string }

// Path leads from the top of an object to one field.
type Path []Step

// OrderSuffix follows the path of a list whose items differ only in their order.
const OrderSuffix = " (order)"

// LabelFields are the fields that can name a list's items, best first.
var LabelFields = []string{"name", "type", "key", "ip"}

func isPlain(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '#' && r != '-'
	})
}

func (p Path) String() string {
	var b strings.Builder
	for _, step := range p {
		switch {
		case step.Item != "":
			b.WriteString("[" + step.Item + "]")
		case isPlain(step.Name):
			b.WriteString("." + step.Name)
		default:
			b.WriteString("[" + strconv.Quote(step.Name) + "]")
		}
	}
	return strings.TrimPrefix(b.String(), ".")
}

// Under reports whether the path is the field that names lead to, or lies inside it.
func (p Path) Under(names ...string) bool {
	return len(p) >= len(names) && slices.EqualFunc(p[:len(names)], names, func(step Step, name string) bool { return step == Step{Name: name} })
}

var (
	nameStep   = regexp.MustCompile(`^\.([\w#-]+)`)
	quotedStep = regexp.MustCompile(`^\[("(?:[^"\\]|\\.)*")\]`)
	// A label may itself contain a bracket, so it ends at the first ] that is followed by another step or by the end of the path.
	itemStep = regexp.MustCompile(`(?s)^\[(\d+|\w+=.*?)\](?:[.\[]|$)`)
	// A shell takes the double quotes out of data["app.yaml"].
	unquotedStep = regexp.MustCompile(`^\['?([^\]'"*]+)'?\]`)
)

// Parse reads what [Path.String] writes.
func Parse(text string) (path Path, err error) {
	rest := strings.TrimPrefix(strings.TrimSuffix(text, OrderSuffix), ".")
	if rest == "" {
		return nil, errors.New("the path is empty")
	}
	if rest[0] != '[' {
		rest = "." + rest
	}
	for rest != "" {
		step, size := parseStep(rest)
		if size == 0 {
			return nil, fmt.Errorf("%q is not a field path: the part %q cannot be parsed", text, rest)
		}
		path = append(path, step)
		rest = rest[size:]
	}
	return path, nil
}

// parseStep gives the size 0 if text starts with no step.
func parseStep(text string) (step Step, size int) {
	if match := nameStep.FindStringSubmatch(text); match != nil {
		return Step{Name: match[1]}, len(match[0])
	}
	if match := quotedStep.FindStringSubmatch(text); match != nil {
		if name, err := strconv.Unquote(match[1]); err == nil {
			return Step{Name: name}, len(match[0])
		}
	}
	if match := itemStep.FindStringSubmatch(text); match != nil {
		return Step{Item: match[1]}, len(match[1]) + len("[]")
	}
	if match := unquotedStep.FindStringSubmatch(text); match != nil {
		return Step{Name: match[1]}, len(match[0])
	}
	return Step{}, 0
}
