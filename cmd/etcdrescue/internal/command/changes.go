package command

import (
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// changesOptions select changes of the past. They mean the same to timeline, undelete and revert.
type changesOptions struct {
	window    windowOptions
	namespace string
	filter    plan.Filter
	authors   authorOptions
	// subjects are words for types and objects.
	subjects []string
}

// flags adds them to a command's own, which include the one for namespace.
func (o *changesOptions) flags(own ...cli.Flag) []cli.Flag {
	labels := selectorFlag(&o.filter.Labels)
	labels.Action = notEmpty("selector", "-l")
	fields := fieldSelectorFlag(&o.filter.Fields)
	fields.Action = notEmpty("selector", "--field-selector")
	return o.window.flags(append(own, labels, fields, o.authors.flag(),
		&cli.StringSliceFlag{Name: "by", Usage: "only the changes of `WHO`: a user from --audit-log, or a field manager; repeat it for each", Action: into(&o.filter.By)},
		&cli.StringSliceFlag{Name: "exclude", Usage: "leave out `TARGET`, or a TYPE; repeat it for each", Action: into(&o.filter.Exclude)})...)
}

func (o *changesOptions) complete(args arguments) error {
	o.subjects = splitSubjects(args.words)
	o.filter.Exclude = splitSubjects(o.filter.Exclude)
	if slices.Contains(o.filter.By, "") || slices.Contains(o.filter.Exclude, "") {
		return exit.Usagef("the name after --by or --exclude is empty")
	}
	for _, typed := range o.authors.auditLogs {
		path, err := place.Abs(typed)
		if err != nil {
			return err
		}
		o.filter.AuditLogs = append(o.filter.AuditLogs, path)
	}
	return o.window.complete(time.Now())
}

func splitSubjects(words []string) (subjects []string) {
	for _, word := range words {
		// A key may hold a comma.
		if strings.HasPrefix(word, "/") {
			subjects = append(subjects, word)
		} else {
			subjects = append(subjects, splitAtCommas([]string{word})...)
		}
	}
	return subjects
}

// fill puts the selection in a request.
func (o *changesOptions) fill(spec *plan.Spec) {
	spec.Subjects = o.subjects
	spec.Since = o.window.since
	spec.Until = o.window.until
	spec.Namespace = o.namespace
	spec.Filter = o.filter
}
