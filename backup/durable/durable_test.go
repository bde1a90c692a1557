package durable_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup/durable"
)

// plainFS has only the methods of durable.FS, like one written before there was RenameNew.
type plainFS struct{ durable.FS }

func TestCreateNeverReplacesAFile(t *testing.T) {
	for diskName, disk := range map[string]durable.FS{"links": durable.OS{}, "no links": plainFS{durable.OS{}}} {
		for rival, want := range map[string]string{"never": "ours", "before": "theirs", "meanwhile": "theirs"} {
			t.Run(diskName+"/"+rival, func(t *testing.T) {
				dir := t.TempDir()
				path := filepath.Join(dir, "new")
				appear := func(when string) error {
					if when != rival {
						return nil
					}
					return os.WriteFile(path, []byte("theirs"), 0o600)
				}
				if err := appear("before"); err != nil {
					t.Fatal(err)
				}
				err := durable.Create(disk, path, func(w io.Writer) error {
					_, err := io.WriteString(w, "ours")
					return err
				}, func(string) error { return appear("meanwhile") })
				if refused := errors.Is(err, fs.ErrExist); refused != (rival != "never") || (err != nil && !refused) {
					t.Errorf("Create gave %v", err)
				}
				if got, err := os.ReadFile(path); string(got) != want {
					t.Errorf("the file holds %q, %v; want %q", got, err, want)
				}
				if left, err := os.ReadDir(dir); len(left) != 1 {
					t.Errorf("the folder holds %v, %v", left, err)
				}
			})
		}
	}
}
