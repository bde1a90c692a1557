package fieldpath

import (
	"slices"
	"testing"
)

// FuzzPaths checks that any text gives an error or a path, and that a path through any two field names is read as it was printed.
func FuzzPaths(f *testing.F) {
	f.Add(`spec.containers[name=app].env[0]`, `app.yaml`)
	f.Add(`data["a\"]"] (order)`, "")
	f.Fuzz(func(t *testing.T, first, second string) {
		if path, err := Parse(first); err == nil && len(path) == 0 {
			t.Errorf("%q is an empty path", first)
		}
		want := Path{{Name: first}, {Name: second}}
		if got, err := Parse(want.String()); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s is read as %q, %v", want, got, err)
		}
	})
}
