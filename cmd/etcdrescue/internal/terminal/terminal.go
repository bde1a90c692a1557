// Package terminal is standard output and standard error, as a person or a program reads them.
//
// All that is printed through a [Terminal] is escaped, so that text from a cluster stays text, and laid out for its [Screen].
// Results go to standard output; messages, progress and questions go to standard error.
package terminal

import (
	"bufio"
	"cmp"
	"os"
)

// Terminal is the output of one command. Printing returns no error: [Terminal.Flush] reports the first.
type Terminal struct {
	// Screen is the layout of the results.
	Screen  Screen
	out     *bufio.Writer
	spinner *spinner
	// failure is the first result that could not be rendered.
	failure error
}

// New prints to the process's own output.
func New() *Terminal {
	return &Terminal{Screen: ScreenOf(os.Stdout), out: bufio.NewWriterSize(os.Stdout, 64<<10)}
}

// Flush writes what has been printed, and reports whether any of it was lost.
func (t *Terminal) Flush() error { return cmp.Or(t.out.Flush(), t.failure) }

// Forget drops what could not be written, and the error with it.
func (t *Terminal) Forget() {
	t.out.Reset(os.Stdout)
	t.failure = nil
}

// Write prints bytes that the program made itself, exactly.
func (t *Terminal) Write(data []byte) (int, error) {
	t.clearProgressForResult()
	return t.out.Write(data)
}

// OnStandardError sends the results that show prints to standard error, and so keeps standard output for JSON alone.
func (t *Terminal) OnStandardError(show func()) {
	out, screen := t.out, t.Screen
	t.out = bufio.NewWriter(os.Stderr)
	t.Screen = ScreenOf(os.Stderr)
	show()
	_ = t.out.Flush()
	t.out = out
	t.Screen = screen
}

// Note says something that changes nothing about the result.
func (t *Terminal) Note(text string) { t.Sayf("note: %s", text) }

// Warn says something that may make the result less than it seems.
func (t *Terminal) Warn(text string) { t.Sayf("warning: %s", text) }
