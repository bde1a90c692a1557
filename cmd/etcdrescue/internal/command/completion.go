package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/diagnose"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type completionOptions struct{ script []byte }

func completionCommand(g *globalOptions) *cli.Command {
	return &cli.Command{
		Name: "completion", Usage: "print the script that makes a shell complete commands and flags", ArgsUsage: "bash|zsh|fish",
		Description: "The Debian package installs all three. Completing never reads etcd.\n\nExamples:\n" +
			"  etcdrescue completion bash > /etc/bash_completion.d/etcdrescue",
		Action: g.action(&completionOptions{}),
	}
}

func (o *completionOptions) Complete(args arguments) error {
	name, err := args.one()
	if err != nil {
		return err
	}
	if o.script, err = cmdline.CompletionScript(name); err != nil {
		return exit.Usagef("completion takes bash, zsh or fish, not %q", name)
	}
	return nil
}

func (o *completionOptions) Run(_ context.Context, env *environment) error {
	_, err := env.out.Write(o.script)
	return err
}

type completeWordsOptions struct {
	app   *cli.App
	words []string
}

// completeWordsCommand is what the completion scripts call.
func completeWordsCommand(g *globalOptions, app *cli.App) *cli.Command {
	return &cli.Command{Name: "complete-words", Hidden: true, Action: g.action(&completeWordsOptions{app: app})}
}

func (o *completeWordsOptions) Complete(args arguments) error {
	o.words = args.words
	return nil
}

func (o *completeWordsOptions) Run(_ context.Context, env *environment) error {
	last := len(o.words) - 1
	if last < 0 {
		return nil
	}
	known := cmdline.Choices{FlagValues: flagValues, FirstArguments: firstArguments}
	for _, candidate := range cmdline.Complete(o.app, known, o.words[:last], o.words[last]) {
		env.out.Printf("%s", candidate)
	}
	return nil
}

func flagValues(command, flag string) []string {
	switch flag {
	case "accept":
		if command == "snapshot salvage" {
			return []string{string(plan.OtherCluster)}
		}
		return namesOf(plan.Guards(), func(guard plan.Guard) plan.Guard { return guard })
	case "check", "finding", "ignore":
		return namesOf(diagnose.Checks(), func(check diagnose.Check) diagnose.CheckName { return check.Name })
	case "cascade":
		return []string{"background", "orphan"}
	case "encoding":
		return []string{string(registry.Protobuf), string(registry.JSON), string(registry.CBOR)}
	case "output":
		switch command {
		case "get":
			return []string{"json", "name", "raw", "wide", "yaml"}
		case "scan":
			return []string{"json", string(formatPrometheus), "table"}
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
	case "explain", "get", "describe", "timeline", "history", "export", "delete", "undelete", "revert", "restore", "remove-finalizer", "cancel-delete", "edit":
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
