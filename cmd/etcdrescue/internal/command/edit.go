package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/cmdline"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/terminal"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

type editOptions struct {
	change    changeOptions
	namespace string
	target    registry.Target
	patch     *string
}

func editCommand(g *globalOptions) *cli.Command {
	o := &editOptions{}
	return &cli.Command{
		Name: "edit", Category: cmdline.GroupChange, Usage: "change one object in place, in $EDITOR or with a patch", ArgsUsage: "TARGET",
		Description: "The object is edited in its stored version, and keeps its encoding. Nothing validates it as the API\n" +
			"server would. The editor is $KUBE_EDITOR, $EDITOR or vi.\n\nExamples:\n" +
			"  etcdrescue edit cm/settings -n shop --reason 'the webhook blocks every update'\n" +
			`  etcdrescue edit pv/data --patch '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}' --dry-run`,
		Flags: o.change.guardedFlags(targetNamespaceFlag(&o.namespace), &cli.StringFlag{
			Name: "patch", Aliases: []string{"p"}, Action: ifGiven(&o.patch),
			Usage: "apply `PATCH`, in JSON or YAML: an object is a merge patch, and a list a JSON patch",
		}),
		Action: g.changeAction(o),
	}
}

func (o *editOptions) Complete(args arguments) (err error) {
	o.change.complete(args)
	o.target, err = oneTarget(args, o.namespace)
	return err
}

func (o *editOptions) Run(ctx context.Context, env *environment) error {
	r, err := o.change.open(ctx, env, source.Config{})
	if err != nil {
		return err
	}
	apply := func(edit plan.Edit) error {
		result, err := r.Apply(ctx, edit)
		return o.change.conclude(env, result, err)
	}
	edit, err := plan.StartEdit(ctx, r.Store, o.target)
	switch {
	case plan.Uneditable(err):
		// Apply refuses for the same reason, and records the refusal in the audit log.
		return apply(edit)
	case err != nil:
		return err
	case o.patch == nil:
		return editByHand(env.out, edit, apply)
	}
	if err := edit.Patch([]byte(*o.patch)); err != nil {
		return exit.Usagef("--patch: %w", err)
	}
	return apply(edit)
}

// editByHand keeps the edited file if the change is not made, as kubectl does.
func editByHand(out *terminal.Terminal, edit plan.Edit, apply func(plan.Edit) error) error {
	text, err := edit.YAML()
	if err != nil {
		return err
	}
	file, err := os.CreateTemp("", "etcdrescue-edit-*.yaml")
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err = errors.Join(err, file.Close()); err == nil {
		out.Idle()
		err = runEditor(file.Name())
	}
	edited, readErr := os.ReadFile(file.Name())
	if err = cmp.Or(err, readErr); err == nil {
		err = edit.SetYAML(edited)
	}
	if err == nil {
		err = apply(edit)
	}
	if err != nil && readErr == nil && !bytes.Equal(edited, text) {
		out.Sayf("Your edit is kept in %s", file.Name())
	} else {
		_ = os.Remove(file.Name())
	}
	return err
}

func runEditor(path string) error {
	editor := cmp.Or(os.Getenv("KUBE_EDITOR"), os.Getenv("EDITOR"))
	if editor == "" && !terminal.IsTerminal(os.Stdin) {
		return exit.Usagef("there is no terminal for an editor: give --patch")
	}
	// As in git, the variable may hold arguments.
	process := exec.Command("/bin/sh", "-c", cmp.Or(editor, "vi")+` "$1"`, "sh", path)
	process.Stdin, process.Stdout, process.Stderr = os.Stdin, os.Stderr, os.Stderr
	if err := process.Run(); err != nil {
		return fmt.Errorf("the editor failed: %w", err)
	}
	return nil
}
