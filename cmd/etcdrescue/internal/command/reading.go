package command

import (
	"context"

	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/exit"
	"github.com/etcdrescue/etcdrescue/cmd/etcdrescue/internal/view"
	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/source"
	"github.com/etcdrescue/etcdrescue/internal/recover/kubeapi/served"
)

// reading is an open source, with a reader at the revision that the flags ask for.
type reading struct {
	*served.Reader
	source *source.Source
	// asked is the revision of --revision or --at, or 0 for the newest.
	asked int64
}

func openReader(ctx context.Context, env *environment, when *momentOptions, config source.Config) (r reading, err error) {
	if r.source, r.asked, err = when.open(ctx, env, config); err != nil {
		return r, err
	}
	if config.WillVerify {
		env.out.Busy("checking the checksum")
		if err := r.source.Verify(ctx); err != nil {
			return r, exit.WithHint(err, "use another copy; `etcdrescue snapshot salvage` keeps what is intact")
		}
	}
	store, err := r.source.NearestStore(ctx, r.asked)
	if err != nil {
		return r, err
	}
	env.out.Busy("finding the resources")
	r.Reader, err = registry.StartOver(ctx, store, r.asked, func(store *registry.Store) (*served.Reader, error) { return served.NewReader(ctx, store) })
	return r, err
}

// follow gives a view that survives compaction, for a command that prints as it reads and so cannot start again.
// The API server compacts etcd every five minutes, which can remove the revision that is being read. The view then goes on
// at the newest revision, and a warning says so when the command ends. If the user asked for a revision, the view stays at it.
func follow(env *environment, opened *source.Source, pinned etcdstore.View, asked int64) etcdstore.View {
	if !opened.Can().Live || asked != 0 {
		return pinned
	}
	follower := etcdstore.Follow(opened.Data, pinned)
	env.closeLater(closerFunc(func() error {
		view.WarnOfCompactions(env.out, follower)
		return nil
	}))
	return follower
}
