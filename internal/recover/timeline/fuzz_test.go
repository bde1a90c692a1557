package timeline

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// FuzzAuditLog checks that a line of an API server's audit log, whatever it holds, spoils at most itself.
func FuzzAuditLog(f *testing.F) {
	content, err := os.ReadFile(etcdtest.Gunzip(f, "../../../e2e/testdata/deleted.audit.log.gz"))
	if err != nil {
		f.Fatal(err)
	}
	var sound []byte
	for line := range bytes.Lines(content) {
		if bytes.Contains(line, []byte(`"verb":"delete"`)) {
			sound = line
		}
	}
	f.Add(sound)
	path := filepath.Join(f.TempDir(), "audit.log")
	f.Fuzz(func(t *testing.T, more []byte) {
		if err := os.WriteFile(path, append(bytes.Clone(sound), more...), 0o600); err != nil {
			t.Fatal(err)
		}
		if requests, err := ReadRequests(t.Context(), []string{path}, time.Time{}); err != nil || requests.Unreadable > bytes.Count(more, []byte("\n"))+1 {
			t.Errorf("%q: %v", more, err)
		}
	})
}
