package past

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/place"
	"github.com/etcdrescue/etcdrescue/internal/etcdstore/walfile"
)

// Reach is how far back the past goes.
type Reach struct {
	// Since is from when the places follow on from each other up to now, and Oldest the first time of anything. Each is zero if nothing tells.
	Since  time.Time `json:"since,omitzero"`
	Oldest time.Time `json:"oldest,omitzero"`
	// Places start with the one that goes back least far.
	Places []Extent `json:"places"`
}

// Extent is the time that one place covers.
type Extent struct {
	Origin
	Since time.Time `json:"since,omitzero"`
	// Until is zero for a place that etcd itself keeps up.
	Until time.Time `json:"until,omitzero"`
	// Backups counts the files of a folder of them.
	Backups int `json:"backups,omitempty"`
}

// Reach says what is there, from names, dates and the start of each WAL. It opens no backup or archive, and so proves none of them.
// cluster is the UID of kube-system, or empty.
func (p *Past) Reach(ctx context.Context, cluster string) (Reach, error) {
	return locked(p, func() (reach Reach, _ error) {
		history, err := p.extentOfHistory(ctx)
		if err != nil {
			return reach, err
		}
		logs, err := p.extentsOfLogs(ctx)
		reach.Places = slices.Concat([]Extent{history}, logs, p.extentsOfRecordings(cluster), p.extentsOfBackups())
		slices.SortStableFunc(reach.Places[1:], func(a, b Extent) int { return b.Since.Compare(a.Since) })
		// A recorder is always a little behind.
		const lag = time.Minute
		unbroken := time.Now()
		for _, e := range reach.Places {
			if e.Since.IsZero() {
				continue
			}
			if reach.Oldest.IsZero() || e.Since.Before(reach.Oldest) {
				reach.Oldest = e.Since
			}
			joins := e.Until.IsZero() || e.Until.After(unbroken) || (reach.Since.IsZero() && time.Since(e.Until) < lag)
			if e.Kind != Backup && joins && e.Since.Before(unbroken) {
				reach.Since, unbroken = e.Since, e.Since
			}
		}
		return reach, err
	})
}

// extentOfHistory looks for the first heartbeat after the compaction in a few views, which spares etcd a watch.
func (p *Past) extentOfHistory(ctx context.Context) (Extent, error) {
	extent := Extent{Origin: Origin{Kind: History}}
	err := etcdstore.RetryCompacted(func() error {
		h, err := p.currentHead(ctx)
		for step := int64(4); err == nil && extent.Since.IsZero() && h.oldest+step/4 <= h.newest; step *= 4 {
			var view etcdstore.View
			if view, err = h.source.View(ctx, min(h.oldest+step, h.newest)); err == nil {
				err = p.sampleHeartbeats(ctx, view)
			}
			extent.Since = p.clock.momentOf(h.oldest + 1).Latest
		}
		return err
	})
	return extent, err
}

func (p *Past) extentsOfLogs(ctx context.Context) (extents []Extent, _ error) {
	status, err := p.head.source.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, l := range p.logs {
		keys := walfile.NewKeys()
		log, err := p.readStart(ctx, keys, l)
		if err != nil {
			p.note(Note{Path: l.path, Text: err.Error(), LeftOut: true})
			continue
		}
		p.closers = append(p.closers, log)
		// One that has not been written to for long is a copy.
		const idle = 10 * time.Minute
		if log.ClusterID == status.ClusterID && time.Since(l.written) < idle {
			extents = append(extents, Extent{Origin: Origin{Kind: WAL, Path: l.path}, Since: cmp.Or(p.firstHeartbeat(ctx, keys, log), l.firstFilled)})
		}
	}
	return extents, ctx.Err()
}

// readStart reads the first file of a WAL or, if that lies elsewhere, its start.
func (p *Past) readStart(ctx context.Context, keys *walfile.Keys, l *logFolder) (*walfile.Log, error) {
	const enough = 4 << 20
	first := l.files[0]
	if place.IsRemote(first.Path) {
		copied, err := p.options.Unpack.Access.Fetch(ctx, first.Path, enough, io.Discard)
		if err != nil {
			return nil, err
		}
		p.closers = append(p.closers, copied)
		first.Path = copied.Path
	}
	return walfile.Read(ctx, keys, []walfile.File{first})
}

// firstHeartbeat is zero if the log has none.
func (p *Past) firstHeartbeat(ctx context.Context, keys *walfile.Keys, log *walfile.Log) (first time.Time) {
	c := p.newComparison(ctx)
	for _, segment := range walfile.Join(log) {
		for i := range segment.Entries {
			if anyOp(&segment.Entries[i].Op, func(op *walfile.Op) bool {
				if key := keys.Name(op.Key); op.Kind == walfile.Put && isHeartbeat(key) {
					if renewed := c.leaseOf(etcdstore.KeyValue{Key: key, Value: op.Value}).RenewTime; renewed != nil {
						first = renewed.UTC()
					}
				}
				return !first.IsZero()
			}) {
				return first
			}
		}
	}
	return first
}

func (p *Past) extentsOfRecordings(cluster string) (extents []Extent) {
	for _, r := range p.recordings {
		reel := r.Reel()
		if cluster != "" && reel.Cluster != "" && reel.Cluster != cluster {
			continue
		}
		for _, viewable := range reel.Viewable() {
			extents = append(extents, Extent{Origin: r.origin(), Since: reel.TimeOf(viewable.After), Until: reel.TimeOf(viewable.Until)})
		}
	}
	return extents
}

// extentsOfBackups gives one for each path that was searched.
func (p *Past) extentsOfBackups() (extents []Extent) {
	for _, d := range p.databases {
		if d.member {
			continue
		}
		i := slices.IndexFunc(extents, func(e Extent) bool { return e.Path == d.foundIn })
		if i < 0 {
			i = len(extents)
			extents = append(extents, Extent{Origin: Origin{Kind: Backup, Path: d.foundIn}, Since: d.modified.UTC()})
		}
		extents[i].Until = d.modified.UTC()
		extents[i].Backups++
	}
	return extents
}
