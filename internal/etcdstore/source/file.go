package source

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

func (s *Source) openFile(ctx context.Context, path string) error {
	tell(s.config.Observer.Step, "reading %s", path)
	if _, isArchive, err := archive.Find(ctx, s.config.Unpack.Access, path); err != nil {
		return err
	} else if isArchive {
		return s.openArchive(ctx, path)
	}
	database, err := unpack.Find(ctx, path, s.config.Unpack)
	if err != nil {
		return err
	}
	s.closeLater(database)
	database.WillVerify = s.config.WillVerify
	if s.File, err = database.Open(ctx); err != nil {
		return err
	}
	s.closeLater(s.File)
	s.Data = s.File
	if s.File.IsRedacted() {
		if s.config.Restores {
			return fmt.Errorf("%s: %w", database.Name, etcdstore.ErrRedacted)
		}
		tell(s.config.Observer.Note, "%s is redacted: it has names, states and references, and no other field or value", database.Name)
	}
	if dir, found := past.MemberFolder(path); found && database.Path == filepath.Join(dir, "snap", "db") {
		if logs, _ := os.ReadDir(filepath.Join(dir, "wal")); len(logs) > 0 {
			tell(s.config.Observer.Note, "%s has no checksum, and may trail its WAL, so that is read too", database.Name)
			return s.addTail(ctx, dir)
		}
	}
	if !database.Kine && !s.File.HasChecksum() {
		tell(s.config.Observer.Note, "%s has no checksum, like a copy of a member's database, which may trail its WAL and lack the last writes", database.Name)
	}
	return nil
}

// EtcdFile is the file as a database that etcd can load. For kine's SQLite, an archive, and a data folder
// whose WAL is ahead of its database, that is a temporary one, without the history.
func (s *Source) EtcdFile(ctx context.Context) (*etcdstore.File, error) {
	tail, hasTail := s.Data.(withTail)
	if s.Can().EtcdFile && !hasTail {
		return s.File, nil
	}
	if partial, isPartial := s.Data.(reconstructed); isPartial {
		_, err := partial.Past.View(ctx, 0)
		return nil, err
	}
	tell(s.config.Observer.Step, "making an etcd database")
	var database *etcdstore.Rebuilt
	view, err := s.Data.View(ctx, 0)
	if err == nil && hasTail {
		database, err = tail.Rebuild(ctx, tail.newest, s.File)
	} else if err == nil {
		database, err = etcdstore.RebuildKine(ctx, view)
	}
	if err != nil {
		return nil, err
	}
	temporary, err := scratch.NewFile(os.TempDir())
	if err != nil {
		return nil, err
	}
	s.closeLater(temporary)
	// The database is built, and then copied with its checksum.
	if err := (room.Disk{Dir: os.TempDir(), Database: database.Size()}).Check(2 * database.Size()); err != nil {
		return nil, fmt.Errorf("%w: %w", unpack.ErrNoRoom, err)
	}
	if err := database.WriteSnapshot(ctx, temporary, os.TempDir()); err != nil {
		return nil, err
	}
	file, err := etcdstore.OpenFile(ctx, temporary.Path)
	if err == nil {
		s.closeLater(file)
	}
	return file, err
}
