package bounds

import (
	"encoding/json"
	"strings"
	"testing"
)

func nested(depth int, inside string) string {
	return strings.Repeat("[", depth) + inside + strings.Repeat("]", depth)
}

func TestNesting(t *testing.T) {
	for name, test := range map[string]struct {
		text string
		fits bool
	}{
		"at the limit":            {nested(maxDepth, "1"), true},
		"past it":                 {nested(maxDepth+1, "1"), false},
		"brackets in a string":    {nested(2, `"\"`+strings.Repeat("[", 2*maxDepth)+`"`), true},
		"after an escaped escape": {nested(1, `"\\",`+nested(maxDepth, "1")), false},
		"1.5 MB and shallow":      {nested(10, strings.Repeat("1,", 750_000)+"1"), true},
		"1.5 MB and deep":         {nested(100, strings.Repeat("1,", 750_000)+"1"), false},
	} {
		if err := CheckNesting([]byte(test.text)); (err == nil) != test.fits {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAliases(t *testing.T) {
	repeated := func(times int) string {
		return "a: &a " + strings.Repeat("x", 1<<20) + "\nb: &b [*a, *a]\nc: [" + strings.Repeat("*b, ", times) + "]"
	}
	for text, fits := range map[string]bool{repeated(5): true, repeated(7): false, "a: &a [*a]": true, "a: [*": true} {
		if err := CheckAliases([]byte(text)); (err == nil) != fits {
			t.Errorf("...%s: %v", text[max(0, len(text)-40):], err)
		}
	}
}

func depthOf(node any) (depth int) {
	switch node := node.(type) {
	case []any:
		for _, item := range node {
			depth = max(depth, depthOf(item))
		}
		return depth + 1
	case map[string]any:
		for _, item := range node {
			depth = max(depth, depthOf(item))
		}
		return depth + 1
	}
	return 0
}

// FuzzNesting buries a document so that its deepest part is at the limit, and then one level past it.
func FuzzNesting(f *testing.F) {
	f.Add([]byte(`{"a\"[":["\\",{"b":"]]"}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var tree any
		if _, _ = CheckNesting(text), CheckAliases(text); len(text) > maxDepth || json.Unmarshal(text, &tree) != nil {
			return
		}
		text, _ = json.Marshal(tree) // without repeated keys, which the tree lacks
		room := maxDepth - depthOf(tree)
		if CheckNesting([]byte(nested(room, string(text)))) != nil || CheckNesting([]byte(nested(room+1, string(text)))) == nil {
			t.Errorf("%s is not measured as %d deep", text, depthOf(tree))
		}
	})
}
