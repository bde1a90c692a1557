package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"filippo.io/age"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/durable"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// MemberSalvage says what was wrong with a member's data folder, and what was made of it.
type MemberSalvage struct {
	Revision int64 `json:"revision"`
	Keys     int   `json:"keys"`
	// Exact means that no acknowledged write can be missing from the snapshot, and that none which raft discarded is in it.
	// Otherwise Doubts say why not, the keys in Stale may be out of date, and those in Lost existed and have no copy.
	Exact  bool     `json:"exact"`
	Doubts []string `json:"doubts"`
	Stale  []string `json:"stale"`
	Lost   []string `json:"lost"`
	// Fragment, MissingEntries, Unchecked and Unproved are those of [past.Salvaged].
	Fragment       bool     `json:"fragment"`
	MissingEntries uint64   `json:"missingEntries"`
	Unchecked      int      `json:"unchecked"`
	Unproved       []string `json:"unproved"`
	// Retained are the volumes and snapshots that were given the policy Retain, as a missing claim would have had them erased.
	// Withheld could not be read for that, and are left out.
	Retained []string `json:"retained"`
	Withheld []string `json:"withheld"`
	// Members are the folder itself, and then the other data folders that were given. Ahead is the path of the one that got furthest.
	Members []past.Member `json:"members"`
	Ahead   string        `json:"ahead"`
	Used    []past.Origin `json:"used"`
	// Voters counts the cluster's voting members if NeverStarted, which has the IDs of those that were added and never joined, is not empty.
	Voters       int      `json:"voters,omitempty"`
	NeverStarted []string `json:"neverStarted"`
	// Notes are about the other paths.
	Notes []past.Note `json:"notes"`
}

// SalvageRequest says what [SalvageMember] reads, and where it writes.
type SalvageRequest struct {
	// Recipients, if any, are who the new snapshot is sealed to.
	Recipients []age.Recipient
	// Folder is a [past.MemberFolder], and Path the new snapshot.
	Folder, Path string
	// From are backups, folders of them, a WAL folder, and other members' data folders.
	From   []string
	Unpack unpack.Options
	// Unproved also uses the backups that nothing proves to be this cluster's.
	Unproved bool
}

// SalvageMember writes the newest state that a member's folder and the other paths give together to a new snapshot, and verifies that.
// It changes none of them, and on failure leaves no file. With an error, the result still says what is broken.
func SalvageMember(ctx context.Context, disk durable.FS, request SalvageRequest) (report MemberSalvage, err error) {
	if err := durable.Absent(request.Path); err != nil {
		return report, err
	}
	if report.Members, err = examineAll(ctx, request.Folder, request.From); err != nil {
		return report, err
	}
	report.Ahead = slices.MaxFunc(report.Members, past.CompareProgress).Path
	report.findNeverStarted(ctx)
	options := past.SalvageOptions{Members: report.Members, From: request.From, Unpack: request.Unpack, Unproved: request.Unproved}
	dir := filepath.Dir(request.Path)
	if len(request.Recipients) > 0 {
		dir = os.TempDir()
	}
	database, whole, closeDatabase, err := openOrSalvage(ctx, disk, report.Members[0], dir)
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, closeDatabase()) }()
	if whole {
		options.Database = database
	} else {
		options.Wreck = database
	}
	salvaged, err := past.Salvage(ctx, options)
	if err != nil {
		return report, err
	}
	err = report.write(ctx, disk, salvaged, request)
	return report, errors.Join(err, salvaged.Close())
}

// SalvageArchive is [SalvageMember] for when no member is left, and Folder is an archive's place.
func SalvageArchive(ctx context.Context, disk durable.FS, request SalvageRequest) (MemberSalvage, error) {
	report := MemberSalvage{Members: []past.Member{}, NeverStarted: []string{}}
	if err := durable.Absent(request.Path); err != nil {
		return report, err
	}
	salvaged, err := past.Salvage(ctx, past.SalvageOptions{From: []string{request.Folder}, Unpack: request.Unpack})
	if err != nil {
		return report, err
	}
	err = report.write(ctx, disk, salvaged, request)
	return report, errors.Join(err, salvaged.Close())
}

func (report *MemberSalvage) write(ctx context.Context, disk durable.FS, salvaged *past.Salvaged, request SalvageRequest) (err error) {
	kept := retention{View: salvaged.State}
	if salvaged.MayLackKeys {
		if kept, err = retainData(ctx, salvaged.State); err != nil {
			return err
		}
	}
	rebuilt, err := salvaged.Rebuild(ctx, kept.View)
	if err != nil {
		return err
	}
	report.Revision, report.Keys = rebuilt.Revision, rebuilt.Keys
	report.Retained, report.Withheld = listed(kept.retained), listed(kept.withheld)
	report.describe(salvaged)
	_, err = backup.SaveRebuilt(ctx, disk, rebuilt, request.Path, request.Recipients...)
	return err
}

// findNeverStarted explains a member that serves nobody though its folder is sound. What cannot be read only leaves that unsaid.
func (report *MemberSalvage) findNeverStarted(ctx context.Context) {
	report.NeverStarted = []string{}
	own := report.Members[0]
	// The database's list may be out of date, but it spares reading the WAL once more.
	if listed, _, _ := etcdstore.PeekMembers(own.Database()); !slices.ContainsFunc(listed, func(m etcdstore.Member) bool { return m.NeverStarted }) {
		return
	}
	folder, err := past.ReadFolder(ctx, own.Path, own.WAL)
	if err != nil {
		return
	}
	voters := slices.DeleteFunc(folder.Members, func(m etcdstore.Member) bool { return m.Learner })
	for _, m := range voters {
		if m.NeverStarted {
			report.Voters = len(voters)
			report.NeverStarted = append(report.NeverStarted, m.Name)
		}
	}
}

func (report *MemberSalvage) describe(salvaged *past.Salvaged) {
	report.Exact, report.Doubts = len(salvaged.Doubts) == 0, listed(salvaged.Doubts)
	report.Stale, report.Lost = listed(salvaged.Stale), listed(salvaged.Lost)
	report.Fragment, report.MissingEntries = salvaged.Fragment, salvaged.MissingEntries
	report.Unchecked, report.Unproved = salvaged.Unchecked, listed(salvaged.Unproved)
	report.Used = listed(salvaged.Used())
	// A member's damage is said once, with the member.
	report.Notes = slices.DeleteFunc(listed(salvaged.Notes()), func(note past.Note) bool {
		return slices.ContainsFunc(report.Members, func(m past.Member) bool {
			said := slices.ContainsFunc(m.Broken, func(broken past.Breakage) bool { return broken.Text == note.Text })
			return said || (note.Path == m.Database() && m.Revision == 0)
		})
	})
}

// listed is never nil, so that JSON has a list.
func listed[T any](items []T) []T { return append([]T{}, items...) }

func examineAll(ctx context.Context, own string, from []string) (members []past.Member, _ error) {
	dirs := []string{own}
	for _, path := range from {
		if dir, found := past.MemberFolder(path); found && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for i, dir := range dirs {
		var walDirs []string
		if i == 0 {
			walDirs = from
		}
		m, err := past.Examine(ctx, dir, walDirs...)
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

// openOrSalvage opens a member's database or, if that is damaged, a temporary copy of what is intact in it, on the disk
// of dir. whole means that no key's record is missing or in doubt. The file is nil if nothing is intact.
func openOrSalvage(ctx context.Context, disk durable.FS, m past.Member, dir string) (_ *etcdstore.File, whole bool, closeFile func() error, _ error) {
	nothing := func() error { return nil }
	path, whole := m.Database(), true
	if m.Revision == 0 {
		unnamed, err := scratch.NewFile(dir)
		if err != nil {
			return nil, false, nil, err
		}
		// The file stays readable after it is closed here, as it is open again by then.
		defer func() { _ = unnamed.Close() }()
		path = unnamed.Path
		report, err := salvageInto(ctx, disk, m.Database(), unnamed, dir)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, etcdstore.ErrEmpty) || errors.Is(err, etcdstore.ErrNotSnapshot) || errors.Is(err, etcdstore.ErrNothingIntact) {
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

func salvageInto(ctx context.Context, disk durable.FS, damaged string, w io.Writer, dir string) (_ etcdstore.SalvageReport, err error) {
	remains, err := etcdstore.Salvage(ctx, damaged)
	if err != nil {
		return etcdstore.SalvageReport{}, err
	}
	defer func() { err = errors.Join(err, remains.Close()) }()
	// The database is built, and then copied with its checksum.
	if err := (room.Disk{Dir: dir, Database: remains.Size(), Free: disk.Free}).Check(2 * remains.Size()); err != nil {
		return etcdstore.SalvageReport{}, fmt.Errorf("%w: %w", backup.ErrNoRoom, err)
	}
	return remains.Report, remains.WriteSnapshot(ctx, w, dir)
}
