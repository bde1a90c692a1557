//go:build e2e

package simulation

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/backup/record/recordtest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
)

// recorders are two that write to one bucket, and the mishaps of all three.
type recorders struct {
	*world
	// luck is apart from the world's, so that a seed has the same disasters with recorders as without.
	luck   *rand.Rand
	bucket *rig.S3
	all    []*recordtest.Recorder
	// toLose is how many of the next uploads are acknowledged and dropped.
	toLose atomic.Int32
}

const archivePlace = "s3://" + rig.Bucket + "/archive"

func TestSimulationOfRecorders(t *testing.T) {
	var recorded rate
	t.Cleanup(func() {
		if t.Logf("in the archive, and proved: %v writes", &recorded); !recorded.atLeast(80) {
			t.Error("too much is in gaps")
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			version := []rig.EtcdVersion{rig.Etcd37, rig.Etcd34}[seed%2]
			w := &world{t: t, Rand: rand.New(rand.NewPCG(seed, 22)), version: version, dir: t.TempDir(), score: &score{}}
			r := &recorders{world: w, luck: rand.New(rand.NewPCG(seed, 28)), bucket: rig.StartS3(t)}
			w.meanwhile = r.meddle
			w.begin(seed)
			r.finish()
			r.check(&recorded)
		})
	}
}

// meddle is called between writes.
func (r *recorders) meddle(c *cluster) {
	if r.own != nil && c != r.own {
		return
	}
	members := c.running()
	for len(r.all) < 2 {
		recorder := recordtest.New(r.t, archivePlace)
		recorder.Access = r.bucket.Access()
		recorder.Pace.Base, recorder.Pace.Flush, recorder.Pace.Merge = 2*time.Second, 50*time.Millisecond, 300*time.Millisecond
		recorder.Start(members[0].url)
		r.all = append(r.all, recorder)
	}
	i := r.luck.IntN(len(r.all))
	recorder, m := r.all[i], members[i%len(members)]
	recorder.Follow(m.url)
	switch luck := r.luck.IntN(40); {
	case !recorder.Running() && luck < 10:
		r.step("started recorder %d at revision %d; it had said %q", i, c.revision, recorder.Said())
		recorder.WALs = []string{m.dir}
		recorder.Launch()
	case luck < 4:
		r.step("killed recorder %d at revision %d", i, c.revision)
		r.kill(recorder)
	case luck < 10:
		r.troubleBucket(luck)
	case luck < 20:
		r.bucket.Inject(nil)
	}
	time.Sleep(10 * time.Millisecond)
}

// kill lets nothing more of the spool through, as a dead process ships nothing.
func (r *recorders) kill(recorder *recordtest.Recorder) {
	r.bucket.Inject(cutOff)
	recorder.Kill()
	r.bucket.Inject(nil)
}

func cutOff(w http.ResponseWriter, r *http.Request, _ http.Handler) {
	rig.Refuse(w, r, http.StatusBadRequest, "CutOff", "")
}

func (r *recorders) troubleBucket(luck int) {
	switch luck {
	case 4, 5:
		r.step("cut the bucket off")
		r.bucket.Inject(cutOff)
	case 6:
		r.step("delayed the bucket")
		r.bucket.Inject(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
			time.Sleep(100 * time.Millisecond)
			server.ServeHTTP(w, request)
		})
	case 7:
		r.step("lost the bucket's answers")
		r.bucket.Inject(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
			server.ServeHTTP(httptest.NewRecorder(), request)
			rig.Refuse(w, request, http.StatusBadRequest, "AnswerLost", "")
		})
	default:
		r.step("had the bucket lose a file")
		r.toLose.Store(1)
		r.bucket.Inject(func(w http.ResponseWriter, request *http.Request, server http.Handler) {
			if request.Method == http.MethodPut && r.toLose.Add(-1) >= 0 {
				rig.Refuse(w, request, http.StatusOK, "Lost", "")
			} else {
				server.ServeHTTP(w, request)
			}
		})
	}
}

// finish has each recorder catch up, with the bucket well.
func (r *recorders) finish() {
	c := r.own
	r.meanwhile = nil
	for i, recorder := range r.all {
		r.kill(recorder)
		r.step("recorder %d had said %q", i, recorder.Said())
		recorder.WALs = []string{c.members[0].dir}
		recorder.Start(c.members[0].url)
	}
	c.work()
	c.renew()
	for i, recorder := range r.all {
		recorder.Stop()
		r.step("recorder %d said %q", i, recorder.Said())
	}
	c.compact(true)
}

// check reads the archive beside the cluster, and then as if every member were gone.
func (r *recorders) check(recorded *rate) {
	c := r.own
	live, err := etcdstore.Dial(r.t.Context(), etcdstore.Config{Endpoints: []string{c.members[0].url}, DialTimeout: patience, CommandTimeout: patience})
	r.must(err)
	defer func() { r.must(live.Close()) }()
	for _, head := range []etcdstore.Source{live, nil} {
		if head == nil {
			// The last renewal came after the recorders had stopped.
			c.history = c.forkAt(c.revision - 1)
		}
		record, err := past.Open(r.t.Context(), past.Options{Head: head, From: []string{archivePlace}, Unpack: unpack.Options{Access: r.bucket.Access()}})
		r.must(err)
		c.checkChanges(record)
		c.checkEveryWriteIsThereOrInAGap(record, recorded)
		c.checkViews(record)
		c.checkCopies(record, false)
		r.step("the archive gives %s", strings.ReplaceAll(fmt.Sprint(record.Notes()), archivePlace, ""))
		r.must(record.Close())
	}
}

func (c *cluster) checkEveryWriteIsThereOrInAGap(record *past.Past, recorded *rate) {
	proved, doubted := map[write]bool{}, map[int64]bool{}
	gaps, err := record.Changes(c.t.Context(), past.Query{}, func(change past.Change) error {
		proved[write{key: change.Key, value: string(change.Value), revision: change.ModRevision}] = change.Proved
		doubted[change.ModRevision] = !change.Proved
		return nil
	})
	c.must(err)
	for _, w := range c.writes {
		w.inRange = false
		recorded.count(proved[w])
		inGap := slices.ContainsFunc(gaps, func(gap past.Gap) bool { return gap.After < w.revision && w.revision <= gap.Until })
		if !proved[w] && !inGap && !doubted[w.revision] {
			c.t.Errorf("revision %d is neither in the archive nor in the gaps %v", w.revision, gaps)
		}
	}
}
