package walfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// write has etcd's own writer carry out steps of the forms "put INDEX TERM", "commit INDEX TERM" and "snapshot INDEX TERM".
func write(t *testing.T, steps string) (files []walfile.File) {
	dir := filepath.Join(t.TempDir(), "wal")
	log, err := wal.Create(zap.NewNop(), dir, nil)
	must(t, err)
	log.SetUnsafeNoFsync()
	for step := range strings.SplitSeq(steps, ",") {
		var kind string
		var index, term uint64
		_, err := fmt.Sscan(step, &kind, &index, &term)
		must(t, err)
		switch kind {
		case "put":
			request, err := proto.Marshal(&etcdserverpb.InternalRaftRequest{Put: &etcdserverpb.PutRequest{Key: fmt.Appendf(nil, "%d/%d", index, term)}})
			must(t, err)
			must(t, log.Save(nil, []*raftpb.Entry{{Index: &index, Term: &term, Data: request}}))
		case "commit":
			must(t, log.Save(&raftpb.HardState{Commit: &index, Term: &term}, nil))
		case "snapshot":
			must(t, log.SaveSnapshot(&walpb.Snapshot{Index: &index, Term: &term, ConfState: &raftpb.ConfState{}}))
		}
	}
	must(t, log.Close())
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		if _, ok := walfile.Sequence(entry.Name()); ok {
			files = append(files, walfile.File{Name: entry.Name(), Path: filepath.Join(dir, entry.Name())})
		}
	}
	return files
}

func TestOnlyCommittedEntriesCount(t *testing.T) {
	wal.SegmentSizeBytes = 16 << 10
	for name, c := range map[string]struct {
		steps string
		// applied is an index and a term that are known from elsewhere.
		applied [2]uint64
		want    string
	}{
		"past the commit index":       {steps: "put 1 2, put 2 2, commit 1 2", want: "[[1/2]]"},
		"known to be applied":         {"put 1 2, put 2 2, put 3 2, commit 1 2", [2]uint64{2, 2}, "[[1/2 2/2]]"},
		"applied in another term":     {"put 1 2, put 2 2, commit 1 2", [2]uint64{2, 3}, "[[1/2]]"},
		"replaced by a later leader":  {steps: "put 1 2, put 2 2, put 3 2, commit 1 2, put 2 3, commit 2 3", want: "[[1/2 2/3]]"},
		"replaced from before a file": {steps: "put 5 2, put 6 2, put 4 3, commit 4 3", want: "[[4/3]]"},
		"the member's own snapshot":   {steps: "put 1 2, put 2 2, commit 1 2, snapshot 1 2, commit 2 2", want: "[[1/2 2/2]]"},
		"a leader's snapshot":         {steps: "put 1 2, put 2 2, commit 1 2, snapshot 9 3, commit 9 3, put 10 3, commit 10 3", want: "[[1/2] [10/3]]"},
		"one over stale entries":      {steps: "put 1 2, put 2 2, put 3 2, commit 1 2, snapshot 3 3, commit 3 3, put 4 3, commit 4 3", want: "[[1/2] [4/3]]"},
	} {
		t.Run(name, func(t *testing.T) {
			names := walfile.NewKeys()
			log, err := walfile.Read(t.Context(), names, write(t, c.steps))
			must(t, err)
			defer func() { must(t, log.Close()) }()
			var got [][]string
			log.CommitThrough(walfile.Mark{Index: c.applied[0], Term: c.applied[1]})
			for _, segment := range walfile.Join(log) {
				var keys []string
				for _, entry := range segment.Entries {
					keys = append(keys, names.Name(entry.Key))
				}
				got = append(got, keys)
			}
			if fmt.Sprint(got) != c.want || len(log.Problems) > 0 {
				t.Errorf("got %v with the problems %q, want %s", got, log.Problems, c.want)
			}
		})
	}
}
