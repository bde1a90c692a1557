package exit

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

func TestHintsOfAnyCommand(t *testing.T) {
	for err, want := range map[error]string{
		fmt.Errorf("reading: %w", etcdstore.ErrTruncated):  salvageHint,
		WithHint(etcdstore.ErrTruncated, "its own"):        "its own",
		source.ErrDiscovery:                                GiveSourceHint,
		errors.Join(source.ErrDiscovery, fs.ErrPermission): "run as root, or " + GiveSourceHint,
		// Outside a change, these say nothing about the state folder or a deletion.
		fs.ErrPermission: "",
		plan.ErrNotFound: "",
	} {
		if got := hintFor(err); got != want {
			t.Errorf("%v: got %q, want %q", err, got, want)
		}
	}
}

func TestHintsAfterAChange(t *testing.T) {
	for _, c := range []struct {
		status audit.Status
		err    error
		want   string
	}{
		{audit.Refused, backup.ErrNoRoom, "--state-dir on another disk"},
		{audit.Refused, fs.ErrPermission, "--state-dir that you can write"},
		{audit.Refused, plan.ErrStale, "to see the new plan"},
		{audit.Partial, plan.ErrStale, "to finish it"},
		{audit.Partial, etcdstore.ErrRejected, "--max-request-bytes"},
	} {
		if got := hintAfterChange(recover.Result{Status: c.status}, c.err, false); !strings.Contains(got, c.want) {
			t.Errorf("%s with %v: got %q, want %q in it", c.status, c.err, got, c.want)
		}
	}
}
