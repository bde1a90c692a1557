package command

import (
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/recover/timeline"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// explainUnresolved adds the next step to an error from resolving a request.
func explainUnresolved(err error, spec plan.Spec, invocation view.Invocation) error {
	if errors.Is(err, recover.ErrRefused) {
		return exit.With(exit.Refused, exit.NothingChanged(err))
	}
	if late, ok := errors.AsType[*plan.TooLateError](err); ok {
		return exit.WithCommand(late, "", invocation.LookCommand(append(late.Instead(spec).Words(), "--dry-run")...))
	}
	if missing, ok := errors.AsType[*timeline.NotDeletedError](err); ok {
		return explainNotDeleted(missing, spec)
	}
	if missing, ok := errors.AsType[*timeline.NotUninstalledError](err); ok {
		return exit.WithHint(withCoverage(missing, missing.Gaps, spec),
			"check its name and namespace with `etcdrescue timeline --deleted`; if Secrets are encrypted, give --encryption-config; %s", exit.ReachFurtherHint)
	}
	if several, ok := errors.AsType[*timeline.AmbiguousError](err); ok {
		err = exit.Usagef("%w\n%s", several, view.DescribeChoices(several.Choices))
		return exit.WithHint(err, "add one of these flags, or --until TIME for the last deletion up to then; the first is the original")
	}
	if nobody, ok := errors.AsType[*timeline.NoSuchAuthorError](err); ok && len(spec.Filter.AuditLogs) == 0 {
		return exit.WithHint(nobody, "only --audit-log names users, and the authors of deletions; `etcdrescue timeline` shows what changed")
	} else if ok {
		return exit.WithHint(nobody, "check the name and the window with `etcdrescue timeline`, and give the audit log of every API server")
	}
	if errors.Is(err, timeline.ErrReinstalled) {
		return exit.WithHint(err, "uninstall the new release first, if it holds nothing that you need")
	}
	if errors.Is(err, timeline.ErrNoState) {
		return exit.WithHint(err, "`etcdrescue history` shows what is on record of it; %s", exit.ReachFurtherHint)
	}
	if spec.Kind == plan.KindRestore && errors.Is(err, past.ErrGap) {
		if instead, ok := undeleteInstead(spec); ok {
			const lead = "restore needs the whole cluster as it was; this makes do with any copy of the whole object:"
			return exit.WithCommand(err, lead, invocation.LookCommand(append(instead.Words(), "--overwrite", "--dry-run")...))
		}
		return exit.WithHint(err, "restore needs the whole cluster as it was; `etcdrescue undelete` makes do with what is on record")
	}
	return err
}

// undeleteInstead is the undelete of the same objects at the same moment as a restore, if there is one.
func undeleteInstead(restore plan.Spec) (plan.Spec, bool) {
	instead := plan.Spec{Kind: plan.KindUndelete, Targets: restore.Targets, From: restore.From, Revision: restore.Revision, At: restore.At}
	hasMoment := restore.Revision > 0 || !restore.At.IsZero()
	return instead, hasMoment && len(restore.Targets) > 0 && restore.ToNamespace == ""
}

// withCoverage adds to an error that says what is not on record where the search looked, and what it could not see.
func withCoverage(err error, gaps []timeline.Gap, spec plan.Spec) error {
	if !spec.Since.IsZero() || !spec.Until.IsZero() {
		err = fmt.Errorf("%w in that window", err)
	}
	for _, gap := range gaps {
		err = fmt.Errorf("%w\n%s", err, view.DescribeGap(gap))
	}
	return err
}

func explainNotDeleted(missing *timeline.NotDeletedError, spec plan.Spec) error {
	err := withCoverage(missing, missing.Gaps, spec)
	switch {
	case missing.Exists:
		return exit.WithHint(err, "`etcdrescue history` shows its changes; add --at TIME --overwrite to bring back the value that it had then")
	case len(missing.Gaps) == 0:
		return exit.WithHint(err, "check its name and namespace with `etcdrescue timeline --deleted`")
	}
	return exit.WithHint(err, "check its name with `etcdrescue timeline --deleted`; %s", exit.ReachFurtherHint)
}
