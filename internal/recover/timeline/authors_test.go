package timeline

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func TestTheManagerOfAWrite(t *testing.T) {
	// managed takes entries such as "helm@12:00".
	managed := func(entries ...string) registry.Value {
		for i, entry := range entries {
			manager, at, _ := strings.Cut(entry, "@")
			entries[i] = fmt.Sprintf(`{"manager": %q, "time": "2030-01-01T%s:00Z"}`, manager, at)
		}
		value, err := registry.ParseValue([]byte(`{"metadata": {"managedFields": [` + strings.Join(entries, ",") + `]}}`))
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	atNoon, created := past.Moment{Earliest: noon, Latest: noon}, past.Change{Created: true}
	for name, c := range map[string]struct {
		write Write
		want  string
	}{
		"its entry moved":            {Write{Before: managed("a@11:00", "b@12:00"), After: managed("a@12:00", "b@12:00")}, "a"},
		"no entry moved":             {Write{Before: managed("a@12:00"), After: managed("a@12:00"), Moment: atNoon}, ""},
		"two moved at once":          {Write{Before: managed(), After: managed("a@12:00", "b@12:00")}, ""},
		"the newest fits the clock":  {Write{After: managed("a@11:00", "b@12:00"), Moment: atNoon}, "b"},
		"no clock, and no old state": {Write{After: managed("a@12:00")}, ""},
		"created":                    {Write{Change: created, After: managed("a@12:00")}, "a"},
		"created with old entries":   {Write{Change: created, After: managed("a@11:00"), Moment: atNoon}, ""},
		"put back":                   {Write{Change: created, After: managed("a@12:00"), MayBeRestored: true}, ""},
	} {
		if got := (Authors{}).Of([]Write{c.write})[0].String(); got != c.want {
			t.Errorf("%s: by %q, want %q", name, got, c.want)
		}
	}
}
