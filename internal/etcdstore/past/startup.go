package past

import (
	"fmt"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// examineLog looks for what etcd checks when it starts, and for signs that the log's end is missing.
func (m *Member) examineLog(log *walfile.Log) {
	m.ClusterID, m.hasEntries = log.ClusterID, log.HasEntries()
	for _, problem := range log.Problems {
		m.breakf(WALPart, "%s", problem)
	}
	end := log.End()
	if end.Index >= m.Index {
		m.Term, m.Index = end.Term, end.Index
	}
	switch {
	case m.Applied > end.Index:
		m.breakf(WALPart, "it ends at raft entry %d, and the database has applied %d, so its last records are missing", end.Index, m.Applied)
	case log.Commit > end.Index:
		m.breakf(WALPart, "it ends at raft entry %d, and calls %d committed, so its last records are missing", end.Index, log.Commit)
	case !log.EndsWhole && len(log.Problems) == 0:
		m.breakf(WALPart, "%s has none of the unused room that etcd's newest file ends in: it was cut short, or a later file is missing", log.Files[len(log.Files)-1].Name)
	}
	start := m.examineSnapshots(log)
	if len(log.Problems) == 0 {
		if err := readAsEtcdDoes(m.WAL, start); err != nil {
			m.breakStart(start, err)
		}
	}
	m.examineApplied(log, start)
}

// examineSnapshots gives the raft snapshot that etcd would start from. Up to 3.6 that must have its .snap file.
func (m *Member) examineSnapshots(log *walfile.Log) (start walfile.Mark) {
	inFiles, damaged := readSnapFiles(m.Path)
	for _, name := range damaged {
		m.breakf(SnapshotPart, "snap/%s is damaged", name)
	}
	needsFile := walfile.MinorVersion(m.version) < 7
	for _, named := range log.Snapshots {
		hasFile := slices.ContainsFunc(inFiles, func(file walfile.Snapshot) bool { return file.Mark == named.Mark })
		if named.Index <= log.Commit && (hasFile || !needsFile) {
			start = named.Mark
		}
	}
	return start
}

// readAsEtcdDoes has etcd's own reader go through the log from a raft snapshot. That takes no lock, and writes nothing.
func readAsEtcdDoes(dir string, start walfile.Mark) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	log, err := wal.OpenForRead(zap.NewNop(), dir, &walpb.Snapshot{Index: &start.Index, Term: &start.Term})
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }() // it fails for a log that was only read
	_, _, _, err = log.ReadAll()
	return err
}

func (m *Member) breakStart(start walfile.Mark, cause error) {
	if start.Index == 0 {
		m.breakf(SnapshotPart, "there is none that etcd can start from, and the WAL does not go back to its first entry: %v", cause)
	} else {
		m.breakf(WALPart, "etcd cannot read it from the raft snapshot at entry %d: %v", start.Index, cause)
	}
}

// examineApplied finds a database that is behind the raft snapshot.
func (m *Member) examineApplied(log *walfile.Log, start walfile.Mark) {
	if m.Revision == 0 || m.Applied >= start.Index {
		return
	}
	walfile.CommitTail(log)
	between := "this folder lacks some of the entries between them"
	if len(m.Received) > 0 || slices.ContainsFunc(walfile.Join(log), func(s *walfile.Segment) bool { return s.First <= m.Applied+1 && s.Last() >= start.Index }) {
		between = "the folder still has the entries between them"
	}
	m.breakf(DatabasePart, "it is at raft entry %d, behind the raft snapshot at %d, which etcd reports as a snapshot file that doesn't exist; %s",
		m.Applied, start.Index, between)
}
