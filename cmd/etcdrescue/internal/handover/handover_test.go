package handover

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
)

// tangle has findings that block each other at random, cycles included.
func tangle(random *rand.Rand, n int) (report diagnose.Report) {
	checks := diagnose.Checks()[:5]
	for i := range n {
		f := diagnose.Finding{Check: checks[random.IntN(len(checks))].Name, Severity: diagnose.Problem, Key: fmt.Sprint("key-", i)}
		for range random.IntN(3) {
			f.BlockedBy = append(f.BlockedBy, fmt.Sprint("key-", random.IntN(n)))
		}
		report.Findings = append(report.Findings, f)
	}
	return report
}

func TestBoxesStayFewAndApart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{2, 5, 12, 30, 100, 5000} {
		for range 10 {
			boxes := 0
			for _, d := range drawGraph(tangle(random, n), func(key string) Name { return Name{Object: key} }).Drawings {
				taken := map[[2]int]bool{}
				for _, b := range d.Boxes {
					cell := [2]int{b.X, b.Y / (boxHeight + rowGap)}
					if taken[cell] || b.Y%(boxHeight+rowGap) != 0 || b.X+b.Width > d.Width || b.Y+b.Height > d.Height {
						t.Fatalf("of %d findings, %s is at %d,%d in a drawing of %d by %d", n, b.Title, b.X, b.Y, d.Width, d.Height)
					}
					taken[cell] = true
				}
				boxes += len(d.Boxes)
			}
			if boxes > 5*maxColumns*foldAbove || (n >= 30 && boxes == 0) {
				t.Fatalf("%d boxes for %d findings", boxes, n)
			}
		}
	}
}

func TestChartCountsEveryChangeOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	start := time.Date(2030, 1, 1, 0, 0, 7, 0, time.UTC)
	for _, span := range []time.Duration{1, time.Minute, 7 * time.Hour, 400 * 24 * time.Hour} {
		for _, datedOfFour := range []int{0, 3, 4} {
			var past timeline.Timeline
			for i := range 400 {
				e := &timeline.Entry{Revision: int64(i + 1), Action: stacked[random.IntN(len(stacked))]}
				if i%4 < datedOfFour {
					e.Time, e.Precision = start.Add(time.Duration(random.Int64N(int64(span)))), new(1.0)
				} else if i%8 == 7 {
					e.Time, e.Precision = start, new(span.Seconds()+tolerance+1)
				}
				past.Entries = append(past.Entries, e)
			}
			c := drawChart(past)
			counted := c.Undated
			for _, total := range c.Totals {
				n, _ := strconv.Atoi(total.Count)
				counted += n
			}
			if byRevision := strings.Contains(c.Unit, "revision"); counted != 400 || byRevision != (datedOfFour == 0) || (datedOfFour == 3 && c.Undated != 100) {
				t.Errorf("over %s, it counts %d changes in bars of %s", span, counted, c.Unit)
			}
			for _, slice := range c.Slices {
				if slice.X < plotLeft || slice.X+slice.Width > plotLeft+plotWidth || slice.Y < 0 || slice.Width <= 0 {
					t.Fatalf("over %s, a slice lies outside the plot: %+v", span, slice)
				}
			}
		}
	}
}
