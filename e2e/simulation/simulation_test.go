//go:build e2e

// Package simulation takes real etcd members through random disasters, damages their files, and holds what
// salvage and the past make of them to a model that knows what clients were told.
package simulation

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/etcdrescue/etcdrescue/e2e/internal/rig"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the first seed to run")
	seedCount = flag.Uint64("seeds", 18, "how many seeds to run on each release of etcd")
)

// rate counts how often something was so, of the times that it could have been.
type rate struct{ hits, chances atomic.Int64 }

func (r *rate) count(hit bool) {
	r.chances.Add(1)
	if hit {
		r.hits.Add(1)
	}
}

func (r *rate) String() string { return fmt.Sprintf("%d of %d", r.hits.Load(), r.chances.Load()) }

// atLeast is true of too few chances to judge by.
func (r *rate) atLeast(percent int64) bool {
	return r.chances.Load() < 20 || 100*r.hits.Load() >= percent*r.chances.Load()
}

// score shows that nothing is made safe by refusing.
type score struct{ salvages, exactSalvages, exactCopies rate }

func TestSimulation(t *testing.T) {
	for _, version := range []rig.EtcdVersion{rig.Etcd37, rig.Etcd34} {
		t.Run(string(version), func(t *testing.T) {
			var s score
			t.Cleanup(func() {
				t.Logf("exact: %v salvages; %v salvages that could be; %v copies that could be", &s.salvages, &s.exactSalvages, &s.exactCopies)
				if !s.exactSalvages.atLeast(90) || !s.exactCopies.atLeast(90) {
					t.Error("too much that could be exact is not called so")
				}
			})
			for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
				t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
					t.Parallel()
					simulate(&world{t: t, Rand: rand.New(rand.NewPCG(seed, 22)), version: version, dir: t.TempDir(), score: &s}, seed)
				})
			}
		})
	}
}

func simulate(w *world, seed uint64) {
	w.begin(seed)
	w.checkThePast()
	w.crash()
	const damages = 8
	for round := range damages {
		w.checkSalvage(round)
	}
}
