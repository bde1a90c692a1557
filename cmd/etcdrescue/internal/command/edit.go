package command

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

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
			"server would. The editor is $KUBE_EDITOR, $EDITOR or vi. Only the editor gets a Secret's values: without\n" +
			"--show-secrets, they are hidden in the diff and in a saved plan.\n\nExamples:\n" +
			"  etcdrescue edit cm/settings -n shop --reason 'the webhook blocks every update'\n" +
			`  etcdrescue edit pv/data --patch '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}' --dry-run`,
		Flags: o.change.guardedFlags(targetNamespaceFlag(&o.namespace), showSecretsFlag(&o.change.rescuer.ShowSecrets), &cli.StringFlag{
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
		return editByHand(env, edit, r.ShowSecrets || !edit.OfSecret(), apply)
	}
	if err := edit.Patch([]byte(*o.patch)); err != nil {
		return exit.Usagef("--patch: %w", err)
	}
	return apply(edit)
}

// editByHand keeps the edited text if the change is not made, as kubectl does, unless mayKeep forbids that.
func editByHand(env *environment, edit plan.Edit, mayKeep bool, apply func(plan.Edit) error) error {
	text, err := edit.YAML()
	if err != nil {
		return err
	}
	edited, err := editText(env, text)
	if err == nil {
		err = edit.SetYAML(edited)
	}
	if err == nil {
		err = apply(edit)
	}
	switch {
	case err == nil || edited == nil || bytes.Equal(edited, text):
	case mayKeep:
		keepEdit(env.out, edited)
	default:
		env.out.Sayf("Your edit is not kept, as it holds a Secret's values; with --show-secrets it would be.")
	}
	return err
}

// editText gives what the editor left, even if that failed. The editor needs a name, and may put files of its own beside it.
func editText(env *environment, text []byte) (edited []byte, err error) {
	folder, err := newGuardedFolder(env.out, "edit")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, folder.Close()) }()
	path := filepath.Join(folder.Path, "object.yaml")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		return nil, err
	}
	env.out.Idle()
	err = runEditor(path)
	edited, readErr := os.ReadFile(path)
	return edited, cmp.Or(err, readErr)
}

func keepEdit(out *terminal.Terminal, edited []byte) {
	file, err := os.CreateTemp("", "etcdrescue-edit-*.yaml")
	if err == nil {
		_, err = file.Write(edited)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		out.Warn(fmt.Sprintf("your edit could not be kept: %v", err))
		return
	}
	out.Sayf("Your edit is kept in %s", file.Name())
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
