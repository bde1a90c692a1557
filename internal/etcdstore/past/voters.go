package past

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// readSnapFiles reads the raft snapshots in a member's folder, oldest first, and names the files that are damaged.
func readSnapFiles(member string) (snapshots []walfile.Snapshot, damaged []string) {
	dir := filepath.Join(member, "snap")
	names, _ := fs.Glob(os.DirFS(dir), "*.snap") // it fails only on a bad pattern
	for _, name := range names {
		file, err := snap.Read(zap.NewNop(), filepath.Join(dir, name))
		// A crash can leave an empty one, which the WAL does not name yet.
		if errors.Is(err, snap.ErrEmptySnapshot) {
			continue
		} else if err != nil {
			damaged = append(damaged, name)
			continue
		}
		meta := file.GetMetadata()
		snapshots = append(snapshots, walfile.Snapshot{Mark: walfile.Mark{Term: meta.GetTerm(), Index: meta.GetIndex()}, Voters: meta.GetConfState().GetVoters()})
	}
	return snapshots, damaged
}

// hasV2Keys reports whether a member's raft snapshots hold clients' keys of the v2 store. Those lie under /1.
func hasV2Keys(member string) bool {
	dir := filepath.Join(member, "snap")
	names, _ := fs.Glob(os.DirFS(dir), "*.snap")
	for _, name := range slices.Backward(names) {
		type node struct{ Children map[string]node }
		var store struct{ Root node }
		if file, err := snap.Read(zap.NewNop(), filepath.Join(dir, name)); err == nil && json.Unmarshal(file.GetData(), &store) == nil {
			return len(store.Root.Children["1"].Children) > 0
		}
	}
	return false
}

// votersAfter gives the voting members at the end of a log's segments, or nil if a change to them may be missing.
func (p *Past) votersAfter(l *raftLog, segments []*walfile.Segment) []uint64 {
	var start walfile.Snapshot
	for _, folder := range l.folders {
		inFiles, _ := readSnapFiles(p.memberFolderOf(folder))
		start = newestWithVoters(start, slices.Concat(folder.Snapshots, inFiles))
	}
	// A member that has just joined may have its leader's snapshot, and no committed entry.
	if len(segments) == 0 {
		return start.Voters
	}
	last := segments[len(segments)-1]
	for _, d := range p.databases {
		if start.Index+1 < last.First && d.file != nil && p.logOf(d) == l && d.newest.Index > start.Index {
			start.Index = d.newest.Index
			start.Voters, _ = d.file.Voters() // a list that cannot be read tells nothing
		}
	}
	return votersFrom(start, last)
}

func newestWithVoters(newest walfile.Snapshot, others []walfile.Snapshot) walfile.Snapshot {
	for _, snapshot := range others {
		if len(snapshot.Voters) > 0 && snapshot.Index > newest.Index {
			newest = snapshot
		}
	}
	return newest
}

// votersFrom applies a segment's changes to a snapshot's voters. It gives nil unless the segment goes on from the snapshot.
func votersFrom(start walfile.Snapshot, last *walfile.Segment) []uint64 {
	if start.Index+1 < last.First || (start.Index > 0 && len(start.Voters) == 0) {
		return nil
	}
	voters := slices.Clone(start.Voters)
	for _, entry := range last.Entries[min(start.Index, last.Last())+1-last.First:] {
		member := uint64(entry.Number)
		if entry.Kind == walfile.AddVoter && !slices.Contains(voters, member) {
			voters = append(voters, member)
		} else if entry.Kind == walfile.RemoveMember {
			voters = slices.DeleteFunc(voters, func(voter uint64) bool { return voter == member })
		}
	}
	return voters
}

// witnessesNeeded is how many of the voters it takes to have one from every majority, and so every acknowledged write.
func witnessesNeeded(voters int) int {
	majority := voters/2 + 1
	return voters - majority + 1
}
