//go:build e2e

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/etcdtest"
)

// crashingMember is a member that is about to lose power.
type crashingMember struct {
	tool
	database string
	// early is its database as it was before most of the writes.
	early []byte
}

func (p *crashingMember) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *crashingMember) rewrite(path string, change func([]byte) []byte) {
	data, err := os.ReadFile(path)
	p.must(err)
	p.must(os.WriteFile(path, change(data), 0o600))
}

func zeroed(data []byte) []byte { return make([]byte, len(data)) }

func (p *crashingMember) wal() string {
	files, err := filepath.Glob(filepath.Join(p.DataDir, "member", "wal", "*.wal"))
	p.must(err)
	return files[len(files)-1]
}

// write compares the key's revision, as the API server does. A WAL with no base is placed by those compares.
func (p *crashingMember) write(key string, value []byte) {
	found, err := p.Client.Get(p.t.Context(), key)
	p.must(err)
	var revision int64
	if len(found.Kvs) > 0 {
		revision = found.Kvs[0].ModRevision
	}
	change := clientv3.OpPut(key, string(value))
	if value == nil {
		change = clientv3.OpDelete(key)
	}
	_, err = p.Client.Txn(p.t.Context()).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(change).Commit()
	p.must(err)
}

func (p *crashingMember) writeSome(round int) {
	for i := range 30 {
		p.write(fmt.Sprintf("/data/%d", (i*7+round)%40), fmt.Appendf(nil, "round %d, write %d %s", round, i, strings.Repeat(".", 1000)))
	}
	p.write(fmt.Sprint("/data/", round), nil)
}

func newCrashingMember(t *testing.T, options rig.EtcdOptions) *crashingMember {
	e := rig.StartEtcd(t, options)
	p := &crashingMember{tool: tool{e, t}, database: filepath.Join(e.DataDir, "member", "snap", "db")}
	p.writeSome(1)
	e.Stop()
	var err error
	p.early, err = os.ReadFile(p.database)
	p.must(err)
	e.Start()
	p.writeSome(2)
	p.write("/last", []byte("the last write that was answered"))
	return p
}

func (p *crashingMember) loseLaterDatabase() { p.must(os.WriteFile(p.database, p.early, 0o600)) }

// comesBack salvages and restores the member, and wants exactly these keys, but for the policy of volumes that were retained.
func (p *crashingMember) comesBack(want map[string][]byte, flags string, says ...string) {
	p.t.Helper()
	salvaged, broken := filepath.Join(p.t.TempDir(), "salvaged.db"), p.DataDir+".broken"
	p.paste("cp -a "+p.DataDir+" "+broken, 0)
	output := p.says(3, "snapshot salvage "+p.DataDir+" "+salvaged+" "+flags, says...)
	p.paste("diff -r "+p.DataDir+" "+broken+" && rm -r "+p.DataDir, 0)
	p.says(0, "snapshot restore "+salvaged+" --data-dir "+p.DataDir)
	p.Start()
	if strings.Contains(output, "Set to Retain") {
		for key, value := range p.Dump() {
			if strings.Contains(key, "/persistentvolumes/") {
				wantOutput(p.t, string(value), "Retain")
				want[key] = value
			}
		}
	}
	p.wantKeys("after the salvage", want)
}

func TestAMemberThatWillNotStart(t *testing.T) {
	t.Parallel()
	const exact = "It is exactly the state at that revision"
	demo := rig.EtcdOptions{Snapshot: etcdtest.Gunzip(t, "testdata/demo.db.gz")}

	t.Run("its database is zeroed", func(t *testing.T) {
		p := newCrashingMember(t, rig.EtcdOptions{})
		want := p.Dump()
		p.says(1, "snapshot salvage "+p.DataDir+" "+filepath.Join(t.TempDir(), "new.db"), "running etcd")
		p.Kill()
		p.rewrite(p.database, zeroed)
		p.FailsToStart()
		p.comesBack(want, "", "Broken: the database", exact)
	})

	t.Run("its database is zeroed, and its WAL begins after the cluster did", func(t *testing.T) {
		p := newCrashingMember(t, demo)
		backup := p.snapshot()
		p.writeSome(3)
		want := p.Dump()
		p.Kill()
		p.rewrite(p.database, zeroed)
		p.comesBack(want, "--from "+backup, exact, "the backup "+backup)
	})

	t.Run("its database is zeroed soon after a restore, and no write compares a revision", func(t *testing.T) {
		p := &crashingMember{tool: tool{rig.StartEtcd(t, demo), t}}
		backup := p.snapshot()
		p.tool.write("/unguarded", []byte("kept"))
		want := p.Dump()
		p.Kill()
		p.rewrite(filepath.Join(p.DataDir, "member", "snap", "db"), zeroed)
		// The file that it was restored from cannot place that write, and must not pass for the newest state.
		p.says(3, "snapshot salvage "+p.DataDir+" "+filepath.Join(t.TempDir(), "new.db")+" --from "+demo.Snapshot, "It is not exact")
		// Nor does anything in this WAL tell a backup of this cluster from a clone's.
		p.says(3, "snapshot salvage "+p.DataDir+" "+filepath.Join(t.TempDir(), "new.db")+" --from "+backup, "FRAGMENT", "again with --accept other-cluster")
		p.comesBack(want, "--accept other-cluster --from "+backup, "It is not exact", "nothing proves that the backup")
	})

	t.Run("part of its database is zeroed, and there is no backup", func(t *testing.T) {
		p := newCrashingMember(t, demo)
		want := p.Dump()
		p.Stop()
		// The pages of the last writes, which the WAL has too.
		p.rewrite(p.database, func(data []byte) []byte {
			for page := range slices.Chunk(data, 4096) {
				if bytes.Contains(page, []byte("round 2, write 1")) {
					clear(page)
				}
			}
			return data
		})
		p.comesBack(want, "", "Broken: the database", "It is not exact")
	})

	for name, tear := range map[string]func(record []byte){
		"its WAL's tail is torn":       func(record []byte) { clear(record[2000:]) },
		"its WAL's tail has a bad CRC": func(record []byte) { record[2000] ^= 1 },
	} {
		t.Run(name, func(t *testing.T) {
			p := newCrashingMember(t, rig.EtcdOptions{})
			want, unanswered := p.Dump(), bytes.Repeat([]byte("torn"), 2000)
			p.write("/torn", unanswered)
			p.Kill()
			p.loseLaterDatabase()
			p.rewrite(p.wal(), func(data []byte) []byte {
				before, _, _ := bytes.Cut(data, unanswered)
				tear(data[len(before):])
				return data
			})
			p.says(0, "keys --snapshot "+p.DataDir, "its WAL goes on to", "/last")
			// A record that a crash tore cannot be told from one that was acknowledged, and damaged later.
			p.comesBack(want, "", "Broken: the WAL", "It is not exact", "may have held acknowledged writes")
		})
	}

	t.Run("one bit of its database is flipped", func(t *testing.T) {
		p := newCrashingMember(t, rig.EtcdOptions{})
		want := p.Dump()
		p.Stop()
		p.rewrite(p.database, func(data []byte) []byte {
			return bytes.ReplaceAll(data, []byte("was answered"), []byte("was answeree"))
		})
		p.says(0, "keys --snapshot "+p.DataDir, "warning:", "contradicts the member's own WAL")
		p.comesBack(want, "", "contradicts the member's own WAL", exact)
	})

	t.Run("a block in the middle of its WAL is zeroed, and its database is gone", func(t *testing.T) {
		p := newCrashingMember(t, rig.EtcdOptions{})
		want := p.Dump()
		p.Stop()
		p.must(os.Remove(p.database))
		// Every write in that block has been overwritten since.
		p.rewrite(p.wal(), func(data []byte) []byte {
			_, after, _ := bytes.Cut(data, []byte("round 1, write 3 "))
			clear(after[:2048])
			return data
		})
		var report struct {
			Exact, Fragment bool
			MissingEntries  int
		}
		p.decode("snapshot salvage "+p.DataDir+" "+filepath.Join(t.TempDir(), "new.db"), &report, 3)
		if report.Exact || report.Fragment || report.MissingEntries < 2 || report.MissingEntries > 4 {
			t.Errorf("the report is %+v", report)
		}
		p.comesBack(want, "", "of its entries, each of which may have been a write")
	})

	t.Run("its database is behind its raft snapshot", func(t *testing.T) {
		options := demo
		options.Flags = []string{"--snapshot-count=10"}
		p := newCrashingMember(t, options)
		want := p.Dump()
		p.Kill()
		p.loseLaterDatabase()
		wantOutput(t, p.FailsToStart(), "snapshot file doesn't exist")
		p.comesBack(want, "", "behind the raft snapshot", "still has the entries", exact)
	})
}
