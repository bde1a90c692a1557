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
}

// timing compares two commands' times.
func timing(work string, own usage, baseline string, base usage, maxRatio float64) line {
	return line{
		work: work, baseline: baseline, unit: "s", own: own.wall.Seconds(), base: base.wall.Seconds(),
		maxRatio: maxRatio, memory: own.memory, maxMemory: memoryLimit,
	}
}

func (l line) overLimit() bool {
	return (l.maxRatio > 0 && l.base > 0 && l.own > l.maxRatio*l.base) || (l.maxMemory > 0 && l.memory > l.maxMemory)
}

type report struct {
	pods      int
	overLimit []string
}

func printCells(cells ...any) {
	fmt.Println(strings.TrimRight(fmt.Sprintf("%-9s %-26s %10s  %-24s %10s %8s %8s %8s  %s", cells...), " "))
}

func (r *report) begin(pods int) {
	r.pods = pods
	fmt.Printf("\n%d pods\n", pods)
	printCells("ROW", "WORK", "TOOK", "BASELINE", "TOOK", "RATIO", "AT MOST", "MEMORY", "")
}

func (r *report) print(row string, lines []line) {
	for _, l := range lines {
		if r.pods != fullSize && !l.atAnySize {
			l.maxRatio, l.maxMemory = 0, 0
		}
		base, ratio, limit, memory, mark := "-", "-", "-", "-", ""
		if l.base > 0 {
			base, ratio = fmt.Sprintf("%.2f %s", l.base, l.unit), fmt.Sprintf("%.3g", l.own/l.base)
		}
		if l.maxRatio > 0 {
			limit = fmt.Sprint(l.maxRatio)
		}
		if l.memory > 0 {
			memory = fmt.Sprintf("%d MB", l.memory/megabyte)
		}
		if l.overLimit() {
			mark, r.overLimit = "OVER LIMIT", append(r.overLimit, row+" ("+l.work+")")
		}
		printCells(row, l.work, fmt.Sprintf("%.2f %s", l.own, l.unit), l.baseline, base, ratio, limit, memory, mark)
	}
}

func (r *report) verdict() error {
	if len(r.overLimit) > 0 {
		return fmt.Errorf("over the limit: %s", strings.Join(r.overLimit, ", "))
	}
	return nil
}
