package past

import (
	"crypto/sha256"
	"slices"
	"testing"
)

// FuzzDelta checks that a Gardener delta which is accepted has every revision that its name says, in order.
func FuzzDelta(f *testing.F) {
	f.Add("Incr-00000005-00000006-1700000000",
		[]byte(`[{"etcdEvent":{"kv":{"key":"L2E=","value":"YQ==","mod_revision":5}}},{"etcdEvent":{"type":1,"kv":{"key":"L2E=","mod_revision":6}}}]`))
	f.Fuzz(func(t *testing.T, name string, events []byte) {
		d, sum := deltaNamed(name), sha256.Sum256(events)
		if d == nil {
			return
		}
		changes, _, err := d.parse(slices.Concat(events, sum[:]))
		var revisions []int64
		for _, change := range changes {
			revisions = append(revisions, change.ModRevision)
		}
		if err == nil && (!slices.IsSorted(revisions) || int64(len(slices.Compact(revisions))) != d.until-d.after) {
			t.Errorf("%s has the revisions %v", name, revisions)
		}
	})
}
