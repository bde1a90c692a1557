package main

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
		"": "", "0": "", "4211": "", "-5m": "", "2d-5m": "", "2d5": "", "25:00": "", "yesterday": "", "9999999d": "", "2026-13-01": "",
	} {
		got := ""
		if parsed, ok := parseTime(text, halfPastTwo); ok {
			got = utc(parsed)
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
		if since, until, bad := parseWindow(c[0], c[1], halfPastTwo); bad != "" || utc(since) != c[2] || utc(until) != c[3] {
			t.Errorf("%s to %s is %s to %s (%q)", c[0], c[1], utc(since), utc(until), bad)
		}
	}
}
