package etcdstore_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

func checkLoadable(t *testing.T, path string) error {
	file, err := etcdstore.OpenFile(t.Context(), path)
	if err != nil {
		return err
	}
	return errors.Join(file.CheckLoadable(t.Context()), file.Close())
}

// databaseWithLeases has a lease bucket and a key bucket of several pages each, and a list of free pages.
func databaseWithLeases(t *testing.T) (data []byte, inUse []int) {
	etcd := etcdtest.Start(t, embedded.Options{})
	for i := range 300 {
		_, err := etcd.Client.Grant(t.Context(), 3600)
		propertyCheck(t, err)
		etcd.Put(fmt.Sprint("/key/", i), []byte(strings.Repeat("v", 100)))
	}
	path := etcd.Save()
	propertyCheck(t, checkLoadable(t, path))
	// Unlike etcd, bbolt by default writes its list of free pages, as it does for etcdutl.
	db, err := bbolt.Open(path, 0o600, nil)
	propertyCheck(t, err)
	propertyCheck(t, db.View(func(tx *bbolt.Tx) error {
		for id := 2; ; id++ {
			page, err := tx.Page(id)
			if page == nil {
				return err
			}
			if page.Type != "free" {
				inUse, id = append(inUse, id), id+page.OverflowCount
			}
		}
	}))
	propertyCheck(t, db.Close())
	propertyCheck(t, checkLoadable(t, path))
	data, err = os.ReadFile(path)
	propertyCheck(t, err)
	return data, inUse
}

func TestEveryPageIsChecked(t *testing.T) {
	sound, inUse := databaseWithLeases(t)
	size, path := os.Getpagesize(), filepath.Join(t.TempDir(), "damaged.db")
	check := func(id int, damage func(page []byte)) error {
		data := bytes.Clone(sound)
		damage(data[id*size:][:size])
		propertyCheck(t, os.WriteFile(path, data, 0o600))
		return checkLoadable(t, path)
	}
	for _, id := range inUse {
		if err := check(id, func(page []byte) { clear(page) }); !errors.Is(err, etcdstore.ErrDamaged) {
			t.Errorf("with page %d zeroed: %v", id, err)
		}
	}

	// Whatever passes here must pass bbolt's own check, which etcdutl runs. That may panic, which fails the test too.
	random, passed := rand.New(rand.NewPCG(14, 14)), 0
	const branch, freelist = 0x01, 0x10
	structural := slices.DeleteFunc(slices.Clone(inUse), func(id int) bool { return binary.LittleEndian.Uint16(sound[id*size+8:])&(branch|freelist) == 0 })
	for i := range 600 {
		pages := [][]int{inUse, structural}[i%2]
		id, offset, bit := pages[random.IntN(len(pages))], random.IntN(16<<random.IntN(6)), random.IntN(8)
		if check(id, func(page []byte) { page[offset] ^= 1 << bit }) != nil {
			continue
		}
		passed++
		db, err := bbolt.Open(path, 0o400, &bbolt.Options{ReadOnly: true})
		propertyCheck(t, err)
		propertyCheck(t, db.View(func(tx *bbolt.Tx) error {
			for problem := range tx.Check() {
				t.Errorf("bit %d of byte %d of page %d passes, and bbolt says: %v", bit, offset, id, problem)
			}
			return nil
		}))
		propertyCheck(t, db.Close())
	}
	if passed == 0 {
		t.Error("bbolt was never asked")
	}
}

func TestSalvageLeavesOutRowsThatEtcdCannotDecode(t *testing.T) {
	sound, _ := databaseWithLeases(t)
	for _, bucket := range []string{"alarm", "authRoles", "authUsers", "lease", "members"} {
		dir := t.TempDir()
		path, garbled := filepath.Join(dir, "garbled.db"), bytes.Repeat([]byte{0xff}, 8)
		propertyCheck(t, os.WriteFile(path, sound, 0o600))
		db, err := bbolt.Open(path, 0o600, nil)
		propertyCheck(t, err)
		propertyCheck(t, errors.Join(db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(bucket)).Put(garbled, garbled) }), db.Close()))
		if err := checkLoadable(t, path); !errors.Is(err, etcdstore.ErrDamaged) {
			t.Errorf("with a garbled row in %s: %v", bucket, err)
		}
		damaged, err := os.ReadFile(path)
		propertyCheck(t, err)
		_, report, err := salvageBytes(t, dir, damaged)
		propertyCheck(t, err)
		if named := slices.ContainsFunc(report.Damage, func(line string) bool { return strings.HasPrefix(line, "bucket "+bucket+": the row") }); !named || report.Keys != 300 {
			t.Errorf("with a garbled row in %s, %d keys were salvaged, and the damage is %q", bucket, report.Keys, report.Damage)
		}
	}
}
