package inspect

import (
	"context"
	"errors"
	"io"
	"strings"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Salvage writes what is intact in a damaged database to a new snapshot, and verifies that. On failure it leaves no file.
func Salvage(ctx context.Context, disk durable.FS, damaged, path string, recipients ...age.Recipient) (_ etcdstore.SalvageReport, err error) {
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
	_, err = backup.CreateSnapshot(ctx, disk, path, backup.Draft{
		Size: remains.Size(), Built: true,
		Write: func(w io.Writer, dir string) error { return remains.WriteSnapshot(ctx, w, dir) },
		Check: func(info backup.SnapshotInfo) error { return info.Expect(remains.Report.Keys, info.Revision) },
	}, recipients...)
	return remains.Report, err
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
