package diagnose

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/etcdstore"
	"github.com/etcdrescue/etcdrescue/etcdstore/registry"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

// Caveats say what cannot be read or judged in a cluster.
func Caveats(index *cluster.Index) []string { return newPass(index, Options{}).caveats() }

// caveats say where a check had nothing to go on, so that its silence is not taken for health. No filter removes them.
func (p *pass) caveats() []string {
	caveats := []string{}
	say := func(format string, args ...any) { caveats = append(caveats, fmt.Sprintf(format, args...)) }
	if p.Status.NoQuorum {
		say("etcd has no quorum: this is one member's data, and may be stale.")
	}
	if slices.Contains(p.Status.Alarms, etcdstore.AlarmCorrupt) {
		say("etcd has a CORRUPT alarm: its members disagree, so this data may be wrong, and nothing can be changed.")
	}
	switch {
	case p.Clock.Heartbeat.IsZero():
		say("Nothing here tells the control plane's time, so ages and node states cannot be judged.")
	case p.Clock.Stopped():
		say("The control plane's last sign of life was at %s. Nodes that were alive then are unknown now, and no deletion has moved since.",
			p.Clock.Heartbeat.Format(time.RFC3339))
	case p.Clock.Estimated:
		say("The control plane has no readable Lease, so its time is taken from the API server's newest timestamp.")
	}
	if len(p.All(registry.Events)) == 0 {
		say("There are no Events here (they may be kept in another etcd), so failed mounts and probes cannot be seen.")
	}
	var locked, unreadable, untyped, foreign []*cluster.Object
	for _, o := range p.Objects() {
		switch {
		case o.Is(cluster.Locked):
			locked = append(locked, o)
		case o.Is(cluster.Foreign):
			foreign = append(foreign, o)
		case o.Opaque():
			unreadable = append(unreadable, o)
		case o.Untyped:
			untyped = append(untyped, o)
		}
	}
	if len(locked) > 0 {
		say("Encrypted, so no check saw their deletion state, owners or content: %s.", cluster.Tally(locked))
	}
	if len(unreadable) > 0 {
		say("Unreadable with no good revision left, so no other check saw them: %s.", cluster.Tally(unreadable))
	}
	if len(untyped) > 0 {
		say("Of a kind or version that this build has no type for, so only their metadata was checked: %s.", cluster.Tally(untyped))
	}
	if len(foreign) > 0 {
		say("Opaque, and of no resource that this build knows, so not checked: %s.", p.Some(foreign))
	}
	return append(caveats, p.ReportCaveats()...)
}
