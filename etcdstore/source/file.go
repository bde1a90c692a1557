package source

import (
	"context"
	"errors"
	"os"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

func (s *Source) openFile(ctx context.Context, path string) error {
	tell(s.config.Observer.Step, "reading %s", path)
	database, err := unpack.Find(ctx, path, s.config.Unpack)
	if err != nil {
		return err
	}
	s.closeLater(database)
	if database.Kine {
		s.File, err = database.Open(ctx)
	} else {
		s.File, err = etcdstore.OpenWith(ctx, database.Path, etcdstore.OpenOptions{Name: database.Name, WillVerify: s.config.WillVerify})
	}
	if err != nil {
		return err
	}
	s.closeLater(s.File)
	if s.Data = s.File; !database.Kine && !s.File.HasChecksum() {
		tell(s.config.Observer.Note, "%s has no checksum, like a copy of a member's database, which may trail its WAL and lack the last writes", database.Name)
	}
	return nil
}

// EtcdFile is the file as a database that etcd can load. For kine's SQLite that is a temporary one, without the history.
func (s *Source) EtcdFile(ctx context.Context) (*etcdstore.File, error) {
	if s.Can().EtcdFile {
		return s.File, nil
	}
	tell(s.config.Observer.Step, "making an etcd database")
	view, err := s.Data.View(ctx, 0)
	if err != nil {
		return nil, err
	}
	database, err := etcdstore.RebuildKine(ctx, view)
	if err != nil {
		return nil, err
	}
	temporary, err := os.CreateTemp("", "etcdrescue-*.db")
	if err != nil {
		return nil, err
	}
	s.closeLater(removedOnClose{temporary})
	if err := database.WriteSnapshot(ctx, temporary, os.TempDir()); err != nil {
		return nil, err
	}
	file, err := etcdstore.OpenFile(ctx, temporary.Name())
	if err == nil {
		s.closeLater(file)
	}
	return file, err
}

type removedOnClose struct{ file *os.File }

func (r removedOnClose) Close() error { return errors.Join(r.file.Close(), os.Remove(r.file.Name())) }
