package moment

import (
	"strings"
	"testing"
	"time"
)

// FuzzTimes checks that only a TIME with a date, which has hyphens or names its day, can be in the future.
func FuzzTimes(f *testing.F) {
	for _, seed := range []string{"2026-12-25T02:13:00Z", "2026-12-25 02:13", "23:59", "40m", "2d3h"} {
		f.Add(seed)
	}
	f.Add("99999d2000000h")
	now := time.Date(2026, 12, 25, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if got, ok := Parse(text, now); ok && got.After(now) && strings.Count(text, "-") < 2 && !strings.ContainsAny(strings.ToLower(text), "aeiou") {
			t.Errorf("%q is %v", text, got)
		}
	})
}
