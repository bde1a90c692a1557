package terminal

import (
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/fatih/color"
	"golang.org/x/term"
)

const (
	// pipeWidth is what prose is wrapped to where no terminal gives a width.
	pipeWidth = 100
	// minWidth leaves room for a few words after the deepest indent.
	minWidth = 40
)

// Screen is how text is laid out for one output file.
type Screen struct {
	Width int
	// Fitted is set if the width comes from a terminal or from COLUMNS. Otherwise a program may be reading,
	// so a message or a table's row stays one line.
	Fitted  bool
	colored bool
}

// ScreenOf takes the width from COLUMNS, or else from the terminal.
func ScreenOf(file *os.File) Screen {
	sc := Screen{Width: pipeWidth, colored: IsTerminal(file) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	columns, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	if columns <= 0 {
		columns, _, _ = term.GetSize(int(file.Fd()))
	}
	if columns > 0 {
		sc.Width = max(columns, minWidth)
		sc.Fitted = true
	} else if columns, _, _ = term.GetSize(int(os.Stderr.Fd())); columns > 0 && !isFile(file) {
		// The pipe may lead to a pager on this terminal.
		sc.Width = min(pipeWidth, max(columns, minWidth))
	}
	return sc
}

// Tone is how much a text matters. The words must say the same, for those who see no colour.
type Tone int

// The tones.
const (
	Plain Tone = iota
	// Danger is for lost data, and for what is broken.
	Danger
	Caution
	Safe
	Faint
	Heading
	Command
	Removed
	Added
)

var toneAttributes = map[Tone][]color.Attribute{
	Danger: {color.FgRed, color.Bold}, Caution: {color.FgYellow}, Safe: {color.FgGreen}, Faint: {color.Faint},
	Heading: {color.Bold}, Command: {color.FgCyan}, Removed: {color.FgRed}, Added: {color.FgGreen},
}

// Paint escapes a text, and then colours it.
func (sc Screen) Paint(tone Tone, text string) string {
	text = Escape(text)
	if !sc.colored || tone == Plain || text == "" {
		return text
	}
	brush := color.New(toneAttributes[tone]...)
	brush.EnableColor()
	return brush.Sprint(text)
}

// Write paints lines, and writes them to w.
func (sc Screen) Write(w io.Writer, tone Tone, lines []string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, sc.Paint(tone, line))
	}
}
