package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/amount"
)

// Salvage writes what is intact in a damaged database to a new snapshot, and verifies that. On failure it leaves no file.
func Salvage(ctx context.Context, disk durable.FS, damaged, path string) (_ etcdstore.SalvageReport, err error) {
	if err := durable.Absent(path); err != nil {
		return etcdstore.SalvageReport{}, err
	}
	remains, err := etcdstore.Salvage(ctx, damaged)
	if err != nil {
		return etcdstore.SalvageReport{}, err
	}
	defer func() { err = errors.Join(err, remains.Close()) }()
	if len(remains.Report.Damage) == 0 {
		if err := verifyFile(ctx, damaged); err != nil && ctx.Err() == nil {
			remains.Report.Damage = append(remains.Report.Damage, strings.TrimPrefix(err.Error(), damaged+": "))
		}
	}
	dir := filepath.Dir(path)
	free, err := disk.Free(dir)
	if err != nil {
		return etcdstore.SalvageReport{}, err
	}
	// The database is built and then copied with its checksum, which takes twice its size. The third share is a margin, as the disk may be etcd's own.
	if needed := 3 * remains.Size(); free < needed {
		return etcdstore.SalvageReport{}, fmt.Errorf("%w: %s has %s free, and salvage needs %s", backup.ErrNoRoom, dir, amount.Size(free), amount.Size(needed))
	}
	return remains.Report, durable.Create(disk, path, func(w io.Writer) error { return remains.WriteSnapshot(ctx, w, dir) }, func(temporary string) error {
		file, err := etcdstore.OpenFile(ctx, temporary)
		if err != nil {
			return err
		}
		info, err := backup.VerifySnapshot(ctx, file)
		if err == nil && info.Keys != remains.Report.Keys {
			err = fmt.Errorf("the new snapshot has %d keys where %d were recovered", info.Keys, remains.Report.Keys)
		}
		return errors.Join(err, file.Close())
	})
}

// verifyFile finds damage that costs no record, as in the list of free pages, and that keeps etcd from loading the file all the same.
func verifyFile(ctx context.Context, path string) error {
	file, err := etcdstore.OpenFile(ctx, path)
	if err != nil {
		return err
	}
	_, err = backup.VerifySnapshot(ctx, file)
	return errors.Join(err, file.Close())
}
