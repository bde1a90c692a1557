package diagnose

import (
	"fmt"

	"github.com/etcdrescue/etcdrescue/internal/recover/finalizer"
	"github.com/etcdrescue/etcdrescue/recover/cluster"
)

var snapshotUnfinished = Check{
	Name:      "snapshot-unfinished",
	Subject:   "the VolumeSnapshot",
	When:      "The VolumeSnapshot has failed, and its source claim is stuck waiting for it.",
	Lookalike: "A snapshot of such a claim that is not ready and has no error is a note, as some take hours. A failed one that holds nothing up.",
	run:       func(p *pass) []Finding { return each(p.All(cluster.Snapshots), p.checkSnapshot) },
}

func (p *pass) checkSnapshot(o *cluster.Object) *Finding {
	snapshot := o.Snapshot()
	if snapshot == nil || snapshot.Ready || o.Deletion != nil {
		return nil
	}
	claim := p.Find(snapshot.Source)
	if claim == nil || !p.stuck(claim) || !claim.HasFinalizer(finalizer.SnapshotSource) {
		return nil
	}
	f := &Finding{
		Severity: Note, Summary: fmt.Sprintf("It is not ready yet, and keeps its source %s until it is.", p.Name(claim.Key)),
		Evidence: []string{fmt.Sprintf("it was created %s ago, and readyToUse is not true", p.since(o.Created()))},
		Fixes: []Fix{
			p.describeFix("Shows its events. If the snapshot can still be made to succeed, that is the whole fix.", o),
			p.kubectlDelete("Gives the snapshot up, so that the snapshot controller lets the claim go. It may have been meant as the claim's last backup.", o.Key),
		},
	}
	if snapshot.Error != "" {
		f.Severity = Problem
		f.Summary = fmt.Sprintf("It has failed, and keeps its source %s from going.", p.Name(claim.Key))
		f.Evidence = append(f.Evidence, "its status has the error: "+snapshot.Error)
	}
	return f
}
