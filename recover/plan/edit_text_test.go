package plan_test

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// An editor that saves the text as it is must change nothing, whatever the object holds.
func TestAnyTextSurvivesTheEditor(t *testing.T) {
	pieces := []string{
		"\x00", "\x1b[31m", "\x7f", "\u0085", "\u009b", "\u2028", "\ufeff", "\ufffe", "\r", "\n", "\t", " ", "---", "...", "#", ": ", "- ", "'", `"`, `\`,
		"y", "null", "1e3", "0x1f", "1:30", "2001-01-01", "😀", "<<", "!!binary", "*a", "&a", "~",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		text := ""
		for range random.IntN(5) {
			text += pieces[random.IntN(len(pieces))]
		}
		want := map[string]any{"data": map[string]any{"value": text}}
		before, _ := json.Marshal(want)
		edit := plan.Edit{Before: before}
		shown, err := edit.YAML()
		if err == nil {
			err = edit.SetYAML(shown)
		}
		var got map[string]any
		if err == nil {
			err = json.Unmarshal(edit.After, &got)
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%q comes back as %q, %v, from\n%s", text, got, err, shown)
		}
	}
}
