package main

import (
	"regexp"
	"strconv"
	"strings"
	"time"
)

const timeForms = "a TIME is RFC 3339, '2026-12-25 02:13', 02:13, or how long ago, such as 40m or 2d"

var daysAgo = regexp.MustCompile(`^(\d{1,5})d(.*)$`)

// parseTime reads a TIME. One without a zone is in the zone of now. A time of day means its last occurrence up to now.
func parseTime(text string, now time.Time) (t time.Time, ok bool) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, true
	}
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), now.Location()); err == nil {
			return t, true
		}
	}
	if t, ok := timeOfDay(text, now); ok {
		if t.After(now) {
			t, _ = timeOfDay(text, now.AddDate(0, 0, -1))
		}
		return t, true
	}
	var days int
	if match := daysAgo.FindStringSubmatch(text); match != nil {
		days, _ = strconv.Atoi(match[1])
		text = "0s" + match[2]
	}
	ago, err := time.ParseDuration(text)
	// ParseDuration takes a bare 0, which would be a revision.
	return now.Add(-time.Duration(days) * 24 * time.Hour).Add(-ago), err == nil && ago >= 0 && text != "0"
}

// timeOfDay is a time such as 02:13 on the date of day.
func timeOfDay(text string, day time.Time) (time.Time, bool) {
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if t, err := time.Parse(layout, text); err == nil {
			return time.Date(day.Year(), day.Month(), day.Day(), t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), day.Location()), true
		}
	}
	return time.Time{}, false
}

// parseWindow reads --since and --until, either of which may be empty. bad names the flag whose value is not a TIME.
func parseWindow(sinceText, untilText string, now time.Time) (since, until time.Time, bad string) {
	var ok bool
	if since, ok = parseTime(sinceText, now); sinceText == "" {
		since = time.Time{}
	} else if !ok {
		return since, until, "since"
	}
	if until, ok = parseTime(untilText, now); untilText == "" {
		until = time.Time{}
	} else if !ok {
		return since, until, "until"
	}
	// At 02:30, "from 02:00 until 03:00" does not end yesterday.
	if today, isTimeOfDay := timeOfDay(untilText, now); isTimeOfDay && until.Before(since) {
		until = today
	}
	return since, until, ""
}

// window reads --since and --until, and says how it understood them. A flag that was not given is the zero time.
func (s *session) window() (since, until time.Time, err error) {
	since, until, bad := parseWindow(s.String("since"), s.String("until"), time.Now())
	for _, flag := range []string{"since", "until"} {
		// An empty shell variable must never widen the window.
		if flag == bad || (s.IsSet(flag) && s.String(flag) == "") {
			return since, until, notATime("--"+flag, s.String(flag))
		}
	}
	if !until.IsZero() && until.Before(since) {
		return since, until, usagef("--until, %s, is before --since, %s", utc(until), utc(since))
	}
	s.sayResolved("--since ", s.String("since"), since)
	s.sayResolved("--until ", s.String("until"), until)
	return since, until, nil
}

func (s *session) sayResolved(lead, text string, t time.Time) {
	if text != "" && !strings.HasSuffix(text, "Z") {
		s.sayf("note: %s%s is %s", lead, text, utc(t))
	}
}

func notATime(what, text string) error {
	return withHint(usagef("%s takes a TIME, not %q", strings.TrimSpace(what), text), timeForms)
}

func utc(t time.Time) string { return t.UTC().Format(time.RFC3339) }
