package timeline

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// A real API server wrote this log. Each case changes one of its lines, as another request would have.
func TestWhoDeletedIt(t *testing.T) {
	content, err := os.ReadFile(etcdtest.Gunzip(t, "../../../e2e/testdata/deleted.audit.log.gz"))
	if err != nil {
		t.Fatal(err)
	}
	var line string
	for candidate := range strings.Lines(string(content)) {
		if strings.Contains(candidate, `/configmaps/obsolete","verb":"delete"`) {
			line = candidate
		}
	}
	obsolete := registry.Ref{Resource: registry.ConfigMaps, Namespace: "shop", Name: "obsolete"}
	then := time.Date(2026, 12, 25, 16, 45, 11, 0, time.UTC)
	with := func(from, to string) string { return strings.Replace(line, from, to, 1) }
	for name, c := range map[string]struct {
		log        string
		at         time.Time
		want       string
		unreadable int
	}{
		"the whole log":    {log: string(content), at: then, want: "admin as on-call"},
		"another time":     {log: line, at: then.Add(time.Minute)},
		"a refusal":        {log: with(`"code":200`, `"code":403`), at: then},
		"a dry run":        {log: with(`obsolete","verb"`, `obsolete?dryRun=All","verb"`), at: then},
		"two users":        {log: line + with("on-call", "robot"), at: then, want: "admin as on-call or admin as robot"},
		"a torn last line": {log: line + line[:40], at: then, want: "admin as on-call", unreadable: 1},
		"CRLF":             {log: with("\n", "\r\n"), at: then, want: "admin as on-call"},
		"an empty log":     {at: then},
	} {
		path := filepath.Join(t.TempDir(), "audit.log")
		if err := os.WriteFile(path, []byte(c.log), 0o600); err != nil {
			t.Fatal(err)
		}
		requests, err := ReadRequests(t.Context(), []string{path}, time.Time{})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		deletion := Write{Ref: obsolete, Moment: past.Moment{Earliest: c.at, Latest: c.at.Add(2 * time.Second)}}
		deletion.Deleted = true
		got := fmt.Sprint(Authors{Requests: requests}.Of([]Write{deletion})[0].User(), requests.Unreadable)
		if want := fmt.Sprint(c.want, c.unreadable); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
