package replay

import (
	"iter"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// minClaimRun is how many claims in a row must fit together. A stale compare fits its neighbours only by chance.
const minClaimRun = 5

// anchorsFromCompares finds revisions in the log itself. A client compares a key with the mod revision that it
// last read, so a compare claims that revision for the key's last write. A claim may be stale, so it is
// taken only from the middle of a run of claims that lie exactly as far apart as the writes between them.
func anchorsFromCompares(keys *walfile.Keys, entries []walfile.Entry, dialect Dialect) (anchors []Anchor) {
	g := guesser{
		keys: make([]guessedKey, keys.Len()), claims: make([]int64, len(entries)),
		attached: map[int64][]walfile.Key{}, revoked: map[int64]bool{}, alarms: newAlarms(dialect),
	}
	wrote := make([]bool, len(entries))
	for i := range entries {
		op := &entries[i].Op
		g.alarms.apply(op)
		refused, _ := g.alarms.refuse(op)
		wrote[i] = !refused && g.apply(op, i)
	}
	rivals := g.nearestRivals(entries)
	var run []int
	endRun := func() {
		for n := 1; len(run) >= minClaimRun && n < len(run)-1; n++ {
			// The claim would fit as well if it was another put of the key, close by, that succeeded.
			if i := run[n]; int(rivals[i].before) < run[max(n-2, 0)] && int(rivals[i].after) > run[min(n+2, len(run)-1)] {
				anchors = append(anchors, Anchor{i + 1, g.claims[i]}, Anchor{i, g.claims[i] - 1})
			}
		}
		run = run[:0]
	}
	var writes, offset int64
	for i, claim := range g.claims {
		if wrote[i] {
			writes++
		}
		if claim == 0 {
			continue
		}
		if claim-writes != offset {
			endRun()
		}
		run, offset = append(run, i), claim-writes
	}
	endRun()
	return anchors
}

// rivals are the nearest entries before and after an entry that put one of the same keys and have no
// claim. Either might be the put that the entry's claim really refers to.
type rivals struct{ before, after int32 }

func (g *guesser) nearestRivals(entries []walfile.Entry) []rivals {
	nearest, byKey := make([]rivals, len(entries)), make([]int32, len(g.keys))
	sweep := func(order iter.Seq2[int, walfile.Entry], none int32, nearer func(a, b int32) int32, side func(*rivals) *int32) {
		for key := range byKey {
			byKey[key] = none
		}
		for i := range order {
			rival := side(&nearest[i])
			*rival = none
			eachPut(&entries[i].Op, func(key walfile.Key) {
				if g.claims[i] == 0 {
					byKey[key] = int32(i)
				}
				*rival = nearer(*rival, byKey[key])
			})
		}
	}
	sweep(slices.All(entries), -1, func(a, b int32) int32 { return max(a, b) }, func(r *rivals) *int32 { return &r.before })
	sweep(slices.Backward(entries), int32(len(entries)), func(a, b int32) int32 { return min(a, b) }, func(r *rivals) *int32 { return &r.after })
	return nearest
}

func eachPut(op *walfile.Op, visit func(walfile.Key)) {
	if op.Kind == walfile.Put {
		visit(op.Key)
	} else if op.Txn != nil {
		for _, branch := range [2][]walfile.Op{op.Txn.Then, op.Txn.Else} {
			for i := range branch {
				eachPut(&branch[i], visit)
			}
		}
	}
}

// guesser collects the claims. It assumes that each request succeeded, unless an earlier one in the log shows that it cannot have.
type guesser struct {
	keys []guessedKey
	// claims has for each entry the revision that a later compare gives it, or 0.
	claims []int64
	// attached has the keys that each lease ever had.
	attached map[int64][]walfile.Key
	revoked  map[int64]bool
	alarms   *alarms
}

type guessedKey struct {
	seen, absent bool
	// writer is the entry of the last put, and newest the highest revision that the key is known to have had before that.
	writer        int
	newest, lease int64
}

func (g *guesser) apply(op *walfile.Op, entry int) (wrote bool) {
	switch key := &g.keys[op.Key]; op.Kind {
	case walfile.Put:
		if g.revoked[op.Number] {
			return false
		}
		key.seen, key.absent, key.writer, key.lease = true, false, entry, op.Number
		if op.Number != 0 {
			g.attached[op.Number] = append(g.attached[op.Number], op.Key)
		}
		return true
	case walfile.Delete:
		wrote, key.seen, key.absent = !key.absent, true, true
	case walfile.Revoke:
		for _, attached := range g.attached[op.Number] {
			if key := &g.keys[attached]; key.lease == op.Number && !key.absent {
				wrote, key.absent = true, true
			}
		}
		delete(g.attached, op.Number)
		g.revoked[op.Number] = op.Number != 0
	case walfile.Transaction:
		ops := op.Txn.Then
		for i := range op.Txn.Compares {
			if !g.holds(&op.Txn.Compares[i]) {
				ops = op.Txn.Else
			}
		}
		for i := range ops {
			wrote = g.apply(&ops[i], entry) || wrote
		}
	}
	return wrote
}

func (g *guesser) holds(c *walfile.Compare) bool {
	switch key := &g.keys[c.Key]; {
	case !c.ExpectsRevision():
		return true
	case !key.seen:
		key.newest = c.Number
		return true
	case key.absent || c.Number == 0:
		return key.absent == (c.Number == 0)
	case g.claims[key.writer] == 0 && c.Number > key.newest && c.Number < unbounded:
		g.claims[key.writer] = c.Number
		fallthrough
	default:
		holds := c.Number == g.claims[key.writer]
		if holds {
			key.newest = c.Number
		}
		return holds
	}
}
