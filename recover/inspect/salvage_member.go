package inspect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// MemberSalvage says what was wrong with a member's data folder, and what was made of it.
type MemberSalvage struct {
	Revision int64 `json:"revision"`
	Keys     int   `json:"keys"`
	// Exact means that the snapshot is the whole state at Revision. Otherwise the keys in Stale may be out of date,
	// those in Lost existed and have no copy, and a key that nothing on record names may be missing.
	Exact bool     `json:"exact"`
	Stale []string `json:"stale"`
	Lost  []string `json:"lost"`
	// Members are the folder itself, and then the other data folders that were given. Ahead is the path of the one that got furthest.
	Members []past.Member `json:"members"`
	Ahead   string        `json:"ahead"`
	Used    []past.Origin `json:"used"`
	// Notes are about the other paths.
	Notes []past.Note `json:"notes"`
}

// SalvageMember writes the newest state that a [past.MemberFolder] and the paths in from give together to a new snapshot, and verifies that.
// It changes none of them, and on failure leaves no file. With an error, the result still says what is broken.
func SalvageMember(ctx context.Context, disk durable.FS, dir string, from []string, options unpack.Options, path string) (report MemberSalvage, err error) {
	if err := durable.Absent(path); err != nil {
		return report, err
	}
	if report.Members, err = examineAll(ctx, dir, from); err != nil {
		return report, err
	}
	own := report.Members[0]
	report.Ahead = slices.MaxFunc(report.Members, past.CompareProgress).Path
	record := past.Options{From: slices.Concat(own.Received, from), Found: []string{dir}, Unpack: options, Uncommitted: true}
	database, whole, closeDatabase, err := openOrSalvage(ctx, disk, own, path)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, closeDatabase()) }()
	if whole {
		record.Head, database = database, nil
	}
	p, err := past.Open(ctx, record)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, p.Close()) }()
	salvaged, err := p.Salvage(ctx, database)
	if errors.Is(err, past.ErrGap) {
		return report, errors.New("neither its database nor its WAL gives any state: a backup or another member's folder is needed")
	} else if err != nil {
		return report, err
	}
	report.Revision, report.Keys, report.Exact = salvaged.Revision, salvaged.Keys, salvaged.Exact
	report.Stale, report.Lost, report.Used = append([]string{}, salvaged.Stale...), append([]string{}, salvaged.Lost...), append([]past.Origin{}, p.Used()...)
	report.Notes = slices.DeleteFunc(append([]past.Note{}, p.Notes()...), func(note past.Note) bool {
		return slices.ContainsFunc(report.Members, func(m past.Member) bool {
			return note.Path == m.Database() && m.Revision == 0 || slices.Contains(m.Broken, past.Breakage{Part: past.WALPart, Text: note.Text})
		})
	})
	_, err = backup.SaveRebuilt(ctx, disk, salvaged.Rebuilt, path)
	return report, err
}

func examineAll(ctx context.Context, own string, from []string) (members []past.Member, _ error) {
	dirs := []string{own}
	for _, path := range from {
		if dir, found := past.MemberFolder(path); found && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range dirs {
		m, err := past.Examine(ctx, dir)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(members, func(other past.Member) bool { return other.ClusterID != 0 }); i >= 0 && m.ClusterID != 0 && m.ClusterID != members[i].ClusterID {
			return nil, fmt.Errorf("%s and %s are not of one cluster: their WALs have the cluster IDs %x and %x", members[i].Path, dir, members[i].ClusterID, m.ClusterID)
		}
		members = append(members, m)
	}
	return members, nil
}

// openOrSalvage opens a member's database or, if that is damaged, a temporary copy of what is intact in it, beside the
// new snapshot. whole means that no key's record is missing or in doubt. The file is nil if nothing is intact.
func openOrSalvage(ctx context.Context, disk durable.FS, m past.Member, beside string) (_ *etcdstore.File, whole bool, closeFile func() error, _ error) {
	nothing := func() error { return nil }
	path, whole := m.Database(), true
	if m.Revision == 0 {
		scratch, err := os.MkdirTemp(filepath.Dir(beside), "salvage-*.partial")
		if err != nil {
			return nil, false, nil, err
		}
		// The file stays readable after it is removed, as it is open by then.
		defer func() { _ = os.RemoveAll(scratch) }()
		path = filepath.Join(scratch, "db")
		report, err := Salvage(ctx, disk, m.Database(), path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, etcdstore.ErrEmpty) || errors.Is(err, etcdstore.ErrNotSnapshot) {
			return nil, false, nothing, nil
		} else if err != nil {
			return nil, false, nil, err
		}
		whole = len(report.Gaps)+len(report.Doubtful)+report.Strays == 0
	}
	file, err := etcdstore.OpenFile(ctx, path)
	if err != nil {
		return nil, false, nil, err
	}
	return file, whole, file.Close, nil
}
