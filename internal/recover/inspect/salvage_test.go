package inspect

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// Damage to the list of free pages, or a page that is used twice, costs no record, and keeps etcd from loading the file.
func TestSalvageNamesWhateverVerifyRejects(t *testing.T) {
	t.Parallel()
	const pageSize, checksumSize = 4096, 32
	etcd, dir := etcdtest.Start(t, embedded.Options{}), t.TempDir()
	for i := range 40 {
		etcd.Put(fmt.Sprint("/key/", i), bytes.Repeat([]byte("v"), 200))
	}
	path := filepath.Join(dir, "sound.db")
	if _, err := backup.SaveSnapshot(t.Context(), durable.OS{}, etcd.Live, path, nil); err != nil {
		t.Fatal(err)
	}
	sound, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	sound = sound[:len(sound)-checksumSize]
	rejected := 0
	for page := 2 * pageSize; page < len(sound); page += pageSize {
		// These are in a page's number, its kind, its count of elements and its count of overflow pages.
		for _, offset := range []int{0, 8, 10, 12} {
			data := bytes.Clone(sound)
			data[page+offset] ^= 1
			damaged := filepath.Join(dir, fmt.Sprint(page+offset))
			if err := os.WriteFile(damaged, data, 0o600); err != nil {
				t.Fatal(err)
			}
			cause := verifyFile(t.Context(), damaged)
			if cause == nil {
				continue
			}
			rejected++
			if report, err := Salvage(t.Context(), durable.OS{}, damaged, damaged+".new"); err == nil && len(report.Damage) == 0 {
				t.Errorf("salvage finds no damage, and verify says: %v", cause)
			}
		}
	}
	if rejected == 0 {
		t.Error("no damage made verify fail")
	}
}
