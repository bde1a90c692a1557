package main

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

// screen is how text is laid out for one output file.
type screen struct {
	width int
	// fitted is set if the width comes from a terminal or from COLUMNS. Otherwise a program may be reading,
	// so a message or a table's row stays one line.
	fitted  bool
	colored bool
}

// screenOf takes the width from COLUMNS, or else from the terminal.
func screenOf(file *os.File) screen {
	sc := screen{width: pipeWidth, colored: isTerminal(file) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	columns, _ := strconv.Atoi(os.Getenv("COLUMNS"))
	if columns <= 0 {
		columns, _, _ = term.GetSize(int(file.Fd()))
	}
	if columns > 0 {
		sc.width, sc.fitted = max(columns, minWidth), true
	} else if columns, _, _ = term.GetSize(int(os.Stderr.Fd())); columns > 0 && !isFile(file) {
		// The pipe may lead to a pager on this terminal.
		sc.width = min(pipeWidth, max(columns, minWidth))
	}
	return sc
}

// tone is how much a text matters. The words must say the same, for those who see no colour.
type tone int

const (
	tonePlain tone = iota
	// toneDanger is for lost data, and for what is broken.
	toneDanger
	toneCaution
	toneSafe
	toneFaint
	toneHeading
	toneCommand
	toneRemoved
	toneAdded
)

var toneAttributes = map[tone][]color.Attribute{
	toneDanger: {color.FgRed, color.Bold}, toneCaution: {color.FgYellow}, toneSafe: {color.FgGreen}, toneFaint: {color.Faint},
	toneHeading: {color.Bold}, toneCommand: {color.FgCyan}, toneRemoved: {color.FgRed}, toneAdded: {color.FgGreen},
}

// paint escapes a text, and then colours it.
func (sc screen) paint(t tone, text string) string {
	if text = escape(text); !sc.colored || t == tonePlain || text == "" {
		return text
	}
	brush := color.New(toneAttributes[t]...)
	brush.EnableColor()
	return brush.Sprint(text)
}

func (sc screen) write(w io.Writer, t tone, lines []string) {
	for _, line := range lines {
		_, _ = fmt.Fprintln(w, sc.paint(t, line))
	}
}
