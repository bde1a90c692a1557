package diagnose

import (
	"fmt"
	"strings"

	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var masterLeaseStale = Check{
	Name:      "masterlease-stale",
	Subject:   "the key",
	When:      "A `masterleases/` key has no etcd lease, so it will never expire, and its address stays behind the `kubernetes` Service.",
	Lookalike: "The key of a running API server, which has a lease.",
	run: func(p *pass) []Finding {
		dir := p.Store.Layout.Prefixes()[0] + "/masterleases/"
		return each(p.Objects(), func(o *cluster.Object) *Finding {
			if o.IsAPIObject() || o.Lease != 0 || !strings.HasPrefix(o.Key, dir) {
				return nil
			}
			return p.reportMasterLease(o, o.Key[len(dir):])
		})
	},
}

func (p *pass) reportMasterLease(o *cluster.Object, address string) *Finding {
	return &Finding{
		Summary:  fmt.Sprintf("It will never expire, so clients in the cluster keep being sent to an API server at %s.", address),
		Evidence: []string{fmt.Sprintf("it was written at revision %d with no etcd lease", o.ModRevision)},
		Fixes: []Fix{p.removeFix("Takes the address out of the kubernetes Service. An API server that still runs there adds it again within seconds.",
			"stale API server address", o.Key, "--accept", "protected")},
	}
}
