package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func editCommand() *cli.Command {
	return &cli.Command{
		Name: "edit", Category: groupChange, Usage: "change one object in place, in $EDITOR or with a patch", ArgsUsage: "TARGET",
		Description: "The object is edited in its stored version, and keeps its encoding. Nothing validates it as the API\n" +
			"server would. The editor is $KUBE_EDITOR, $EDITOR or vi.\n\nExamples:\n" +
			"  etcdrescue edit cm/settings -n shop --reason 'the webhook blocks every update'\n" +
			`  etcdrescue edit pv/data --patch '{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}' --dry-run`,
		Flags: guardedFlags(namespaceFlag(),
			&cli.StringFlag{Name: "patch", Aliases: []string{"p"}, Usage: "apply `PATCH`, in JSON or YAML: an object is a merge patch, and a list a JSON patch"}),
		Action: changeAction(runEdit),
	}
}

func runEdit(s *session) error {
	target, err := s.oneTarget()
	if err != nil {
		return err
	}
	r, err := s.rescuer()
	if err != nil {
		return err
	}
	if approval := s.approval(); approval != nil {
		edit, err := approval.Plan.Edit.Open(s.ctx, r.Store, target.Key)
		if err != nil {
			return err
		}
		return s.conclude(r.Apply(s.ctx, edit))
	}
	edit, err := plan.StartEdit(s.ctx, r.Store, target)
	switch {
	case plan.Uneditable(err):
		// Apply refuses for the same reason, and records the refusal in the audit log.
		return s.conclude(r.Apply(s.ctx, edit))
	case err != nil:
		return err
	case !s.IsSet("patch"):
		return s.editByHand(r, edit)
	}
	if err := edit.Patch([]byte(s.String("patch"))); err != nil {
		return usagef("--patch: %w", err)
	}
	return s.conclude(r.Apply(s.ctx, edit))
}

// editByHand keeps the edited file if the change is not made, as kubectl does.
func (s *session) editByHand(r recover.Rescuer, edit plan.Edit) error {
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
		err = s.runEditor(file.Name())
	}
	edited, readErr := os.ReadFile(file.Name())
	if err = cmp.Or(err, readErr); err == nil {
		err = edit.SetYAML(edited)
	}
	if err == nil {
		err = s.conclude(r.Apply(s.ctx, edit))
	}
	if err != nil && readErr == nil && !bytes.Equal(edited, text) {
		s.sayf("Your edit is kept in %s", file.Name())
	} else {
		_ = os.Remove(file.Name())
	}
	return err
}

func (s *session) runEditor(path string) error {
	editor := cmp.Or(os.Getenv("KUBE_EDITOR"), os.Getenv("EDITOR"))
	if editor == "" && !isTerminal(os.Stdin) {
		return usagef("there is no terminal for an editor: give --patch")
	}
	s.idle()
	// As in git, the variable may hold arguments.
	command := exec.Command("/bin/sh", "-c", cmp.Or(editor, "vi")+` "$1"`, "sh", path)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stderr, os.Stderr
	if err := command.Run(); err != nil {
		return fmt.Errorf("the editor failed: %w", err)
	}
	return nil
}
