//go:build linux

package main

import (
	"slices"
	"testing"
)

func TestRoundsDecideALimit(t *testing.T) {
	type times struct{ own, base float64 }
	for name, c := range map[string]struct {
		pods      int
		times     []times
		wantRatio float64
		wantOver  bool
	}{
		"well within it":              {fullSize, []times{{1, 1}, {3, 1}, {1.5, 1}}, 1.5, false},
		"on a machine that slows":     {fullSize, []times{{1.5, 1}, {3, 1}, {3, 2}}, 1.5, false},
		"after a bad start":           {fullSize, append([]times{{3, 1}, {3, 1}}, slices.Repeat([]times{{1.5, 1}}, 7)...), 1.5, false},
		"after a good start":          {fullSize, append([]times{{1.9, 1}, {1.9, 1}}, slices.Repeat([]times{{2.1, 1}}, 7)...), 2.1, true},
		"with a good end":             {fullSize, append(slices.Repeat([]times{{2.1, 1}}, 5), slices.Repeat([]times{{1, 1}}, 4)...), 2.1, true},
		"at a size that has no limit": {fullSize / 10, slices.Repeat([]times{{3, 1}}, 3), 3, false},
	} {
		t.Run(name, func(t *testing.T) {
			b, ran := bench{rounds: 3, pods: c.pods}, 0
			got, err := b.inRounds(func() (line, error) {
				next := c.times[ran%len(c.times)]
				ran++
				return line{own: next.own, base: next.base, maxRatio: 2, memory: int64(ran)}, nil
			})
			if err != nil {
				t.Fatal(err)
			}
			if ran != len(c.times) || got.rounds != ran {
				t.Errorf("it ran %d rounds and reports %d, want %d", ran, got.rounds, len(c.times))
			}
			if got.memory != int64(ran) {
				t.Errorf("its memory is %d, want the most, %d", got.memory, ran)
			}
			if over := got.at(c.pods).overLimit(); got.ratio() != c.wantRatio || over != c.wantOver {
				t.Errorf("ratio %v, over the limit %v; want %v, %v", got.ratio(), over, c.wantRatio, c.wantOver)
			}
		})
	}
}
