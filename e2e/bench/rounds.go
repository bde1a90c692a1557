//go:build linux

package main

import (
	"cmp"
	"context"
	"slices"
)

// On a shared machine the median of a few rounds is often off by a tenth, so a ratio near or over its limit gets more rounds.
// All of them run and all count, because stopping at the first good result would hide a regression.
const (
	closeToLimit      = 0.9
	closeRoundsFactor = 3
)

// inRounds repeats a measurement, in which the work and its baseline run one after the other.
func (b *bench) inRounds(measure func() (line, error)) (line, error) {
	var rounds []line
	for wanted := b.rounds; len(rounds) < wanted; {
		l, err := measure()
		if err != nil {
			return line{}, err
		}
		rounds = append(rounds, l)
		if len(rounds) == b.rounds && medianRound(rounds).at(b.pods).ratioExceeds(closeToLimit) {
			wanted *= closeRoundsFactor
		}
	}
	return medianRound(rounds), nil
}

// medianRound gives the round with the median ratio, and the most memory of any. A machine's speed drifts by a third within minutes,
// so a time is compared only with the baseline of its own round.
func medianRound(rounds []line) line {
	sorted := slices.SortedFunc(slices.Values(rounds), func(a, b line) int {
		return cmp.Or(cmp.Compare(a.ratio(), b.ratio()), cmp.Compare(a.own, b.own))
	})
	median := sorted[len(sorted)/2]
	median.rounds = len(rounds)
	for _, l := range rounds {
		median.memory = max(median.memory, l.memory)
	}
	return median
}

// inTurn fills in a line with the times of two commands. The baseline may be empty.
func (b *bench) inTurn(ctx context.Context, l line, own, base command) (line, error) {
	return b.inRounds(func() (line, error) {
		cost, err := b.runOnce(ctx, own)
		if err != nil || len(base.args) == 0 {
			return l.of(cost, usage{}), err
		}
		baseCost, err := b.runOnce(ctx, base)
		return l.of(cost, baseCost), err
	})
}
