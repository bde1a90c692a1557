package unpack

import (
	"context"
	"errors"
	"io"

	"github.com/etcdrescue/etcdrescue/etcdstore"
)

// Snapshotter is live etcd, or anything else that can stream a snapshot.
type Snapshotter interface {
	Snapshot(ctx context.Context) (io.ReadCloser, error)
}

// TemporarySnapshot streams a snapshot into a private temporary file, opens it and verifies its checksum.
// limit is as in [Options]. The closer closes the file and removes it.
func TemporarySnapshot(ctx context.Context, server Snapshotter, limit int64) (*etcdstore.File, io.Closer, error) {
	stream, err := server.Snapshot(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = stream.Close() }()
	database, err := Find(ctx, "-", Options{Stdin: stream, Limit: limit})
	if err != nil {
		return nil, nil, err
	}
	database.Name, database.WillVerify = "etcd's snapshot", true
	file, err := database.Open(ctx)
	if err != nil {
		return nil, nil, errors.Join(err, database.Close())
	}
	opened := openSnapshot{file, database}
	if err = file.Verify(ctx); err == nil && !file.HasChecksum() {
		err = errors.New("it ended before its checksum")
	}
	if err != nil {
		return nil, nil, errors.Join(err, opened.Close())
	}
	return file, opened, nil
}

type openSnapshot struct {
	file     *etcdstore.File
	database *Database
}

func (s openSnapshot) Close() error { return errors.Join(s.file.Close(), s.database.Close()) }
