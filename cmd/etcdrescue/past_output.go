package main

import (
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/recover/timeline"
)

// describeGap is one sentence on what is not on record.
func describeGap(gap timeline.Gap) string {
	when := func(t time.Time, revision int64) string {
		if t.IsZero() {
			return fmt.Sprintf("revision %d", revision)
		}
		return fmt.Sprintf("%s (revision %d)", utc(t), revision)
	}
	if gap.AfterRevision == 0 {
		return fmt.Sprintf("The record goes back to %s.", when(gap.To, gap.UntilRevision))
	}
	return fmt.Sprintf("The record has a gap from %s to %s: only what differs between its two sides is known.",
		when(gap.From, gap.AfterRevision), when(gap.To, gap.UntilRevision))
}

// describeTime gives a time with its precision, where that is worse than a few seconds.
func describeTime(m past.Moment, layout string) string {
	t, precision := timeline.Stamp(m)
	switch {
	case t.IsZero():
		return ""
	case m.Latest.IsZero():
		return "after " + m.Earliest.UTC().Format(layout)
	case m.Earliest.IsZero():
		return "before " + m.Latest.UTC().Add(time.Second-1).Format(layout)
	case *precision > preciseEnough.Seconds():
		return fmt.Sprintf("%s ±%s", t.Format(layout), time.Duration(*precision)*time.Second)
	}
	return t.Format(layout)
}

// describeTimeInProse is "at TIME", "after TIME", "before TIME" or nothing.
func describeTimeInProse(m past.Moment) string {
	if m.Earliest.IsZero() || m.Latest.IsZero() {
		return describeTime(m, time.RFC3339)
	}
	return "at " + describeTime(m, time.RFC3339)
}

// preciseEnough is the uncertainty that is not worth printing. It is about the interval at which Leases are renewed.
const preciseEnough = 2 * time.Second
