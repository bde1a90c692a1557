package main

import (
	"embed"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

//go:embed packaging/completion.*
var completionScripts embed.FS

// shellCommands are those for shell completion and the man page. The completion scripts and the package build call the hidden ones.
func shellCommands() []*cli.Command {
	return []*cli.Command{
		{
			Name: "completion", Usage: "print the script that makes a shell complete commands and flags", ArgsUsage: "bash|zsh|fish",
			Description: "The Debian package installs all three. Completing never reads etcd.\n\nExamples:\n" +
				"  etcdrescue completion bash > /etc/bash_completion.d/etcdrescue",
			Action: action(runCompletion),
		},
		{Name: "complete-words", Hidden: true, Action: action(runCompleteWords)},
		{Name: "man-page", Hidden: true, Action: action(runManPage)},
	}
}

func runCompletion(s *session) error {
	if err := s.wantArgs(1, 1); err != nil {
		return err
	}
	script, err := completionScripts.ReadFile("packaging/completion." + s.Args().First())
	if err != nil {
		return usagef("completion takes bash, zsh or fish, not %q", s.Args().First())
	}
	_, err = s.out.Write(script)
	return err
}

func runCompleteWords(s *session) error {
	if words := s.Args().Slice(); len(words) > 0 {
		for _, candidate := range completeWord(newApp(), words[:len(words)-1], words[len(words)-1]) {
			s.printf("%s", candidate)
		}
	}
	return nil
}

// completeWord lists what the word being typed could become. With no candidates, the shell offers files.
func completeWord(app *cli.App, before []string, typed string) []string {
	lead, valueOf := "", ""
	if name, _, hasValue := strings.Cut(typed, "="); hasValue && looksLikeFlag(typed) {
		lead, valueOf = name+"=", name
	} else if last := len(before) - 1; last >= 0 && looksLikeFlag(before[last]) {
		if f, flag := parseFlag(before[last], everyFlag(app)); flag != nil && takesValue(flag) && !f.hasValue {
			before, valueOf = before[:last], before[last]
		}
	}
	_, words, err := splitArgs(before, everyFlag(app))
	if err != nil {
		return nil
	}
	if len(words) > 0 && words[0] == "help" {
		words = words[1:]
	}
	path, command, args, err := findCommand(app.Commands, words)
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
			choices = flagValues(command, flag.Names()[0])
		}
	case strings.HasPrefix(typed, "-"):
		for _, flag := range flags {
			choices = append(choices, "--"+flag.Names()[0])
		}
	case len(command.Subcommands) > 0:
		choices = commandNames(command.Subcommands)
	case len(args) == 0:
		choices = firstArguments(strings.Join(path, " "))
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

func flagValues(command *cli.Command, flag string) []string {
	switch flag {
	case "accept":
		return namesOf(plan.Guards(), func(guard plan.Guard) plan.Guard { return guard })
	case "check", "finding", "ignore":
		return namesOf(diagnose.Checks(), func(check diagnose.Check) diagnose.CheckName { return check.Name })
	case "cascade":
		return []string{"background", "orphan"}
	case "encoding":
		return []string{string(registry.Protobuf), string(registry.JSON), string(registry.CBOR)}
	case "output":
		switch command.Name {
		case "get":
			return []string{"json", "name", "raw", "wide", "yaml"}
		case "scan":
			return []string{"json", prometheusFormat, "table"}
		case "decode":
			return []string{"json", "yaml"}
		}
		return []string{"json", "table"}
	}
	return nil
}

// firstArguments lists what the first argument of a command, given by its full name, can be.
func firstArguments(command string) []string {
	switch command {
	case "completion":
		return []string{"bash", "zsh", "fish"}
	case "undo", "audit show":
		return []string{"last"}
	case "explain", "get", "describe", "timeline", "history", "export", "delete", "undelete", "restore", "remove-finalizer", "cancel-delete", "edit":
		return namesOf(registry.NewCatalog(registry.NewLayout()).Types(), func(t *registry.Type) string { return t.Resource.Plural() })
	}
	return nil
}

func namesOf[T any, Name ~string](items []T, name func(T) Name) []string {
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = string(name(item))
	}
	return names
}
