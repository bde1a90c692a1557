package terminal

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape spells out whatever a terminal would obey or hide, so that text from the cluster stays text.
func Escape(text string) string {
	if isPlainASCII(text) || utf8.ValidString(text) && !strings.ContainsFunc(text, isNonGraphic) {
		return text
	}
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if isNonGraphic(r) || (r == utf8.RuneError && size == 1) {
			b.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

func isPlainASCII(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}

func isNonGraphic(r rune) bool { return !unicode.IsGraphic(r) }

// escapeJSON escapes the hidden characters that encoding/json leaves as they are. The value stays the same.
func escapeJSON(data []byte) []byte {
	needed := func(r rune) bool { return r >= 0x7f && isNonGraphic(r) }
	var out []byte
	for {
		i := bytes.IndexFunc(data, needed)
		if i < 0 && out == nil {
			return data
		} else if i < 0 {
			return append(out, data...)
		}
		r, size := utf8.DecodeRune(data[i:])
		out = append(out, data[:i]...)
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
		data = data[i+size:]
	}
}
