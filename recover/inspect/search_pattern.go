package inspect

import (
	"bytes"
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
)

// Pattern is what [Search] looks for.
type Pattern struct {
	// expression is nil for plain text.
	expression *regexp.Regexp
	required   literal
	// mayBeEncoded is set if a number or a time could hold required. Protobuf stores neither as text.
	mayBeEncoded bool
}

// NewPattern takes plain text or, with isRegexp, a regular expression in Go's syntax.
func NewPattern(text string, isRegexp bool) (*Pattern, error) {
	if text == "" {
		return nil, errors.New("the text to search for is empty")
	}
	p := &Pattern{required: literal{text: text}}
	if isRegexp {
		parsed, err := syntax.Parse(text, syntax.Perl)
		if err == nil {
			p.expression, err = regexp.Compile(text)
		}
		if err != nil {
			return nil, err
		}
		p.required = requiredLiteral(parsed)
	}
	p.mayBeEncoded = strings.Trim(p.required.text, "0123456789-:.TZtz") == ""
	return p, nil
}

// literal is a text that every match holds. It may be empty.
type literal struct {
	text string
	// anyCase is set if its letters, which are then ASCII and in lower case, may be in either.
	anyCase bool
}

// requiredLiteral finds the longest one in an expression.
func requiredLiteral(expression *syntax.Regexp) (longest literal) {
	consider := func(l literal) {
		if len(l.text) > len(longest.text) {
			longest = l
		}
	}
	switch expression.Op {
	case syntax.OpLiteral:
		anyCase := expression.Flags&syntax.FoldCase != 0
		// The replacement character also matches any byte that is not UTF-8, and K and S have a third form outside ASCII.
		uncertain := func(r rune) bool {
			return r == utf8.RuneError || (anyCase && (r >= utf8.RuneSelf || strings.ContainsRune("kKsS", r)))
		}
		for part := range strings.FieldsFuncSeq(string(expression.Rune), uncertain) {
			if anyCase {
				part = strings.ToLower(part)
			}
			consider(literal{part, anyCase})
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, part := range expression.Sub {
			consider(requiredLiteral(part))
		}
	}
	return longest
}

func (l literal) isIn(data []byte) bool {
	text := []byte(l.text)
	if !l.anyCase {
		return bytes.Contains(data, text)
	}
	for _, first := range []byte{text[0], byte(unicode.ToUpper(rune(text[0])))} {
		for rest := data; ; rest = rest[1:] {
			at := bytes.IndexByte(rest, first)
			if at < 0 || len(rest)-at < len(text) {
				break
			}
			if rest = rest[at:]; bytes.EqualFold(rest[:len(text)], text) {
				return true
			}
		}
	}
	return false
}

// mayBeIn rules out most values without decoding them.
func (p *Pattern) mayBeIn(value registry.Value) bool {
	switch {
	case p.mayBeEncoded:
		return true
	case value.Encoding == registry.Protobuf:
		// JSON inside protobuf, as in a ControllerRevision, may have escapes. A kind with no type shows some fields in base64.
		return p.required.isIn(value.Bytes()) || !value.Known() || p.mayBeEscapedIn(value.Bytes())
	}
	// A built-in kind in JSON has base64 fields, and a CRD gains defaults.
	return p.required.isIn(value.Body()) || value.Known() || p.mayBeEscapedIn(value.Body())
}

// mayBeEscapedIn goes by what Go's JSON encoder, and so the API server, writes as an escape.
func (p *Pattern) mayBeEscapedIn(data []byte) bool {
	escapable := func(r rune) bool { return r < ' ' || r >= utf8.RuneSelf || strings.ContainsRune(`"\<>&`, r) }
	return strings.ContainsFunc(p.required.text, escapable) && bytes.IndexByte(data, '\\') >= 0
}

// index is where the first match in text starts, or -1.
func (p *Pattern) index(text string) int {
	if p.expression == nil {
		return strings.Index(text, p.required.text)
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
