// Package amount puts counts and sizes into text, so that every message gives them the same way.
package amount

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Count gives "1 key" or "1500 keys". It has no thousands separator, because scripts read these numbers.
// The noun's plural must end in a plain s.
func Count(n int, noun string) string {
	return fmt.Sprintf("%d %s", n, english.PluralWord(n, noun, noun+"s"))
}

// Size gives "512 B" or "1.7 GiB". A negative size is "0 B".
func Size[N int | int64 | uint64](bytes N) string { return humanize.IBytes(uint64(max(bytes, 0))) }
