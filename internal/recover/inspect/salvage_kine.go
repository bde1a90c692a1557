package inspect

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/seal"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

// KineSalvage says what was recovered from kine's SQLite database.
type KineSalvage struct {
	etcdstore.SalvageReport
	// Whole and Lost are those of [kine.Remains], and Retained and Withheld as in [MemberSalvage].
	Whole    bool     `json:"exact"`
	Lost     []string `json:"lost"`
	Retained []string `json:"retained"`
	Withheld []string `json:"withheld"`
}

// Sound reports whether no damage was found.
func (s KineSalvage) Sound() bool { return s.Whole && len(s.Damage) == 0 }

// SalvageKine writes what is intact in kine's database to a new one, from which kine can start, and reads that back. On failure it leaves no file.
func SalvageKine(ctx context.Context, disk durable.FS, damaged, path string) (report KineSalvage, err error) {
	if err := durable.Absent(path); err != nil {
		return report, err
	}
	remains, err := kine.Salvage(ctx, damaged)
	if err != nil {
		return report, err
	}
	kept := retention{View: remains.View}
	if !remains.Whole {
		if kept, err = retainData(ctx, remains.View); err != nil {
			return report, err
		}
	}
	report = KineSalvage{remains.Report, remains.Whole, remains.Lost, listed(kept.retained), listed(kept.withheld)}
	var size int64
	if report.Keys, size, err = measure(ctx, kept); err != nil {
		return report, err
	}
	// The database is built in one place and copied to another, which may be on the same disk. The third share is for its index.
	for _, dir := range []string{os.TempDir(), filepath.Dir(path)} {
		if err := (room.Disk{Dir: dir, Database: size, Free: disk.Free}).Check(3 * size); err != nil {
			return report, err
		}
	}
	err = seal.Recipients(nil).Create(disk, path, func(w io.Writer) (err error) {
		report.Revision, err = kine.Write(ctx, w, kept)
		return err
	})
	return report, err
}

// measure counts a view's keys, and their bytes with those of their values.
func measure(ctx context.Context, view etcdstore.View) (keys int, size int64, _ error) {
	err := view.Walk(ctx, etcdstore.Span{}, func(kv etcdstore.KeyValue) error {
		keys++
		size += int64(len(kv.Key) + len(kv.Value))
		return nil
	})
	return keys, size, err
}
