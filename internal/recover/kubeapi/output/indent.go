package output

import (
	"bytes"
	"slices"
	"sync"
)

// indenter lays out JSON as kubectl does, with sorted keys and four spaces, in one pass and without a tree.
// With jsontext.AppendFormat, which has to reorder the members, printing 150,000 pods takes over half as long again.
type indenter struct {
	in, out, spare []byte
	// members is a stack of those of the objects that are open.
	members []member
}

// member is where one stands in the output, from its line break on.
type member struct {
	key        []byte
	start, end int
}

var indenters = sync.Pool{New: func() any { return new(indenter) }}

// appendIndented takes a value that is valid and free of white space, as encoding/json writes it.
func appendIndented(out, value []byte, depth int) []byte {
	n, _ := indenters.Get().(*indenter)
	defer indenters.Put(n)
	n.in, n.out = value, n.out[:0]
	n.value(0, depth)
	return append(out, n.out...)
}

// value copies the value at an offset of the input, and returns where it ends.
func (n *indenter) value(at, depth int) (end int) {
	switch opening := n.in[at]; {
	case opening == '"':
		end = stringEnd(n.in, at)
	case opening != '{' && opening != '[':
		for end = at; end < len(n.in) && n.in[end] != ',' && !closes(n.in[end]); {
			end++
		}
	case closes(n.in[at+1]):
		end = at + 2
	default:
		return n.container(at, depth)
	}
	n.out = append(n.out, n.in[at:end]...)
	return end
}

func closes(c byte) bool { return c == '}' || c == ']' }

func (n *indenter) container(at, depth int) (end int) {
	isObject, first := n.in[at] == '{', len(n.members)
	for !closes(n.in[at]) {
		n.out = append(n.out, n.in[at]) // the opening bracket or a comma
		m := member{start: len(n.out)}
		n.out = appendLine(n.out, depth+1)
		at++
		if !isObject {
			at = n.value(at, depth+1)
			continue
		}
		colon := stringEnd(n.in, at)
		n.out = append(append(n.out, n.in[at:colon]...), ": "...)
		m.key = n.in[at+1 : colon-1]
		at = n.value(colon+1, depth+1)
		m.end = len(n.out)
		n.members = append(n.members, m)
	}
	n.sort(n.members[first:])
	n.members = n.members[:first]
	n.out = append(appendLine(n.out, depth), n.in[at])
	return at + 1
}

// sort rearranges the members with which the output ends.
func (n *indenter) sort(members []member) {
	byKey := func(a, b member) int { return bytes.Compare(a.key, b.key) }
	// Keys with escapes come only from maps, which are sorted already, and by the unescaped text.
	if slices.IsSortedFunc(members, byKey) || slices.ContainsFunc(members, func(m member) bool { return bytes.IndexByte(m.key, '\\') >= 0 }) {
		return
	}
	start := members[0].start
	n.spare = append(n.spare[:0], n.out[start:]...)
	n.out = n.out[:start]
	slices.SortFunc(members, byKey)
	for _, m := range members {
		n.out = append(append(n.out, n.spare[m.start-start:m.end-start]...), ',')
	}
	n.out = n.out[:len(n.out)-1]
}

func appendLine(out []byte, depth int) []byte {
	out = append(out, '\n')
	for range depth {
		out = append(out, "    "...)
	}
	return out
}

func stringEnd(data []byte, at int) int {
	for at++; data[at] != '"'; at++ {
		if data[at] == '\\' {
			at++
		}
	}
	return at + 1
}
