package past

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/unpack"
)

// Rebuild gathers the whole cluster at a revision for a snapshot, or fails with [ErrGap] or an [*UnprovedError]. Users and roles come
// from settings. If that is nil, they come from live etcd, or else from the archive or the newest database that was used.
func (p *Past) Rebuild(ctx context.Context, revision int64, settings *etcdstore.File) (*etcdstore.Rebuilt, error) {
	view, err := p.View(ctx, revision)
	if err != nil {
		return nil, err
	}
	if doubt := DoubtAbout(view); doubt != nil {
		return nil, doubt
	}
	return p.rebuild(ctx, view, settings)
}

func (p *Past) rebuild(ctx context.Context, view etcdstore.View, settings *etcdstore.File) (*etcdstore.Rebuilt, error) {
	ttls, err := locked(p, func() (_ map[int64]int64, err error) {
		if settings == nil {
			if settings, err = p.liveDatabase(ctx); err != nil {
				return nil, fmt.Errorf("reading etcd's users and leases from a temporary snapshot: %w", err)
			}
		}
		ttls, files := map[int64]int64{}, []*etcdstore.File{settings}
		for _, s := range p.stretches {
			maps.Copy(ttls, s.granted)
		}
		base, recorded, err := p.recordedSettings(ctx, view.Revision())
		if err != nil {
			return nil, err
		}
		maps.Copy(ttls, recorded)
		files = append(files, base)
		for _, d := range slices.Backward(p.databases) {
			if d.used && !d.leftOut {
				files = append(files, d.file)
			}
		}
		files = slices.DeleteFunc(files, func(f *etcdstore.File) bool { return f == nil })
		for _, file := range files {
			leases, err := file.Leases()
			if err != nil {
				return nil, err
			}
			maps.Copy(ttls, leases)
			settings = cmp.Or(settings, file)
		}
		return ttls, nil
	})
	if err != nil {
		return nil, err
	}
	// A lease that is in no database or WAL must have expired before the next database was saved, so it had little time left.
	const shortTTL = 60
	return etcdstore.Rebuild(ctx, view, settings, func(lease int64) int64 { return cmp.Or(ttls[lease], shortTTL) })
}

// recordedSettings are those of an archive that was used, as near to a revision as it reaches. Without one, both are nil.
func (p *Past) recordedSettings(ctx context.Context, revision int64) (*etcdstore.File, map[int64]int64, error) {
	var nearest *recording
	var at int64
	for _, r := range p.recordings {
		if own := nearestViewable(r.Reel(), revision); r.used && at < own && own <= revision {
			nearest, at = r, own
		}
	}
	if nearest == nil {
		return nil, nil, nil
	}
	return nearest.Settings(ctx, at)
}

// liveDatabase is the database of a head that is live etcd, taking a temporary snapshot unless the head already is one.
// It gives nil for any other head.
func (p *Past) liveDatabase(ctx context.Context) (*etcdstore.File, error) {
	switch head := p.options.Head.(type) {
	case interface{ CopiedDatabase() *etcdstore.File }:
		return head.CopiedDatabase(), nil
	case unpack.Snapshotter:
		file, closer, err := unpack.TemporarySnapshot(ctx, head, p.options.Unpack.Limit)
		if err == nil {
			p.closers = append(p.closers, closer)
		}
		return file, err
	}
	return nil, nil
}
