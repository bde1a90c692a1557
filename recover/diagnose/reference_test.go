package diagnose_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

var update = flag.Bool("update", false, "rewrite the reference in docs/checks.md")

func TestReferenceIsCurrent(t *testing.T) {
	const path, marker = "../../docs/checks.md", "<!-- The rest is made from the checks' own text by `make docs`. -->\n"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want, _, _ := strings.Cut(string(page), marker)
	want += marker
	for _, c := range slices.SortedFunc(slices.Values(diagnose.Checks()), func(a, b diagnose.Check) int { return strings.Compare(string(a.Name), string(b.Name)) }) {
		want += fmt.Sprintf("\n### %s\n\n%s\n\n- **Reported on** %s.\n- **Lookalikes.** %s\n", c.Name, c.When, c.Subject, c.Lookalike)
		if c.NotesAllowDelete {
			want += "- **A note** lifts the guard `not-stuck`, as a problem does.\n"
		}
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Fatal("docs/checks.md is out of date: run `make docs`")
	}
}
