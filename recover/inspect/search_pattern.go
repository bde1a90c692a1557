package inspect

import (
	"bytes"
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Pattern is what [Search] looks for.
type Pattern struct {
	// expression is nil for plain text.
	expression *regexp.Regexp
	// required is in every match. It may be empty.
	required string
	// mayBeEncoded is set if a number or a time could hold required. Protobuf stores neither as text.
	mayBeEncoded bool
}

// NewPattern takes plain text or, with isRegexp, a regular expression in Go's syntax.
func NewPattern(text string, isRegexp bool) (*Pattern, error) {
	if text == "" {
		return nil, errors.New("the text to search for is empty")
	}
	p := &Pattern{required: text}
	if isRegexp {
		parsed, err := syntax.Parse(text, syntax.Perl)
		if err == nil {
			p.expression, err = regexp.Compile(text)
		}
		if err != nil {
			return nil, err
		}
		p.required = requiredText(parsed)
	}
	p.mayBeEncoded = strings.Trim(p.required, "0123456789-:.TZ") == ""
	return p, nil
}

// requiredText is the longest literal that every match of an expression holds.
func requiredText(expression *syntax.Regexp) (longest string) {
	switch expression.Op {
	case syntax.OpLiteral:
		// In an expression, the replacement character also matches any byte that is not UTF-8.
		if text := string(expression.Rune); expression.Flags&syntax.FoldCase == 0 && !strings.Contains(text, "\ufffd") {
			return text
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, part := range expression.Sub {
			if text := requiredText(part); len(text) > len(longest) {
				longest = text
			}
		}
	}
	return longest
}

// mayBeIn rules out most values without decoding them.
func (p *Pattern) mayBeIn(value registry.Value) bool {
	switch {
	case p.mayBeEncoded:
		return true
	case value.Encoding == registry.Protobuf:
		// JSON inside protobuf, as in a ControllerRevision, may have escapes. A kind with no type shows some fields in base64.
		return bytes.Contains(value.Bytes(), []byte(p.required)) || !value.Known() || p.mayBeEscapedIn(value.Bytes())
	}
	// A built-in kind in JSON has base64 fields, and a CRD gains defaults.
	return bytes.Contains(value.Body(), []byte(p.required)) || value.Known() || p.mayBeEscapedIn(value.Body())
}

// mayBeEscapedIn goes by what Go's JSON encoder, and so the API server, writes as an escape.
func (p *Pattern) mayBeEscapedIn(data []byte) bool {
	escapable := func(r rune) bool { return r < ' ' || r >= utf8.RuneSelf || strings.ContainsRune(`"\<>&`, r) }
	return strings.ContainsFunc(p.required, escapable) && bytes.IndexByte(data, '\\') >= 0
}

// index is where the first match in text starts, or -1.
func (p *Pattern) index(text string) int {
	at := strings.Index(text, p.required)
	if at < 0 || p.expression == nil {
		return at
	}
	if span := p.expression.FindStringIndex(text); span != nil {
		return span[0]
	}
	return -1
}

// excerpt cuts a long text to the part around the position at.
func excerpt(text string, at int) string {
	const most, before = 160, 40
	if len(text) <= most {
		return strings.ToValidUTF8(text, "\ufffd")
	}
	start := max(0, at-before)
	end := min(len(text), start+most)
	part := strings.ToValidUTF8(text[start:end], "")
	if start > 0 {
		part = "..." + part
	}
	if end < len(text) {
		part += "..."
	}
	return part
}
