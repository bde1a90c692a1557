package cmdline

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

// The groups in which help lists the commands.
const (
	GroupLook   = "Look"
	GroupChange = "Change"
	GroupKeep   = "Keep"
	// GroupPlumbing is for scripts and for curiosity. No incident starts with it.
	GroupPlumbing = "Plumbing"
)

// helpPage lays help out for the screen. urfave/cli's own layout sorts the groups by name, and pads every flag to the longest.
type helpPage struct {
	out io.Writer
	terminal.Screen
}

// PrintHelp is a [cli.HelpPrinter].
func PrintHelp(out io.Writer, _ string, subject any) {
	page := helpPage{out, terminal.ScreenOf(os.Stdout)}
	switch subject := subject.(type) {
	case *cli.App:
		page.title(subject.Name, subject.Usage)
		page.symptoms(guideOf(subject))
		page.print(terminal.Plain, "")
		page.usage(subject.Name, "COMMAND [ARGUMENT...]", subject.Description)
		for _, group := range []string{GroupLook, GroupChange, GroupKeep} {
			page.commands(group, subject.VisibleCommands(), group)
		}
		page.topics(subject)
		page.commands(GroupPlumbing, subject.VisibleCommands(), GroupPlumbing)
		page.flags("Global flags", subject.VisibleFlags())
	case *cli.Command:
		arguments := subject.ArgsUsage
		if len(subject.Subcommands) > 0 {
			arguments = "COMMAND"
		}
		page.title(subject.HelpName, subject.Usage)
		page.usage(subject.HelpName, arguments, subject.Description)
		page.commands("Commands", subject.VisibleCommands(), "")
		page.flags("Flags", subject.VisibleFlags())
		page.print(terminal.Plain, "")
		page.print(terminal.Plain, page.Wrap("", "", "`etcdrescue --help` lists the flags that say where etcd is.")...)
	}
}

func (p helpPage) print(t terminal.Tone, lines ...string) { p.Write(p.out, t, lines) }

func (p helpPage) title(name, purpose string) {
	p.print(terminal.Heading, p.Wrap("", "  ", name+": "+purpose)...)
	p.print(terminal.Plain, "")
}

func (p helpPage) usage(name, arguments, description string) {
	p.print(terminal.Plain, p.Wrap("Usage: ", "         ", name+" "+arguments+" [FLAG...]")...)
	for paragraph := range strings.SplitSeq(description, "\n\n") {
		p.print(terminal.Plain, "")
		examples, isExamples := strings.CutPrefix(paragraph, "Examples:\n")
		if !isExamples {
			p.print(terminal.Plain, p.Wrap("", "", strings.ReplaceAll(paragraph, "\n", " "))...)
			continue
		}
		p.print(terminal.Heading, "Examples:")
		for example := range strings.Lines(examples) {
			p.print(terminal.Command, p.WrapCommand("  ", strings.TrimSpace(example))...)
		}
	}
}

func (p helpPage) commands(title string, commands []*cli.Command, group string) {
	commands = slices.DeleteFunc(commands, func(command *cli.Command) bool { return command.Category != group })
	if len(commands) > 0 {
		p.print(terminal.Heading, "", title+":")
	}
	for _, command := range commands {
		p.entry(16, command.Name, command.Usage)
	}
}

func (p helpPage) flags(title string, flags []cli.Flag) {
	p.print(terminal.Heading, "", title+":")
	for _, flag := range flags {
		spelling, meaning := describeFlag(flag)
		p.entry(24, spelling, meaning)
	}
}

// entry puts a meaning beside its term, or under one that is wider than the column.
func (p helpPage) entry(column int, term, meaning string) {
	lead, indent := fmt.Sprintf("  %-*s  ", column, term), strings.Repeat(" ", column+4)
	if len(term) > column {
		p.print(terminal.Plain, "  "+term)
		lead = indent
	}
	p.print(terminal.Plain, p.Wrap(lead, indent, meaning)...)
}

// describeFlag gives urfave/cli's text for a flag, without the "[ --flag X ]" of one that repeats or the "(default: false)" of a switch.
func describeFlag(flag cli.Flag) (spelling, meaning string) {
	spelling, meaning, _ = strings.Cut(flag.String(), "\t")
	spelling, _, _ = strings.Cut(spelling, " [ ")
	return spelling, strings.Replace(meaning, " (default: false)", "", 1)
}

// eachDocumented visits the commands that run and are not hidden, each with the words that name it.
func eachDocumented(parent string, commands []*cli.Command, visit func(name string, command *cli.Command)) {
	for _, command := range commands {
		name := strings.TrimSpace(parent + " " + command.Name)
		switch {
		case command.Hidden:
		case len(command.Subcommands) > 0:
			eachDocumented(name, command.Subcommands, visit)
		default:
			visit(name, command)
		}
	}
}

// purposeOf is a command's usage line as a sentence.
func purposeOf(command *cli.Command) string {
	return strings.ToUpper(command.Usage[:1]) + command.Usage[1:] + "."
}
