package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// Part is a part of a member's data folder.
type Part string

// The parts that can keep a member from starting.
const (
	DatabasePart Part = "database"
	WALPart      Part = "WAL"
	SnapshotPart Part = "raft snapshot"
)

// Breakage is something wrong with one part.
type Breakage struct {
	Part Part   `json:"part"`
	Text string `json:"text"`
}

// Member is what a stopped member's data folder holds.
type Member struct {
	// Path is the folder with "snap" and "wal" in it.
	Path      string `json:"path"`
	ClusterID uint64 `json:"-"`
	// Revision and Applied are the database's newest revision and raft entry, or 0 if it is not sound.
	Revision int64  `json:"databaseRevision"`
	Applied  uint64 `json:"databaseIndex"`
	// Term and Index are those of the last raft entry in any part.
	Term   uint64     `json:"term"`
	Index  uint64     `json:"index"`
	Broken []Breakage `json:"broken"`
	// Received are databases that a leader had sent, and that the member had not yet put in place.
	Received []string `json:"-"`
	// WAL is the folder that has its WAL.
	WAL string `json:"-"`

	hasEntries bool
	// version is the database's storage version, which etcd records from 3.6 on.
	version string
}

// isKnownBy reports whether a database is all that tells which history the member is of.
func (m *Member) isKnownBy(d *database) bool { return !m.hasEntries && d.path == m.Database() }

// Database is the path of the member's own database.
func (m Member) Database() string { return filepath.Join(m.Path, "snap", "db") }

// CompareProgress orders members of one cluster as a raft election does: by the term of their last entry, then by its index.
func CompareProgress(a, b Member) int {
	return cmp.Or(cmp.Compare(a.Term, b.Term), cmp.Compare(a.Index, b.Index))
}

// MemberFolder finds the folder with "snap" or "wal" at or under an etcd's or a distribution's data folder.
func MemberFolder(path string) (dir string, found bool) {
	for _, place := range unpack.MemberPlaces {
		for _, part := range []string{"snap", "wal"} {
			if info, err := os.Stat(filepath.Join(path, place, part)); err == nil && info.IsDir() {
				return filepath.Join(path, place), true
			}
		}
	}
	return "", false
}

// Examine reads a [MemberFolder], and changes nothing. Damage is listed in the result. A running
// member, or a file that may not be read, is an error. If the folder has no WAL, the first of others that is one is taken for it.
func Examine(ctx context.Context, dir string, others ...string) (Member, error) {
	m := Member{Path: dir, Broken: []Breakage{}}
	if err := m.examineDatabase(ctx); err != nil {
		return m, err
	}
	m.WAL = filepath.Join(dir, "wal")
	files, err := walFilesIn(m.WAL)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return m, err
	}
	for _, other := range others {
		if len(files) == 0 && !hasDatabaseBeside(other) {
			if files, _ = walFilesIn(other); len(files) > 0 {
				m.WAL = filepath.Clean(other)
			}
		}
	}
	if len(files) == 0 {
		m.breakf(WALPart, "there is none here; if the member has a --wal-dir, give that too")
		return m, nil
	}
	log, err := walfile.Read(ctx, walfile.NewKeys(), files)
	if err != nil {
		return m, err
	}
	m.examineLog(log)
	return m, log.Close()
}

func hasDatabaseBeside(wal string) bool {
	_, err := os.Stat(filepath.Join(filepath.Dir(filepath.Clean(wal)), "snap"))
	return err == nil
}

func walFilesIn(dir string) (files []walfile.File, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if _, isWAL := walfile.Sequence(entry.Name()); isWAL {
			files = append(files, walfile.File{Name: entry.Name(), Path: filepath.Join(dir, entry.Name())})
		}
	}
	return files, err
}

func (m *Member) breakf(part Part, format string, args ...any) {
	m.Broken = append(m.Broken, Breakage{part, fmt.Sprintf(format, args...)})
}

func (m *Member) examineDatabase(ctx context.Context) error {
	entries, _ := os.ReadDir(filepath.Dir(m.Database())) // opening the database fails for the same reason
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".snap.db") {
			m.Received = append(m.Received, filepath.Join(m.Path, "snap", entry.Name()))
		}
	}
	var position etcdstore.Position
	var status etcdstore.Status
	file, err := etcdstore.OpenFile(ctx, m.Database())
	if err == nil {
		status, _ = file.Status(ctx) // a file's never fails
		if err = cmp.Or(file.Verify(ctx), file.CheckLoadable(ctx), checkNoneZeroed(ctx, m.Database())); err == nil {
			position, err = file.Position(ctx)
		}
		err = errors.Join(err, file.Close())
	}
	switch {
	case err == nil:
		m.version = status.Version
		m.Revision, m.Applied, m.Term, m.Index = position.Revision, position.Index, position.Term, position.Index
	case ctx.Err() != nil, errors.Is(err, etcdstore.ErrInUse), errors.Is(err, fs.ErrPermission):
		return err
	case errors.Is(err, fs.ErrNotExist):
		m.breakf(DatabasePart, "snap/db is missing")
	default:
		m.breakf(DatabasePart, "%s", strings.TrimPrefix(err.Error(), m.Database()+": "))
	}
	return nil
}

// checkNoneZeroed finds a page of zeros inside a large value. bbolt has no header there, so nothing else would notice.
func checkNoneZeroed(ctx context.Context, path string) error {
	remains, err := etcdstore.Salvage(ctx, path)
	if err != nil {
		return err
	}
	if doubtful := remains.Report.Doubtful; len(doubtful) > 0 {
		err = fmt.Errorf("%q: %s", doubtful[0].Key, doubtful[0].Reason)
	}
	return errors.Join(err, remains.Close())
}
