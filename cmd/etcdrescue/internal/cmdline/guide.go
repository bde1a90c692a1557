package cmdline

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

// ErrNoCommand is the error of a command line that names none.
var ErrNoCommand = errors.New("no command was given")

// Guide is for someone who knows what is wrong, and not yet the command for it.
type Guide struct {
	Symptoms []Symptom
	// Topics are what `help` takes besides commands. TopicCommand is the command that prints one.
	Topics       []Topic
	TopicCommand string
	// Advice says what to do instead, for a word that other tools have as a command.
	Advice map[string]string
}

// Symptom is something that is wrong.
type Symptom struct {
	// Name is one word, and Seen what that looks like.
	Name, Seen string
	// Commands are run in this order, and Topics have the rest.
	Commands, Topics []string
}

// Topic is a page of help.
type Topic struct{ Name, Title string }

const guideKey = "guide"

// Attach makes help, completion and the errors of a command line use the guide.
func (g Guide) Attach(app *cli.App) { app.Metadata = map[string]any{guideKey: g} }

func guideOf(app *cli.App) Guide {
	g, _ := app.Metadata[guideKey].(Guide)
	return g
}

// PrintSymptoms writes the part of help that says where to start.
func PrintSymptoms(out *os.File, app *cli.App) {
	helpPage{out, terminal.ScreenOf(out)}.symptoms(guideOf(app))
	_, _ = io.WriteString(out, "\n")
}

func (p helpPage) symptoms(g Guide) {
	const column = 9
	indent := strings.Repeat(" ", column+4)
	p.print(terminal.Heading, "Start from what is wrong:")
	for _, symptom := range g.Symptoms {
		p.entry(column, symptom.Name, symptom.Seen)
		for _, command := range symptom.Commands {
			p.print(terminal.Command, p.WrapCommand(indent, command)...)
		}
	}
}

func (p helpPage) topics(app *cli.App) {
	p.print(terminal.Plain, "")
	p.print(terminal.Heading, "Runbooks, with `"+app.Name+" help NAME`:")
	for _, topic := range guideOf(app).Topics {
		p.entry(21, topic.Name, topic.Title)
	}
}

// unknownCommand gives advice if there is any for the words, and otherwise the choices.
func unknownCommand(app *cli.App, words []string, choices []*cli.Command) error {
	typed := strings.Join(words, " ")
	err := exit.Usagef("unknown command %q", typed)
	if advice := guideOf(app).Advice[typed]; advice != "" {
		return exit.WithHint(err, "%s", advice)
	}
	return exit.WithHint(err, "choose from: %s", strings.Join(commandNames(choices), ", "))
}
