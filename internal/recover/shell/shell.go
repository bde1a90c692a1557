// Package shell writes commands for a person to paste, in which text from the cluster stays text.
package shell

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Join quotes each word and joins them into a command.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}

// Flag gives the words for a flag and its value. A value that starts with a dash is joined on, or it would be read as a flag.
func Flag(name, value string) []string {
	if strings.HasPrefix(value, "-") {
		return []string{name + "=" + value}
	}
	return []string{name, value}
}

// Quote makes text one word, with nothing in it that a shell expands or a terminal obeys.
func Quote(text string) string {
	plain := func(r rune) bool {
		return r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-_./:=,@+", r))
	}
	switch {
	case text != "" && text[0] != '=' && all(text, plain):
		return text
	case utf8.ValidString(text) && all(text, unicode.IsPrint):
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var b strings.Builder
	for _, c := range []byte(text) {
		if plain(rune(c)) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, `\%03o`, c)
		}
	}
	return "$'" + b.String() + "'"
}

func all(text string, accept func(rune) bool) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !accept(r) })
}
