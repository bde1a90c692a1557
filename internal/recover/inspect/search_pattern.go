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
	// mayBeEscaped is set if JSON, as Go writes it, could spell required with an escape.
	mayBeEscaped bool
}

// NewPattern takes plain text or, with isRegexp, a regular expression in Go's syntax.
func NewPattern(text string, isRegexp bool) (*Pattern, error) {
	if text == "" {
		return nil, errors.New("the text to search for is empty")
	}
	p := &Pattern{required: literal{text: []byte(text)}}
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
	p.mayBeEncoded = len(bytes.Trim(p.required.text, "0123456789-:.TZtz")) == 0
	p.mayBeEscaped = bytes.ContainsFunc(p.required.text, func(r rune) bool { return r < ' ' || r >= utf8.RuneSelf || strings.ContainsRune(`"\<>&`, r) })
	return p, nil
}

// literal is a text that every match holds. It may be empty.
type literal struct {
	text []byte
	// anyCase is set if its letters, which are then ASCII and in lower case, match in either case.
	anyCase bool
}

// requiredLiteral finds the longest literal that every match of an expression holds.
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
			consider(literal{[]byte(part), anyCase})
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, part := range expression.Sub {
			consider(requiredLiteral(part))
		}
	}
	return longest
}

func (l literal) isIn(data []byte) bool {
	text := l.text
	if !l.anyCase {
		return bytes.Contains(data, text)
	}
	for _, first := range []byte{text[0], byte(unicode.ToUpper(rune(text[0])))} {
		for rest := data; ; rest = rest[1:] {
			at := bytes.IndexByte(rest, first)
			if at < 0 || len(rest)-at < len(text) {
				break
			}
			rest = rest[at:]
			if bytes.EqualFold(rest[:len(text)], text) {
				return true
			}
		}
	}
	return false
}

// mayBeIn rules out most values without reading their fields.
func (p *Pattern) mayBeIn(value registry.Value) bool {
	if value.Encoding == registry.Protobuf {
		// A kind with no type shows some fields in base64.
		return p.mayBeInWire(value.Bytes()) || !value.Known()
	}
	// A built-in kind in JSON has base64 fields, and a CRD gains defaults.
	return p.mayBeInWire(value.Body()) || value.Known()
}

// mayBeInWire looks at protobuf or JSON. Protobuf may have JSON inside, as a ControllerRevision does.
func (p *Pattern) mayBeInWire(data []byte) bool {
	return p.mayBeEncoded || p.required.isIn(data) || (p.mayBeEscaped && bytes.IndexByte(data, '\\') >= 0)
}

// index is where the first match in text starts, or -1.
func (p *Pattern) index(text []byte) int {
	if p.expression == nil {
		return bytes.Index(text, p.required.text)
	}
	if span := p.expression.FindIndex(text); span != nil {
		return span[0]
	}
	return -1
}

// excerpt cuts a long text to the part around the position at.
func excerpt(text []byte, at int) string {
	const most, before = 160, 40
	if len(text) <= most {
		return strings.ToValidUTF8(string(text), "\ufffd")
	}
	start := max(0, at-before)
	end := min(len(text), start+most)
	part := strings.ToValidUTF8(string(text[start:end]), "")
	if start > 0 {
		part = "..." + part
	}
	if end < len(text) {
		part += "..."
	}
	return part
}
