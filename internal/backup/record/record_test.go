package record_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/record"
	"github.com/etcdrescue/etcdrescue/internal/backup/record/recordtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/archive"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/membertest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is one etcd with a recorder that has not started.
type rig struct {
	*recordtest.Recorder
	t      *testing.T
	member *membertest.Member
	newest int64
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{Recorder: recordtest.New(t, t.TempDir()), t: t, member: membertest.Start(t, 1)[0]}
}

func (r *rig) start() { r.Start(r.member.Client.Endpoints()[0]) }

func (r *rig) put(options ...clientv3.OpOption) {
	reply, err := r.member.Client.Put(r.t.Context(), fmt.Sprint("/key/", r.newest%7), fmt.Sprint("value ", r.newest), options...)
	must(r.t, err)
	r.newest = reply.Header.Revision
}

func (r *rig) root() string { return filepath.Join(r.To, archive.Folder) }

func (r *rig) catalog() *archive.Catalog {
	catalog, err := archive.List(r.t.Context(), nil, r.root())
	must(r.t, err)
	return catalog
}

// writeUntil keeps writing, so that there is always something to flush.
func (r *rig) writeUntil(what string, reached func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !reached(); time.Sleep(5 * time.Millisecond) {
		if r.put(); time.Now().After(deadline) {
			r.t.Fatalf("waiting for %s; the recorder said %q", what, r.Said())
		}
	}
}

func (r *rig) recording(identities ...age.Identity) *archive.Recording {
	reader, err := archive.Open(r.t.Context(), r.root(), unpack.Options{Identities: identities})
	must(r.t, err)
	r.t.Cleanup(func() { must(r.t, reader.Close()) })
	return reader.Recordings("")[0]
}

func (r *rig) wantWhole() {
	r.t.Helper()
	if reels := r.catalog().Reels(); len(reels) != 1 || !slices.Equal(reels[0].Viewable(), []archive.Stretch{{After: 1, Until: r.newest}}) {
		r.t.Fatalf("of %d revisions, %d histories have %v; the recorder said %q", r.newest, len(reels), reels[0].Viewable(), r.Said())
	}
}

func TestSmallFilesAreMergedAndRemoved(t *testing.T) {
	r := newRig(t)
	r.start()
	seen := map[string]bool{}
	r.writeUntil("most files to be replaced", func() bool {
		files := r.catalog().Files()
		for _, f := range files {
			seen[f.Path] = true
		}
		return len(seen) > 40 && len(files) < len(seen)/3
	})
	r.Stop()
	r.wantWhole()
}

func TestAFileOfEventsIsOneWatchResponse(t *testing.T) {
	r := newRig(t)
	r.start()
	for range 3 {
		r.put()
	}
	r.Stop()
	var values []string
	for _, f := range r.catalog().Reels()[0].Files()[1:] {
		packed, err := os.ReadFile(f.Path)
		must(t, err)
		stream, err := zstd.NewReader(bytes.NewReader(packed))
		must(t, err)
		content, err := io.ReadAll(stream)
		must(t, err)
		var message etcdserverpb.WatchResponse
		must(t, proto.Unmarshal(content, &message))
		for _, e := range message.Events {
			values = append(values, string(e.Kv.Value))
		}
	}
	if want := []string{"value 0", "value 2", "value 3"}; !slices.Equal(values, want) {
		t.Errorf("it has %q, want %q", values, want)
	}
}

func TestLeasesAreKept(t *testing.T) {
	r := newRig(t)
	r.start()
	lease, err := r.member.Client.Grant(t.Context(), 1234)
	must(t, err)
	r.put(clientv3.WithLease(lease.ID))
	r.Stop()
	if _, ttls, err := r.recording().Settings(t.Context(), r.newest); err != nil || ttls[int64(lease.ID)] != 1234 {
		t.Errorf("the leases are %v, %v", ttls, err)
	}
}

func TestItGoesOnAfterEtcdRestarts(t *testing.T) {
	r := newRig(t)
	r.start()
	r.put()
	r.member.Stop()
	r.Await("trying again")
	membertest.Resume(r.member)
	r.put()
	r.Follow(r.member.Client.Endpoints()[0])
	r.Await("going on from revision")
	r.put()
	r.Stop()
	r.wantWhole()
}

func TestItLeavesEtcdItsRoomAndSaysSo(t *testing.T) {
	r := newRig(t)
	r.MetricsFile = filepath.Join(t.TempDir(), "record.prom")
	r.start()
	r.Free.Store(room.WALFiles)
	r.writeUntil("the disk to be refused", func() bool { return r.HasSaid(room.ErrReserve.Error()) })
	files := len(r.catalog().Files())
	r.writeUntil("the metrics to show it", func() bool {
		metrics, err := os.ReadFile(r.MetricsFile)
		must(t, err)
		return strings.Contains(string(metrics), "\netcdrescue_record_up 0\n") && !strings.Contains(string(metrics), "\netcdrescue_record_lag_seconds 0")
	})
	if now := len(r.catalog().Files()); now > files {
		t.Errorf("it went from %d files to %d on a full disk", files, now)
	}
	r.Free.Store(0)
	r.Await("going on from revision")
	r.Stop()
	r.wantWhole()
}

func TestALostFileIsFollowedByANewBase(t *testing.T) {
	r := newRig(t)
	r.start()
	must(t, os.Remove(r.catalog().Reels()[0].Bases[0].Path))
	r.writeUntil("a new base", func() bool { return r.HasSaid("has lost a file") && r.HasSaid("took a base") })
	r.Stop()
	if !r.catalog().Reels()[0].CanView(r.newest) {
		t.Error("the newest revision cannot be viewed")
	}
}

func TestNewRecipientsGetABaseOfTheirOwn(t *testing.T) {
	r := newRig(t)
	r.start()
	r.put()
	r.Stop()
	identity, err := age.GenerateX25519Identity()
	must(t, err)
	r.Recipients = []age.Recipient{identity.Recipient()}
	r.start()
	r.put()
	r.Stop()
	reel := r.catalog().Reels()[0]
	if !reel.CanView(r.newest) || slices.ContainsFunc(reel.Files(), func(f archive.File) bool { return !f.Sealed }) {
		t.Errorf("the new history has %+v", reel.Files())
	}
}

func TestTwoRecordersCannotShareAStateFolder(t *testing.T) {
	r := newRig(t)
	r.start()
	if err := record.Run(t.Context(), r.Config); !errors.Is(err, record.ErrRunning) {
		t.Errorf("the second gives %v", err)
	}
}

func TestAFirstStartThatFailsEnds(t *testing.T) {
	r := newRig(t)
	r.Follow("not a URL at all")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := record.Run(ctx, r.Config); err == nil || ctx.Err() != nil {
		t.Errorf("it gives %v", err)
	}
}

func TestPruningKeepsWhatThePastNeeds(t *testing.T) {
	r := newRig(t)
	r.Pace.Base = 60 * time.Millisecond
	for bases := 3; bases <= 6; bases += 3 {
		r.start()
		r.writeUntil("more bases", func() bool { return len(r.catalog().Reels()[0].Bases) >= bases })
		r.put()
		r.Stop()
	}
	if replayed, _, err := r.recording().Replay(t.Context()); err != nil || replayed < 5 {
		t.Fatalf("%d bases were replayed to, %v", replayed, err)
	}
	if pruned, err := record.Prune(t.Context(), nil, r.root(), record.Pruning{AsRecorded: true}); err != nil {
		t.Fatal(err, pruned)
	}
	r.wantWhole()

	bases := r.catalog().Reels()[0].Bases
	for i, base := range bases {
		cutoff := base.Time.Add(time.Millisecond)
		if i == len(bases)-1 {
			cutoff = time.Now().Add(time.Hour)
		}
		_, err := record.Prune(t.Context(), nil, r.root(), record.Pruning{Cutoff: cutoff})
		must(t, err)
		reel := r.catalog().Reels()[0]
		if len(reel.Bases) != len(bases)-i || reel.Bases[0] != base || len(reel.Stretches()) != 1 || !reel.CanView(r.newest) {
			t.Fatalf("with a cutoff just after base %d, it has the bases %v and %v", i, reel.Bases, reel.Stretches())
		}
	}
	if runs, err := os.ReadDir(r.root()); err != nil || len(runs) != 1 {
		t.Errorf("the runs are %v, %v", runs, err)
	}
}
