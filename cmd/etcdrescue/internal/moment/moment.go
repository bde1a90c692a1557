// Package moment reads and prints times. Whatever it prints means the same when it is read again, in any zone.
package moment

import (
	"regexp"
	"strconv"
	"time"
)

// Forms is the hint for a text that is no time.
const Forms = "a TIME is RFC 3339, '2026-12-25 02:13', 02:13, or how long ago, such as 40m or 2d; it is local unless it ends in Z, UTC or an offset such as +01:00"

// Format is how every time is printed.
func Format(t time.Time) string { return t.UTC().Format(time.RFC3339) }

var (
	daysAgo = regexp.MustCompile(`^(\d{1,5})d(.*)$`)
	// zoned is a time of day and then its zone. Go prints both an offset and a name, of which the offset counts.
	zoned = regexp.MustCompile(`^(.*\d:\d\d(?:\.\d+)?) ?(?:(?i:Z|UTC|GMT)|(?:UTC|GMT)?([+-])([01]\d)(?::?([0-5]\d))?(?: [A-Z]+)?)$`)
)

// Parse reads a TIME. One without a zone is in the zone of now. A time of day means its last occurrence up to now.
func Parse(text string, now time.Time) (t time.Time, ok bool) {
	if t, ok := parseDated(text, now); ok {
		return t, true
	}
	if t, ok := timeOfDay(text, now); ok {
		if t.After(now) {
			t, _ = timeOfDay(text, now.AddDate(0, 0, -1))
		}
		return t, true
	}
	return parseAgo(text, now)
}

// cutZone takes the zone off the end of a time, and gives local if there is none.
func cutZone(text string, local *time.Location) (string, *time.Location) {
	match := zoned.FindStringSubmatch(text)
	if match == nil {
		return text, local
	}
	hours, _ := strconv.Atoi(match[3]) // what is absent is 0
	minutes, _ := strconv.Atoi(match[4])
	offset := hours*3600 + minutes*60
	if match[2] == "-" {
		offset = -offset
	}
	return match[1], time.FixedZone("", offset)
}

func parseDated(text string, now time.Time) (time.Time, bool) {
	bare, zone := cutZone(text, now.Location())
	// The last is how kubectl describe prints a time.
	for _, layout := range []string{time.DateTime, "2006-01-02T15:04:05", "2006-01-02 15:04", "2006-01-02T15:04", time.DateOnly, "Mon, 02 Jan 2006 15:04:05"} {
		if t, err := time.ParseInLocation(layout, bare, zone); err == nil {
			return t, true
		}
	}
	// A name such as CET or IST is ambiguous, and Go takes one that it does not know for UTC. So only this machine's own are read.
	for _, layout := range []string{time.UnixDate, time.DateTime + " MST", "2006-01-02 15:04 MST"} {
		t, err := time.ParseInLocation(layout, text, now.Location())
		if err == nil && (t.Location() == now.Location() || t.Location() == time.UTC) {
			return t, true
		}
	}
	return time.Time{}, false
}

// timeOfDay is a time such as 02:13 on the date that day has in that time's zone.
func timeOfDay(text string, day time.Time) (time.Time, bool) {
	bare, zone := cutZone(text, day.Location())
	day = day.In(zone)
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, bare); err == nil {
			return time.Date(day.Year(), day.Month(), day.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), zone), true
		}
	}
	return time.Time{}, false
}

func parseAgo(text string, now time.Time) (time.Time, bool) {
	// ParseDuration takes a bare 0, which would be a revision.
	if text == "0" {
		return time.Time{}, false
	}
	var days int
	if match := daysAgo.FindStringSubmatch(text); match != nil {
		days, _ = strconv.Atoi(match[1])
		text = "0s" + match[2]
	}
	ago, err := time.ParseDuration(text)
	return now.Add(-time.Duration(days) * 24 * time.Hour).Add(-ago), err == nil && ago >= 0
}

// ParseEnd is [Parse] for the end of a window. At 02:30, "from 02:00 until 03:00" does not end yesterday.
func ParseEnd(text string, start, now time.Time) (time.Time, bool) {
	end, ok := Parse(text, now)
	if today, isTimeOfDay := timeOfDay(text, now); isTimeOfDay && end.Before(start) {
		return today, true
	}
	return end, ok
}

// InFuture allows for a clock that is a little ahead of this machine's.
func InFuture(t, now time.Time) bool { return t.After(now.Add(time.Minute)) }
