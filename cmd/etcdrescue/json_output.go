package main

import (
	"bytes"
	"encoding/json"
	"fmt"
)

func (s *session) printJSON(value any) error {
	s.idle()
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, _ = s.out.Write(escapeJSON(buffer.Bytes()))
	return nil
}

// compactJSON gives a value as JSON on one line.
func compactJSON(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only values that were decoded from JSON, and plain structs, are passed
	return bytes.TrimSpace(text.Bytes())
}

// jsonStream prints an object that has one long list and then a summary. Each item is printed as it comes,
// on a line of its own, so that a large result is never held in memory.
type jsonStream struct {
	s *session
	// opening is the object up to the list's "[". It waits for the first item, so that an early error prints no JSON.
	opening string
	started bool
}

func (j *jsonStream) add(item any) error {
	lead := ","
	if !j.started {
		lead, j.started = j.opening, true
	}
	j.s.clearProgressForResult()
	_, err := fmt.Fprintf(j.s.out, "%s\n    %s", lead, escapeJSON(compactJSON(item)))
	return err
}

func (j *jsonStream) finish(summary any) {
	j.s.idle()
	if !j.started {
		_, _ = j.s.out.WriteString(j.opening)
	}
	_, _ = fmt.Fprintf(j.s.out, "\n  ],\n  \"summary\": %s\n}\n", escapeJSON(compactJSON(summary)))
}
