package unpack

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/packtest"
)

// FuzzFind checks that any input gives an error or a database within the limit, and leaves nothing behind.
func FuzzFind(f *testing.F) {
	const limit = 2 << 20
	// The first meta page alone marks a database, and keeps the inputs small.
	start := must(os.ReadFile(etcdtest.Gunzip(f, "../../e2e/testdata/encrypted-1.34.db.gz")))[:8192]
	identity := must(age.GenerateX25519Identity())
	seeds := packtest.Every(f, start, identity.Recipient())
	seeds["bare"], seeds["sqlite"], seeds["delta"] = start, []byte(sqliteMagic+"\x10\x00"+string(make([]byte, 100))), []byte(`[{"etcdEvent"`)
	for _, seed := range seeds {
		f.Add(seed, false, false)
		f.Add(seed, true, true)
	}
	path, scratch := filepath.Join(f.TempDir(), "backup"), f.TempDir()
	f.Setenv("TMPDIR", scratch)
	f.Fuzz(func(t *testing.T, content []byte, piped, damaged bool) {
		given := "-"
		if !piped {
			given = path
			if err := os.WriteFile(path, content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		found, err := Find(t.Context(), given, Options{Identities: []age.Identity{identity}, Limit: limit, Stdin: bytes.NewReader(content), Damaged: damaged})
		if err == nil {
			database := must(os.ReadFile(found.Path))
			if kind := sniff(database[:min(len(database), headSize)]); len(database) > limit || (!damaged && kind != boltFormat && kind != sqliteFormat) {
				t.Errorf("found %d bytes of format %d", len(database), kind)
			}
			if file, err := found.Open(t.Context()); err == nil {
				_ = file.Close()
			}
			if err := found.Close(); err != nil {
				t.Error(err)
			}
		}
		if left := must(os.ReadDir(scratch)); len(left) > 0 {
			t.Fatalf("left behind: %v", left)
		}
	})
}
