package etcdstore_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/embedded"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// salvageRows reads a database's records with bbolt itself.
func salvageRows(t *testing.T, path string) map[string]string {
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	propertyCheck(t, err)
	defer db.Close()
	rows := map[string]string{}
	propertyCheck(t, db.View(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("key")).ForEach(func(key, value []byte) error {
			rows[string(key)] = string(value)
			return nil
		})
	}))
	return rows
}

func salvageKeyOf(t *testing.T, row string) string {
	var kv mvccpb.KeyValue
	propertyCheck(t, proto.Unmarshal([]byte(row), &kv))
	return string(kv.Key)
}

// salvageLastRows gives each key's newest row key.
func salvageLastRows(t *testing.T, rows map[string]string) map[string]string {
	last := map[string]string{}
	for _, rowKey := range slices.Sorted(maps.Keys(rows)) {
		last[salvageKeyOf(t, rows[rowKey])] = rowKey
	}
	return last
}

func salvageIsDeletion(rowKey string) bool { return len(rowKey) == 18 }

func salvageRevision(rowKey string) int64 { return int64(binary.BigEndian.Uint64([]byte(rowKey))) }

func salvageBytes(t *testing.T, dir string, damaged []byte) (string, etcdstore.SalvageReport, error) {
	from, to := filepath.Join(dir, "damaged.db"), filepath.Join(dir, "new.db")
	propertyCheck(t, os.WriteFile(from, damaged, 0o600))
	remains, err := etcdstore.Salvage(t.Context(), from)
	if err != nil {
		return "", etcdstore.SalvageReport{}, err
	}
	defer remains.Close()
	var snapshot bytes.Buffer
	propertyCheck(t, remains.WriteSnapshot(t.Context(), &snapshot, dir))
	propertyCheck(t, os.WriteFile(to, snapshot.Bytes(), 0o600))
	file, err := etcdstore.OpenFile(t.Context(), to)
	propertyCheck(t, err)
	propertyCheck(t, errors.Join(file.Verify(t.Context()), file.CheckLoadable(t.Context()), file.Close()))
	return to, remains.Report, nil
}

// salvageCase is a database whose freed pages still hold keys that were deleted and compacted away.
type salvageCase struct {
	data []byte
	// rows are in the database, and everRows were at some time.
	rows, everRows map[string]string
	dump           map[string]string
}

func newSalvageCase(t *testing.T, seed uint64) salvageCase {
	w := newPropertyWorkload(t, seed, 120)
	c := salvageCase{everRows: map[string]string{}}
	var path string
	for round := range 8 {
		w.write(40)
		path = w.etcd.Save() // which commits, and so frees pages
		maps.Copy(c.everRows, salvageRows(t, path))
		if round == 3 || round == 6 {
			w.compact(w.revision-10, clientv3.WithCompactPhysical())
		}
	}
	var err error
	c.data, err = os.ReadFile(path)
	propertyCheck(t, err)
	c.rows, c.dump = salvageRows(t, path), w.etcd.Dump()
	return c
}

func (c salvageCase) check(t *testing.T, dir, damage string, damaged []byte) {
	whole := func(rowKey string) bool { return bytes.Contains(damaged, []byte(rowKey+c.everRows[rowKey])) }
	path, report, err := salvageBytes(t, dir, damaged)
	var got map[string]string
	if err == nil {
		got = salvageRows(t, path)
	}
	doubtful := func(key string) bool {
		return slices.ContainsFunc(report.Doubtful, func(d etcdstore.Doubtful) bool { return d.Key == key })
	}
	inGap := func(rowKey string) bool {
		revision := salvageRevision(rowKey)
		return slices.ContainsFunc(report.Gaps, func(g etcdstore.Gap) bool { return g.From <= revision && (g.To == 0 || revision <= g.To) })
	}
	last, trueLast := salvageLastRows(t, got), salvageLastRows(t, c.everRows)
	for rowKey, row := range c.rows {
		key := salvageKeyOf(t, row)
		switch {
		case got[rowKey] == row:
		case whole(rowKey):
			t.Fatalf("%s: revision %d is whole on disk, and was not recovered (%v)", damage, salvageRevision(rowKey), err)
		case err == nil && !inGap(rowKey) && !doubtful(key) && (got[rowKey] == "" || last[key] == rowKey):
			t.Fatalf("%s: revision %d is lost, and the report is silent: %+v", damage, salvageRevision(rowKey), report)
		}
	}
	for key, rowKey := range last {
		if salvageIsDeletion(rowKey) || trueLast[key] == rowKey {
			continue
		}
		if salvageIsDeletion(trueLast[key]) && whole(trueLast[key]) {
			t.Fatalf("%s: %s is back, though its deletion is on disk", damage, key)
		}
		if !doubtful(key) && !inGap(trueLast[key]) {
			t.Fatalf("%s: %s is out of date, and the report is silent: %+v", damage, key, report)
		}
	}
	if err == nil && len(report.Damage) == 0 {
		t.Fatalf("%s: no damage was reported", damage)
	}
}

func TestSalvageReturnsEveryWholeRecord(t *testing.T) {
	const branchFlag = 1
	size := os.Getpagesize()
	for seed := range uint64(2) {
		c, dir := newSalvageCase(t, seed), t.TempDir()
		zeroed := func(pages ...int) []byte {
			damaged := slices.Clone(c.data)
			for _, page := range pages {
				clear(damaged[page*size:][:size])
			}
			return damaged
		}
		var branches []int
		for page := range len(c.data) / size {
			if header := c.data[page*size:]; binary.LittleEndian.Uint64(header) == uint64(page) && header[8] == branchFlag {
				branches = append(branches, page)
			}
			if damaged := zeroed(page); !bytes.Equal(damaged, c.data) {
				c.check(t, dir, fmt.Sprintf("seed %d, page %d zeroed", seed, page), damaged)
			}
		}
		if len(branches) == 0 {
			t.Fatal("the database is too small to have a branch page")
		}
		c.check(t, dir, "both meta pages zeroed", zeroed(0, 1))
		c.check(t, dir, "every branch zeroed", zeroed(branches...))
		for cut := 2 * size; cut < len(c.data)-size; cut += 3*size + 701 {
			c.check(t, dir, fmt.Sprintf("seed %d, cut at %d", seed, cut), c.data[:cut])
		}
	}
}

func TestSalvagedSnapshotStartsEtcd(t *testing.T) {
	c := newSalvageCase(t, 7)
	noMeta := slices.Clone(c.data)
	clear(noMeta[:2*os.Getpagesize()])
	for name, damaged := range map[string][]byte{"sound": c.data, "no meta page": noMeta} {
		path, report, err := salvageBytes(t, t.TempDir(), damaged)
		propertyCheck(t, err)
		if sound := len(report.Damage)+len(report.Doubtful)+len(report.Gaps) == 0; sound != (name == "sound") {
			t.Errorf("%s: %+v", name, report)
		}
		etcd := etcdtest.Start(t, embedded.Options{Snapshot: path})
		got := etcd.Dump()
		for _, d := range report.Doubtful {
			if _, existed := c.dump[d.Key]; !existed {
				delete(got, d.Key)
			}
		}
		if !maps.Equal(got, c.dump) {
			t.Errorf("%s: etcd has %d keys, want %d", name, len(got), len(c.dump))
		}
		if leases, err := etcd.Client.Leases(t.Context()); err != nil || len(leases.Leases) != 1 {
			t.Errorf("%s: leases %v, %v", name, leases, err)
		}
	}
}

func TestSalvageSurvivesNoise(t *testing.T) {
	c, dir := newSalvageCase(t, 3), t.TempDir()
	random := rand.New(rand.NewPCG(1, 2))
	for range 40 {
		damaged := slices.Clone(c.data)
		for range 60 { // at the starts of pages, where their structure is
			damaged[random.IntN(len(damaged)/4096)*4096+random.IntN(100)] = byte(random.Uint32())
		}
		if _, report, err := salvageBytes(t, dir, damaged); err != nil || len(report.Damage) == 0 {
			t.Fatalf("%+v, %v", report, err)
		}
	}
	if _, _, err := salvageBytes(t, dir, []byte(strings.Repeat("no database ", 1000))); !errors.Is(err, etcdstore.ErrNotSnapshot) {
		t.Errorf("text gave %v", err)
	}
}
