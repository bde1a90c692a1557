package command

import (
	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type removeFinalizerOptions struct {
	requestOptions
	namespace  string
	finalizers []string
}

func removeFinalizerCommand(g *globalOptions) *cli.Command {
	o := &removeFinalizerOptions{}
	return &cli.Command{
		Name: "remove-finalizer", Category: cmdline.GroupChange, Usage: "remove one finalizer, and finish the deletion if it was the last", ArgsUsage: "TARGET...",
		Description: "If that finishes a deletion, the guards of delete apply.\n\nExamples:\n" +
			"  etcdrescue remove-finalizer svc/web -n shop --finalizer service.k8s.aws/resources --dry-run",
		Flags: o.change.guardedFlags(targetNamespaceFlag(&o.namespace),
			&cli.StringSliceFlag{Name: "finalizer", Usage: "the `NAME` of the finalizer to remove", Action: into(&o.finalizers)}),
		Action: g.changeAction(o),
	}
}

func (o *removeFinalizerOptions) Complete(args arguments) (err error) {
	o.begin(plan.KindRemoveFinalizer, args)
	if o.spec.Targets, err = registry.ParseTargets(args.words, o.namespace); err != nil {
		return err
	}
	if len(o.finalizers) != 1 || o.finalizers[0] == "" {
		return exit.WithHint(exit.Usagef("remove-finalizer needs --finalizer NAME, once"), "`etcdrescue explain TARGET` lists them, with what each cleans up")
	}
	o.spec.Finalizer = o.finalizers[0]
	return nil
}
