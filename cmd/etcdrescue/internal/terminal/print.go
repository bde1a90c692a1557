package terminal

import (
	"fmt"
	"os"
)

// Printf writes one line of the result, and never wraps it. Whatever the arguments hold is escaped, line breaks included.
func (t *Terminal) Printf(format string, args ...any) { t.PrintAs(Plain, format, args...) }

// PrintAs is Printf in a tone.
func (t *Terminal) PrintAs(tone Tone, format string, args ...any) {
	t.PrintPainted(t.Screen.Paint(tone, fmt.Sprintf(format, args...)))
}

// PrintLines prints lines that are already laid out.
func (t *Terminal) PrintLines(tone Tone, lines []string) {
	for _, line := range lines {
		t.PrintPainted(t.Screen.Paint(tone, line))
	}
}

// PrintPainted writes a line whose every part has been through [Screen.Paint] or [Escape].
func (t *Terminal) PrintPainted(line string) {
	t.clearProgressForResult()
	_, _ = fmt.Fprintln(t.out, line)
}

// Sayf writes a message to standard error, escaped as Printf does.
func (t *Terminal) Sayf(format string, args ...any) {
	t.Say(ScreenOf(os.Stderr).Fit("", "  ", fmt.Sprintf(format, args...)))
}

// SayCommand is Sayf for a command to paste, after the words that lead to it.
func (t *Terminal) SayCommand(lead, command string) {
	t.Say(ScreenOf(os.Stderr).FitCommand(lead, command))
}

// Say is Sayf for lines that are already laid out.
func (t *Terminal) Say(lines []string) {
	t.Idle()
	_ = t.out.Flush()
	ScreenOf(os.Stderr).Write(os.Stderr, Plain, lines)
}

// PrintProse prints a sentence. It wraps on a terminal, and stays one line in a pipe.
func (t *Terminal) PrintProse(format string, args ...any) { t.PrintProseAs(Plain, format, args...) }

// PrintProseAs is PrintProse in a tone.
func (t *Terminal) PrintProseAs(tone Tone, format string, args ...any) {
	t.PrintLines(tone, t.Screen.Fit("", "", fmt.Sprintf(format, args...)))
}

// PrintWrapped prints a paragraph. Its first line starts with lead, and the others with indent.
func (t *Terminal) PrintWrapped(lead, indent, text string) {
	t.PrintWrappedAs(Plain, lead, indent, text)
}

// PrintWrappedAs is PrintWrapped in a tone.
func (t *Terminal) PrintWrappedAs(tone Tone, lead, indent, text string) {
	t.PrintLines(tone, t.Screen.Wrap(lead, indent, text))
}

// PrintList prints a titled list after a blank line, unless it is empty.
func (t *Terminal) PrintList(title string, items []string) { t.PrintListAs(Plain, title, items) }

// PrintListAs is PrintList with its items in a tone.
func (t *Terminal) PrintListAs(tone Tone, title string, items []string) {
	if len(items) == 0 {
		return
	}
	t.PrintHeading(title + ":")
	for _, item := range items {
		t.PrintWrappedAs(tone, "  - ", "    ", item)
	}
}

// PrintHeading starts a part of the output.
func (t *Terminal) PrintHeading(title string) {
	t.Printf("")
	t.PrintWrappedAs(Heading, "", "  ", title)
}

// PrintCommand prints a command, so that it can be pasted.
func (t *Terminal) PrintCommand(indent, command string) {
	t.PrintLines(Command, t.Screen.WrapCommand(indent, command))
}
