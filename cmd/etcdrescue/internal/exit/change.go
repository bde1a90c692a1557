package exit

import (
	"errors"
	"fmt"

	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// NothingChanged adds to an error that etcd is as it was.
func NothingChanged(err error) error { return fmt.Errorf("%w\nnothing was changed", err) }

// AfterChange turns how a change ended into its exit code, and says how far it got. saved is set if it carried out a saved plan.
func AfterChange(result recover.Result, err error, saved bool) error {
	if err == nil {
		return nil
	}
	if result.Status == audit.Incomplete {
		return With(Incomplete, err)
	}
	if hint := hintAfterChange(result, err, saved); hint != "" && hintFor(err) == "" {
		err = WithHint(err, "%s", hint)
	}
	switch {
	case result.Status == audit.Partial:
		return With(Partial, fmt.Errorf("%w\nthe operation is partly applied", err))
	case result.Status == audit.Unknown:
		return With(Partial, fmt.Errorf("%w\nwhether the last write was applied is unknown", err))
	case result.Status == audit.Interrupted:
		return With(Interrupted, errors.New("interrupted; nothing was changed"))
	case result.Status == audit.Refused:
		return With(Refused, NothingChanged(err))
	case errors.Is(err, registry.ErrBadTarget):
		return With(Usage, NothingChanged(err))
	}
	return With(Failed, NothingChanged(err))
}

// hintAfterChange gives the next step after a change that failed with an error for which [hintFor] has none.
func hintAfterChange(result recover.Result, err error, saved bool) string {
	switch {
	case errors.Is(err, plan.ErrAltered), errors.Is(err, etcdstore.ErrRejected):
		// Trying again cannot help until the cause is mended, so the table's hint is the right one whatever the result.
	case saved && (errors.Is(err, plan.ErrStale) || len(result.Objections) > 0):
		return "make a new plan with --plan-out, and have that approved"
	case result.Status == audit.Partial || result.Status == audit.Unknown:
		if !result.Undoable {
			return "run the same command again to finish it"
		}
		return "run the same command again to finish it, or take it back with the undo command above"
	}
	return lookUpHint(afterChange, err)
}
