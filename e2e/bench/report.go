//go:build linux

package main

import (
	"fmt"
	"strings"
)

const (
	// fullSize is the most pods that Kubernetes supports. The limits hold there: at a tenth, start-up is much of the time.
	fullSize = 150_000
	megabyte = 1_000_000
	// memoryLimit is for a process's own memory, without the mapped file.
	memoryLimit = 400 * megabyte
)

// line is one figure beside its baseline and its limits. What does not apply is zero.
type line struct {
	work, baseline string
	unit           string
	own, base      float64
	maxRatio       float64
	memory         int64
	maxMemory      int64
	// atAnySize makes the limits hold below the full size too.
	atAnySize bool
	rounds    int
}

// timing is a line for two commands' times, which are yet to be measured.
func timing(work, baseline string, maxRatio float64) line {
	return line{work: work, baseline: baseline, unit: "s", maxRatio: maxRatio, maxMemory: memoryLimit}
}

func (l line) of(own, base usage) line {
	l.own = own.wall.Seconds()
	l.base = base.wall.Seconds()
	l.memory = own.memory
	return l
}

// at drops the limits that do not hold at a size.
func (l line) at(pods int) line {
	if pods != fullSize && !l.atAnySize {
		l.maxRatio, l.maxMemory = 0, 0
	}
	return l
}

func (l line) ratio() float64 {
	if l.base == 0 {
		return 0
	}
	return l.own / l.base
}

func (l line) ratioExceeds(shareOfLimit float64) bool {
	return l.maxRatio > 0 && l.ratio() > shareOfLimit*l.maxRatio
}

func (l line) overLimit() bool {
	return l.ratioExceeds(1) || (l.maxMemory > 0 && l.memory > l.maxMemory)
}

type report struct {
	pods      int
	overLimit []string
}

func printCells(cells ...any) {
	fmt.Println(strings.TrimRight(fmt.Sprintf("%-9s %-26s %10s  %-24s %10s %8s %8s %8s %6s  %s", cells...), " "))
}

func (r *report) begin(pods int) {
	r.pods = pods
	fmt.Printf("\n%d pods\n", pods)
	printCells("ROW", "WORK", "TOOK", "BASELINE", "TOOK", "RATIO", "AT MOST", "MEMORY", "ROUNDS", "")
}

func (r *report) print(row string, lines []line) {
	for _, l := range lines {
		l = l.at(r.pods)
		base, ratio, limit, memory, rounds, mark := "-", "-", "-", "-", "-", ""
		if l.base > 0 {
			base, ratio = fmt.Sprintf("%.2f %s", l.base, l.unit), fmt.Sprintf("%.3g", l.ratio())
		}
		if l.maxRatio > 0 {
			limit = fmt.Sprint(l.maxRatio)
		}
		if l.memory > 0 {
			memory = fmt.Sprintf("%d MB", l.memory/megabyte)
		}
		if l.rounds > 0 {
			rounds = fmt.Sprint(l.rounds)
		}
		if l.overLimit() {
			mark, r.overLimit = "OVER LIMIT", append(r.overLimit, row+" ("+l.work+")")
		}
		printCells(row, l.work, fmt.Sprintf("%.2f %s", l.own, l.unit), l.baseline, base, ratio, limit, memory, rounds, mark)
	}
}

func (r *report) verdict() error {
	if len(r.overLimit) > 0 {
		return fmt.Errorf("over the limit: %s", strings.Join(r.overLimit, ", "))
	}
	return nil
}
