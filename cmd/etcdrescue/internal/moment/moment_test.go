package moment

import (
	"testing"
	"time"
)

// halfPastTwo is 01:30 UTC.
var halfPastTwo = time.Date(2026, 12, 25, 2, 30, 0, 0, time.FixedZone("CET", 3600))

func TestParseTime(t *testing.T) {
	for text, want := range map[string]string{
		"2026-12-24T10:00:00Z": "2026-12-24T10:00:00Z", "2026-12-24T10:00:00.5-05:00": "2026-12-24T15:00:00Z",
		"2026-12-25 02:13": "2026-12-25T01:13:00Z", "2026-12-25T02:13:07": "2026-12-25T01:13:07Z", "2026-12-25": "2026-12-24T23:00:00Z",
		"02:13": "2026-12-25T01:13:00Z", "2:13:07": "2026-12-25T01:13:07Z", "23:00": "2026-12-24T22:00:00Z",
		"40m": "2026-12-25T00:50:00Z", "2d": "2026-12-23T01:30:00Z", "1d12h": "2026-12-23T13:30:00Z", "0s": "2026-12-25T01:30:00Z",
		"2026-12-25 02:13:07Z": "2026-12-25T02:13:07Z", "2026-12-25 02:13 UTC": "2026-12-25T02:13:00Z", "2026-12-25T02:13z": "2026-12-25T02:13:00Z",
		"2026-12-25 02:13:07 +0530": "2026-12-24T20:43:07Z", "2026-12-25 02:13-05:00": "2026-12-25T07:13:00Z", "2026-12-25 02:13+02": "2026-12-25T00:13:00Z",
		"2026-12-25 02:13:07.5 +0200 EET": "2026-12-25T00:13:07Z", "Fri, 25 Dec 2026 02:13:07 +0000": "2026-12-25T02:13:07Z",
		"Fri Dec 25 02:13:07 UTC 2026": "2026-12-25T02:13:07Z", "2026-12-25 02:13 CET": "2026-12-25T01:13:00Z",
		"01:13Z": "2026-12-25T01:13:00Z", "02:13 UTC": "2026-12-24T02:13:00Z", "20:00-05:00": "2026-12-25T01:00:00Z",
		"2026-12-25 02:13 EST": "", "02:13 EST": "", "2026-12-25 02:13+25:00": "",
		"": "", "0": "", "4211": "", "-5m": "", "2d-5m": "", "2d5": "", "25:00": "", "yesterday": "", "9999999d": "", "2026-13-01": "",
	} {
		got := ""
		if parsed, ok := Parse(text, halfPastTwo); ok {
			got = Format(parsed)
		}
		if got != want {
			t.Errorf("%q is %q, want %q", text, got, want)
		}
	}
}

func TestAWindowOfTimesOfDay(t *testing.T) {
	for _, c := range [][4]string{
		{"02:00", "03:00", "2026-12-25T01:00:00Z", "2026-12-25T02:00:00Z"},
		{"23:00", "01:00", "2026-12-24T22:00:00Z", "2026-12-25T00:00:00Z"},
		{"14:00", "15:00", "2026-12-24T13:00:00Z", "2026-12-24T14:00:00Z"},
	} {
		since, _ := Parse(c[0], halfPastTwo)
		if until, ok := ParseEnd(c[1], since, halfPastTwo); !ok || Format(since) != c[2] || Format(until) != c[3] {
			t.Errorf("%s to %s is %s to %s", c[0], c[1], Format(since), Format(until))
		}
	}
}

func TestWhatIsPrintedMeansTheSameInEveryZone(t *testing.T) {
	for hours := -12; hours <= 14; hours++ {
		now := halfPastTwo.In(time.FixedZone("", hours*3600))
		if got, ok := Parse(Format(now), now); !ok || !got.Equal(now) {
			t.Errorf("%s is read as %s at an offset of %d hours", Format(now), got, hours)
		}
	}
}
