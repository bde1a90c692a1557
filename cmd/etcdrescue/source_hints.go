package main

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/atrest"
	"github.com/etcdrescue/etcdrescue/etcdstore/discover"
	"github.com/etcdrescue/etcdrescue/etcdstore/kine"
	"github.com/etcdrescue/etcdrescue/etcdstore/past"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

const (
	giveSourceHint    = "give --endpoints URL for live etcd, or --snapshot FILE"
	kineHint          = "every look command also reads kine's SQLite file, even while it is in use: --snapshot /var/lib/rancher/k3s/server/db/state.db"
	sqliteRecoverHint = "use another copy, or recover what is intact with `sqlite3 FILE .recover | sqlite3 NEW`"
)

// asUsageError gives the exit code of wrong usage to a source that the command line did not name well enough.
func asUsageError(err error) error {
	if stray, ok := errors.AsType[*source.StrayCredentialError](err); ok {
		variable := "ETCDCTL_" + strings.ToUpper(strings.ReplaceAll(stray.Setting, "-", "_"))
		return withHint(usagef("--%s or %s was given without --endpoints, and is never used with endpoints that were discovered", stray.Setting, variable),
			"add --endpoints URL, or leave it out to use this node's own settings")
	}
	if errors.Is(err, discover.ErrNotFound) || errors.Is(err, discover.ErrAmbiguous) {
		return usagef("%w", err)
	}
	return err
}

// fileHint is the next step after an error from a source.
func fileHint(err error) string {
	if notLive, ok := errors.AsType[*source.NotLiveError](err); ok {
		return fmt.Sprintf("the look commands read %s as it is; a change needs the server running", notLive.File)
	}
	switch {
	case errors.Is(err, discover.ErrNotFound):
		return giveSourceHint
	case errors.Is(err, discover.ErrAmbiguous):
		return "name the one you mean with --endpoints, --cacert, --cert and --key"
	case errors.Is(err, source.ErrDiscovery) && errors.Is(err, fs.ErrPermission):
		return "run as root, or " + giveSourceHint
	case errors.Is(err, source.ErrDiscovery):
		return giveSourceHint
	case errors.Is(err, source.ErrTemporarySnapshot):
		return "set TMPDIR to a folder with room for etcd's database, or read a saved snapshot with --snapshot"
	case errors.Is(err, past.ErrBeforeRecord):
		return reachFurtherHint
	case errors.Is(err, etcdstore.ErrTwoClusters):
		return "give the endpoints of one cluster; `etcdrescue diff URL URL` compares the two"
	case errors.Is(err, etcdstore.ErrInUse):
		return "read that member with --endpoints, or take a copy with `etcdrescue snapshot save`"
	case errors.Is(err, etcdstore.ErrDamaged), errors.Is(err, etcdstore.ErrTruncated), errors.Is(err, etcdstore.ErrChecksum):
		return "use another copy, or recover what is intact with `etcdrescue snapshot salvage FILE NEW`; given a member's data folder, that reads its WAL too"
	case errors.Is(err, etcdstore.ErrOverwritten):
		return "discard anything that was printed, wait until nothing writes to the file, and run this again"
	case errors.Is(err, etcdstore.ErrVanished):
		return "wait until nothing writes to the file, or copy it to a sound disk, and run this again"
	case errors.Is(err, kine.ErrDamaged):
		return sqliteRecoverHint
	case errors.Is(err, etcdstore.ErrLoginNeeded):
		return "give --user, or a client certificate whose common name is a user"
	case errors.Is(err, etcdstore.ErrKine):
		return kineHint
	case errors.Is(err, unpack.ErrTooLarge):
		return "if it really is that large, raise --unpack-limit"
	case errors.Is(err, unpack.ErrWindow):
		return "if the memory can be spared, pipe it through `zstd -dc --long=31` and give - as the file"
	case errors.Is(err, unpack.ErrNoRoom):
		return "set TMPDIR to a folder on a disk with more room"
	case errors.Is(err, unpack.ErrIdentity):
		return "give its private key with --identity FILE, or pipe it through `age --decrypt` and give - as the file"
	case errors.Is(err, unpack.ErrSeveral):
		return "give the one you mean by itself"
	case errors.Is(err, unpack.ErrDelta):
		return "give its folder, with the Full-* snapshot before it, as --from"
	case errors.Is(err, unpack.ErrDqlite):
		return "use kubectl, or MicroK8s's own `microk8s dbctl` and dqlite shell"
	case errors.Is(err, registry.ErrNoCipher):
		return "give the API server's file with --encryption-config"
	case errors.Is(err, atrest.ErrNotInUse):
		return "also give the file that the API server runs with now: --encryption-config repeats"
	}
	return ""
}
