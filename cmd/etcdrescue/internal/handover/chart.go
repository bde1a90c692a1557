package handover

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

const (
	plotLeft, plotTop, plotWidth, plotHeight = 50, 10, 890, 150
	maxBars, maxTicks                        = 80, 6
	// minSlice keeps one deletion visible beside ten thousand creations.
	minSlice = 2
	// tolerance is by how many seconds a change's time may be off, however narrow the bars are.
	tolerance = 10
)

// stacked is the order of a bar's slices from the axis up.
var stacked = []timeline.Action{timeline.Deleted, timeline.Terminating, timeline.Changed, timeline.Created}

// chart counts changes in each stretch of time or, if the record cannot date most of them, of revisions.
type chart struct {
	// Unit is what one bar covers.
	Unit string
	// Most is the count of the tallest bar, and Undated that of the changes in no bar.
	Most, Undated int
	Slices, Gaps  []rectangle
	Ticks         []tick
	Totals        []total
}

type rectangle struct {
	X, Y, Width, Height float64
	Class, Title        string
}

type tick struct {
	X     float64
	Label string
}

type total struct {
	Action timeline.Action
	Count  string
}

// axis is seconds since 1970, or revisions. It begins at start, and each of its bars is step wide.
type axis struct {
	byTime            bool
	start, step, bars int64
}

var timeSteps = []int64{1, 2, 5, 10, 15, 30, 60, 2 * 60, 5 * 60, 10 * 60, 15 * 60, 30 * 60, 3600, 2 * 3600, 3 * 3600, 6 * 3600, 12 * 3600, 24 * 3600}

func newAxis(byTime bool, first, last int64) axis {
	a := axis{byTime: byTime, step: (last-first)/maxBars + 1}
	if i, _ := slices.BinarySearch(timeSteps, a.step); byTime && i < len(timeSteps) {
		a.step = timeSteps[i]
	} else if day := timeSteps[len(timeSteps)-1]; byTime {
		a.step = (a.step/day + 1) * day
	}
	a.start = first - (first%a.step+a.step)%a.step
	a.bars = (last-a.start)/a.step + 1
	return a
}

func (a axis) x(position int64) float64 {
	return round(plotLeft + plotWidth*min(1, max(0, float64(position-a.start)/float64(a.bars*a.step))))
}

// labelWidth is how far a tick must be from the end of the plot for its time, with the zone, to fit.
const labelWidth = 115

func (a axis) label(position int64) string {
	switch {
	case !a.byTime:
		return fmt.Sprint("revision ", position)
	case a.step < 60:
		return time.Unix(position, 0).UTC().Format("2006-01-02 15:04:05Z")
	}
	return time.Unix(position, 0).UTC().Format("2006-01-02 15:04Z")
}

func (a axis) unit() string {
	if !a.byTime {
		return amount.Count(int(a.step), "revision")
	}
	for _, unit := range []struct {
		seconds int64
		name    string
	}{{24 * 3600, "day"}, {3600, "hour"}, {60, "minute"}} {
		if a.step%unit.seconds == 0 {
			return amount.Count(int(a.step/unit.seconds), unit.name)
		}
	}
	return amount.Count(int(a.step), "second")
}

func round(x float64) float64 { return math.Round(x*10) / 10 }

func (a axis) position(t time.Time, revision int64) int64 {
	if a.byTime {
		return t.Unix()
	}
	return revision
}

func axisOver(entries []*timeline.Entry, byTime bool) axis {
	a, first, last := axis{byTime: byTime}, int64(math.MaxInt64), int64(math.MinInt64)
	for _, e := range entries {
		first, last = min(first, a.position(e.Time, e.Revision)), max(last, a.position(e.Time, e.Revision))
	}
	return newAxis(byTime, first, last)
}

// datedWithin keeps the changes whose time is known to so many seconds.
func datedWithin(entries []*timeline.Entry, seconds float64) []*timeline.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *timeline.Entry) bool { return e.Precision == nil || *e.Precision > seconds })
}

// chooseAxis gives a time axis if most changes are dated well enough, and otherwise an axis of revisions. It also gives the
// changes to draw. Those with too vague a time are left out, as they would pile up in one bar and look like a burst.
func chooseAxis(all []*timeline.Entry) (axis, []*timeline.Entry) {
	if bounded := datedWithin(all, math.Inf(1)); len(bounded) > 0 {
		if dated := datedWithin(bounded, float64(max(axisOver(bounded, true).step, tolerance))); len(dated) > len(all)/2 {
			return axisOver(bounded, true), dated
		}
	}
	return axisOver(all, false), all
}

// drawChart is nil if nothing happened.
func drawChart(past timeline.Timeline) *chart {
	if len(past.Entries) == 0 {
		return nil
	}
	a, entries := chooseAxis(past.Entries)
	c := &chart{Undated: len(past.Entries) - len(entries)}
	counts, totals := make([]map[timeline.Action]int, a.bars), map[timeline.Action]int{}
	heights := make([]int, a.bars)
	for _, e := range entries {
		bar := (a.position(e.Time, e.Revision) - a.start) / a.step
		if counts[bar] == nil {
			counts[bar] = map[timeline.Action]int{}
		}
		counts[bar][e.Action]++
		totals[e.Action]++
		heights[bar]++
	}
	c.Unit, c.Most = a.unit(), slices.Max(heights)
	for bar := range a.bars {
		from := a.start + bar*a.step
		c.addBar(a, from, counts[bar])
		if bar%(a.bars/maxTicks+1) == 0 && a.x(from) < plotLeft+plotWidth-labelWidth {
			c.Ticks = append(c.Ticks, tick{a.x(from), a.label(from)})
		}
	}
	for _, gap := range past.Gaps {
		if from, to := a.x(a.position(gap.From, gap.AfterRevision)), a.x(a.position(gap.To, gap.UntilRevision)); gap.AfterRevision > 0 && to > from {
			c.Gaps = append(c.Gaps, rectangle{from, plotTop, round(to - from), plotHeight, "gap", "not on record"})
		}
	}
	for _, action := range stacked {
		c.Totals = append(c.Totals, total{action, humanize.Comma(int64(totals[action]))})
	}
	return c
}

func (c *chart) addBar(a axis, from int64, counts map[timeline.Action]int) {
	var parts []string
	for _, action := range stacked {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[action], action))
		}
	}
	title, top := a.label(from)+": "+strings.Join(parts, ", "), float64(plotTop+plotHeight)
	for _, action := range stacked {
		if counts[action] > 0 {
			height := round(max(minSlice, plotHeight*float64(counts[action])/float64(c.Most)))
			top = round(top - height)
			c.Slices = append(c.Slices, rectangle{a.x(from), top, round(a.x(from+a.step) - a.x(from) - 1), height, string(action), title})
		}
	}
}
