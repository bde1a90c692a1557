package command

import (
	"context"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// requestOptions are those of a command that turns its command line into a request, and has that carried out.
type requestOptions struct {
	change changeOptions
	spec   plan.Spec
}

func (o *requestOptions) Run(ctx context.Context, env *environment) error {
	return o.change.run(ctx, env, o.spec)
}

func (o *requestOptions) begin(kind plan.Kind, args arguments) {
	o.spec.Kind = kind
	o.change.complete(args)
}

func (o *requestOptions) dropOwnersFlag() cli.Flag {
	return &cli.BoolFlag{
		Name: "drop-owners", Usage: "bring back an object whose owners are all gone, without its references to them", Destination: &o.spec.DropOwners,
	}
}
