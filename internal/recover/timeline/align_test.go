package timeline

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

func TestRequestsAreAlignedWithAKeysWrites(t *testing.T) {
	noon, ref := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC), registry.Ref{Resource: registry.ConfigMaps, Namespace: "shop", Name: "settings"}
	kinds := map[string]requestKind{"create": creates, "update": updates, "delete": deletes, "purge": deletes}
	at := func(text string) time.Time {
		milliseconds, err := strconv.Atoi(text)
		if err != nil {
			t.Fatal(err)
		}
		return noon.Add(time.Duration(milliseconds) * time.Millisecond)
	}
	// The clock puts every write within the same seconds. A request is "USER KIND FROM TO".
	for name, c := range map[string]struct {
		requests []string
		writes   string
		want     []string
	}{
		"one after another":     {[]string{"a update 0 5", "b update 10 15", "a update 20 25"}, "update update update", []string{"a", "b", "a"}},
		"at the same time":      {[]string{"a update 0 5", "b update 1 4", "c update 20 25"}, "update update update", []string{"a or b", "a or b", "c"}},
		"one changed nothing":   {[]string{"a update 0 5", "b update 10 15", "c update 20 25"}, "update update", []string{"a or b", "b or c"}},
		"the log lacks one":     {[]string{"a update 0 5"}, "update update", []string{"", ""}},
		"a dry run came first":  {[]string{"a delete 0 5", "b delete 10 15"}, "delete", []string{"b"}},
		"and then a collection": {[]string{"a delete 0 5", "b purge 10 15"}, "delete", []string{"a or b"}},
		"deleted twice":         {[]string{"a delete 0 5", "b create 10 15", "c delete 20 25"}, "delete create delete", []string{"a", "b", "c"}},
	} {
		requests := &Requests{byObject: map[registry.Ref][]*request{}, longest: time.Second}
		for _, text := range c.requests {
			words, about := strings.Fields(text), ref
			if words[1] == "purge" {
				about.Name = ""
			}
			sent := &request{User: User{Name: words[0]}, kind: kinds[words[1]], collective: about.Name == "", from: at(words[2]), to: at(words[3])}
			requests.byObject[about] = append(requests.byObject[about], sent)
		}
		var writes []*attribution
		for _, kind := range strings.Fields(c.writes) {
			writes = append(writes, &attribution{Author: Author{Moment: past.Moment{Earliest: noon, Latest: noon}}, ref: ref, kind: kinds[kind], removes: kind == "delete"})
		}
		requests.align(writes)
		var got []string
		for _, w := range writes {
			got = append(got, w.User())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: by %q, want %q", name, got, c.want)
		}
	}
}
