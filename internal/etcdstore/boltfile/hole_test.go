package boltfile

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestInAnyAgreesWithTryingEveryHole(t *testing.T) {
	const keys = 20
	random := rand.New(rand.NewPCG(1, 2))
	bound := func() []byte {
		if random.IntN(10) == 0 {
			return nil
		}
		return []byte{byte(random.IntN(keys))}
	}
	for range 2000 {
		holes := make([]Hole, random.IntN(6))
		for i := range holes {
			holes[i] = Hole{From: bound(), To: bound()}
		}
		inAny := InAny(holes)
		for n := range byte(keys) {
			key := []byte{n}
			want := slices.ContainsFunc(holes, func(h Hole) bool {
				return bytes.Compare(key, h.From) >= 0 && (h.To == nil || bytes.Compare(key, h.To) < 0)
			})
			if inAny(key) != want {
				t.Fatalf("%v in %v: want %t", key, holes, want)
			}
		}
	}
}
