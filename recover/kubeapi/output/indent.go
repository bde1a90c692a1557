package output

import (
	"bytes"
	"slices"
)

// appendIndented lays out JSON as kubectl does, with sorted keys and four spaces, but builds no tree to do so.
// value must be valid and free of white space, as encoding/json writes it.
func appendIndented(out, value []byte, depth int) []byte {
	opening, last := value[0], len(value)-1
	if (opening != '{' && opening != '[') || last == 1 {
		return append(out, value...)
	}
	type member struct{ key, value []byte }
	members := make([]member, 0, 16)
	for rest := value[1:]; len(rest) > 0; {
		var m member
		if opening == '{' {
			n := stringSize(rest)
			m.key, rest = rest[1:n-1], rest[n+1:]
		}
		n := valueSize(rest)
		m.value, rest = rest[:n], rest[n+1:]
		members = append(members, m)
	}
	// Keys with escapes come only from maps, which are sorted already, and by the unescaped text.
	if opening == '{' && !slices.ContainsFunc(members, func(m member) bool { return bytes.IndexByte(m.key, '\\') >= 0 }) {
		slices.SortFunc(members, func(a, b member) int { return bytes.Compare(a.key, b.key) })
	}
	separator := opening
	for _, m := range members {
		out, separator = appendLine(append(out, separator), depth+1), ','
		if opening == '{' {
			out = append(append(append(out, '"'), m.key...), `": `...)
		}
		out = appendIndented(out, m.value, depth+1)
	}
	return append(appendLine(out, depth), value[last])
}

func appendLine(out []byte, depth int) []byte {
	out = append(out, '\n')
	for range depth {
		out = append(out, "    "...)
	}
	return out
}

// valueSize measures the value at the start of data, which a comma or a closing bracket follows.
func valueSize(data []byte) int {
	for i, depth := 0, 0; ; i++ {
		switch data[i] {
		case '"':
			i += stringSize(data[i:]) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
}

func stringSize(data []byte) int {
	for i := 1; ; i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
}
