package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
)

type manPageOptions struct {
	noArguments
	app *cli.App
}

// manPageCommand is what the package build calls.
func manPageCommand(g *globalOptions, app *cli.App) *cli.Command {
	return &cli.Command{Name: "man-page", Hidden: true, Action: g.action(&manPageOptions{app: app})}
}

func (o *manPageOptions) Run(_ context.Context, env *environment) error {
	cmdline.WriteManPage(env.out, o.app)
	return nil
}
