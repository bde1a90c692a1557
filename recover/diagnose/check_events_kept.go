package diagnose

import (
	"fmt"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/internal/amount"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var eventsKept = Check{
	Name:             "events-kept",
	Subject:          "the prefix of Events, as a note",
	When:             "Events have not expired: they have no etcd lease and last happened over a day ago, or have one and last happened over 30 days ago.",
	Lookalike:        "An old Event that keeps happening.",
	NotesAllowDelete: true,
	run:              (*pass).checkEvents,
}

func (p *pass) failedToExpire(o *cluster.Object) bool {
	if o.Resource != registry.Events || o.Fault != nil || o.LastHappened().Unix() <= 0 {
		return false
	}
	const day = 24 * time.Hour
	age := p.Clock.Now.Sub(o.LastHappened())
	return age > 30*day || (age > day && o.Lease == 0)
}

func (p *pass) checkEvents() []Finding {
	kept := cluster.Where(p.All(registry.Events), p.failedToExpire)
	if len(kept) == 0 {
		return nil
	}
	oldest, leaseless := kept[0], 0
	for _, o := range kept {
		if o.LastHappened().Before(oldest.LastHappened()) {
			oldest = o
		}
		if o.Lease == 0 {
			leaseless++
		}
	}
	return []Finding{{
		Severity: Note, Key: registry.Dir(oldest.Key, oldest.Ref), covers: p.failedToExpire,
		Summary: fmt.Sprintf("%s did not expire, as they normally do after an hour. The oldest last happened %s ago.", amount.Count(len(kept), "Event"), p.since(oldest.LastHappened())),
		Evidence: []string{
			fmt.Sprintf("%d have no etcd lease, and will never expire", leaseless),
			fmt.Sprintf("%d have one: either --event-ttl is that long, or the lease's TTL restarted at a restore or at each change of etcd's leader", len(kept)-leaseless),
		},
		Fixes: []Fix{p.removeAllFix("Removes those Events, and no others.", "they do not expire", registry.Events, p.failedToExpire, "--finding", "events-kept", "-A")},
	}}
}
