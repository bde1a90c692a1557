package past

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// ErrNoMember means that a folder is not a member's.
var ErrNoMember = errors.New("it holds no etcd member's data")

// shownWrites is how many of the last writes a folder names.
const shownWrites = 3

// ReadFolder reads who a member is, who the others are, and how far it got. The member may be running, and nothing is changed.
// walDir is empty unless the WAL is kept apart.
func ReadFolder(ctx context.Context, dataDir, walDir string) (_ *etcdstore.Folder, err error) {
	dir, found := MemberFolder(dataDir)
	if !found {
		_, err := os.ReadDir(dataDir)
		return nil, cmp.Or(err, fmt.Errorf("%s: %w", dataDir, ErrNoMember))
	}
	// The path is the one that etcd is given, whichever folder above or below it was named.
	folder := &etcdstore.Folder{Path: dir, WAL: walDir, LastKeys: []string{}, Broken: []string{}}
	if filepath.Base(dir) == "member" {
		folder.Path = filepath.Dir(dir)
	}
	member, err := Examine(ctx, dir, walDir)
	folder.Running = errors.Is(err, etcdstore.ErrInUse)
	if err != nil && !folder.Running {
		return nil, err
	}
	for _, broken := range member.Broken {
		folder.Broken = append(folder.Broken, fmt.Sprintf("the %s: %s", broken.Part, broken.Text))
	}
	files, _ := walFilesIn(cmp.Or(walDir, filepath.Join(dir, "wal"))) // Examine has said that there are none
	keys := walfile.NewKeys()
	log, err := walfile.Read(ctx, keys, files)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, log.Close()) }()
	listed, applied, _ := etcdstore.PeekMembers(member.Database()) // the WAL still gives their IDs
	log.CommitThrough(walfile.Mark{Index: applied})
	folder.ClusterID, folder.MemberID = log.ClusterID, log.MemberID
	folder.Term, folder.Index, folder.Committed = log.End().Term, log.End().Index, max(log.Commit, applied)
	for _, file := range files {
		if info, err := os.Stat(file.Path); err == nil && info.ModTime().After(folder.Written) {
			folder.Written = info.ModTime().UTC()
		}
	}
	segments := walfile.Join(log)
	folder.LastKeys = append(folder.LastKeys, lastKeys(keys, segments)...)
	folder.Members = reconcile(listed, votersIn(dir, log, segments))
	return folder, nil
}

func lastKeys(keys *walfile.Keys, segments []*walfile.Segment) (names []string) {
	for _, segment := range slices.Backward(segments) {
		for _, entry := range slices.Backward(segment.Entries) {
			op := entry.Op
			if op.Kind == walfile.Transaction && len(op.Txn.Then) > 0 {
				op = op.Txn.Then[0]
			}
			if name := keys.Name(op.Key); name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
			if len(names) == shownWrites {
				return names
			}
		}
	}
	return names
}

// votersIn gives the voters after a log's committed entries, or nil if a change to them may be missing.
func votersIn(dir string, log *walfile.Log, segments []*walfile.Segment) []uint64 {
	inFiles, _ := readSnapFiles(dir)
	start := newestWithVoters(walfile.Snapshot{}, slices.Concat(log.Snapshots, inFiles))
	if len(segments) == 0 {
		return start.Voters
	}
	return votersFrom(start, segments[len(segments)-1])
}

// reconcile trusts the WAL for who votes: a database may lag, and one that etcd 3.4 has restored also lists the members from before.
func reconcile(listed []etcdstore.Member, voters []uint64) []etcdstore.Member {
	if voters != nil {
		listed = slices.DeleteFunc(listed, func(m etcdstore.Member) bool { return !m.Learner && !slices.Contains(voters, m.ID) })
	}
	for _, id := range voters {
		if i := slices.IndexFunc(listed, func(m etcdstore.Member) bool { return m.ID == id }); i >= 0 {
			listed[i].Learner = false
		} else {
			listed = append(listed, etcdstore.ListedMember(id, fmt.Sprintf("%x", id), false, nil, nil))
		}
	}
	slices.SortFunc(listed, func(a, b etcdstore.Member) int { return cmp.Compare(a.Name, b.Name) })
	return listed
}
