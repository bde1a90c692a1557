package terminal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
)

// PrintJSON prints a value indented, with all that a terminal would obey escaped.
func (t *Terminal) PrintJSON(value any) {
	t.Idle()
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		t.failure = cmp.Or(t.failure, err)
		return
	}
	_, _ = t.out.Write(escapeJSON(buffer.Bytes()))
}

// PrintJSONLine is PrintJSON on one line, for a program that waits for it while this one runs on.
func (t *Terminal) PrintJSONLine(value any) { t.PrintPainted(string(escapeJSON(CompactJSON(value)))) }

// CompactJSON gives a value as JSON on one line.
func CompactJSON(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // only values that were decoded from JSON, and plain structs, are passed
	return bytes.TrimSpace(text.Bytes())
}

// JSONStream prints an object that has one long list and then a summary. Each item is printed as it comes,
// on a line of its own, so that a large result is never held in memory.
type JSONStream struct {
	t *Terminal
	// opening is the object up to the list's "[". It waits for the first item, so that an early error prints no JSON.
	opening string
	started bool
}

// JSONField is a field that comes before a stream's list.
type JSONField struct {
	Name  string
	Value any
}

// StreamJSON starts an object with some fields, and then the list of that name.
func (t *Terminal) StreamJSON(list string, fields ...JSONField) *JSONStream {
	opening := "{\n"
	for _, field := range fields {
		opening += fmt.Sprintf("  %q: %s,\n", field.Name, escapeJSON(CompactJSON(field.Value)))
	}
	return &JSONStream{t: t, opening: opening + fmt.Sprintf("  %q: [", list)}
}

// Add prints an item of the list.
func (j *JSONStream) Add(item any) error {
	lead := ","
	if !j.started {
		lead = j.opening
		j.started = true
	}
	_, err := fmt.Fprintf(j.t, "%s\n    %s", lead, escapeJSON(CompactJSON(item)))
	return err
}

// Finish ends the list, and the object.
func (j *JSONStream) Finish(summary any) {
	j.t.Idle()
	if !j.started {
		_, _ = j.t.out.WriteString(j.opening)
	}
	_, _ = fmt.Fprintf(j.t.out, "\n  ],\n  \"summary\": %s\n}\n", escapeJSON(CompactJSON(summary)))
}
