package cmdline

import (
	"embed"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
)

//go:embed completion.bash completion.fish completion.zsh
var completionScripts embed.FS

// CompletionScript makes a shell call the program to complete a word. It fails for a shell that has none.
func CompletionScript(shellName string) ([]byte, error) {
	return completionScripts.ReadFile("completion." + shellName)
}

// Choices are the words that only the commands themselves know. A command is given by its full name.
type Choices struct {
	FlagValues     func(command, flag string) []string
	FirstArguments func(command string) []string
}

// Complete lists what the word being typed could become. With no candidates, the shell offers files.
func Complete(app *cli.App, known Choices, before []string, typed string) []string {
	lead, valueOf := "", ""
	if name, _, hasValue := strings.Cut(typed, "="); hasValue && terminal.LooksLikeFlag(typed) {
		lead, valueOf = name+"=", name
	} else if last := len(before) - 1; last >= 0 && terminal.LooksLikeFlag(before[last]) {
		if f, flag := parseFlag(before[last], everyFlag(app)); flag != nil && takesValue(flag) && !f.hasValue {
			before, valueOf = before[:last], before[last]
		}
	}
	_, words, err := splitArgs(before, everyFlag(app))
	if err != nil {
		return nil
	}
	var topics []string
	if len(words) > 0 && words[0] == "help" {
		words = words[1:]
		for _, topic := range guideOf(app).Topics {
			topics = append(topics, topic.Name)
		}
	}
	path, command, args, err := findCommand(app, words)
	if err != nil {
		return nil
	}
	if command == nil {
		command = &cli.Command{Subcommands: app.Commands}
	}
	flags := slices.Concat(command.Flags, app.Flags, []cli.Flag{cli.HelpFlag})
	var choices []string
	switch {
	case valueOf != "":
		if _, flag := parseFlag(valueOf, flags); flag != nil {
			choices = known.FlagValues(strings.Join(path, " "), flag.Names()[0])
		}
	case strings.HasPrefix(typed, "-"):
		for _, flag := range flags {
			choices = append(choices, "--"+flag.Names()[0])
		}
	case len(words) == 0:
		choices = append(commandNames(command.Subcommands), topics...)
	case len(command.Subcommands) > 0:
		choices = commandNames(command.Subcommands)
	case len(args) == 0:
		choices = known.FirstArguments(strings.Join(path, " "))
	}
	var candidates []string
	for _, choice := range choices {
		if strings.HasPrefix(lead+choice, typed) {
			candidates = append(candidates, lead+choice)
		}
	}
	slices.Sort(candidates)
	return slices.Compact(candidates)
}
