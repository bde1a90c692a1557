package source

import (
	"context"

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
