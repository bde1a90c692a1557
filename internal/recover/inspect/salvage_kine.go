package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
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
	dir := filepath.Dir(path)
	if err := needRoomToSalvage(disk, dir, size); err != nil {
		return report, err
	}
	err = durable.Create(disk, path, func(w io.Writer) (err error) {
		report.Revision, err = kine.Write(ctx, w, dir, kept)
		return err
	}, func(temporary string) error { return verifyKine(ctx, temporary, report.Keys, size) })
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

func verifyKine(ctx context.Context, path string, wantKeys int, wantSize int64) (err error) {
	file, err := kine.Read(ctx, path, "the new database")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	view, err := file.View(ctx, 0)
	if err != nil {
		return err
	}
	keys, size, err := measure(ctx, view)
	if err == nil && (keys != wantKeys || size != wantSize) {
		err = fmt.Errorf("the new database has %d keys of %d bytes, where %d of %d were recovered", keys, size, wantKeys, wantSize)
	}
	return err
}
