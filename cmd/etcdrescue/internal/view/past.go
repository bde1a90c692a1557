package view

import (
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/moment"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
)

// DescribeGap is one sentence on what is not on record.
func DescribeGap(gap timeline.Gap) string {
	when := func(t time.Time, revision int64) string {
		if t.IsZero() {
			return fmt.Sprintf("revision %d", revision)
		}
		return fmt.Sprintf("%s (revision %d)", moment.Format(t), revision)
	}
	if gap.RangeStart != "" {
		return fmt.Sprintf("At %s one request deleted the keys %s: only those that the WAL or a backup names are known.",
			when(gap.To, gap.UntilRevision), etcdstore.Span{From: gap.RangeStart, To: gap.RangeEnd})
	}
	if gap.AfterRevision == 0 {
		return fmt.Sprintf("The record goes back to %s.", when(gap.To, gap.UntilRevision))
	}
	return fmt.Sprintf("The record has a gap from %s to %s: only what differs between its two sides is known.",
		when(gap.From, gap.AfterRevision), when(gap.To, gap.UntilRevision))
}

// describeTime gives a time or, where that is not known to a few seconds, the interval that holds it.
func describeTime(m past.Moment) string {
	t, _ := timeline.Stamp(m)
	switch {
	case t.IsZero():
		return ""
	case m.Latest.IsZero():
		return "after " + moment.Format(m.Earliest)
	case m.Earliest.IsZero():
		return "before " + moment.Format(m.Latest.Add(time.Second-1))
	case isVague(m):
		return fmt.Sprintf("between %s and %s", moment.Format(m.Earliest), moment.Format(m.Latest.Add(time.Second-1)))
	}
	return moment.Format(t)
}

func isVague(m past.Moment) bool {
	_, precision := timeline.Stamp(m)
	return precision != nil && *precision > preciseEnough.Seconds()
}

// describeTimeInProse is "at TIME", "after TIME", "before TIME", "between TIME and TIME" or nothing.
func describeTimeInProse(m past.Moment) string {
	if m.Earliest.IsZero() || m.Latest.IsZero() || isVague(m) {
		return describeTime(m)
	}
	return "at " + describeTime(m)
}

// preciseEnough is the uncertainty that is not worth printing. It is about the interval at which Leases are renewed.
const preciseEnough = 2 * time.Second
