package exit

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/etcdrescue/etcdrescue/backup"
	"github.com/etcdrescue/etcdrescue/backup/audit"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/remote"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/room"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/recover/plan"
)

// hintError adds the next step to an error.
type hintError struct {
	error
	hint string
	// command follows the hint, and is ready to paste.
	command string
}

func (e *hintError) Unwrap() error { return e.error }

// WithHint adds the next step to an error.
func WithHint(err error, format string, args ...any) error {
	return &hintError{error: err, hint: fmt.Sprintf(format, args...)}
}

// WithCommand is WithHint for a hint that ends in a command.
func WithCommand(err error, lead, command string) error { return &hintError{err, lead, command} }

// These hints are given in more than one place.
const (
	GiveSourceHint   = "give --endpoints URL for live etcd, --context NAME to go through a kubeconfig, or --snapshot FILE"
	ReachFurtherHint = "--from reaches further back: give an archive, or a member's data folder, whose WAL holds hours of writes, and a folder of backups"
	onTheNodeHint    = "run etcdrescue on a control-plane node itself"
	salvageHint      = "use another copy, or recover what is intact with `etcdrescue snapshot salvage FILE NEW`; given a member's data folder, that reads its WAL too"
)

// hintScope says where a row of [hintTable] applies.
type hintScope int

const (
	anyCommand hintScope = iota
	// afterChange is for a hint that holds only when a change has failed. A permission error, for example,
	// is then about the state folder; in another command it may be about any file.
	afterChange
)

// hintTable gives the next step for the errors that the libraries return. The first row that matches wins.
var hintTable = []struct {
	scope   hintScope
	matches func(error) bool
	hint    string
}{
	// Finding and opening the source.
	{anyCommand, wraps(registry.ErrSeveralClusters), "choose one with --prefix"},
	{anyCommand, wraps(etcdstore.ErrCompacted), "etcd keeps only the last few minutes of history; for anything older, give --from a member's data folder or a snapshot"},
	{anyCommand, wraps(discover.ErrNotFound), GiveSourceHint},
	{anyCommand, wraps(discover.ErrAmbiguous), "name the one you mean with --endpoints, --cacert, --cert and --key"},
	{anyCommand, wraps(source.ErrDiscovery, fs.ErrPermission), "run as root, or " + GiveSourceHint},
	{anyCommand, wraps(source.ErrDiscovery), GiveSourceHint},
	{anyCommand, wraps(source.ErrTemporarySnapshot), "set TMPDIR to a folder with room for etcd's database, or read a saved snapshot with --snapshot"},
	{anyCommand, wraps(past.ErrBeforeRecord), ReachFurtherHint},
	{anyCommand, wraps(etcdstore.ErrTwoClusters), "give the endpoints of one cluster; `etcdrescue diff URL URL` compares the two"},
	{anyCommand, wraps(etcdstore.ErrInUse), "read that member with --endpoints, or take a copy with `etcdrescue snapshot save`"},
	{anyCommand, wraps(etcdstore.ErrDamaged), salvageHint},
	{anyCommand, wraps(etcdstore.ErrTruncated), salvageHint},
	{anyCommand, wraps(etcdstore.ErrChecksum), salvageHint},
	{anyCommand, wraps(etcdstore.ErrOverwritten), "discard anything that was printed, wait until nothing writes to the file, and run this again"},
	{anyCommand, wraps(etcdstore.ErrVanished), "wait until nothing writes to the file, or copy it to a sound disk, and run this again"},
	{anyCommand, wraps(etcdstore.ErrRedacted), "use the snapshot that it was made from"},
	{anyCommand, wraps(kine.ErrDamaged), "use another copy, or recover what is intact with `etcdrescue snapshot salvage FILE NEW`"},
	{anyCommand, wraps(etcdstore.ErrLoginNeeded), "give --user, or a client certificate whose common name is a user"},
	{anyCommand, wraps(etcdstore.ErrKine), "on a server node, leave out --endpoints, so that both kine's socket and its SQLite file are found; every look command also reads that file with --snapshot"},
	{anyCommand, isA[*etcdstore.KeptHistoryError], "run free-space again once kine has restarted with those settings; a --compact-interval or --compact-timeout flag wins over them"},
	{anyCommand, isA[*etcdstore.DialError], "`etcdrescue status` looks for the cause in etcd's ports, certificates and data folder"},

	// Through a kubeconfig.
	{anyCommand, wraps(remote.ErrKubeconfig), "`kubectl config get-contexts` lists what --context takes"},
	{anyCommand, wraps(remote.ErrNoAPIServer), "without it, " + onTheNodeHint},
	{anyCommand, wraps(remote.ErrNoControlPlane), "use the provider's backups; if etcd does run on one of the Nodes, name that with --node"},
	{anyCommand, wraps(remote.ErrForbidden), "use an administrator's context; docs/kubeconfig.md has the least RBAC that suffices"},
	{anyCommand, wraps(remote.ErrRefused), "give --helper-namespace one in which pods may have the host's network and folders, or " + onTheNodeHint},
	{anyCommand, wraps(remote.ErrImage), "give --helper-image any image with busybox that the node has, or can pull"},
	{anyCommand, wraps(remote.ErrNotReady), "choose another with --node, or " + onTheNodeHint},
	{anyCommand, wraps(remote.ErrElsewhere), "run etcdrescue on one of those, which also has the WAL, or give --endpoints, --cacert, --cert and --key"},
	{anyCommand, wraps(remote.ErrKine), onTheNodeHint + "; `kubectl debug node` with this tool's image needs no SSH"},

	// Buckets and archives.
	{anyCommand, wraps(place.ErrNoCredentials), "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; --s3-instance-role uses the machine's role"},
	{anyCommand, wraps(place.ErrBadCredentials), "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and that AWS_ENDPOINT_URL is their server"},
	{anyCommand, wraps(place.ErrDenied), "reading takes s3:ListBucket and s3:GetObject, recording s3:PutObject, and pruning s3:DeleteObject"},
	{anyCommand, wraps(place.ErrNoBucket), "check its name, and that AWS_ENDPOINT_URL is its server; a bucket is never created"},
	{anyCommand, wraps(place.ErrWrongRegion), "set AWS_REGION to the bucket's"},
	{anyCommand, wraps(place.ErrArchived), "restore it first, as with `aws s3api restore-object`, which may take hours"},
	{anyCommand, wraps(past.ErrSeveralHistories), "`etcdrescue snapshot list PLACE` shows each one's cluster, revisions and time"},

	// Unpacking a backup.
	{anyCommand, wraps(unpack.ErrTooLarge), "if it really is that large, raise --unpack-limit"},
	{anyCommand, wraps(unpack.ErrWindow), "if the memory can be spared, pipe it through `zstd -dc --long=31` and give - as the file"},
	{anyCommand, wraps(unpack.ErrNoRoom), "set TMPDIR to a folder on a disk with more room"},
	{anyCommand, wraps(unpack.ErrIdentity), "give its private key with --identity FILE, or pipe it through `age --decrypt` and give - as the file"},
	{anyCommand, wraps(unpack.ErrSeveral), "give the one you mean by itself"},
	{anyCommand, wraps(unpack.ErrDelta), "give its folder, with the Full-* snapshot before it, as --from"},
	{anyCommand, wraps(unpack.ErrDqlite), "use kubectl, or MicroK8s's own `microk8s dbctl` and dqlite shell"},

	// Encryption at rest.
	{anyCommand, wraps(registry.ErrNoCipher), "give the API server's file with --encryption-config"},
	{anyCommand, wraps(atrest.ErrNotInUse), "also give the file that the API server runs with now: --encryption-config repeats"},

	// Changing etcd. The hints that depend on how far a change got are in hintAfterChange.
	{afterChange, wraps(plan.ErrAltered), "get the file that was approved, or make a new plan with --plan-out"},
	{afterChange, wraps(etcdstore.ErrRejected), "fix what etcd complains of, such as its --max-request-bytes or this user's role, and run the same command again"},
	{afterChange, wraps(plan.ErrNotFound), "`etcdrescue history TARGET` shows whether it has just gone, and `etcdrescue undelete TARGET` brings it back"},
	{afterChange, wraps(plan.ErrNoCopy), "give --from a backup of any age that still has it"},
	{afterChange, wraps(plan.ErrStale), "run the same command again to see the new plan"},
	{afterChange, wraps(backup.ErrNoRoom), "give --state-dir on another disk, or --no-snapshot: the backup of the keys is still made"},
	{afterChange, wraps(room.ErrReserve), "give --state-dir on another disk; `etcdrescue snapshot list` shows what takes room in this one"},
	{afterChange, wraps(backup.ErrDamaged), "`etcdrescue audit verify` lists the damage; `etcdrescue restore --from` can use the operation's snapshot"},
	{afterChange, wraps(backup.ErrBusy), "wait for it to end, and run this again"},
	{afterChange, wraps(audit.ErrNoOperation), "`etcdrescue audit list` shows the operations in the state folder; --state-dir names another"},
	{afterChange, wraps(fs.ErrPermission), "run as root, or give a --state-dir that you can write"},
}

// wraps matches an error that wraps all of the targets.
func wraps(targets ...error) func(error) bool {
	return func(err error) bool {
		return !slices.ContainsFunc(targets, func(target error) bool { return !errors.Is(err, target) })
	}
}

func isA[E error](err error) bool {
	var target E
	return errors.As(err, &target)
}

// hintFor gives the next step after an error in any command, or "". A hint that the error carries wins over the table.
func hintFor(err error) string {
	if hinted, ok := errors.AsType[*hintError](err); ok {
		return hinted.hint
	}
	// This hint names the file, so it cannot be a row.
	if notLive, ok := errors.AsType[*source.NotLiveError](err); ok {
		return fmt.Sprintf("the look commands read %s as it is; a change needs the server running", notLive.File)
	}
	return lookUpHint(anyCommand, err)
}

func lookUpHint(scope hintScope, err error) string {
	for _, row := range hintTable {
		if row.scope == scope && row.matches(err) {
			return row.hint
		}
	}
	return ""
}
