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
	if spec.Kind == plan.KindRestore && errors.Is(err, past.ErrGap) {
		return exit.WithHint(err, "restore needs the whole cluster as it was; `etcdrescue undelete` makes do with what is on record")
	}
	return err
}

func explainNotDeleted(missing *timeline.NotDeletedError, spec plan.Spec) error {
	err := error(missing)
	if !spec.Since.IsZero() || !spec.Until.IsZero() {
		err = fmt.Errorf("%w in that window", err)
	}
	for _, gap := range missing.Gaps {
		err = fmt.Errorf("%w\n%s", err, view.DescribeGap(gap))
	}
	switch {
	case missing.Exists:
		return exit.WithHint(err, "`etcdrescue history` shows its changes, and `restore --at TIME --overwrite` takes one back")
	case len(missing.Gaps) == 0:
		return exit.WithHint(err, "check its name and namespace with `etcdrescue timeline --deleted`")
	}
	return exit.WithHint(err, "check its name with `etcdrescue timeline --deleted`; %s", exit.ReachFurtherHint)
}
