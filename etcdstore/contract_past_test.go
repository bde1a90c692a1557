package etcdstore_test

import (
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/backup/record/recordtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/membertest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// The history is spread over a backup, a WAL whose first file is purged, and etcd itself. An archive has all of it.
func TestThePastKeepsTheContract(t *testing.T) {
	const purged, backedUp, compactedAgain = 4, 8, 200
	h, m := newContractHistory(), membertest.Start(t, 1)[0]
	backup := filepath.Join(t.TempDir(), "backup.db")
	recorder := recordtest.New(t, t.TempDir())
	for _, e := range h {
		var err error
		if e.Deleted {
			_, err = m.Client.Delete(t.Context(), e.Key)
		} else {
			_, err = m.Client.Put(t.Context(), e.Key, string(e.Value))
		}
		propertyCheck(t, err)
		// The backup is known to be this WAL's by the writes that both have.
		if e.ModRevision == purged {
			for err == nil && len(m.WALFiles()) == 1 {
				_, err = m.Client.Grant(t.Context(), 3600)
			}
			propertyCheck(t, err)
		}
		if e.ModRevision == backedUp {
			_, err = m.Client.Compact(t.Context(), contractCompacted)
			propertyCheck(t, err)
			m.Save(backup)
			recorder.Start(m.Client.Endpoints()[0])
		}
	}
	recorder.Stop()
	_, err := m.Client.Compact(t.Context(), compactedAgain)
	propertyCheck(t, err)
	wal, _ := m.CopyWAL(1)
	newest := m.Save(filepath.Join(t.TempDir(), "newest.db"))

	for name, options := range map[string]past.Options{
		"beside live etcd": {Head: m.Live, From: []string{wal, backup}},
		"from files alone": {From: []string{wal, backup, newest}},
		"from an archive":  {From: []string{recorder.To}},
	} {
		for check, run := range map[string]func(*testing.T, etcdstore.Source){"reads": h.checkReads, "bounds": h.checkBounds, "visitors": checkVisitors} {
			t.Run(name+"/"+check, func(t *testing.T) {
				source, err := past.Open(t.Context(), options)
				propertyCheck(t, err)
				run(t, source)
				propertyCheck(t, source.Close())
			})
		}
	}
}
