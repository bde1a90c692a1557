package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/scratch"
)

// runner is the options of one command.
type runner interface {
	// Complete takes the arguments, and refuses a command line that is wrong whatever the cluster holds.
	Complete(args arguments) error
	Run(ctx context.Context, env *environment) error
}

// arguments are the words of a command line that are neither flags nor the command's name.
type arguments struct {
	words []string
	// command and usage are for messages.
	command, usage string
}

// want checks their number against the command's usage line.
func (a arguments) want(least, most int) error {
	if n := len(a.words); n < least || n > most {
		return exit.WithHint(exit.Usagef("%s was given %s", a.command, amount.Count(n, "argument")), "usage: %s", a.usage)
	}
	return nil
}

// one gives the only argument.
func (a arguments) one() (string, error) {
	if err := a.want(1, 1); err != nil {
		return "", err
	}
	return a.words[0], nil
}

// optional gives the only argument, or "" if there is none.
func (a arguments) optional() (string, error) {
	if len(a.words) == 0 {
		return "", nil
	}
	return a.one()
}

// noArguments completes a command that takes none.
type noArguments struct{}

func (noArguments) Complete(args arguments) error { return args.want(0, 0) }

// action adapts a command to urfave/cli.
func (g *globalOptions) action(o runner) cli.ActionFunc {
	return g.actionThen(o, func(_ *environment, err error) error { return err })
}

// lookAction also fails if a file that was read was overwritten meanwhile. Each read checks its file too, but a value is printed some
// time after it was read. Other commands copy what they read, and must not report a failure once they have written.
func (g *globalOptions) lookAction(o runner) cli.ActionFunc {
	return g.actionThen(o, func(env *environment, err error) error { return cmp.Or(env.checkFilesUnchanged(), err) })
}

// changeAction adds "nothing was changed" to an error from before the operation began.
func (g *globalOptions) changeAction(o runner) cli.ActionFunc {
	return g.actionThen(o, func(_ *environment, err error) error {
		if err == nil || exit.Decided(err) {
			return err
		}
		return exit.NothingChanged(err)
	})
}

// actionThen lets verdict have the last word on the error, while all that the command opened is still open.
func (g *globalOptions) actionThen(o runner, verdict func(*environment, error) error) cli.ActionFunc {
	return func(c *cli.Context) error {
		env := &environment{global: g, out: terminal.New()}
		defer env.close()
		if err := scratch.Sweep(); err != nil {
			env.out.Warn(err.Error())
		}
		err := o.Complete(arguments{words: c.Args().Slice(), command: c.Command.Name, usage: c.Command.HelpName + " " + c.Command.ArgsUsage})
		if err == nil {
			err = env.chooseWayIn()
		}
		if err == nil {
			err = o.Run(c.Context, env)
		}
		env.out.Idle()
		if flushErr := env.out.Flush(); flushErr != nil && (err == nil || errors.Is(err, exit.ErrFound)) {
			err = fmt.Errorf("writing the output: %w", flushErr)
		}
		return verdict(env, err)
	}
}

// foundIf ends a command that has printed what it found.
func foundIf(found bool) error {
	if found {
		return exit.ErrFound
	}
	return nil
}
